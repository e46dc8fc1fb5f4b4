// The delta rule and its variants, but for the work on the matrix, which is in delta_scan.cuh.
//
// A script may overwrite the records and windows that it has read, and other blocks read them too.
// So prepareDelta and scanDelta take them as they were before the pass, and only finishDelta writes them.
#pragma once
#include "layout.cuh"

// One head's part of a token's scratch or of a record, which begin alike. Padding is zero.
struct TokenPart {
  float *key, *decay;
  // In the scratch, this is the value until the scan has come by.
  float* correction;
  // The scratch goes on with the query and a Blend, and a record with its row for the window.
  float* rest;
};

// The overlap is the product of the query and the key.
struct alignas(16) Blend {
  float strength, overlap, padding[2];
};

DEVICE TokenPart tokenPart(const StateShape& s, float* start) {
  return {start, start + s.paddedKeys, start + 2 * s.paddedKeys, start + 2 * s.paddedKeys + s.paddedValues};
}

// In all of these kernels, the grid's y is the head.
DEVICE i64 headPart(const StateShape& s) { return s.firstPart + blockY(); }
DEVICE int channelsOf(const StateShape& s) { return 2 * s.keyDim + s.valueDim; }
DEVICE float* scratchOf(const DeltaArgs& a, i64 token) { return a.scratch + (token * a.shape.heads + blockY()) * a.shape.scratchValues; }
DEVICE float* stagedRow(const DeltaArgs& a, i64 row) { return a.staged + (row * a.shape.heads + blockY()) * channelsOf(a.shape); }
DEVICE float* storedRow(const DeltaArgs& a, const StateRow& row) { return row.values + headPart(a.shape) * row.stride; }

// Returns the head's first column of the queries and the keys.
DEVICE int firstKeyCol(const DeltaArgs& a) { return u32(blockY()) / a.headsPerKey * a.shape.keyDim; }

DEVICE float tokenChannel(const DeltaArgs& a, int token, int channel) {
  const int keys = a.shape.keyDim;
  if (channel < keys) return rowOf(a.query, token)[firstKeyCol(a) + channel];
  if (channel < 2 * keys) return rowOf(a.key, token)[firstKeyCol(a) + channel - keys];
  return rowOf(a.value, token)[blockY() * a.shape.valueDim + channel - 2 * keys];
}

// It sums log(1 + e) as 2·atanh(e / (2 + e)), which keeps the precision of a small e.
DEVICE float softplus(float x) {
  const float e = exponential(-asFloat(magnitudeBits(x))), ratio = e / (2 + e), square = ratio * ratio;
  float sum = 0;
  UNROLL for (int odd = 15; odd > 0; odd -= 2) sum = fused(sum, square, 2.f / odd);
  return fused(sum, ratio, greater(x, 0.f));
}

DEVICE float logDecay(const DeltaArgs& a, float rate, float step) {
  return a.logDecayFloor < 0 ? a.logDecayFloor * logistic(rate * step) : -rate * softplus(step);
}

// Gives NaN if the squares overflowed, since zeros would hide that.
DEVICE float inverseRoot(float squares) { return squares <= LargestFloat ? 1 / squareRoot(squares) : notANumber(); }

struct Products {
  float queries, keys, both;
};
struct AddProducts {
  DEVICE Products operator()(Products a, Products b) const { return {a.queries + b.queries, a.keys + b.keys, a.both + b.both}; }
};
DEVICE Products exchange(Products p, int mask) { return {exchange(p.queries, mask), exchange(p.keys, mask), exchange(p.both, mask)}; }

// A Convolution is one channel of one input, for the block's token.
struct Convolution {
  View input;
  const float* taps;
  int col, channel;
  float sum;

  // It has no branch, so that the loads of several taps are in flight together.
  DEVICE void add(const DeltaArgs& a, const StateRow& row, int tap) {
    const float value = *inGlobal(row.values ? storedRow(a, row) + channel : rowOf(input, row.token < 0 ? blockX() : row.token) + col);
    sum = fused(row.values || row.token >= 0 ? value : 0, taps[i64(col) * a.shape.taps + tap], sum);
  }
  DEVICE float result(bool wanted) const { return wanted ? sum * logistic(sum) : 0; }
};

DEVICE void prepareToken(const DeltaArgs& a) {
  constexpr float UnitEpsilon = 1e-6f;
  const StateShape& s = a.shape;
  const int i = threadIndex(), keyIndex = lesser(i, s.keyDim - 1), valueIndex = lesser(i, s.valueDim - 1);
  const int keyCol = firstKeyCol(a) + keyIndex, decayCol = a.headDecay ? blockY() : blockY() * s.keyDim + keyIndex;
  const float step = rowOf(a.decay, blockX())[decayCol] + a.bias[decayCol], rate = a.rate[blockY()], strength = rowOf(a.strength, blockX())[blockY()];
  Convolution ofQuery{a.query, a.queryTaps, keyCol, keyIndex, 0}, ofKey{a.key, a.keyTaps, keyCol, s.keyDim + keyIndex, 0};
  Convolution ofValue{a.value, a.valueTaps, blockY() * s.valueDim + valueIndex, 2 * s.keyDim + valueIndex, 0};
  _Pragma("unroll 4") for (int tap = 0; tap < s.taps; tap++) {
    const StateRow row = a.sources[i64(blockX()) * s.taps + tap];
    ofQuery.add(a, row, tap), ofKey.add(a, row, tap), ofValue.add(a, row, tap);
  }
  const float query = ofQuery.result(i < s.keyDim), key = ofKey.result(i < s.keyDim);
  const Products sums = acrossBlock(Products{query * query, key * key, query * key}, AddProducts{});
  const float queryScale = inverseRoot(sums.queries + UnitEpsilon) / squareRoot(s.keyDim), keyScale = inverseRoot(sums.keys + UnitEpsilon);

  const TokenPart own = tokenPart(s, scratchOf(a, blockX()));
  if (i < s.paddedKeys) {
    own.key[i] = key * keyScale, own.rest[i] = query * queryScale;
    own.decay[i] = i < s.keyDim ? exponential(logDecay(a, exponential(rate), step)) : 0;
  }
  if (i < s.paddedValues) own.correction[i] = ofValue.result(i < s.valueDim);
  if (i == 0) *(Blend*)(own.rest + s.paddedKeys) = {logistic(strength), sums.both * queryScale * keyScale, {}};
}

// The grid's x has the tokens, and then the rows of the windows to be saved. A block has a thread for each key and value.
DEVICE void prepareDelta(const DeltaArgs& a) {
  const int row = blockX() - a.tokens;
  if (row < 0) return prepareToken(a);
  if (!a.targets[blockX()].values) return;
  const StateRow from = a.sources[i64(a.tokens) * a.shape.taps + row];
  float* staged = stagedRow(a, row);
  const auto load = [&](int i) { return from.values ? inGlobal(storedRow(a, from))[i] : from.token < 0 ? 0 : tokenChannel(a, from.token, i); };
  eachLoaded(channelsOf(a.shape), load, [&](int i, float value) { staged[i] = value; });
}

DEVICE void gateOutput(const DeltaArgs& a) {
  const int i = lesser(threadIndex(), a.shape.valueDim - 1), col = blockY() * a.shape.valueDim + i;
  const bool own = i == threadIndex();
  float* dst = rowOf(a.dst, blockX()) + col;
  const float output = own ? *dst : 0, scale = a.norm[i], gate = rowOf(a.gate, blockX())[col];
  const float factor = inverseRoot(acrossBlock(output * output, Add{}) / a.shape.valueDim + a.epsilon);
  if (!own) return;
  const float result = *dst = output * factor * scale * (logistic(gate) * (a.siluGate ? gate : 1));
  if (const Arrangement& to = a.arrangement; to.inputs) storeInput(to.inputs, to.steps, blockX(), col, result);
}

// The grid is that of prepareDelta.
DEVICE void finishDelta(const DeltaArgs& a) {
  const StateRow to = a.targets[blockX()];
  const int row = blockX() - a.tokens, channels = channelsOf(a.shape);
  if (row < 0) gateOutput(a);
  if (!to.values) return;
  float* target = inGlobal(storedRow(a, to));
  const auto store = [&](int i, float value) { target[i] = value; };
  if (row >= 0) return eachLoaded(channels, [&](int i) { return stagedRow(a, row)[i]; }, store);
  const int kept = tokenPart(a.shape, target).rest - target;
  eachLoaded(kept + channels, [&](int i) { return i < kept ? scratchOf(a, blockX())[i] : tokenChannel(a, blockX(), i - kept); }, store);
}

// The grid's x has runs of a head's values.
DEVICE void recallState(const RecallStateArgs& a) {
  const StateShape& s = a.shape;
  const int i = blockX() * threadCount() + threadIndex(), inWindow = i - s.keyDim * s.valueDim;
  if (inWindow >= (s.taps - 1) * channelsOf(s)) return;
  const float* state = a.state + headPart(s) * s.stateValues;
  rowOf(a.dst, blockY())[i] = state[inWindow < 0 ? i % s.valueDim * s.paddedKeys + i / s.valueDim : s.valueDim * s.paddedKeys + inWindow];
}
