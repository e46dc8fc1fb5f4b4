// Multiplies up to Width tokens. Each warp streams one segment of one row of tiles straight
// into registers, several steps ahead of its arithmetic.
#pragma once
#include "decode.cuh"
#include "multiply.cuh"

template <Kind K>
DEVICE void sumSegment(float (&sums)[4], const Job& job, int rowTile, int segment) {
  using T = Tile<K>;
  // NVIDIA's compiler has a warp wait for all its loads at once. Fetching step by
  // step would leave only one in flight, so half the slots are refilled together.
  constexpr int Batch = T::Bits == 4 && T::RecordBytes <= 8 ? 3 : T::Bits <= 8 ? 2 : 1, Ahead = K == F32 ? Batch : 2 * Batch;
  const Matrix& m = job.matrix;
  const u32* tiles = codesOf<K>(m, rowTile);
  const u8* firstRecords = recordOf<K>(m, rowTile * TileRows + groupOf(lane()), 0);
  // Lanes without a token read the first one's, which costs no traffic.
  const int reader = groupOf(lane()) < job.tokens ? lane() : laneOf(0, quarterOf(lane()));
  const Chunk* inputs = inputsOf(job.inputs, job.inputSteps, job.firstInput) + reader;
  const int start = segmentStart(m, segment), end = segmentStart(m, segment + 1);

  Codes<K> codes[Ahead] = {};
  Records<K> records[Ahead] = {};
  Chunk x[Ahead][2] = {};
  const auto fetch = [&](int slot, int step) {
    // AMD counts loads in order, so its compiler must know that all are made.
    if (Lanes == 32 && step >= end) return;
    const u64 offset = u32(Lanes == 32 ? step : lesser(step, end - 1));
    codes[slot] = loadCodes<K, true>(tiles + offset * T::Words);
    records[slot] = loadRecords<K>(firstRecords, step, m.scaleShift);
    x[slot][0] = inputs[offset * InputChunks], x[slot][1] = inputs[offset * InputChunks + Lanes];
  };
  UNROLL for (int slot = 0; slot < Ahead; slot++) fetch(slot, start + slot);
  KEEP_ROLLED for (int step = start; step < end; step += Ahead) {
    UNROLL for (int slot = 0; slot < Ahead; slot++) {
      UNROLL for (int i = 0; i < Span<K>::Count; i++) {
        if (step + slot >= end) break;
        Span<K> span;
        span.decode(codes[slot], records[slot], i);
        span.addProduct(sums, x[slot] + i);
      }
      if ((slot + 1) % Batch != 0) continue;
      UNROLL for (int used = slot + 1 - Batch; used <= slot; used++) fetch(used, step + used + Ahead);
    }
  }
}

// The grid's y is a run of MultiplyWarps/segments tiles of rows. Shared memory has four floats for each thread.
template <Kind K>
DEVICE void multiplyStreamed(const MultiplyArgs& a) {
  const Job job = findJob(a, Width);
  if (job.tokens == 0) return;
  const int segments = 1 << job.matrix.segmentShift, segment = warp() & (segments - 1);
  const int rowTile = (blockY() * MultiplyWarps + warp()) >> job.matrix.segmentShift;
  float sums[4] = {};
  if (rowTile * TileRows < job.matrix.rows) sumSegment<K>(sums, job, rowTile, warpWide(segment));

  float* ofSegments = (float*)sharedMemory() + warp() * 4 * Lanes + lane();
  UNROLL for (int i = 0; i < 4; i++) ofSegments[i * Lanes] = sums[i];
  barrier();
  if (segment > 0) return;
  const float factor = globalFactor(job.matrix);
  float totals[4] = {};
  KEEP_ROLLED for (int s = 0; s < segments; s++) {
    UNROLL for (int i = 0; i < 4; i++) totals[i] += ofSegments[(s * 4 + i) * Lanes];
  }
  deliver<4>(job, [&](int i) { return Outcome{rowTile * TileRows + productRow(i), productCol(i), totals[i] * factor}; });
}
