// Joins partial results. The joints depend only on the largest scores, which are the same in any order, so they
// are worked out side by side. What is left to do in turn is one multiply-add for each partial result.
#pragma once
#include "attend.cuh"

// A FoldStep joins a partial result to its split and, if that ends with it, the split to those before.
struct alignas(16) FoldStep {
  Joint toSplit, toAll;
  float total;
  int endsSplit;
  // It is the largest score up to here.
  float largest;
};
static_assert(sizeof(FoldStep) + sizeof(PartialHeader) == FoldBytes, "the host gives each partial result room for both");

struct FoldedSum {
  float split = 0, all = 0;

  DEVICE void add(const FoldStep& step, float partial) {
    split = step.toSplit.join(split, partial);
    if (step.endsSplit) all = step.toAll.join(all, split), split = 0;
  }
};

// The whole block fills steps.
DEVICE void findSteps(const AttendArgs& a, FoldStep* steps, const PartialHeader* headers, int count) {
  float beforeSplit = -LargestFloat;
  int scanned = 0;
  EACH(n, count) {
    const PartialHeader own = headers[n];
    float inSplit = -LargestFloat;
    int first = n;
    KEEP_ROLLED while (first > 0 && headers[first - 1].splitStart == own.splitStart) inSplit = greater(inSplit, headers[--first].softmax.largest);
    _Pragma("unroll 16") for (; scanned < first; scanned++) beforeSplit = greater(beforeSplit, headers[scanned].softmax.largest);
    const float ofSplit = greater(inSplit, own.softmax.largest);
    steps[n] = {jointOf(a, inSplit, own.softmax.largest), jointOf(a, beforeSplit, ofSplit), own.softmax.total,
                n + 1 == count || headers[n + 1].splitStart != own.splitStart, greater(beforeSplit, ofSplit)};
  }
}

// The grid's x has BlockQueries for each Folding, its y is the head of the cache, and its z a run of columns.
DEVICE void fold(const AttendArgs& a) {
  constexpr int Batch = 32;
  const Folding f = a.foldings[u32(blockX()) / a.blockQueries];
  const int query = u32(blockX()) % a.blockQueries, col = blockZ() * FoldThreads + threadIndex();
  if (query >= f.queries.count || f.count == 0) return;
  const auto slotOf = [&](int n) { return f.slot + n * f.queries.count + query; };

  // A batch of sums is on its way while the steps are found, and then while the batch before it is added.
  const float* source = partialOf(a, slotOf(0)) + lesser(col, a.cache.valueDim - 1);
  const i64 stride = partialOf(a, slotOf(1)) - partialOf(a, slotOf(0));
  float coming[Batch] = {};
  const auto fetch = [&](int first) {
    UNROLL for (int i = 0; i < Batch; i++, source += stride) {
      if (first + i < f.count) coming[i] = *source;
    }
  };
  fetch(0);

  FoldStep* steps = (FoldStep*)sharedMemory();
  PartialHeader* headers = (PartialHeader*)(steps + f.count);
  eachLoaded(f.count, [&](int n) { return headerOf(a, slotOf(n)); }, [&](int n, PartialHeader header) { headers[n] = header; });
  barrier();
  findSteps(a, steps, headers, f.count);
  barrier();

  FoldedSum sum, total;
  KEEP_ROLLED for (int first = 0; first < f.count; first += Batch) {
    float partials[Batch];
    UNROLL for (int i = 0; i < Batch; i++) partials[i] = coming[i];
    fetch(first + Batch);
    UNROLL for (int i = 0; i < Batch; i++) {
      // Reading past the last step, instead of branching, lets the loads run ahead.
      const FoldStep step = steps[lesser(first + i, f.count - 1)];
      if (first + i < f.count) sum.add(step, partials[i]), total.add(step, step.total);
    }
  }
  const float factor = finalFactor(a, totalWithSink(a, {steps[f.count - 1].largest, total.all}, blockY(), f.queries.first + query));
  if (col < a.cache.valueDim) rowOf(a.dst, queryRow(a, blockY(), f.queries.first + query))[col] = finished(sum.all, factor);
}
