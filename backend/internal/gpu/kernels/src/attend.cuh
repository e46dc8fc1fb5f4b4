// The softmax over a context, which is cut at fixed positions into splits, and those into pieces. Each piece is computed
// alone. A split's pieces are joined in order, and then the splits: by one block as it goes, or afterwards, to the same bits.
#pragma once
#include "cache.cuh"

// Queries to one head of the cache are counted token by token.
DEVICE int tokenOf(const AttendArgs& a, int query) { return u32(query) / opaque(a.group); }
DEVICE i64 queryRow(const AttendArgs& a, int head, int query) { return query + (tokenOf(a, query) * (a.cache.heads - 1) + head) * a.group; }

// Returns the last token that one sees, whose context holds its own. Causal attention waits for no load here.
DEVICE int furthestOf(const AttendArgs& a, int token) { return opaque(a.lead) == 0 ? token : token + lesser(a.cache.tokens[token].later, a.lead); }

// Takes the number of positions up to a token, its own included.
DEVICE int windowStart(const AttendArgs& a, int seen) { return greater(seen - a.window, 0); }

// A Window is the positions that a token sees before an end, which is not past its block.
struct Window {
  int start, count;

  DEVICE Window(const AttendArgs& a, int seen, int end) : start(windowStart(a, seen)), count(greater(lesser(seen + a.lead, end) - start, 0)) {}
  DEVICE bool has(int position) const { return u32(position - start) < u32(count); }
};

// A Softmax has the largest score so far, and the sum of the weights relative to that.
struct Softmax {
  float largest = -LargestFloat, total = 0;
};

DEVICE float weightOf(const AttendArgs& a, float score, float largest) { return roughExp2((score - largest) * a.exponent); }

// A Joint adds the weighted sums of some positions to those of the positions before them.
struct Joint {
  float keep, gain;

  DEVICE float join(float before, float added) const { return fused(before, keep, added * gain); }
};

// Takes the largest score on each side.
DEVICE Joint jointOf(const AttendArgs& a, float before, float added) {
  const float largest = greater(before, added);
  return {weightOf(a, before, largest), weightOf(a, added, largest)};
}

// Returns the joint for the sums that go with these.
DEVICE Joint extend(const AttendArgs& a, Softmax& before, Softmax added) {
  const Joint joint = jointOf(a, before.largest, added.largest);
  before = {greater(before.largest, added.largest), joint.join(before.total, added.total)};
  return joint;
}

// A sink joins last, and only the divisor, so it is counted once however the context was cut. One so far
// above every score that its weight is infinite gives zeros, as it should.
DEVICE float totalWithSink(const AttendArgs& a, Softmax all, int head, int query) {
  if (a.sinks) all.total += roughExp2(fused(-all.largest, a.exponent, a.sinks[(head - tokenOf(a, query)) * a.group + query] * Log2E));
  return all.total;
}

DEVICE float finalFactor(const AttendArgs& a, float total) { return a.cache.valueScale / total; }
// Adding 0 clears the sign of a zero, as joining an unseen piece does.
DEVICE float finished(float sum, float factor) { return fused(sum, factor, 0); }

// Cuts stop growing once the window is full.
DEVICE Cut cutAt(const AttendArgs& a, int position) {
  int index = 0;
  UNROLL for (int i = 1; i < CutCount; i++) index += lesser(position, a.window - 1) >= a.cuts[i].from;
  return a.cuts[opaque(index)];
}

// A partial result is that of a split or a piece. This follows its sums.
struct alignas(16) PartialHeader {
  Softmax softmax;
  i64 splitStart; // which fills the chunk
};

// Returns the sums for the grid's head.
DEVICE float* partialOf(const AttendArgs& a, int slot) { return a.partials + (i64(slot) * a.cache.heads + blockY()) * (a.partialCols + PartialHeaderCols); }
DEVICE PartialHeader& headerOf(const AttendArgs& a, int slot) { return *(PartialHeader*)(partialOf(a, slot) + a.partialCols); }
