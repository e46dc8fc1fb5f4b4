// One step of a multiplication on the matrix units. Codes become BF16 exactly, and a block's sum is scaled
// in float32, so no weight is rounded. An NVFP4 code times its scale fits a BF16 too, so its sums need no scaling.
#pragma once
#include "layout.cuh"

template <int Count>
struct alignas(Count >= 4 ? 16 : 4 * Count) Words {
  u32 at[Count];
};

// A lane's codes of one tile.
template <Kind K>
using Codes = Words<Tile<K>::LaneWords>;

// first is the lane's first word of a tile. With Once, that is in global memory and will not be read again. Without, it is in shared memory.
template <Kind K, bool Once>
DEVICE Codes<K> loadCodes(const u32* first) {
  using T = Tile<K>;
  if constexpr (T::LoadWords < 4) {
    return *(const Codes<K>*)first;
  } else {
    Codes<K> codes;
    UNROLL for (int word = 0; word < T::LaneWords; word += 4) {
      const Chunk* from = (const Chunk*)(first + T::wordAt(0, word));
      const Chunk chunk = Once ? loadOnce(from) : loadShared(from);
      UNROLL for (int i = 0; i < 4; i++) codes.at[word + i] = chunk.words[i];
    }
    return codes;
  }
}

// A lane's records for one step.
template <Kind K>
using Records = Words<Tile<K>::RecordBytes == 0 ? 1 : (LaneRows * Tile<K>::RecordBytes + 3) / 4>;

// first is the lane's record for step 0.
template <Kind K>
DEVICE Records<K> loadRecords(const u8* first, int step, int scaleShift) {
  constexpr int RecordBytes = Tile<K>::RecordBytes;
  const u8* records = inGlobal(first) + u64(Tile<K>::E2M1 ? step : u32(step) >> scaleShift) * (TileRows * RecordBytes);
  if constexpr (RecordBytes == 0) {
    return {};
  } else if constexpr (LaneRows * RecordBytes == 2) {
    return {{*(const u16*)records}};
  } else {
    return *(const Records<K>*)records;
  }
}

constexpr u32 BF16One = 0x3f803f80, BF16Zero = 0x80008000, BF16Of128 = 0x43004300, BF16Signs = 0x80008000;
constexpr u32 BF16Power126 = 0x7e807e80, BF16Power120 = 0x7b807b80, BF16NaN = 0x7fc07fc0;

DEVICE u32 highHalves(float low, float high) { return sameHalves(asBits(low), asBits(high), true); }

// F16 and F32 values are the exact sums of two and three BF16 parts.
DEVICE float partOf(float value, int part) {
  UNROLL for (int i = 0; i < part; i++) value -= asFloat(asBits(value) & 0xffff0000);
  return value;
}

// Returns a pair of the E2M1 in a word, over 2¹²⁶. The product has three copies of the last pair's bits, which do not meet.
DEVICE u32 pairOfE2M1(u32 word, int pair) {
  const u32 placed = pair == 0 ? word : pair < 3 ? word >> 3 * pair | word << (32 - 3 * pair) : (word & 0x001b001b) * 0x4108;
  return placed & 0x81c081c0;
}

// Returns one of the four NVFP4 scales in a word, times NVFP4Lift, in both halves.
DEVICE u32 liftedScale(u32 word, int i) { return bothHalves(maskedOr(i % 2 ? word >> 4 : word << 4, 0x0ff00ff0, NVFP4Tops), i / 2); }

// Returns a part of values 2·pair and 2·pair + 1 of a row's words. common is their block's zero, or its liftedScale.
template <Kind K>
DEVICE u32 decodePair(const u32* words, int pair, int part, u32 common) {
  if constexpr (K == F32) {
    return highHalves(partOf(asFloat(words[2 * pair]), part), partOf(asFloat(words[2 * pair + 1]), part));
  } else {
    constexpr int Bits = Tile<K>::Bits, WordPairs = 16 / Bits;
    const u32 word = words[pair / WordPairs];
    const int shift = pair % WordPairs * Bits;
    if (K == BF16) return word;
    if (K == F16) return highHalves(partOf(fromF16(word), part), partOf(fromF16(word >> 16), part));
    if (K == Int8) {
      constexpr float LastBitIsOne = 0x1p23f;
      return highHalves(asFloat(maskedOr(word >> shift, 0xff, asBits(LastBitIsOne))) - (LastBitIsOne + MiddleByte),
                        asFloat(maskedOr(word >> (shift + 16), 0xff, asBits(LastBitIsOne))) - (LastBitIsOne + MiddleByte));
    }
    if (K == FP8) { // NaN may spread through the word, since that lies in one row
      const bool hasNaN = ((word & 0x7f7f7f7f) + 0x01010101) & 0x80808080;
      const u32 high = word << (8 - shift);
      return fusedBF16((high >> 4 & 0x07f007f0) | (high & BF16Signs), hasNaN ? BF16NaN : BF16Power120, BF16Zero);
    }
    if (Tile<K>::E2M1) return fusedBF16(pairOfE2M1(word, pair % WordPairs), K == NVFP4 ? common : BF16Power126, BF16Zero);
    return fusedBF16(maskedOr(word >> shift, 0x000f000f, BF16Of128), BF16One, common * 0x00010001 | BF16Of128 | BF16Signs);
  }
}

// A Span is a tile's columns for one chunk of inputs, or for both if they share a scale.
template <Kind K>
struct Span {
  using T = Tile<K>;
  static constexpr bool Scaled = T::ScaleBytes > 0 && K != NVFP4;
  static constexpr int Chunks = Scaled && T::Blocks == 1 ? 2 : 1, Count = 2 / Chunks, Quads = 2 * Chunks;
  static constexpr int Blocks = T::ScaleBytes > 0 ? T::Blocks / Count : 1, BlockQuads = Quads / Blocks, Parts = K == F32 ? 3 : K == F16 ? 2 : 1;
  Quad quads[Quads][Parts][LaneRows];
  float scales[Blocks][LaneRows];

  DEVICE void decode(const Codes<K>& codes, const Records<K>& records, int span) {
    UNROLL for (int i = 0; i < LaneRows * Blocks; i++) {
      const int r = i / Blocks, b = i % Blocks, byte = r * T::RecordBytes + (span * Blocks + b) * T::ScaleBytes;
      const Block block = decodeBlock<K>(records.at[byte / 4] >> byte % 4 * 8, records.at[byte / 4 + (K == Int4ByF32)]);
      const u32 common = K == NVFP4 ? liftedScale(records.at[byte / 4], byte % 4) : block.zero;
      const u32* words = codes.at + r * T::RowWords;
      scales[b][r] = block.scale;
      UNROLL for (int q = b * BlockQuads; q < (b + 1) * BlockQuads; q++) {
        const int pair = 2 * (span * Quads + q);
        UNROLL for (int part = 0; part < Parts; part++) {
          quads[q][part][r] = {decodePair<K>(words, pair, part, common), decodePair<K>(words, pair + 1, part, common)};
        }
      }
    }
  }

  // Adds the product with a group of inputs, of which x has this lane's Chunks.
  DEVICE void addProduct(float (&sums)[4], const Chunk* x) const {
    UNROLL for (int b = 0; b < Blocks; b++) {
      float unscaled[4] = {};
      UNROLL for (int q = b * BlockQuads; q < (b + 1) * BlockQuads; q++) {
        const Quad input = {x[q / 2].words[q % 2 * 2], x[q / 2].words[q % 2 * 2 + 1]};
        UNROLL for (int part = 0; part < Parts; part++) multiplyBF16(Scaled ? unscaled : sums, quads[q][part], input);
      }
      if constexpr (Scaled) {
        UNROLL for (int i = 0; i < 4; i++) sums[i] = fused(unscaled[i], scales[b][i / LaneCols], sums[i]);
      }
    }
  }
};
