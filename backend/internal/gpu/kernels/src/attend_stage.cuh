// Brings a tile of keys and values into shared memory as 16-bit floats, in the order of their positions.
#pragma once
#include "attend.cuh"

constexpr int ChunkCols = 8;
// Only chips that copy in the background gain by a second buffer.
constexpr int KeyBuffers = Lanes == 32 ? 2 : 1;

// Widens the codes in bytes 1 and 3. In the bits of an F16, they are 256 times too small.
DEVICE u32 pairFromE4M3(u32 word) {
  const u32 magnitudes = word >> 1 & 0x3f803f80, topBitOfNaN = (magnitudes + 0x00800080) & 0x40004000;
  return (word & 0x80008000) | magnitudes | topBitOfNaN;
}
constexpr float E4M3Rescale = 256;

DEVICE Chunk widened(Quad codes) {
  Chunk pairs;
  UNROLL for (int i = 0; i < 4; i++) {
    const u32 word = i < 2 ? codes.first : codes.second;
    pairs.words[i] = sameHalves(pairFromE4M3(word << 8), pairFromE4M3(word), i % 2);
  }
  return pairs;
}

// A plain assignment would keep AMD's compiler from holding the chunk in registers.
DEVICE Chunk copyOf(const Chunk& c) { return {{c.words[0], c.words[1], c.words[2], c.words[3]}}; }

DEVICE int stagedChunks(const AttendArgs& a) { return u32(a.stagedCols) / ChunkCols; }
DEVICE Chunk* keyBuffer(const AttendArgs& a, int buffer) { return (Chunk*)sharedMemory() + buffer * TileKeys * stagedChunks(a); }

// A TileStage fetches one tile while the one before is in use: into the other buffer or, on chips without one, into registers.
// A row of up to MostCols ends in a chunk that only spreads the rows over the banks.
//
// FP8 codes are fetched as they are. A chunk of them lands in one of the two that it will fill, and the thread that
// fetched it widens it there, which takes neither more memory nor a barrier.
template <Kind Type, int Threads, int MostCols>
struct TileStage {
  static constexpr int RowThreads = Threads / TileKeys;
  static constexpr int Held = KeyBuffers > 1 ? 1 : (MostCols / ChunkCols + RowThreads - 1) / RowThreads;

  const AttendArgs& a;
  Chunk held[Held] = {};

  DEVICE bool hasCodes() const { return Type == F16 && opaque(a.cache.format) == FP8; }
  DEVICE int rowChunks() const { return u32(opaque(a.stagedCols) - ChunkCols) / ChunkCols >> hasCodes(); }
  DEVICE Chunk* stagedRow(int firstPosition) const {
    return keyBuffer(a, u32(firstPosition) / TileKeys % KeyBuffers) + u32(threadIndex()) / RowThreads * stagedChunks(a);
  }
  // Four threads use the first of their two chunks and the next four the second, which keeps them out of each other's banks.
  static DEVICE int side() { return u32(threadIndex()) / 4 % 2; }

  // Calls use(i, n) for chunk i of the row, which is this thread's chunk n.
  template <class Use>
  DEVICE void eachChunk(Use use) const {
    const int first = u32(threadIndex()) % RowThreads, count = rowChunks();
    if (KeyBuffers > 1) {
      KEEP_ROLLED for (int i = first; i < count; i += RowThreads) use(i, 0);
    } else {
      UNROLL for (int n = 0; n < Held; n++) {
        if (first < opaque(count - n * RowThreads)) use(first + n * RowThreads, n);
      }
    }
  }

  // The whole block fetches the newest token's context from a position on. Rows after that token or before
  // oldest are zeros, and neither they nor their pages are read.
  DEVICE void start(Token newest, int oldest, int firstPosition) {
    const CacheLayer& c = a.cache;
    const int position = firstPosition + u32(threadIndex()) / RowThreads, codes = hasCodes(), chunkCols = ChunkCols << codes;
    const bool seen = position >= oldest && position < newest.seen;
    const Chunk* row = (const Chunk*)seenRow(c, newest, blockY(), seen ? position : oldest);
    Chunk* staged = stagedRow(firstPosition) + (codes & side());
    // These count chunks. A latent row has no value of its own.
    const auto chunks = [&](u32 cols) { return int((cols + chunkCols - 1) / ChunkCols >> codes); };
    const int keyEnd = seen ? chunks(opaque(c.keyDim)) : 0, valueStart = chunks(opaque(a.stagedValueCol)), gap = valueStart - chunks(opaque(c.valueCol));
    const u32 values = seen && valueStart > 0 ? chunks(opaque(c.valueDim)) : 0;
    eachChunk([&](int i, int n) {
      const bool inValue = u32(i - valueStart) < values, real = i < keyEnd || inValue;
      const Chunk* source = row + u32(inValue ? i - gap : real ? i : 0);
      if (KeyBuffers > 1) {
        startCopy(staged + (i << codes), source, real);
      } else {
        held[n] = {};
        if (real) held[n] = copyOf(*source);
      }
    });
    commitCopies();
  }

  // Returns the tile that was started last, once the whole block can read it and has done with the one before.
  DEVICE const Chunk* finish(int firstPosition) {
    awaitCopies<0>();
    if (KeyBuffers == 1) barrier();
    Chunk* staged = stagedRow(firstPosition);
    if (hasCodes()) {
      eachChunk([&](int i, int n) {
        const Chunk codes = KeyBuffers > 1 ? loadShared(staged + 2 * i + side()) : held[n];
        const Quad low = {codes.words[0], codes.words[1]}, high = {codes.words[2], codes.words[3]};
        staged[2 * i + side()] = widened(side() ? high : low);
        staged[2 * i + 1 - side()] = widened(side() ? low : high);
      });
    } else if (KeyBuffers == 1) {
      eachChunk([&](int i, int n) { staged[i] = copyOf(held[n]); });
    }
    barrier();
    return keyBuffer(a, u32(firstPosition) / TileKeys % KeyBuffers);
  }
};
