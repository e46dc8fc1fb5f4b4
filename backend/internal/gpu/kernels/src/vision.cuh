// The operations on rows that a vision tower has besides those of a language model.
#pragma once
#include "rows.cuh"

// The grid has a block for each row.
DEVICE void layerNorm(const LayerNormArgs& a) {
  const float* x = rowOf(a.src, blockX());
  float *dst = rowOf(a.dst, blockX()), total = 0, squares = 0;
  EACH(i, a.cols) total += x[i];
  const float mean = acrossBlock(total, Add{}) / a.cols;
  EACH(i, a.cols) squares = fused(x[i] - mean, x[i] - mean, squares);
  const float factor = normFactor(acrossBlock(squares, Add{}), a.cols, a.epsilon);
  EACH(i, a.cols) dst[i] = (x[i] - mean) * factor * a.scale[i] + a.bias[i];
}

// Returns the normal distribution's mass beyond |x|, to 7.5e-8, by formula 26.2.17 of Abramowitz and Stegun.
DEVICE float normalTail(float x) {
  constexpr float DensityAtZero = 0.39894228f;
  const float t = 1 / fused(asFloat(magnitudeBits(x)), 0.2316419f, 1);
  const float series = t * fused(fused(fused(fused(1.330274429f, t, -1.821255978f), t, 1.781477937f), t, -0.356563782f), t, 0.319381530f);
  return DensityAtZero * exponential(-0.5f * x * x) * series;
}

// The grid is that of copy. (1 + tanh(u))/2 is the sigmoid of 2u.
DEVICE void gelu(const GELUArgs& a) {
  const int col = blockY() * threadCount() + threadIndex();
  if (col >= a.cols) return;
  const float x = rowOf(a.src, blockX())[col];
  float& dst = rowOf(a.dst, blockX())[col];
  if (a.tanh) {
    dst = x / (1 + exponential(-1.59576912f * x * fused(0.044715f * x, x, 1)));
  } else {
    const float tail = normalTail(x);
    dst = x * (x < 0 ? tail : 1 - tail);
  }
}

// The grid is that of copy, for pairs of columns.
DEVICE void turn(const TurnArgs& a) {
  const int col = 2 * (blockY() * threadCount() + threadIndex());
  if (col >= a.cols) return;
  float* pair = rowOf(a.x, blockX()) + col;
  const Two values = turned({pair[0], pair[1]}, rowOf(a.turns, blockX()) + col % a.headCols);
  pair[0] = values.first, pair[1] = values.second;
}
