// The softmax over a context, which is cut at fixed positions into splits. Each is computed
// alone, and they are folded in order: by one block as it goes, or afterwards, to the same bits.
#pragma once
#include "cache.cuh"

// Queries to one head of the cache are counted token by token.
DEVICE int tokenOf(const AttendArgs& a, int query) { return u32(query) / opaque(a.group); }
DEVICE i64 queryRow(const AttendArgs& a, int head, int query) { return query + (tokenOf(a, query) * (a.cache.heads - 1) + head) * a.group; }

// These describe the window of a token whose context has so many positions, its own included.
DEVICE int windowStart(const AttendArgs& a, int seen) { return greater(seen - a.window, 0); }
DEVICE bool inWindow(const AttendArgs& a, int seen, int position) { return u32(seen - 1 - position) < u32(a.window); }

// A Softmax has the largest score so far, and the sum of the weights relative to that.
struct Softmax {
  float largest = -LargestFloat, total = 0;
};

DEVICE float weightOf(const AttendArgs& a, float score, float largest) { return roughExp2((score - largest) * a.exponent); }

// A Folding joins a split's weighted sums to those before it.
struct Folding {
  float keep, gain;

  DEVICE Folding(const AttendArgs& a, Softmax& all, Softmax split) {
    const float largest = greater(all.largest, split.largest);
    keep = weightOf(a, all.largest, largest), gain = weightOf(a, split.largest, largest);
    all = {largest, join(all.total, split.total)};
  }
  DEVICE float join(float before, float split) const { return fused(split, gain, before * keep); }
};

DEVICE float finalFactor(const AttendArgs& a, Softmax all) { return a.cache.valueScale / all.total; }
// Adding 0 clears the sign of a zero, as folding an unseen split does.
DEVICE float finished(float sum, float factor) { return fused(sum, factor, 0); }

// A partial result is valueDim sums, and then its Softmax. A row has a ring of them: a split's slot is its index modulo a.splits.
DEVICE float* partialOf(const AttendArgs& a, i64 row, int slot) { return a.partials + (row * a.splits + slot) * (a.cache.valueDim + 2); }

DEVICE int splitStart(const AttendArgs& a, int split) { return split == 0 ? 0 : a.splitEnds[split - 1]; }

// The grid has a block for each row of queries and run of columns.
DEVICE void fold(const AttendArgs& a) {
  const int col = blockY() * threadCount() + threadIndex(), dim = a.cache.valueDim;
  if (col >= dim) return;
  const SplitRange own = a.splitRanges[blockX() / (a.cache.heads * a.group)];
  const int firstSlot = u32(own.first) % a.splits;
  Softmax all;
  float sum = 0;
  _Pragma("unroll 8") for (int slot = firstSlot; slot < firstSlot + own.count; slot++) {
    const float* partial = partialOf(a, blockX(), slot < a.splits ? slot : slot - a.splits);
    sum = Folding(a, all, {partial[dim], partial[dim + 1]}).join(sum, partial[col]);
  }
  rowOf(a.dst, blockX())[col] = finished(sum, finalFactor(a, all));
}
