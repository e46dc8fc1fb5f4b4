// Chooses each token's experts, as backend.Routing says.
#pragma once
#include "numbers.cuh"

// Counts the ranks that beat rank i. NaN is out of the running.
DEVICE int placeOf(const float* ranks, int count, int i) {
  const float own = ranks[i];
  int ahead = 0;
  _Pragma("unroll 8") for (int j = 0; j < count; j++) ahead += ranks[j] > own || (ranks[j] == own && j < i);
  return isNaN(own) ? count : ahead;
}

DEVICE void dropGroups(const RouteArgs& a, float* ranks, float* merits) {
  const int size = a.experts / a.groups;
  EACH(g, a.groups) {
    float first = -asFloat(InfinityBits), second = first;
    KEEP_ROLLED for (int i = g * size; i < (g + 1) * size; i++) second = greater(second, lesser(first, ranks[i])), first = greater(first, ranks[i]);
    merits[g] = first + second;
  }
  barrier();
  EACH(i, a.experts) {
    if (placeOf(merits, a.groups, i / size) >= a.chosenGroups) ranks[i] = notANumber();
  }
  barrier();
}

DEVICE void scoreExperts(const RouteArgs& a, float* scores) {
  const float* logits = rowOf(a.logits, blockX());
  if (!a.softmax) {
    EACH(i, a.experts) scores[i] = 1 / (1 + exponential(-logits[i]));
    return;
  }
  float largest = -LargestFloat, sum = 0;
  EACH(i, a.experts) largest = greater(largest, logits[i]);
  largest = acrossBlock(largest, Greatest{});
  EACH(i, a.experts) sum += scores[i] = exponential(logits[i] - largest);
  sum = acrossBlock(sum, Add{});
  EACH(i, a.experts) scores[i] /= sum;
}

// The grid has a block for each token. After ReduceBytes, shared memory has three words for each expert.
DEVICE void route(const RouteArgs& a) {
  float *scores = (float*)(sharedMemory() + ReduceBytes), *ranks = scores + a.experts, *spare = ranks + a.experts;
  scoreExperts(a, scores);
  u32 hasNaN = 0;
  EACH(i, a.experts) {
    ranks[i] = scores[i] + (a.bias ? a.bias[i] : 0);
    hasNaN |= !(ranks[i] <= LargestFloat);
  }
  hasNaN = acrossBlock(hasNaN, Greatest{});
  if (hasNaN) {
    EACH(i, a.experts) ranks[i] = 0;
    barrier();
  }
  if (a.groups > 1) dropGroups(a, ranks, spare);

  int* best = (int*)spare;
  EACH(i, a.experts) {
    if (const int place = placeOf(ranks, a.experts, i); place < a.chosen) best[place] = i;
  }
  barrier();
  EACH(i, a.chosen) {
    int lower = 0;
    float sum = 0;
    KEEP_ROLLED for (int j = 0; j < a.chosen; j++) lower += best[j] < best[i], sum += scores[best[j]];
    const float scale = hasNaN ? notANumber() : a.normalize ? a.scale / (sum + 1e-20f) : a.scale;
    rowOf(a.ids, blockX())[lower] = best[i];
    rowOf(a.weights, blockX())[lower] = scores[best[i]] * scale;
  }
}
