// What all multiplications share: which part a block does, and how it delivers.
#pragma once
#include "layout.cuh"

// A Job is some consecutive inputs times one matrix.
struct Job {
  Matrix matrix;
  u32* inputs;
  int inputSteps, firstInput, tokens;
  View dst; // from the first token's row on
  const float* bias;
  bool accumulate;
};

// The grid's x is a run of up to runTokens, and its z the product or head. tokens may be 0.
DEVICE Job findJob(const MultiplyArgs& a, int runTokens) {
  const Product p = a.products[opaque(a.heads > 1 ? 0 : blockZ())];
  const int first = blockX() * runTokens;
  Job job = {p.matrix, p.inputs, p.inputSteps, first, lesser(runTokens, a.tokens - first), p.dst, p.bias, p.accumulate != 0};
  int firstOutput = first;
  if (a.runs) {
    const Run run = a.runs[blockX()];
    job.matrix = p.table[run.first.expert];
    job.firstInput = run.first.input, job.tokens = run.count, firstOutput = run.first.output;
  } else if (a.heads > 1) { // whose matrices are floats, one below the other
    const int rowWords = p.matrix.form.steps * StepCols * bytesOf(p.matrix.kind) / 4;
    job.matrix.codes += i64(blockZ()) * ceilDiv(p.matrix.rows, TileRows) * TileRows * rowWords;
    job.firstInput += blockZ() * ceilDiv(a.tokens, Width) * Width;
    job.dst = {rowOf(p.dst, blockZ()), p.dst.stride * a.heads};
  }
  if (job.matrix.kind != a.kind) job.tokens = 0;
  job.dst.values = rowOf(job.dst, firstOutput);
  return job;
}

struct Outcome {
  int row, token;
  float sum;
};

// Stores those of outcome(0) to outcome(Count - 1) that are inside the job. All loads come
// first, since the compiler may not move one past a store, and each would wait in turn.
template <int Count, class Outcomes>
DEVICE void deliver(const Job& job, Outcomes outcome) {
  const auto inside = [&](Outcome o) { return o.row < job.matrix.rows && o.token < job.tokens; };
  float biases[Count], before[Count];
  UNROLL for (int i = 0; i < Count; i++) {
    const Outcome o = outcome(i);
    biases[i] = inside(o) && job.bias ? job.bias[o.row] : 0;
    before[i] = inside(o) && job.accumulate ? rowOf(job.dst, o.token)[o.row] : 0;
  }
  UNROLL for (int i = 0; i < Count; i++) {
    const Outcome o = outcome(i);
    const float sum = job.bias ? o.sum + biases[i] : o.sum;
    if (inside(o)) rowOf(job.dst, o.token)[o.row] = job.accumulate ? before[i] + sum : sum;
  }
}

// Returns what a sum of codes times their blocks' scales must still be multiplied by.
DEVICE float globalFactor(const Matrix& m) { return withGlobal(1, m.global, m.divide); }

// A row is summed in segments, and those then in order. Their bounds depend on the matrix alone.
DEVICE int segmentStart(const Matrix& m, int segment) { return segment * m.form.steps >> m.segmentShift; }
