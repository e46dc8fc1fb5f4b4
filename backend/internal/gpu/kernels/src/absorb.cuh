// All that latent attention does between its projections and the attention itself. No part needs another, so each has blocks of its own.
#pragma once
#include "cache.cuh"
#include "multiply_streamed.cuh"
#include "rows.cuh"

// Normalizes a token's latent vector in place, and stores it. The threads that normalize would have take the same
// columns as there, and the others add zeros to the squares.
DEVICE void storeLatent(const AbsorbArgs& a, int token) {
  const CacheLayer& c = a.cache;
  float* latent = rowOf(a.keys, token);
  const int cols = threadIndex() < a.normThreads ? c.valueDim : 0;
  const auto colOf = [&](int n) { return threadIndex() + n * a.normThreads; };
  Two loaded[NormValues];
  UNROLL for (int n = 0; n < NormValues; n++) {
    const int col = lesser(colOf(n), c.valueDim - 1);
    loaded[n] = {latent[col], a.scale[col]};
  }
  u8* row = newRow(c, token, 0);
  float squares = 0;
  UNROLL for (int n = 0; n < NormValues; n++) {
    if (colOf(n) < cols) squares = fused(loaded[n].first, loaded[n].first, squares);
  }
  const float factor = normFactor(acrossBlock(squares, Add{}), c.valueDim, a.epsilon);
  UNROLL for (int n = 0; n < NormValues; n++) {
    if (colOf(n) < cols) storeValue(c, row, colOf(n), (latent[colOf(n)] = loaded[n].first * factor * loaded[n].second) / c.keyScale);
  }
  EACH(i, c.rowCols - c.keyDim) storeValue(c, row, c.keyDim + i, 0);
}

// A warp turns one rotary part in place. That of a head's query also goes to the absorbed query, and that of the key,
// which counts as the last head, to the cache.
DEVICE void placeRotaryPart(const AbsorbArgs& a, int token, int head) {
  const CacheLayer& c = a.cache;
  const bool isKey = head == a.heads;
  const int dim = c.keyDim - c.valueDim, pairs = dim / 2;
  const i64 query = i64(token) * a.heads + head;
  float* part = isKey ? rowOf(a.keys, token) + c.valueDim : rowOf(a.queries, query) + a.plainDim;
  u8* row = isKey ? newRow(c, token, 0) : nullptr;
  const auto place = [&](int col, float value) {
    if (isKey) return storeValue(c, row, c.valueDim + col, value / c.keyScale);
    rowOf(a.absorbed, query)[c.valueDim + col] = value;
  };
  if (!a.turns) {
    KEEP_ROLLED for (int col = lane(); col < dim; col += Lanes) place(col, part[col]);
    return;
  }
  KEEP_ROLLED for (int pair = lane(); pair < pairs; pair += Lanes) {
    const int first = a.adjacent ? 2 * pair : pair, second = first + (a.adjacent ? 1 : pairs);
    const Two values = turned({part[first], part[second]}, a.turns + 2 * (i64(token) * pairs + pair));
    place(first, part[first] = values.first);
    place(second, part[second] = values.second);
  }
}

// The grid has the blocks of the products, then one for each token, and then a warp for each rotary part.
DEVICE void absorb(const AbsorbArgs& a) {
  const int block = blockX() - a.productBlocks;
  if (block < 0) return multiplyHeads(a.products, blockX());
  if (block < a.tokens) return storeLatent(a, block);
  const u32 part = (block - a.tokens) * MultiplyWarps + warp(), parts = a.heads + 1;
  if (part / parts < a.tokens) placeRotaryPart(a, part / parts, part % parts);
}
