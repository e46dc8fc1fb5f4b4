// What all multiplications share: which part a block does, and how it delivers.
#pragma once
#include "layout.cuh"

// A Job is some consecutive inputs times a block of one matrix's rows.
struct Job {
  Matrix matrix;
  int rowBlock;
  u32* inputs;
  int inputSteps, firstInput, tokens;
  View dst; // from the first token's row on
  const float* bias;
  bool accumulate;
};

// Returns the job for up to runTokens of all the tokens, from first on, and for one of the heads.
// The matrices of several heads are floats, one below the other.
DEVICE Job jobOf(const Product& p, Kind kind, int rowBlock, int first, int runTokens, int tokens, int head, int heads) {
  Matrix m = {p.codes, p.scales, {}, kind, p.rows, p.segmentShift, p.scaleShift, p.global, p.divide};
  m.form.steps = p.steps;
  m.codes += i64(head * ceilDiv(p.rows, TileRows)) * p.steps * (TileRows * StepCols / 4 * bytesOf(kind));
  const View dst = {rowOf(p.dst, i64(first) * heads + head), p.dst.stride * heads};
  return {m, rowBlock, p.inputs, p.inputSteps, first + head * ceilDiv(tokens, Width) * Width, lesser(runTokens, tokens - first), dst, p.bias, p.accumulate != 0};
}

// Returns this block's job, whose tokens may be 0.
DEVICE Job findJob(const MultiplyArgs& a, int runTokens) {
  const int block = opaque(blockY());
  int index = 0, start = 0;
  UNROLL for (int i = 0; i + 1 < MostProducts; i++) {
    if (block >= a.ends[i]) index = i + 1, start = a.ends[i];
  }
  const Product p = a.products[index];
  Job job = jobOf(p, a.kind, block - start, blockX() * runTokens, runTokens, a.tokens, blockZ(), a.heads);
  if (a.runs) {
    const Run run = a.runs[blockX()];
    job.matrix = p.table[run.first.expert];
    job.firstInput = run.first.input, job.tokens = job.matrix.kind == a.kind ? run.count : 0;
    job.dst.values = rowOf(p.dst, run.first.output);
  }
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

// Returns what the sum of a row's spans must still be multiplied by.
DEVICE float globalFactor(const Matrix& m) { return withGlobal(m.kind == NVFP4 ? 0x1p126f / NVFP4Lift : 1, m.global, m.divide); }

// A row is summed in segments, and those then in order. Their bounds depend on the matrix alone.
DEVICE int segmentStart(const Matrix& m, int segment) { return segment * m.form.steps >> m.segmentShift; }
