// Attention over a token's residuals. A block has a row, and reads each term once: its softmax
// goes term by term, while the next is on its way.
#pragma once
#include "rows.cuh"

// A thread keeps so many columns in registers. Further ones are mixed in the destination.
constexpr int HeldCols = 8;

DEVICE int heldCol(int n) { return threadIndex() + n * threadCount(); }

template <class Use>
DEVICE void eachFurther(const ResidualArgs& a, Use use) {
  KEEP_ROLLED for (int col = heldCol(HeldCols); col < a.cols; col += threadCount()) use(col);
}

// Sums both values across the block, with one barrier. Turns alternate between two rooms of ReduceBytes.
DEVICE Two sumBoth(Two own, int turn) {
  const auto ofWarp = [](Two v) { return Two{acrossWarp(v.first, Add{}), acrossWarp(v.second, Add{})}; };
  Two* ofWarps = (Two*)(sharedMemory() + turn % 2 * ReduceBytes);
  own = ofWarp(own);
  if (lane() == 0) ofWarps[warp()] = own;
  barrier();
  return ofWarp(lane() < threadCount() / Lanes ? ofWarps[lane()] : Two{0, 0});
}

DEVICE void mixResiduals(const ResidualArgs& a) {
  // Every load is made, at a valid place, so that none waits for a branch.
  const auto load = [&](float (&held)[HeldCols], const float* row) {
    UNROLL for (int n = 0; n < HeldCols; n++) held[n] = row[u32(lesser(heldCol(n), a.cols - 1))];
  };
  const float* term = rowOf(a.src, blockX());
  float *dst = rowOf(a.dst, blockX()), coming[HeldCols], query[HeldCols], mixed[HeldCols];
  load(coming, term), load(query, a.query), load(mixed, a.keyNorm);
  UNROLL for (int n = 0; n < HeldCols; n++) query[n] *= mixed[n], mixed[n] = 0;

  float largest = -LargestFloat, total = 0;
  KEEP_ROLLED for (int i = 0; i < a.terms; i++, term += a.cols) {
    float values[HeldCols];
    UNROLL for (int n = 0; n < HeldCols; n++) values[n] = heldCol(n) < a.cols ? coming[n] : 0;
    if (i + 1 < a.terms) load(coming, term + a.cols);
    Two sums = {0, 0};
    const auto add = [&](float value, float weight) { sums = {fused(value, value, sums.first), fused(value, weight, sums.second)}; };
    UNROLL for (int n = 0; n < HeldCols; n++) add(values[n], query[n]);
    eachFurther(a, [&](int col) { add(term[col], a.query[col] * a.keyNorm[col]); });
    sums = sumBoth(sums, i);

    const float score = sums.second * normFactor(sums.first, a.cols, a.epsilon), before = largest;
    largest = greater(largest, score);
    const float keep = exponential(before - largest), weight = exponential(score - largest);
    total = fused(total, keep, weight);
    UNROLL for (int n = 0; n < HeldCols; n++) mixed[n] = fused(mixed[n], keep, values[n] * weight);
    eachFurther(a, [&](int col) { dst[col] = fused(i == 0 ? 0 : dst[col], keep, term[col] * weight); });
  }

  const float share = 1 / total;
  float squares = 0, factor = 1, scales[HeldCols];
  UNROLL for (int n = 0; n < HeldCols; n++) mixed[n] *= share, squares = fused(mixed[n], mixed[n], squares), scales[n] = 1;
  eachFurther(a, [&](int col) { dst[col] *= share, squares = fused(dst[col], dst[col], squares); });
  if (a.norm) {
    load(scales, a.norm);
    factor = normFactor(sumBoth({squares, 0}, a.terms).first, a.cols, a.epsilon);
    eachFurther(a, [&](int col) { dst[col] = dst[col] * factor * a.norm[col]; });
  }
  UNROLL for (int n = 0; n < HeldCols; n++) {
    if (heldCol(n) < a.cols) dst[heldCol(n)] = mixed[n] * factor * scales[n];
  }
  if (a.arrangement.inputs) barrier();
  arrangeOwn(a.arrangement, dst);
}
