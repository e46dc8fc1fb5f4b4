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
  const auto low = [](u32 word) { return pairFromE4M3((word << 8 & 0xff00) | (word << 16 & 0xff000000)); };
  const auto high = [](u32 word) { return pairFromE4M3((word >> 8 & 0xff00) | (word & 0xff000000)); };
  return {{low(codes.first), high(codes.first), low(codes.second), high(codes.second)}};
}

// Fills stagedCols from cols, or from none, and clears the rest.
template <int RowThreads>
DEVICE void stageColumns(Chunk* staged, int stagedCols, const u8* source, int cols, Kind format) {
  const int first = threadIndex() % RowThreads;
  if (format == FP8) {
    _Pragma("unroll 3") for (int i = first; i < stagedCols / ChunkCols; i += RowThreads) {
      staged[i] = widened(i * ChunkCols < cols ? Quad(((const Quad*)source)[i]) : Quad{});
    }
    return;
  }
  KEEP_ROLLED for (int i = first; i < stagedCols / ChunkCols; i += RowThreads) {
    const bool real = i * ChunkCols < cols;
    startCopy(staged + i, (const Chunk*)source + (real ? i : 0), real);
  }
}

DEVICE Chunk* keyBuffer(const AttendArgs& a, int buffer) { return (Chunk*)sharedMemory() + buffer * TileKeys * a.stagedCols / ChunkCols; }

// The whole block stages the newest token's context from a position on. Rows after that token or before
// oldest are zeros, and neither they nor their pages are read.
// A row ends in a chunk that only spreads the rows over the banks.
template <int Threads>
DEVICE void startTile(const AttendArgs& a, const Token& newest, int oldest, int firstPosition) {
  constexpr int RowThreads = Threads / TileKeys;
  const CacheLayer& c = a.cache;
  const int key = threadIndex() / RowThreads, position = firstPosition + key, cols = opaque(a.stagedCols) - ChunkCols;
  const bool seen = position >= oldest && position < newest.seen;
  const u8* row = seenRow(c, newest, blockY(), seen ? position : oldest);
  Chunk* staged = keyBuffer(a, firstPosition / TileKeys % KeyBuffers) + key * a.stagedCols / ChunkCols;
  const bool latent = opaque(c.valueCol) == 0;
  const Kind format = Kind(opaque(c.format));
  stageColumns<RowThreads>(staged, latent ? cols : a.stagedValueCol, row, seen ? c.keyDim : 0, format);
  if (!latent) {
    stageColumns<RowThreads>(staged + a.stagedValueCol / ChunkCols, cols - a.stagedValueCol, row + c.valueCol * bytesOf(format), seen ? c.valueDim : 0, format);
  }
  commitCopies();
}
