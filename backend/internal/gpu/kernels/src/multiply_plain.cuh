// Multiplies up to Width tokens without the matrix units, or their decoders.
#pragma once
#include "multiply.cuh"

// A block has TiledRows rows, of which a warp takes one at a time.
DEVICE void multiplyPlain(const MultiplyArgs& a) {
  const Job job = findJob(a, Width);
  const int end = job.tokens == 0 ? 0 : lesser((job.rowBlock + 1) * TiledRows, job.matrix.rows);
  u32* inputs = (u32*)inputsOf(job.inputs, job.inputSteps, job.firstInput);
  for (int row = job.rowBlock * TiledRows + warp(); row < end; row += MultiplyWarps) {
    float sums[Width] = {};
    for (int col = lane(); col < job.matrix.form.steps * StepCols; col += Lanes) {
      const float weight = valueOfKind(Kind(opaque(a.kind)), job.matrix, row, col);
      UNROLL for (int token = 0; token < Width; token++) {
        if (token >= opaque(job.tokens)) break;
        const u8* quad = (const u8*)inputAt(inputs, 0, token, col - col % 4);
        sums[token] = fused(weight, loadFloat(quad, col % 4, BF16), sums[token]);
      }
    }
    float own = 0;
    UNROLL for (int token = 0; token < Width; token++) {
      if (token >= opaque(job.tokens)) break;
      const float sum = acrossWarp(sums[token], Add{});
      if (opaque(token) == lane()) own = sum;
    }
    deliver<1>(job, [&](int) { return Outcome{row, lane(), own}; });
  }
}
