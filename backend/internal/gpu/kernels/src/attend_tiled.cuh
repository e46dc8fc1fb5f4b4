// Attention on the matrix units. The teams of a block share each tile of keys, and each has
// TileRows queries. A team's warps split the dimensions of the keys, and then of the values.
#pragma once
#include "attend_stage.cuh"

template <Kind Type, int Teams, int TeamWarps, int MostKeyDim, int MostValueDim>
struct Attention {
  static constexpr int Threads = Teams * TeamWarps * Lanes;
  // A unit is a chunk for each lane: of a key for each quarter, or of a value for each group.
  static constexpr int KeyUnits = (MostKeyDim / (4 * ChunkCols) + TeamWarps - 1) / TeamWarps;
  static constexpr int ValueUnitCols = Width * ChunkCols, ValueUnits = MostValueDim / ValueUnitCols / TeamWarps;
  // A lane has RowScores scores in each of its rows.
  static constexpr int KeyGroups = TileKeys / Width, RowScores = TileKeys / 4;

  const AttendArgs& a;
  const QueryBlock block;
  const int firstQuery = warp() / TeamWarps * TileRows, member = warp() % TeamWarps;
  const bool idle = firstQuery >= block.count;

  Quad queries[KeyUnits][2][LaneRows];
  int seen[LaneRows];
  Softmax all[LaneRows], split[LaneRows];
  float sums[ValueUnits][ChunkCols][4] = {};

  DEVICE Attention(const AttendArgs& a, QueryBlock block) : a(a), block(block) {}

  static DEVICE u32 pair(float low, float high) { return Type == F16 ? pairF16(low, high) : pairBF16(low, high); }
  static DEVICE void multiply(float (&d)[4], const Quad (&rows)[LaneRows], Quad column) {
    Type == F16 ? multiplyF16(d, rows, column) : multiplyBF16(d, rows, column);
  }

  // An FP8 cache is staged too small, which the scores and the sums make up for.
  DEVICE float rescale() const { return Type == F16 && a.cache.format == FP8 ? E4M3Rescale : 1; }

  // Returns this lane's query in its row r, or -1.
  DEVICE int queryIn(int r) const {
    const int i = firstQuery + groupOf(lane()) + r * Width;
    return i < opaque(block.count) ? block.first + i : -1;
  }
  // Quarters are two chunks apart, which keeps their loads out of each other's banks.
  DEVICE int keyColumn(int u, int quarter) const {
    const int unit = u * TeamWarps + member;
    return unit / 2 * StepCols + (2 * quarter + unit % 2) * ChunkCols;
  }
  DEVICE int valueColumn(int u) const { return (u * TeamWarps + member) * ValueUnitCols; }
  // Returns the key of a row's score i in this lane.
  static DEVICE int keyOf(int i) { return i / LaneCols * Width + productCol(i); }

  DEVICE void loadQueries() {
    UNROLL for (int r = 0; r < LaneRows; r++) {
      const int query = queryIn(r), dim = query < 0 ? 0 : opaque(a.cache.keyDim);
      const float* values = rowOf(a.queries, queryRow(a, blockY(), greater(query, 0)));
      const auto at = [&](int col) { return pair(col < dim ? values[col] : 0, col + 1 < dim ? values[col + 1] : 0); };
      seen[r] = query < 0 ? 0 : a.cache.tokens[tokenOf(a, query)].seen;
      UNROLL for (int i = 0; i < 2 * KeyUnits; i++) {
        const int col = keyColumn(i / 2, quarterOf(lane())) + i % 2 * 4;
        queries[i / 2][i % 2][r] = {at(col), at(col + 2)};
      }
    }
  }

  DEVICE void score(float (&scores)[KeyGroups][4], const Chunk* tile) const {
    const int dim = opaque(a.cache.keyDim);
    UNROLL for (int u = 0; u < KeyUnits; u++) {
      if (idle || keyColumn(u, 0) >= dim) continue;
      UNROLL for (int g = 0; g < KeyGroups; g++) {
        const Chunk key = tile[((g * Width + groupOf(lane())) * a.stagedCols + keyColumn(u, quarterOf(lane()))) / ChunkCols];
        multiply(scores[g], queries[u][0], {key.words[0], key.words[1]});
        multiply(scores[g], queries[u][1], {key.words[2], key.words[3]});
      }
    }
    if (TeamWarps == 1) return;
    Chunk* ofTeam = keyBuffer(a, KeyBuffers) + (warp() - member) * KeyGroups * Lanes + lane();
    UNROLL for (int g = 0; g < KeyGroups; g++) {
      ofTeam[(member * KeyGroups + g) * Lanes] = {{asBits(scores[g][0]), asBits(scores[g][1]), asBits(scores[g][2]), asBits(scores[g][3])}};
    }
    barrier();
    UNROLL for (int i = 0; i < TeamWarps * KeyGroups; i++) {
      const Chunk part = ofTeam[i * Lanes];
      UNROLL for (int j = 0; j < 4; j++) scores[i % KeyGroups][j] = asFloat(part.words[j]) + (i < KeyGroups ? 0 : scores[i % KeyGroups][j]);
    }
  }

  // Turns scores into weights, and rescales what came before. A key that a row does not see changes none of its bits.
  DEVICE void weigh(Quad (&weights)[2][LaneRows], const float (&scores)[KeyGroups][4], int firstPosition) {
    UNROLL for (int r = 0; r < LaneRows; r++) {
      float row[RowScores], largest = split[r].largest;
      UNROLL for (int i = 0; i < RowScores; i++) {
        row[i] = scores[i / LaneCols][r * LaneCols + i % LaneCols] * rescale();
        if (inWindow(a, seen[r], firstPosition + keyOf(i))) largest = greater(largest, row[i]);
      }
      largest = acrossQuarters(largest, Greatest{});
      const float keep = weightOf(a, split[r].largest, largest);
      split[r] = {largest, split[r].total * keep};
      UNROLL for (int i = 0; i < RowScores; i++) {
        split[r].total += row[i] = inWindow(a, seen[r], firstPosition + keyOf(i)) ? weightOf(a, row[i], largest) : 0;
      }
      UNROLL for (int h = 0; h < 2; h++) weights[h][r] = {pair(row[4 * h], row[4 * h + 1]), pair(row[4 * h + 2], row[4 * h + 3])};
      UNROLL for (int i = 0; i < ValueUnits * ChunkCols * LaneCols; i++) sums[i / LaneCols / ChunkCols][i / LaneCols % ChunkCols][r * LaneCols + i % LaneCols] *= keep;
    }
  }

  // A lane loads a chunk of each of its four keys, and so has a column for eight products.
  DEVICE void addValues(const Quad (&weights)[2][LaneRows], const Chunk* tile) {
    const int dim = opaque(a.cache.valueDim);
    UNROLL for (int u = 0; u < ValueUnits; u++) {
      if (valueColumn(u) >= dim) continue;
      const int col = valueColumn(u) + groupOf(lane()) * ChunkCols, stagedCol = a.stagedValueCol + (col < dim ? col : 0);
      UNROLL for (int h = 0; h < 2; h++) {
        Chunk values[4];
        UNROLL for (int i = 0; i < 4; i++) values[i] = tile[(keyOf(4 * h + i) * a.stagedCols + stagedCol) / ChunkCols];
        UNROLL for (int j = 0; j < ChunkCols; j++) {
          const auto twoKeys = [&](int i) { return sameHalves(values[i].words[j / 2], values[i + 1].words[j / 2], j % 2); };
          multiply(sums[u][j], weights[h], {twoKeys(0), twoKeys(2)});
        }
      }
    }
  }

  // Hands in a split's sums, and clears them. Returns whether any result is NaN.
  DEVICE bool endSplit(bool first, bool last) {
    const int dim = opaque(a.cache.valueDim);
    bool hasNaN = false;
    UNROLL for (int r = 0; r < LaneRows; r++) {
      split[r].total = acrossQuarters(split[r].total, Add{});
      const Folding folding(a, all[r], split[r]);
      const int query = queryIn(r);
      const i64 row = queryRow(a, blockY(), greater(query, 0));
      const bool folds = opaque(a.splits) == 0, continues = folds && !first, finishes = folds && last;
      const float factor = finalFactor(a, all[r]);
      float* dst = folds ? rowOf(a.dst, row) : partialOf(a, row, blockZ());
      if (query >= 0 && !folds && member == 0 && quarterOf(lane()) == 0) dst[dim] = split[r].largest, dst[dim + 1] = split[r].total;
      UNROLL for (int i = 0; i < ValueUnits * LaneCols; i++) {
        const int u = i / LaneCols, c = i % LaneCols, col = valueColumn(u) + productCol(c) * ChunkCols, cols = query < 0 ? 0 : dim - col;
        float before[ChunkCols] = {}; // loaded together, so that they wait together
        if (continues && cols > 0) {
          UNROLL for (int j = 0; j < ChunkCols; j++) before[j] = dst[col + lesser(j, cols - 1)];
        }
        UNROLL for (int j = 0; j < ChunkCols; j++) {
          float sum = sums[u][j][r * LaneCols + c] * rescale();
          sums[u][j][r * LaneCols + c] = 0;
          if (j >= cols) continue;
          hasNaN |= isNaN(sum);
          if (folds) sum = folding.join(before[j], sum);
          dst[col + j] = finishes ? finished(sum, factor) : sum;
        }
      }
      split[r] = {};
    }
    return hasNaN;
  }

  // Returns the split to begin with. With partials, that is the one whose slot is the grid's z.
  DEVICE int firstSplit() const {
    const u32 first = a.splitRanges[tokenOf(a, block.first)].first, slots = opaque(a.splits);
    return slots == 0 ? first : first + (blockZ() + slots - first % slots) % slots;
  }

  // Returns whether any of this lane's results is NaN. Tiles lie at fixed positions, wherever a window starts.
  DEVICE bool run() {
    const Token newest = a.cache.tokens[tokenOf(a, block.first + block.count - 1)];
    const int oldest = windowStart(a, a.cache.tokens[tokenOf(a, block.first)].seen);
    int index = firstSplit();
    const int start = greater(splitStart(a, index), oldest / TileKeys * TileKeys);
    const int end = opaque(a.splits) > 0 ? lesser(a.splitEnds[index], newest.seen) : newest.seen;
    if (start >= end) return false;
    startTile<Threads>(a, newest, oldest, start);
    loadQueries();
    bool hasNaN = false;
    KEEP_ROLLED for (int position = start; position < end; position += TileKeys) {
      const int next = position + TileKeys;
      awaitCopies<0>();
      barrier();
      if (KeyBuffers > 1 && next < end) startTile<Threads>(a, newest, oldest, next);
      const Chunk* tile = keyBuffer(a, position / TileKeys % KeyBuffers);
      float scores[KeyGroups][4] = {};
      score(scores, tile);
      if (!idle) {
        Quad weights[2][LaneRows];
        weigh(weights, scores, position);
        addValues(weights, tile);
        if (next >= end || next == a.splitEnds[index]) hasNaN |= endSplit(splitStart(a, index++) <= oldest, next >= end);
      }
      if (KeyBuffers == 1 && next < end) {
        barrier();
        startTile<Threads>(a, newest, oldest, next);
      }
    }
    return hasNaN;
  }
};

// The grid has a block for each QueryBlock, head of the cache and, with partials, slot. Shared
// memory has the key buffers and, for teams of several warps, each warp's scores.
//
// A weight of 0 does not stop NaN in a value that only other tokens see, so after any NaN each token is done again alone.
template <class Pass>
DEVICE void attendTiled(const AttendArgs& a) {
  const QueryBlock whole = a.blocks[blockX()];
  const int end = whole.first + whole.count;
  const auto tokenFrom = [&](int first) { return QueryBlock{first, lesser((tokenOf(a, first) + 1) * a.group, end) - first}; };
  KEEP_ROLLED for (QueryBlock block = whole; block.count > 0;) {
    const u32 hasNaN = Pass(a, block).run();
    if (tokenFrom(whole.first).count == whole.count) return;
    barrier();
    const bool together = block.count == whole.count;
    if (together && !acrossBlock(hasNaN, Greatest{})) return;
    block = tokenFrom(together ? whole.first : block.first + block.count);
  }
}

template <Kind Type>
DEVICE void attendNarrow(const AttendArgs& a) { attendTiled<Attention<Type, NarrowTeams, NarrowTeamWarps, NarrowKeyDim, NarrowValueDim>>(a); }

template <Kind Type>
DEVICE void attendWide(const AttendArgs& a) { attendTiled<Attention<Type, WideTeams, WideTeamWarps, WideKeyDim, WideValueDim>>(a); }
