// Operations on one row at a time. Those that usually come before a multiplication can arrange
// their result for it, which saves a launch.
#pragma once
#include "arrange.cuh"

// The grid has a block for each row and run of columns.
DEVICE void copy(const CopyArgs& a) {
  const int col = blockY() * threadCount() + threadIndex();
  if (col < a.cols) rowOf(a.dst, blockX())[col] = rowOf(a.src, a.rows ? a.rows[blockX()] : blockX())[col];
}

// Returns what the sum leaves in one column of the block's row. A stage's terms are loaded together.
DEVICE float summed(const SumArgs& a, int col) {
  constexpr int Together = 8;
  const float before = a.accumulate ? rowOf(a.dst, blockX())[col] : 0;
  float total = 0;
  KEEP_ROLLED for (int first = 0; first < a.terms; first += Together) {
    float terms[Together];
    UNROLL for (int n = 0; n < Together; n++) terms[n] = rowOf(a.parts, lesser(first + n, a.terms - 1) * a.rows + blockX())[col];
    UNROLL for (int n = 0; n < Together; n++) {
      if (first + n < a.terms) total = first + n == 0 ? terms[n] : total + terms[n];
    }
  }
  return a.accumulate ? before + total : total;
}

// The grid is that of copy.
DEVICE void sum(const SumArgs& a) {
  const int col = blockY() * threadCount() + threadIndex();
  if (col < a.cols) rowOf(a.dst, blockX())[col] = summed(a, col);
}

// The grid is that of copy.
DEVICE void scale(const ScaleArgs& a) {
  const int col = blockY() * threadCount() + threadIndex();
  if (col >= a.cols) return;
  const float product = a.factor * rowOf(a.src, blockX())[col];
  float* dst = rowOf(a.dst, blockX()) + col;
  *dst = a.accumulate ? *dst + product : product;
}

// The grid is that of copy.
DEVICE void convolve(const ConvolveArgs& a) {
  const int col = blockY() * threadCount() + threadIndex();
  if (col >= a.cols) return;
  float* dst = rowOf(a.dst, blockX()) + col;
  float sum = a.accumulate ? *dst : 0;
  KEEP_ROLLED for (int tap = 0; tap < lesser(a.taps, blockX() % a.block + 1); tap++) {
    const int i = tap * a.cols + col;
    sum = fused(a.kernel[i] + rowOf(a.deltas, blockX())[i / a.group], rowOf(a.src, blockX() - tap)[col], sum);
  }
  *dst = sum;
}

DEVICE void arrange(const RowArgs& a) { arrangeOwn(a.arrangement, rowOf(a.x, blockX() / a.arrangement.chosen)); }

// Takes the sum of the squares of a whole row.
DEVICE float normFactor(float squares, int cols, float epsilon) {
  const float factor = 1 / squareRoot(squares / cols + epsilon);
  return factor == 0 ? notANumber() : factor; // the squares overflowed, and zeros would hide that
}

DEVICE void normalize(const RowArgs& a) {
  const float* x = rowOf(a.x, blockX());
  float* dst = rowOf(a.dst, blockX());
  // A thread reads back only the columns that it has summed.
  if (a.sum.rows) eachLoaded(a.cols, [&](int i) { return summed(a.sum, i); }, [&](int i, float value) { rowOf(a.x, blockX())[i] = value; });
  float squares = 0;
  eachLoaded(a.cols, [&](int i) { return x[i]; }, [&](int, float value) { squares = fused(value, value, squares); });
  const float factor = normFactor(acrossBlock(squares, Add{}), a.cols, a.epsilon);
  eachLoaded(a.cols, [&](int i) { return Two{x[i], a.scale[i]}; }, [&](int i, Two v) { dst[i] = v.first * factor * v.second; });
  if (a.arrangement.inputs) barrier();
  arrangeOwn(a.arrangement, dst);
}

DEVICE void activate(const ActivateArgs& a) {
  const Arrangement& to = a.arrangement;
  const Assignment own = to.assignments ? to.assignments[blockX()] : Assignment{0, 0, blockX()};
  if (own.output < 0) return;
  const float *gate = rowOf(a.gate, own.output), *up = rowOf(a.up, own.output);
  float* dst = rowOf(a.dst, own.output);
  const auto load = [&](int i) {
    return Two{gate[lesser(i, a.gateCols - 1)] + biasOf(a.biases.gate, own.expert, a.cols, i), up[i] + biasOf(a.biases.up, own.expert, a.cols, i)};
  };
  const int parts = greater(to.parts, 1), row = u32(blockX()) / parts, firstCol = (blockX() - row * parts) * a.cols;
  eachLoaded<true>(a.cols, load, [&](int i, Two v) {
    const float result = dst[i] = a.sigmoid ? v.second * logistic(v.first) : activated(a.activation, v.first, v.second);
    if (to.parts) storeInput(to.inputs, to.steps, row, firstCol + i, result);
  });
  if (to.parts || !to.inputs) return;
  barrier();
  arrangeOwn(to, dst);
}

// A turn is a cosine and a sine.
DEVICE Two turned(Two v, const float* turn) { return {v.first * turn[0] - v.second * turn[1], v.second * turn[0] + v.first * turn[1]}; }

DEVICE void turnPair(const RotateArgs& a, float* head, int token, int pair) {
  const int partner = a.adjacent ? 1 : a.pairs;
  float* first = head + (a.adjacent ? 2 * pair : pair);
  const Two values = turned({first[0], first[partner]}, a.turns + 2 * (i64(token) * a.pairs + pair));
  first[0] = values.first, first[partner] = values.second;
}

// The grid has a block for each token.
DEVICE void rotate(const RotateArgs& a) {
  EACH(i, a.heads * a.pairs) turnPair(a, rowOf(a.x, i64(blockX()) * a.heads + i / a.pairs), blockX(), i % a.pairs);
}
