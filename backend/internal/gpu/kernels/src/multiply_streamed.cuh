// Multiplies up to Width tokens. Each warp streams one segment of one row of tiles straight
// into registers, several steps at a time.
#pragma once
#include "decode.cuh"
#include "multiply.cuh"

// A lane reads its quarter of one token's inputs, through one of the Row types below. The four lanes of a
// group must have the same token, whose results are that group's column of the product. fetch only starts a
// step's loads, and chunk gives half of the lane's values from them. Steps count from the last that was skipped to.
struct ArrangedRow {
  const Chunk* chunks;
  struct Fetched {
    Chunk chunks[2];
  };
  DEVICE void skip(int steps) { chunks += steps * InputChunks; }
  DEVICE Fetched fetch(int step) const { return {{chunks[step * InputChunks], chunks[step * InputChunks + Lanes]}}; }
  DEVICE Chunk chunk(const Fetched& f, int, int half) const { return f.chunks[half]; }
};

DEVICE ArrangedRow arrangedRow(u32* inputs, int steps, u32 row) { return {inputsOf(inputs, steps, row) + laneOf(row % Width, quarterOf(lane()))}; }

// A FloatRow gives what arrangeRow would, for a form without columns or a rounding. Its values are aligned fours.
struct FloatRow {
  const float* values;
  int cols;
  struct Fetched {
    Chunk fours[4];
  };
  static DEVICE int colOf(int step, int four) { return step * StepCols + columnOf(quarterOf(lane()), 4 * four); }
  DEVICE void skip(int steps) { values += steps * StepCols, cols -= steps * StepCols; }
  DEVICE Fetched fetch(int step) const {
    Fetched f;
    UNROLL for (int i = 0; i < 4; i++) f.fours[i] = *(const Chunk*)(values + lesser(colOf(step, i), cols - 4));
    return f;
  }
  DEVICE Chunk chunk(const Fetched& f, int step, int half) const {
    Chunk pairs;
    UNROLL for (int i = 0; i < 4; i++) {
      const u32* pair = f.fours[2 * half + i / 2].words + i % 2 * 2;
      pairs.words[i] = pairBF16(asFloat(pair[0]), asFloat(pair[1])) & -u32(colOf(step, 2 * half + i / 2) < cols);
    }
    return pairs;
  }
};

// Returns the token that this lane reads among so many. Lanes without one read the first, which costs no traffic.
DEVICE int ownToken(int tokens) { return groupOf(lane()) < tokens ? groupOf(lane()) : 0; }

// A warp adds one segment of a row of tiles to sums, which must be 0 before. productRow and productCol place them.
// A kernel that is short of registers may lower MostSteps, which changes no bit.
template <Kind K, int MostSteps = 7, class Row>
DEVICE void sumSegment(float (&sums)[4], const Matrix& m, int rowTile, int segment, Row row) {
  using T = Tile<K>;
  // NVIDIA's compiler has a warp wait for all the loads that a loop carries, so refilling a few steps at a time
  // would leave only those in flight. Instead a warp fetches all that its registers hold, while others multiply.
  constexpr int FetchedBytes = 98 * 4, StepBytes = sizeof(Codes<K>) + sizeof(typename Row::Fetched) + LaneRows * T::RecordBytes;
  constexpr int Batch = FetchedBytes / StepBytes < MostSteps ? FetchedBytes / StepBytes : MostSteps;
  const int start = segmentStart(m, warpWide(segment)), end = segmentStart(m, warpWide(segment) + 1);
  // Pointers that move with the batch leave constant offsets to its loads. Records that steps may share cannot.
  constexpr bool OwnRecords = T::E2M1;
  const u32* tiles = codesOf<K>(m, rowTile) + start * T::Words + T::wordAt(lane(), 0);
  const u8* firstRecords = recordOf<K>(m, rowTile * TileRows + groupOf(lane()), OwnRecords ? start : 0);
  row.skip(start);

  Codes<K> codes[Batch] = {};
  Records<K> records[Batch] = {};
  typename Row::Fetched fetched[Batch] = {};
  KEEP_ROLLED for (int left = end - start; left > 0; left -= Batch) {
    // Compilers put off a load until its use if they can. NVIDIA's cannot if it is conditional, nor AMD's past opaque.
    if (Lanes == 32) left = opaque(left);
    UNROLL for (int slot = 0; slot < Batch; slot++) {
      // AMD counts loads in order, so its compiler must know that all are made.
      if (Lanes == 32 && slot >= left) continue;
      const int step = Lanes == 32 ? slot : lesser(slot, left - 1);
      codes[slot] = loadCodes<K, true>(tiles + step * T::Words);
      records[slot] = loadRecords<K>(firstRecords, OwnRecords ? step : end - left + step, m.scaleShift);
      fetched[slot] = row.fetch(step);
    }
    if (Lanes == 64) left = opaque(left);
    UNROLL for (int slot = 0; slot < Batch; slot++) {
      if (slot >= left) break;
      const Chunk x[2] = {row.chunk(fetched[slot], slot, 0), row.chunk(fetched[slot], slot, 1)};
      UNROLL for (int i = 0; i < Span<K>::Count; i++) {
        Span<K> span;
        span.decode(codes[slot], records[slot], i);
        span.addProduct(sums, x + i);
      }
    }
    tiles += Batch * T::Words, firstRecords += OwnRecords * Batch * TileRows * T::RecordBytes;
    row.skip(Batch);
  }
}

// Turns the sums of segments into results: 0 plus each in order, times globalFactor. The segments of a row of tiles
// are in consecutive warps, of which the first has segment 0 and is the only one to get results, and true.
// It is a barrier. room is shared, with four floats for each thread, and needs another barrier before it is written again.
DEVICE bool joinSegments(float (&sums)[4], const Matrix& m, int segment, float* room) {
  float* ofSegments = room + warp() * 4 * Lanes + lane();
  UNROLL for (int i = 0; i < 4; i++) ofSegments[i * Lanes] = sums[i];
  barrier();
  if (segment > 0) return false;
  float totals[4] = {};
  KEEP_ROLLED for (int s = 0; s < 1 << m.segmentShift; s++) {
    UNROLL for (int i = 0; i < 4; i++) totals[i] += ofSegments[(s * 4 + i) * Lanes];
  }
  UNROLL for (int i = 0; i < 4; i++) sums[i] = totals[i] * globalFactor(m);
  return true;
}

// A block has MultiplyWarps/segments tiles of rows. Shared memory has four floats for each thread.
template <Kind K, class Row>
DEVICE void streamJob(const Job& job, Row row) {
  const Matrix& m = job.matrix;
  const int segment = warp() & ((1 << m.segmentShift) - 1), rowTile = (job.rowBlock * MultiplyWarps + warp()) >> m.segmentShift;
  float sums[4] = {};
  if (rowTile * TileRows < m.rows) sumSegment<K>(sums, m, rowTile, segment, row);
  if (!joinSegments(sums, m, segment, (float*)sharedMemory())) return;
  deliver<4>(job, [&](int i) { return Outcome{rowTile * TileRows + productRow(i), productCol(i), sums[i]}; });
}

template <Kind K>
DEVICE void multiplyStreamed(const MultiplyArgs& a) {
  const Job job = findJob(a, Width);
  if (job.tokens > 0) streamJob<K>(job, arrangedRow(job.inputs, job.inputSteps, job.firstInput + ownToken(job.tokens)));
}

// The floats have a row for each head of each token, and the job begins with token first.
DEVICE void streamFloats(const Job& job, const Floats& floats, int first, int head, int heads) {
  streamJob<BF16>(job, FloatRow{rowOf(floats.x, i64(first + ownToken(job.tokens)) * heads + head), floats.cols});
}

DEVICE void multiplyFloats(const MultiplyArgs& a) { streamFloats(findJob(a, Width), a.floats, blockX() * Width, blockZ(), a.heads); }

// Does one of the blocks that Backend.headProducts counts, with the threads and shared memory that it gives.
DEVICE void multiplyHeads(const HeadProducts& a, u32 block) {
  const u32 rowBlocks = ceilDiv(ceilDiv(a.product.rows, TileRows) << a.product.segmentShift, MultiplyWarps);
  const int head = block / rowBlocks % a.heads, first = block / rowBlocks / a.heads * Width;
  streamFloats(jobOf(a.product, BF16, block % rowBlocks, first, Width, a.tokens, head, a.heads), a.floats, first, head, a.heads);
}
