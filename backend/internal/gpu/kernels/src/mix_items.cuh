// The work that mix shares out among its blocks.
#pragma once
#include "mix_plan.cuh"
#include "multiply_streamed.cuh"

// Two blocks should fit a multiprocessor, at 128 registers a thread. That takes shorter batches than in a
// kernel of one loop, above all on AMD, whose compiler keeps every loop's constants in registers throughout.
template <Kind K>
constexpr int MostStepsOf = Lanes == 64 ? 45 / (Tile<K>::LaneWords + 9) : Tile<K>::E2M1 ? 7 : 6;

// One kernel has every kind's loop, so that the rest of it is compiled once. This halves the kinds from First up to End.
template <int First = 0, int End = KindCount>
DEVICE void sumSegmentOfKind(int kind, float (&sums)[4], const Matrix& m, int rowTile, int segment, ArrangedRow row) {
  if constexpr (First + 1 == End) {
    sumSegment<Kind(First), MostStepsOf<Kind(First)>>(sums, m, rowTile, segment, row);
  } else if (kind < (First + End) / 2) {
    sumSegmentOfKind<First, (First + End) / 2>(kind, sums, m, rowTile, segment, row);
  } else {
    sumSegmentOfKind<(First + End) / 2, End>(kind, sums, m, rowTile, segment, row);
  }
}

struct TileBytes {
  int codes, records;
};

template <int K = 0>
DEVICE TileBytes tileBytesOf(int kind) {
  if constexpr (K + 1 < KindCount) {
    if (kind != K) return tileBytesOf<K + 1>(kind);
  }
  return {4 * Tile<Kind(K)>::Words, TileRows * Tile<Kind(K)>::RecordBytes};
}

enum Stage : int { RoutedHidden, SharedHidden, Output, Done };

// An Item is what a block does at a time. At each stage it is:
//
//   RoutedHidden  one party's gate and up for some tiles of rows, and their activation
//   SharedHidden  one token's activation for the shared expert
//   Output        one tile of rows of every party's down, and each token's sum of those
struct alignas(16) Item {
  Stage stage;
  int owner; // the party or the token
  int firstTile, tasks;
};

// The tasks of a RoutedHidden item are a block's worth of gate, and then of up. A party's items reach the end of down's last step.
DEVICE int hiddenTiles(const MixArgs& a) { return MultiplyWarps >> a.gate.segmentShift; }
DEVICE int itemsOfParty(const MixArgs& a) { return u32((a.down.steps * (StepCols / TileRows) << a.gate.segmentShift) + MultiplyWarps - 1) / MultiplyWarps; }
DEVICE int hiddenItems(const MixArgs& a, int routedParties) { return routedParties * itemsOfParty(a) + (a.shared.inputs ? a.tokens : 0); }
DEVICE int sharedTasks(const MixArgs& a) { return sharedParties(a) << a.shared.down.segmentShift; }

DEVICE Item itemAt(const MixArgs& a, int routedParties, int index) {
  const int party = u32(index) / itemsOfParty(a), tile = index - hiddenItems(a, routedParties);
  if (party < routedParties) return {RoutedHidden, sharedParties(a) + party, (index - party * itemsOfParty(a)) * hiddenTiles(a), 2 * MultiplyWarps};
  if (tile < 0) return {SharedHidden, a.tokens + tile, 0, 0};
  return {tile < ceilDiv(a.down.rows, TileRows) ? Output : Done, 0, tile, sharedTasks(a) + (routedParties << a.down.segmentShift)};
}

// The scratch has the sums of an item's segments, TileRows each. Those of one product are neighbours.
DEVICE float* sumsAt(const MixArgs& a, int index) { return (float*)(sharedMemory() + a.scratchAt) + index * TileRows; }
DEVICE int firstHiddenSums(const MixArgs& a, int up, int tile) { return (up * MultiplyWarps + (tile << a.gate.segmentShift)) * Width; }
DEVICE int firstSharedSums(const MixArgs& a) { return a.tokens * a.routing.chosen << a.down.segmentShift; }

// Is joinSegments for one result.
DEVICE float joinedSums(const MixArgs& a, int first, int segmentShift, int row, float factor) {
  float total = 0;
  KEEP_ROLLED for (int s = 0; s < 1 << segmentShift; s++) total += sumsAt(a, first + s)[row];
  return total * factor;
}

// A Task is what a warp does at a time: one segment of a row of tiles, for one party.
struct Task {
  Matrix matrix;
  u32* inputs;
  int party, rowTile, segment, firstSums;

  DEVICE bool exists() const { return rowTile * TileRows < matrix.rows; }
};

DEVICE Task taskOf(const MixArgs& a, Item item, u32 index) {
  const auto low = [](int i, int shift) { return i & ((1 << shift) - 1); };
  if (item.stage == RoutedHidden) {
    const int shift = a.gate.segmentShift, up = index / MultiplyWarps, tile = index % MultiplyWarps >> shift;
    const Matrix* table = inGlobal(up ? a.up : a.gate.table);
    return {table[partiesOf(a)[item.owner].expert], a.gate.inputs, item.owner, item.firstTile + tile, low(index, shift), firstHiddenSums(a, up, tile)};
  }
  if (index < sharedTasks(a)) {
    const int shift = a.shared.down.segmentShift;
    return {a.shared.down, a.shared.inputs, int(index) >> shift, item.firstTile, low(index, shift), firstSharedSums(a)};
  }
  const int routed = index - sharedTasks(a), party = sharedParties(a) + (routed >> a.down.segmentShift);
  return {inGlobal(a.down.table)[partiesOf(a)[party].expert], a.down.inputs, party, item.firstTile, low(routed, a.down.segmentShift), 0};
}

constexpr int PrefetchedTasks = 4;

// A warp asks for the last steps of its tasks from first on. Those are all of a narrow expert's down, and what it
// cannot fetch at once of its gate and up. Warps then seldom wait for memory, which is also kept busy while blocks wait.
DEVICE void prefetchTasks(const MixArgs& a, Item item, int first) {
  constexpr int Stride = 64, Rounds = 4;
  // A task has eight lanes, or sixteen if there are only two.
  const int laneShift = item.tasks > 2 * MultiplyWarps ? 3 : 4, round = Stride << laneShift;
  const int index = first + (lane() >> laneShift) * MultiplyWarps, own = lane() * Stride & (round - 1);
  if (Lanes != 32 || index >= item.tasks) return;
  const Task t = taskOf(a, item, index);
  if (!t.exists()) return;
  const Matrix& m = t.matrix;
  const TileBytes bytes = tileBytesOf(m.kind);
  const int start = segmentStart(m, t.segment), end = segmentStart(m, t.segment + 1);
  const u8* codesEnd = (const u8*)inGlobal(m.codes) + (i64(t.rowTile) * m.form.steps + end) * bytes.codes;
  UNROLL for (int i = 0; i < Rounds; i++) {
    if (const int back = own + i * round; back < (end - start) * bytes.codes) prefetch(codesEnd - Stride - back);
  }
  const int records = ((end - 1) >> m.scaleShift) + 1;
  if (own < (records - (start >> m.scaleShift)) * bytes.records) prefetch(inGlobal(m.scales) + (i64(t.rowTile) * recordCount(m) + records) * bytes.records - Stride - own);
}

// Asks for the biases that will finish an item, each of which would be a wait for memory with the block idle.
DEVICE void prefetchBiases(const MixArgs& a, Item item) {
  const auto ask = [](const float* biases, int expert, int rows, int tile) {
    if (biases && expert >= 0 && tile * TileRows < rows) prefetch(biases + i64(expert) * rows + tile * TileRows);
  };
  if (item.stage == RoutedHidden && threadIndex() < 2 * hiddenTiles(a)) {
    ask(threadIndex() % 2 ? a.biases.up : a.biases.gate, partiesOf(a)[item.owner].expert, a.gate.rows, item.firstTile + threadIndex() / 2);
  } else if (item.stage == Output && threadIndex() < a.tokens * a.routing.chosen) {
    ask(a.biases.down, visitsOf(a)[threadIndex()].expert, a.down.rows, item.firstTile);
  }
}

// A thread's Note lies in shared memory, since the loops take all the registers.
struct Note {
  u16 task, places[LaneCols];
};

DEVICE Note& note() { return ((Note*)(sharedMemory() + BoardBytes))[threadIndex() + opaque(0)]; }

// Leaves the sums of a warp's task in the scratch. The members past a party's count repeat the first one's work.
DEVICE void runTask(const MixArgs& a, Item item, int index) {
  const Task t = taskOf(a, item, index);
  if (!t.exists()) return;
  const bool hidden = item.stage == RoutedHidden;
  const Party& party = partiesOf(a)[t.party];
  const ArrangedRow row = arrangedRow(t.inputs, t.matrix.form.steps, hidden ? party.token(groupOf(lane())) : party.visit(groupOf(lane())));
  Note& own = note();
  UNROLL for (int i = 0; i < LaneCols; i++) {
    own.places[i] = t.firstSums + ((hidden ? productCol(i) : party.visit(productCol(i))) << t.matrix.segmentShift) + t.segment;
  }
  float sums[4] = {};
  sumSegmentOfKind(warpWide(t.matrix.kind), sums, t.matrix, t.rowTile, t.segment, row);
  const Note kept = note();
  UNROLL for (int i = 0; i < 4; i++) sumsAt(a, kept.places[i % LaneCols])[productRow(i)] = sums[i];
}

DEVICE void activateRouted(const MixArgs& a, Item item) {
  const Party& party = partiesOf(a)[item.owner];
  const int shift = a.gate.segmentShift;
  EACH(i, party.count * hiddenTiles(a) * TileRows) {
    const int row = u32(i) % TileRows, tile = u32(i) / TileRows & (hiddenTiles(a) - 1), member = (u32(i) / TileRows << shift) / MultiplyWarps;
    const int col = (item.firstTile + tile) * TileRows + row;
    if (col >= a.down.steps * StepCols) continue;
    const auto result = [&](int up, const Matrix* table, const float* biases) {
      const float bias = biasOf(biases, party.expert, a.gate.rows, col);
      return joinedSums(a, firstHiddenSums(a, up, tile) + (member << shift), shift, row, globalFactor(inGlobal(table)[party.expert])) + bias;
    };
    const float hidden = col < a.gate.rows ? activated(a.activation, result(0, a.gate.table, a.biases.gate), result(1, a.up, a.biases.up)) : 0;
    storeInput(a.down.inputs, a.down.steps, party.visit(member), col, hidden);
  }
}

DEVICE void activateShared(const MixArgs& a, int token) {
  const SharedExpert& e = a.shared;
  const Form& form = e.down.form;
  EACH(col, form.steps * StepCols) {
    storeInput(e.inputs, form.steps, token, col, col < form.cols ? activated(a.activation, rowOf(e.gate, token)[col], rowOf(e.up, token)[col]) : 0);
  }
}

DEVICE void combineOutputs(const MixArgs& a, int tile) {
  EACH(i, a.tokens * TileRows) {
    const int token = u32(i) / TileRows, row = u32(i) % TileRows;
    if (tile * TileRows + row >= a.down.rows) continue;
    float* dst = rowOf(a.dst, token) + tile * TileRows + row;
    const float before = a.accumulate ? *dst : 0, share = a.shared.logits ? logistic(inGlobal(a.shared.logits)[token]) : 1;
    float sum = 0;
    KEEP_ROLLED for (int visit = token * a.routing.chosen; visit < (token + 1) * a.routing.chosen; visit++) {
      const Visit v = visitsOf(a)[visit];
      if (v.expert < 0) continue;
      const float bias = biasOf(a.biases.down, v.expert, a.down.rows, tile * TileRows + row);
      sum += v.weight * (joinedSums(a, visit << a.down.segmentShift, a.down.segmentShift, row, v.downFactor) + bias);
    }
    sum = before + sum;
    const Matrix& down = a.shared.down;
    if (a.shared.inputs) sum += joinedSums(a, firstSharedSums(a) + (token << down.segmentShift), down.segmentShift, row, globalFactor(down)) * share;
    *dst = sum;
  }
}

// It must come after a barrier that follows the item's tasks.
DEVICE void finishItem(const MixArgs& a, Item item) {
  if (item.stage == RoutedHidden) activateRouted(a, item);
  if (item.stage == SharedHidden) activateShared(a, item.owner);
  if (item.stage == Output) combineOutputs(a, item.firstTile);
}
