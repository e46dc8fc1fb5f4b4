// Sorts tokens by expert before the experts' products, and back after them.
#pragma once
#include "numbers.cuh"

// Returns one of a token's ids, or for a bad one sets the fault and returns -1. No two good ones are equal.
DEVICE int checkedID(const float* ids, int choice, int experts, int* fault) {
  const float id = ids[choice];
  bool good = id >= 0 && id < experts && id == int(id);
  _Pragma("unroll 4") for (int i = 0; i < choice; i++) good &= ids[i] < id;
  if (!good) *fault = 1;
  return good ? int(id) : -1;
}

// One block does it all. Shared memory has three words for each expert, and three more.
// Where an assignment lands varies from run to run, but no result depends on that.
DEVICE void group(const GroupArgs& a) {
  int *counts = (int*)sharedMemory(), *firstInputs = counts + a.experts, *firstOutputs = firstInputs + a.experts;
  int *inputs = firstOutputs + a.experts, *outputs = inputs + 1, *runs = inputs + 2;
  EACH(i, 3 * a.experts + 3) counts[i] = 0;
  barrier();
  EACH(i, a.tokens * a.chosen) {
    // A bad id counts as 0, so that later kernels stay within their memory.
    const int expert = greater(checkedID(rowOf(a.ids, i / a.chosen), i % a.chosen, a.experts, a.fault), 0), turn = addAtomically(counts + expert, 1);
    a.assignments[i] = {expert, turn, turn};
  }
  barrier();
  EACH(expert, a.experts) {
    const int count = counts[expert];
    if (count == 0) continue;
    if (a.table[expert].rows == 0) {
      firstInputs[expert] = -1;
      continue;
    }
    const int input = firstInputs[expert] = addAtomically(inputs, ceilDiv(count, Width) * Width);
    const int output = firstOutputs[expert] = addAtomically(outputs, count);
    Run* run = a.runs + addAtomically(runs, ceilDiv(count, a.runTokens));
    for (int done = 0; done < count; done += a.runTokens) *run++ = {{expert, input + done, output + done}, lesser(a.runTokens, count - done)};
  }
  barrier();
  EACH(i, a.tokens * a.chosen) {
    const Assignment assignment = a.assignments[i];
    const int input = firstInputs[assignment.expert];
    a.assignments[i] = {assignment.expert, input < 0 ? -1 : input + assignment.input, input < 0 ? -1 : firstOutputs[assignment.expert] + assignment.output};
  }
  EACH(i, a.runCount - *runs) a.runs[*runs + i] = {};
}

// The grid has a block for each token and run of columns.
DEVICE void combine(const CombineArgs& a) {
  const int token = blockX(), col = blockY() * threadCount() + threadIndex();
  if (col >= a.cols) return;
  float sum = 0;
  _Pragma("unroll 8") for (int i = 0; i < a.chosen; i++) {
    const Assignment own = a.assignments[token * a.chosen + i];
    if (own.output >= 0) sum += rowOf(a.weights, token)[i] * (rowOf(a.outputs, own.output)[col] + biasOf(a.biases, own.expert, a.cols, col));
  }
  rowOf(a.dst, token)[col] += sum;
}
