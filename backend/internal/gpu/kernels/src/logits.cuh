// Changes rows of logits before a token is picked from them.
#pragma once
#include "pack.cuh"
#include "pick.cuh"

DEVICE float minusInfinity() { return asFloat(SignBit | InfinityBits); }

// The grid has a block for each row and run of columns.
DEVICE void softCap(const SoftCapArgs& a) {
  const int col = blockY() * threadCount() + threadIndex();
  if (col < a.cols) rowOf(a.dst, blockX())[col] = softlyCapped(rowOf(a.src, blockX())[col], a.cap);
}

// The grid and shared memory are those of pick.
DEVICE void keepTop(const KeepTopArgs& a) {
  const u32 floor = rankOf(kthLargest(a, a.k));
  eachLogit(a, [&](int col, float logit) { rowOf(a.dst, blockX())[col] = isNaN(logit) || rankOf(logit) >= floor ? logit : minusInfinity(); });
}

// The grid is that of softCap. A warp takes those of its lanes' logits that are left in turn, and shares out the terms of each.
DEVICE void rescore(const RescoreArgs& a) {
  const int col = blockY() * threadCount() + threadIndex();
  float* logits = rowOf(a.logits, blockX());
  const float *left = rowOf(a.left, blockX()), *right = rowOf(a.right, blockX());
  u32 waiting = col < a.table.rows && logits[col] != minusInfinity() ? col + 1 : 0;
  KEEP_ROLLED while (const u32 next = acrossWarp(waiting, Greatest{})) {
    float sum = 0;
    KEEP_ROLLED for (int deviceCol = lane(); deviceCol < a.table.form.steps * StepCols; deviceCol += Lanes) {
      const int i = sourceColumn(a.table.form, deviceCol);
      if (i >= 0) sum = fused(left[i] * right[i], valueOfKind(a.table.kind, a.table, next - 1, deviceCol), sum);
    }
    sum = acrossWarp(sum, Add{});
    if (waiting == next) logits[col] += sum, waiting = 0;
  }
}
