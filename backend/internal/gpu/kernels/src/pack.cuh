// Puts uploaded rows into tiles, and reads rows back. No value changes.
#pragma once
#include "layout.cuh"

DEVICE float sourceScale(const PackArgs& a, int row, int block) {
  return loadFloat(a.scales, i64(row / a.blockRows) * a.blocks + block, a.scaleFormat);
}

// Returns 0 for padding, which every kind decodes to a finite value.
template <Kind K>
DEVICE u32 sourceCode(const PackArgs& a, int row, int deviceCol) {
  const int block = deviceCol / a.paddedCols, offset = deviceCol % a.paddedCols, col = block * a.blockCols + offset;
  if (row >= a.rows || offset >= a.blockCols || col >= a.matrix.form.cols) return 0;
  const i64 i = row * a.rowStride + col * a.colStride;
  if (K == F32 || K == F16 || K == BF16) {
    return K == F32 || a.floats ? encodeFloat(((const float*)a.codes)[i], K) : ((const u16*)a.codes)[i];
  }
  if (K == FP8) return a.codes[i];
  if (K == Int8) return a.codes[i] ^ MiddleByte;
  const u32 code = a.codes[i / 2] >> i % 2 * 4 & 0xf;
  if (K != NVFP4) return code;
  constexpr u32 Sign = 8;
  const float scale = sourceScale(a, row, block);
  return (scale == 0 ? code & Sign : code) ^ (asBits(scale) & SignBit ? Sign : 0);
}

template <Kind K>
DEVICE void packCodes(const PackArgs& a, int firstRow, int step) {
  using T = Tile<K>;
  u32* tile = codesOf<K>(a.matrix, (a.first + firstRow) / TileRows) + i64(step) * T::Words;
  EACH(i, T::Words) {
    const int owner = i % Lanes, word = i / Lanes, row = firstRow + groupOf(owner) + word / T::RowWords * Width;
    u32 codes = 0;
    KEEP_ROLLED for (int v = 0; v < T::WordValues; v++) {
      codes |= T::wordWith(sourceCode<K>(a, row, step * StepCols + columnOf(quarterOf(owner), word % T::RowWords * T::WordValues + v)), v);
    }
    tile[T::wordAt(owner, word)] = codes;
  }
}

// It is the inverse of decodeBlock.
template <Kind K>
DEVICE void packScales(const PackArgs& a, int firstRow, int step) {
  using T = Tile<K>;
  EACH(i, TileRows * T::Blocks) {
    const int row = firstRow + i / T::Blocks, part = i % T::Blocks, block = (step * StepCols + part * T::BlockCols) / a.paddedCols;
    const bool real = row < a.rows && block < a.blocks;
    const float scale = real ? sourceScale(a, row, block) : 0;
    const u32 zero = real && a.zeros ? ((const u32*)a.zeros)[i64(row / 8) * a.blocks + block] >> row % 8 * 4 & 0xf : MiddleCode;
    u32 bits = asBits(scale);
    if (K == MXFP4) bits >>= 23;
    if (K == NVFP4) bits = asBits(scale * NVFP4Lift) >> 20;
    if (K == Int8 || K == Int4ByF16) bits = pairF16(scale, 0);
    if (K == Int4ByBF16) bits >>= 16;
    if (K == Int4Zeros || K == Int4WideZeros) bits = (bits & ~0xfu) | zero;
    u8* stored = recordOf<K>(a.matrix, a.first + row, step) + part * T::ScaleBytes;
    storeBits(stored, 0, lesser(4, +T::ScaleBytes), bits);
    if (K == Int4ByF32) storeBits(stored, 1, 4, zero);
  }
}

// The grid has a block for each step and tile of rows.
template <Kind K = Kind(0)>
DEVICE void pack(const PackArgs& a) {
  if constexpr (K + 1 < KindCount) {
    if (a.matrix.kind != K) return pack<Kind(K + 1)>(a);
  }
  const int step = blockX(), firstRow = blockY() * TileRows;
  packCodes<K>(a, firstRow, step);
  if (Tile<K>::ScaleBytes > 0 && step >> a.matrix.scaleShift << a.matrix.scaleShift == step) packScales<K>(a, firstRow, step);
}

// Returns -1 for padding.
DEVICE int sourceColumn(const Form& form, int deviceCol) {
  return form.columns ? form.columns[deviceCol] : deviceCol < form.cols ? deviceCol : -1;
}

// The grid has a block for each row and run of columns.
DEVICE void embed(const EmbedArgs& a) {
  const int deviceCol = blockY() * threadCount() + threadIndex();
  const int col = deviceCol < a.matrix.form.steps * StepCols ? sourceColumn(a.matrix.form, deviceCol) : -1;
  if (col < 0) return;
  int row = a.ids ? a.ids[blockX()] : blockX();
  if (a.picked.values) {
    const float own = *rowOf(a.picked, blockX()) - a.first;
    row = own >= 0 && own < a.matrix.rows ? int(own) : -1;
  }
  rowOf(a.dst, blockX())[col] = row < 0 ? -0.f : valueOfKind(a.matrix.kind, a.matrix, row, deviceCol);
}
