// How matrices and their inputs lie in memory: in the order that the lanes of a warp take them.
//
// A tile is TileRows rows by StepCols columns, and a row of tiles is contiguous. Of each row
// that it holds, a lane has 16 values: value v is column 16·(v/4) + 4·quarter + v%4. Neighbours
// lie 16 bits apart in a word, so that one mask takes out a pair.
#pragma once
#include "numbers.cuh"

DEVICE int columnOf(int quarter, int value) { return value / 4 * 16 + quarter * 4 + value % 4; }
DEVICE int quarterWith(int column) { return column % 16 / 4; }
DEVICE int valueWith(int column) { return column % StepCols / 16 * 4 + column % 4; }

// A BF16 with an E2M1's magnitude in bits 6 to 8, and its sign in 15, is that value over 2¹²⁶. A word's first pair
// lies so, and the next two are turned left by 3 and 6 bits. The last has the bits that remain.
DEVICE int placeOfE2M1(int i, int bit) {
  const int place = i < 6 ? (bit < 3 ? 6 + bit : 15) + i / 2 * 3 : bit < 2 ? 3 + bit : bit - 2;
  return (place + i % 2 * 16) % 32;
}

template <Kind K>
struct Tile : Sizes<K> {
  using S = Sizes<K>;
  static constexpr int RowWords = S::Bits / 2, LaneWords = LaneRows * RowWords, Words = LaneWords * Lanes;
  // Each load of a warp is contiguous.
  static constexpr int LoadWords = LaneWords < 4 ? LaneWords : 4;
  static constexpr int WordValues = 32 / S::Bits;
  static constexpr bool E2M1 = K == MXFP4 || K == NVFP4;
  // A record has a row's scales for one step. Those of a lane's rows are neighbours.
  static constexpr int Blocks = StepCols / S::BlockCols, RecordBytes = Blocks * S::ScaleBytes;

  static DEVICE int wordAt(int lane, int word) { return (word / LoadWords * Lanes + lane) * LoadWords + word % LoadWords; }
  static DEVICE int shiftOf(int i) { return i / 2 * S::Bits + i % 2 * 16; }
  // Returns a word that has only the code of its i-th value.
  static DEVICE u32 wordWith(u32 code, int i) {
    if (!E2M1) return code << shiftOf(i);
    u32 word = 0;
    UNROLL for (int bit = 0; bit < 4; bit++) word |= (code >> bit & 1) << placeOfE2M1(i, bit);
    return word;
  }
  static DEVICE u32 codeIn(u32 word, int i) {
    if (!E2M1) return word >> shiftOf(i) & ~0u >> (32 - S::Bits);
    u32 code = 0;
    UNROLL for (int bit = 0; bit < 4; bit++) code |= (word >> placeOfE2M1(i, bit) & 1) << bit;
    return code;
  }
  static DEVICE int recordAt(u32 row) { return row % Width * LaneRows + row / Width; }
};

DEVICE int recordCount(const Matrix& m) { return ((m.form.steps - 1) >> m.scaleShift) + 1; }

template <Kind K>
DEVICE u32* codesOf(const Matrix& m, int rowTile) { return inGlobal(m.codes) + i64(rowTile) * m.form.steps * Tile<K>::Words; }

template <Kind K>
DEVICE u8* recordOf(const Matrix& m, u32 row, int step) {
  return inGlobal(m.scales) + ((i64(row / TileRows) * recordCount(m) + (step >> m.scaleShift)) * TileRows + Tile<K>::recordAt(row % TileRows)) * Tile<K>::RecordBytes;
}

constexpr int MiddleCode = 8, MiddleByte = 128;

// A Block is a decoded scale, with the code that stands for 0.
struct Block {
  float scale;
  u32 zero;
};

// Times this, every E4M3 but 0 is a BF16 that begins with the bits 0111, NaN included. NVFP4 keeps
// the next 8 bits of its scales, and leaves their signs, and those that are 0, to the codes.
constexpr float NVFP4Lift = 0x1p119f;
constexpr u32 NVFP4Tops = 0x70007000;

// The scales' bits are first, and in Int4ByF32 also second. Bits above a scale's own are ignored.
template <Kind K>
DEVICE Block decodeBlock(u32 first, u32 second) {
  if (K == MXFP4) return {fromE8M0(first & 0xff), 0};
  if (K == NVFP4) return {asFloat((NVFP4Tops | (first & 0xff) << 4) << 16) * (1 / NVFP4Lift), 0};
  if (K == Int8) return {fromF16(first), MiddleByte};
  if (K == Int4ByF16) return {fromF16(first), MiddleCode};
  if (K == Int4ByBF16) return {asFloat(first << 16), MiddleCode};
  if (K == Int4Zeros || K == Int4WideZeros) return {asFloat(first & ~0xfu), first & 0xf};
  return {asFloat(first), second};
}

// Returns one value of a matrix, by its column on the device.
template <Kind K>
DEVICE float valueAt(const Matrix& m, int row, int col) {
  using T = Tile<K>;
  const int value = valueWith(col), owner = laneOf(row % Width, quarterWith(col));
  const int word = T::wordAt(owner, row % TileRows / Width * T::RowWords + value / T::WordValues);
  const u32 code = T::codeIn(codesOf<K>(m, row / TileRows)[i64(col / StepCols) * T::Words + word], value % T::WordValues);
  if constexpr (T::ScaleBytes == 0) {
    return K == F32 ? asFloat(code) : K == F16 ? fromF16(code) : asFloat(code << 16);
  } else {
    const u8* stored = recordOf<K>(m, row, col / StepCols) + col % StepCols / T::BlockCols * T::ScaleBytes;
    const u32 first = T::ScaleBytes == 1 ? *stored : T::ScaleBytes == 2 ? *(const u16*)stored : *(const u32*)stored;
    const Block block = decodeBlock<K>(first, K == Int4ByF32 ? ((const u32*)stored)[1] : 0);
    const float scale = K == MXFP4 && first == 0xff ? notANumber() : withGlobal(block.scale, m.global, m.divide);
    return (K == FP8 ? fromE4M3(code) : K == MXFP4 || K == NVFP4 ? fromE2M1(code) : float(int(code - block.zero))) * scale;
  }
}

// Tries each kind from K on.
template <int K = 0>
DEVICE float valueOfKind(Kind kind, const Matrix& m, int row, int col) {
  if constexpr (K + 1 < KindCount) {
    if (kind != K) return valueOfKind<K + 1>(kind, m, row, col);
  }
  return valueAt<Kind(K)>(m, row, col);
}

// Inputs are BF16. For each step, a group of Width rows has two Chunks for each lane, with its
// 16 values in order. The rows that fill up a group are junk, which reaches only their own results.
constexpr int InputChunks = 2 * Lanes;

DEVICE Chunk* inputsOf(u32* inputs, int steps, u32 row) { return (Chunk*)inGlobal(inputs) + i64(row / Width) * steps * InputChunks; }

// Returns the four values of a row that begin at col, a multiple of 4.
DEVICE Quad* inputAt(u32* inputs, int steps, int row, int col) {
  const int value = valueWith(col);
  return (Quad*)(inputsOf(inputs, steps, row) + col / StepCols * InputChunks + value / 8 * Lanes + laneOf(row % Width, quarterWith(col))) + value % 8 / 4;
}

// Arranges one value, for a form without columns or a rounding.
DEVICE void storeInput(u32* inputs, int steps, int row, int col, float value) {
  ((u16*)inputAt(inputs, steps, row, col & ~3))[col & 3] = pairBF16(value, 0);
}
