// Writes, reads and moves the rows of a paged cache.
#pragma once
#include "rows.cuh"

// Returns the row of token index in the same sequence as t.
DEVICE u8* cachedRow(const CacheLayer& c, const Token& t, int head, u32 index) {
  return inGlobal((u8*)c.pages[t.pages + index / PageSize]) + c.offset + i64(head * PageSize + index % PageSize) * c.rowCols * bytesOf(c.format);
}

// Returns the row that t sees at a position, wherever that is stored.
DEVICE const u8* seenRow(const CacheLayer& c, const Token& t, int head, int position) {
  return cachedRow(c, t, head, position < t.span ? position : c.branches[t.branch + position - t.span]);
}

// Returns the row of one of the plan's tokens.
DEVICE u8* newRow(const CacheLayer& c, int token, int head) { return cachedRow(c, c.tokens[token], head, c.tokens[token].index); }

DEVICE void storeValue(const CacheLayer& c, u8* row, int col, float value) { storeBits(row, col, bytesOf(c.format), encodeFloat(value, c.format)); }

// Gives a head the bits of normalize and rotate, if the block has the threads of the first.
DEVICE void prepareHead(const StoreArgs& a, float* head, int token, const float* scale) {
  if (const int cols = a.cache.keyDim; scale) {
    float squares = 0;
    eachLoaded(cols, [&](int i) { return head[i]; }, [&](int, float value) { squares = fused(value, value, squares); });
    const float factor = normFactor(acrossBlock(squares, Add{}), cols, a.epsilon);
    eachLoaded(cols, [&](int i) { return Two{head[i], scale[i]}; }, [&](int i, Two v) { head[i] = v.first * factor * v.second; });
    barrier();
  }
  EACH(pair, a.queries.pairs) turnPair(a.queries, head, token, pair);
  barrier();
}

// The grid has a block for each row of the keys, and then of any queries. Padding is cleared.
DEVICE void store(const StoreArgs& a) {
  const CacheLayer& c = a.cache;
  if (const int query = blockX() - a.keyRows; a.queries.turns) {
    const bool isKey = query < 0;
    const u32 index = isKey ? blockX() : query;
    prepareHead(a, rowOf(isKey ? a.keys : a.queries.x, index), index / (isKey ? c.heads : a.queries.heads), isKey ? a.keyNorm : a.queryNorm);
    if (!isKey) return;
  }
  u8* row = newRow(c, blockX() / c.heads, blockX() % c.heads);
  EACH(col, c.rowCols) {
    float value = 0;
    if (col < c.keyDim) {
      value = rowOf(a.keys, blockX())[col] / c.keyScale;
    } else if (col >= c.valueCol && col < c.valueCol + c.valueDim) {
      value = rowOf(a.values, blockX())[col - c.valueCol] / c.valueScale;
    }
    storeValue(c, row, col, value);
  }
}

DEVICE void recall(const RecallArgs& a) {
  const CacheLayer& c = a.cache;
  const u8* row = newRow(c, blockX() / c.heads, blockX() % c.heads);
  EACH(col, c.keyDim) rowOf(a.dst, blockX())[col] = loadFloat(row, col, c.format) * c.keyScale;
}

// The grid has a block for each layer and head. A thread has the same part of every row, so moves stay in order.
DEVICE void move(const MoveArgs& a) {
  const i64 offset = blockX() * a.headBytes;
  EACH(i, a.rowBytes / int(sizeof(Quad))) {
    for (int n = 0; n < a.count; n++) ((Quad*)(a.moves[2 * n + 1] + offset))[i] = ((const Quad*)(a.moves[2 * n] + offset))[i];
  }
}
