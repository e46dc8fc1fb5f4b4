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
  const Product p = a.products[afresh(a.heads > 1 ? 0 : blockZ())];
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

DEVICE void deliver(const Job& job, int row, int token, float sum) {
  if (row >= job.matrix.rows || token >= job.tokens) return;
  float* dst = rowOf(job.dst, token) + row;
  if (job.bias) sum += job.bias[row];
  *dst = job.accumulate ? *dst + sum : sum;
}

// Returns what a sum of codes times their blocks' scales must still be multiplied by.
DEVICE float globalFactor(const Matrix& m) { return withGlobal(1, m.global, m.divide); }

// A row is summed in segments, and those then in order. Their bounds depend on the matrix alone.
DEVICE int segmentStart(const Matrix& m, int segment) { return segment * m.form.steps >> m.segmentShift; }
