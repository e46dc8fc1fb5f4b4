// Attention on the matrix units. The teams of a block share each tile of keys, and each has
// TileRows queries. A team's warps split the dimensions of the keys, and then of the values.
#pragma once
#include "attend_stage.cuh"

template <Kind Type, int MostKeyDim, int MostValueDim, int Teams, int TeamWarps>
struct Attention {
  static constexpr int Threads = Teams * TeamWarps * Lanes;
  // A unit is a chunk for each lane: of a key for each quarter, or of a value for each group.
  static constexpr int KeyUnits = (MostKeyDim / (4 * ChunkCols) + TeamWarps - 1) / TeamWarps;
  static constexpr int ValueUnitCols = Width * ChunkCols, ValueUnits = (MostValueDim / TeamWarps + ValueUnitCols - 1) / ValueUnitCols;
  // A lane has RowScores scores in each of its rows.
  static constexpr int KeyGroups = TileKeys / Width, RowScores = TileKeys / 4, ScoreChunks = TeamWarps > 1 ? KeyGroups * Threads : 0;

  const AttendArgs& a;
  const int taskIndex;
  const QueryBlock block; // some or all of the task's queries
  const int firstQuery = u32(uniform(warp())) / TeamWarps * TileRows, member = u32(uniform(warp())) % TeamWarps;
  const bool idle = firstQuery >= block.count;

  Quad queries[KeyUnits][2][LaneRows];
  int seen[LaneRows];
  // The split leaves out the piece that is under way.
  Softmax split[LaneRows], piece[LaneRows];
  float splitSums[ValueUnits][ChunkCols][4] = {}, sums[ValueUnits][ChunkCols][4] = {};

  DEVICE Attention(const AttendArgs& a, int taskIndex, QueryBlock block) : a(a), taskIndex(taskIndex), block(block) {}

  DEVICE Chunk* scoreRoom() const { return keyBuffer(a, KeyBuffers); }
  DEVICE const AttendTask& task() const { return a.tasks[opaque(taskIndex)]; }

  static DEVICE u32 pair(float low, float high) { return Type == F16 ? pairF16(low, high) : pairBF16(low, high); }
  static DEVICE void multiply(float (&d)[4], const Quad (&rows)[LaneRows], Quad column) {
    Type == F16 ? multiplyF16(d, rows, column) : multiplyBF16(d, rows, column);
  }

  // An FP8 cache is staged too small, which the scores and the sums make up for.
  DEVICE float rescale() const { return Type == F16 && a.cache.format == FP8 ? E4M3Rescale : 1; }

  // Returns this lane's query in its row r, or -1.
  DEVICE int queryIn(int r) const {
    const int i = firstQuery + groupOf(lane()) + r * Width;
    return i < opaque(block.count) ? opaque(block.first) + i : -1;
  }
  // Quarters are two chunks apart, which keeps their loads out of each other's banks.
  DEVICE int keyColumn(int u, int quarter) const {
    const auto start = [](u32 unit) { return unit / 2 * StepCols + unit % 2 * ChunkCols; };
    static_assert(TeamWarps == 1 || TeamWarps % 2 == 0, "so that the two parts of a unit's number add up");
    return start(u * TeamWarps) + start(member) + 2 * quarter * ChunkCols;
  }
  DEVICE int valueColumn(int u) const { return (u * TeamWarps + member) * ValueUnitCols; }
  // Returns the key of a row's score i in this lane.
  static DEVICE int keyOf(int i) { return i / LaneCols * Width + productCol(i); }

  // Every load is made, at a valid place, so that none waits for a branch. Aligned rows are made of aligned fours.
  template <bool Aligned>
  DEVICE void loadQueries() {
    UNROLL for (int r = 0; r < LaneRows; r++) {
      const int query = queryIn(r), cols = opaque(a.cache.keyDim);
      const float* values = rowOf(a.queries, queryRow(a, blockY(), greater(query, 0)));
      seen[r] = a.cache.tokens[tokenOf(a, greater(query, 0))].seen & -(query >= 0);
      const auto colOf = [&](int i) { return keyColumn(i / 2, quarterOf(lane())) + i % 2 * 4; };
      Chunk fours[2 * KeyUnits];
      UNROLL for (int i = 0; i < 2 * KeyUnits; i++) {
        if (Aligned) fours[i] = copyOf(*(const Chunk*)(values + u32(lesser(colOf(i), cols - 4))));
        UNROLL for (int j = 0; j < 4 && !Aligned; j++) fours[i].words[j] = asBits(values[u32(lesser(colOf(i) + j, cols - 1))]);
      }
      const int dim = query < 0 ? 0 : opaque(cols);
      UNROLL for (int i = 0; i < 2 * KeyUnits; i++) {
        const auto at = [&](int j) { return asFloat(fours[i].words[j] & (colOf(i) + (Aligned ? 0 : j) - dim) >> 31); };
        queries[i / 2][i % 2][r] = {pair(at(0), at(1)), pair(at(2), at(3))};
      }
    }
  }

  DEVICE void score(float (&scores)[KeyGroups][4], const Chunk* tile) const {
    const int dim = opaque(a.cache.keyDim);
    const Chunk* own = tile + groupOf(lane()) * stagedChunks(a) + u32(keyColumn(0, quarterOf(lane()))) / ChunkCols;
    UNROLL for (int u = 0; u < KeyUnits; u++) {
      if (idle || keyColumn(u, 0) >= dim) continue;
      UNROLL for (int g = 0; g < KeyGroups; g++) {
        const Chunk key = own[g * Width * stagedChunks(a) + (keyColumn(u, 0) - keyColumn(0, 0)) / ChunkCols];
        multiply(scores[g], queries[u][0], {key.words[0], key.words[1]});
        multiply(scores[g], queries[u][1], {key.words[2], key.words[3]});
      }
    }
    if (TeamWarps == 1) return;
    Chunk* ofTeam = scoreRoom() + (warp() - member) * KeyGroups * Lanes + lane();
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
  DEVICE void weigh(Quad (&weights)[2][LaneRows], const float (&scores)[KeyGroups][4], int firstPosition, int end) {
    UNROLL for (int r = 0; r < LaneRows; r++) {
      const Window window(a, opaque(seen[r]), end);
      float row[RowScores], largest = piece[r].largest;
      UNROLL for (int i = 0; i < RowScores; i++) {
        row[i] = scores[i / LaneCols][r * LaneCols + i % LaneCols] * rescale();
        if (window.has(firstPosition + keyOf(i))) largest = greater(largest, row[i]);
      }
      largest = acrossQuarters(largest, Greatest{});
      const float keep = weightOf(a, piece[r].largest, largest);
      piece[r] = {largest, piece[r].total * keep};
      UNROLL for (int i = 0; i < RowScores; i++) {
        piece[r].total += row[i] = window.has(firstPosition + keyOf(i)) ? weightOf(a, row[i], largest) : 0;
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
        UNROLL for (int i = 0; i < 4; i++) values[i] = tile[keyOf(4 * h + i) * stagedChunks(a) + u32(stagedCol) / ChunkCols];
        UNROLL for (int j = 0; j < ChunkCols; j++) {
          const auto twoKeys = [&](int i) { return sameHalves(values[i].words[j / 2], values[i + 1].words[j / 2], j % 2); };
          multiply(sums[u][j], weights[h], {twoKeys(0), twoKeys(2)});
        }
      }
    }
  }

  // Joins the piece to its split, and clears it.
  DEVICE void endPiece() {
    UNROLL for (int r = 0; r < LaneRows; r++) {
      const Joint joint = extend(a, split[r], {piece[r].largest, acrossQuarters(piece[r].total, Add{})});
      piece[r] = {};
      UNROLL for (int i = 0; i < ValueUnits * ChunkCols * LaneCols; i++) {
        const int u = i / LaneCols / ChunkCols, j = i / LaneCols % ChunkCols, c = r * LaneCols + i % LaneCols;
        splitSums[u][j][c] = joint.join(splitSums[u][j][c], sums[u][j][c] * rescale());
        sums[u][j][c] = 0;
      }
    }
  }

  // Calls use(col, sums) for each chunk of the split's sums in row r, and clears the row. Returns whether any is NaN.
  template <class Use>
  DEVICE bool handIn(int r, Use use) {
    const int dim = queryIn(r) < 0 ? 0 : opaque(a.cache.valueDim);
    bool hasNaN = false;
    UNROLL for (int i = 0; i < ValueUnits * LaneCols; i++) {
      const int u = i / LaneCols, c = i % LaneCols, col = valueColumn(u) + productCol(c) * ChunkCols;
      float chunk[ChunkCols];
      UNROLL for (int j = 0; j < ChunkCols; j++) chunk[j] = splitSums[u][j][r * LaneCols + c], splitSums[u][j][r * LaneCols + c] = 0;
      if (col >= dim) continue;
      UNROLL for (float sum : chunk) {
        hasNaN |= isNaN(sum);
      }
      use(col, chunk);
    }
    split[r] = {};
    return hasNaN;
  }

  // Joins the split to those before it, whose sums wait in the destination, and their Softmax in shared memory. Returns whether it has NaN.
  DEVICE bool endSplit(bool first, bool last) {
    bool hasNaN = false;
    UNROLL for (int r = 0; r < LaneRows; r++) {
      Softmax& parked = ((Softmax*)(scoreRoom() + ScoreChunks))[r * Threads + threadIndex()];
      Softmax all = first ? Softmax{} : parked;
      const Joint joint = extend(a, all, split[r]);
      parked = all;
      const float factor = finalFactor(a, MostKeyDim <= MostSinkDim ? totalWithSink(a, all, blockY(), greater(queryIn(r), 0)) : all.total);
      float* dst = rowOf(a.dst, queryRow(a, blockY(), greater(queryIn(r), 0)));
      hasNaN |= handIn(r, [&](int col, const float (&chunk)[ChunkCols]) {
        const int cols = opaque(a.cache.valueDim) - col;
        float before[ChunkCols] = {}; // loaded together, so that they wait together
        if (!first) {
          UNROLL for (int j = 0; j < ChunkCols; j++) before[j] = dst[col + lesser(j, cols - 1)];
        }
        UNROLL for (int j = 0; j < ChunkCols; j++) {
          const float sum = joint.join(before[j], chunk[j]);
          if (j < cols) dst[col + j] = last ? finished(sum, factor) : sum;
        }
      });
    }
    return hasNaN;
  }

  // Writes what there is of the split as a partial result. Returns whether it has NaN.
  DEVICE bool writePartial(int firstSlot, int splitStart) {
    bool hasNaN = false;
    UNROLL for (int r = 0; r < LaneRows; r++) {
      const int query = queryIn(r), slot = firstSlot + query - task().queries.first;
      if (query >= 0 && member == 0 && quarterOf(lane()) == 0) headerOf(a, slot) = {split[r], splitStart};
      hasNaN |= handIn(r, [&](int col, const float (&chunk)[ChunkCols]) {
        Chunk* dst = (Chunk*)(partialOf(a, slot) + col);
        UNROLL for (int j = 0; j < ChunkCols; j += 4) dst[j / 4] = {{asBits(chunk[j]), asBits(chunk[j + 1]), asBits(chunk[j + 2]), asBits(chunk[j + 3])}};
      });
    }
    return hasNaN;
  }

  // Returns whether any of this lane's results is NaN. Tiles lie at fixed positions, wherever a window starts.
  DEVICE bool run() {
    const int newest = furthestOf(a, tokenOf(a, block.first + block.count - 1));
    const int oldest = windowStart(a, a.cache.tokens[tokenOf(a, block.first)].seen), end = task().end;
    TileStage<Type, Threads, MostKeyDim + MostValueDim> stage{a};
    stage.start(a.cache.tokens[newest], oldest, task().start);
    (u64(a.queries.values) / sizeof(float) | a.queries.stride | opaque(a.cache.keyDim)) % 4 == 0 ? loadQueries<true>() : loadQueries<false>();
    int partials = 0;
    bool hasNaN = false;
    KEEP_ROLLED for (int position = task().start; position < end; position += TileKeys) {
      const int next = position + TileKeys;
      const Chunk* tile = stage.finish(position);
      if (next < end) stage.start(a.cache.tokens[opaque(newest)], oldest, next);
      float scores[KeyGroups][4] = {};
      score(scores, tile);
      if (!idle) {
        Quad weights[2][LaneRows];
        weigh(weights, scores, position, end);
        addValues(weights, tile);
      }
      const Cut cut = cutAt(a, position);
      const auto ends = [&](int length) { return next >= end || (next & (length - 1)) == 0; };
      if (!ends(cut.piece)) continue;
      endPiece();
      const int splitStart = position & -cut.split;
      if (task().slot < 0) {
        if (ends(cut.split)) hasNaN |= endSplit(splitStart <= task().start, next >= end);
      } else if (ends(cut.split) || cut.split > task().whole) {
        hasNaN |= writePartial(task().slot + partials++ * task().queries.count, splitStart);
      }
    }
    return hasNaN;
  }
};

// The grid's x is the first task, which may have no queries, and its y the head of the cache. Shared
// memory has the key buffers, for teams of several warps each warp's scores, and a Softmax for each row of each lane.
//
// A weight of 0 does not stop NaN in a value that only other tokens see, so after any NaN each token is done again alone.
// The task is read anew after each run, which leaves the run every register.
template <Kind Type, int... Sizes>
DEVICE void attendTiled(const AttendArgs& a) {
  int index = blockX();
  QueryBlock block = a.tasks[index].queries;
  KEEP_ROLLED while (block.count > 0) {
    const u32 hasNaN = Attention<Type, Sizes...>(a, index, block).run();
    barrier();
    const AttendTask task = a.tasks[opaque(index)];
    const int end = task.queries.first + task.queries.count;
    const auto tokenFrom = [&](int first) { return QueryBlock{first, lesser((tokenOf(a, first) + 1) * a.group, end) - first}; };
    const bool again = block.count == task.queries.count && tokenFrom(block.first).count < block.count && uniform(acrossBlock(hasNaN, Greatest{}));
    block = tokenFrom(again ? block.first : block.first + block.count);
    if (block.count == 0 && task.next != 0) block = a.tasks[index = task.next].queries;
  }
}
