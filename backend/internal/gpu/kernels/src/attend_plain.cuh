// Attention in float32, without the matrix units, for any sizes.
#pragma once
#include "attend.cuh"

// The grid has a block for each row of queries, which takes a position for each thread at a
// time. After ReduceBytes, shared memory has a float for each thread.
DEVICE void attendPlain(const AttendArgs& a) {
  const CacheLayer& c = a.cache;
  const int token = blockX() / (c.heads * a.group), head = blockX() / a.group % c.heads, start = windowStart(a, c.tokens[token].seen);
  const Token t = c.tokens[furthestOf(a, token)];
  const float* query = rowOf(a.queries, blockX());
  float *dst = rowOf(a.dst, blockX()), *weights = (float*)(sharedMemory() + ReduceBytes);
  Softmax all;
  for (int first = start; first < t.seen; first += threadCount()) {
    const int count = lesser(threadCount(), t.seen - first);
    float score = -LargestFloat;
    if (threadIndex() < count) {
      const u8* key = seenRow(c, t, head, first + threadIndex());
      score = 0;
      KEEP_ROLLED for (int i = 0; i < c.keyDim; i++) score = fused(query[i], loadFloat(key, i, c.format), score);
    }
    const float largest = acrossBlock(greater(all.largest, score), Greatest{});
    const float weight = weights[threadIndex()] = threadIndex() < count ? weightOf(a, score, largest) : 0;
    const Joint joint = extend(a, all, {largest, acrossBlock(weight, Add{})});
    EACH(col, c.valueDim) {
      float sum = 0;
      KEEP_ROLLED for (int i = 0; i < count; i++) sum = fused(weights[i], loadFloat(seenRow(c, t, head, first + i), c.valueCol + col, c.format), sum);
      dst[col] = joint.join(first == start ? 0 : dst[col], sum);
    }
  }
  EACH(col, c.valueDim) dst[col] = finished(dst[col], finalFactor(a, totalWithSink(a, all, head, blockX() % a.group)));
}
