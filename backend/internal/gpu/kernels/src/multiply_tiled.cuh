// Multiplies up to TiledTokens tokens by TiledRows rows, with the very operations of
// multiplyStreamed for each result. Codes and inputs are copied to shared memory some steps ahead.
#pragma once
#include "decode.cuh"
#include "multiply.cuh"

template <Kind K>
struct Tiling {
  using T = Tile<K>;
  static constexpr int RowTiles = TiledRows / TileRows, AllGroups = TiledTokens / Width;
  // Four warps lie down the rows, and two across the tokens. Each has so many tiles and groups.
  static constexpr int WarpsDown = 4, Tiles = RowTiles / WarpsDown, Groups = AllGroups * WarpsDown / MultiplyWarps;
  // A stage has one step's tiles, and then its inputs.
  static constexpr int TileChunks = T::Words / 4, CodeChunks = RowTiles * TileChunks, StageChunks = CodeChunks + AllGroups * InputChunks;
  static constexpr int Stages = SharedBytes / (StageChunks * 16) < 4 ? SharedBytes / (StageChunks * 16) : 4;
  static_assert(Stages >= 2, "one stage is filled while another is used");
  static_assert(RowTiles == MultiplyWarps, "each warp copies one tile");
  using Sums = float[Groups][Tiles][4];

  static DEVICE int firstTile() { return warp() % WarpsDown * Tiles; }
  static DEVICE int firstGroup() { return warp() / WarpsDown * Groups; }
  static DEVICE int firstRow(const Job& job) { return job.rowBlock * TiledRows + firstTile() * TileRows; }
  static DEVICE Chunk* stageOf(u32 step) { return (Chunk*)sharedMemory() + step % Stages * StageChunks; }

  // Each warp copies a tile and some groups. Past the edges, it repeats the last ones.
  static constexpr int CopiedGroups = AllGroups / MultiplyWarps;
  const Chunk *tileSource, *inputSources[CopiedGroups];
  const u8* firstRecords[Tiles];
  int steps, scaleShift;
  Records<K> records[Tiles];

  DEVICE Tiling(const Job& job) : steps(job.matrix.form.steps), scaleShift(job.matrix.scaleShift) {
    const int lastTile = (job.matrix.rows - 1) / TileRows;
    tileSource = (const Chunk*)codesOf<K>(job.matrix, lesser(job.rowBlock * RowTiles + warp(), lastTile)) + lane();
    UNROLL for (int g = 0; g < CopiedGroups; g++) {
      inputSources[g] = inputsOf(job.inputs, job.inputSteps, job.firstInput + lesser((warp() * CopiedGroups + g) * Width, job.tokens - 1)) + lane();
    }
    UNROLL for (int t = 0; t < Tiles; t++) {
      firstRecords[t] = recordOf<K>(job.matrix, lesser(firstRow(job) / TileRows + t, lastTile) * TileRows + groupOf(lane()), 0);
      records[t] = loadRecords<K>(firstRecords[t], 0, scaleShift);
    }
    KEEP_ROLLED for (int step = 0; step < Stages - 1; step++) startStage(step);
  }

  // It must be called for each step in turn.
  DEVICE void startStage(int step) {
    if (step < steps) {
      Chunk* stage = stageOf(step) + lane();
      UNROLL for (int i = 0; i < TileChunks; i += Lanes) {
        if (TileChunks >= Lanes || lane() < TileChunks) startCopy(stage + warp() * TileChunks + i, tileSource + i, true);
      }
      tileSource += TileChunks;
      UNROLL for (int g = 0; g < CopiedGroups; g++) {
        UNROLL for (int i = 0; i < InputChunks; i += Lanes) {
          startCopy(stage + CodeChunks + (warp() * CopiedGroups + g) * InputChunks + i, inputSources[g] + i, true);
        }
        inputSources[g] += InputChunks;
      }
    }
    commitCopies();
  }

  // Leaving out groups that have no tokens also keeps the compiler from starting all their sums at once.
  DEVICE void addStep(Sums& sums, int step, int tokens) {
    constexpr int Together = Groups / (T::RecordBytes >= 8 ? 4 : 2);
    const Chunk* stage = stageOf(step);
    Codes<K> codes[Tiles];
    UNROLL for (int t = 0; t < Tiles; t++) codes[t] = loadCodes<K, false>((const u32*)(stage + (firstTile() + t) * TileChunks) + T::wordAt(lane(), 0));
    UNROLL for (int i = 0; i < Span<K>::Count; i++) {
      Span<K> spans[Tiles];
      UNROLL for (int t = 0; t < Tiles; t++) {
        spans[t].decode(codes[t], records[t], i);
        if (i + 1 == Span<K>::Count) records[t] = loadRecords<K>(firstRecords[t], lesser(step + 1, steps - 1), scaleShift);
      }
      UNROLL for (int g = 0; g < Groups; g++) {
        if (g > 0 && g % Together == 0 && g * Width >= tokens) break;
        Chunk x[Span<K>::Chunks];
        UNROLL for (int c = 0; c < Span<K>::Chunks; c++) x[c] = stage[CodeChunks + (firstGroup() + g) * InputChunks + (i + c) * Lanes + lane()];
        UNROLL for (int t = 0; t < Tiles; t++) spans[t].addProduct(sums[g][t], x);
      }
    }
  }

  // Going through shared memory makes each token's rows one contiguous store, and the code short.
  static DEVICE void deliverAll(const Job& job, const Sums& totals) {
    constexpr int Rows = Tiles * TileRows, Tokens = Groups * Width;
    static_assert(MultiplyWarps * Tokens * Rows * 4 <= SharedBytes, "the results fit");
    float* results = (float*)sharedMemory() + warp() * Tokens * Rows;
    // The twist spreads a store's tokens over the banks.
    const auto place = [](u32 token, u32 row) { return token * Rows + (row ^ token / LaneCols % 4 * 8); };
    barrier();
    UNROLL for (int i = 0; i < Groups * Tiles * 4; i++) {
      const int g = i / 4 / Tiles, t = i / 4 % Tiles;
      results[g * Width * Rows + place(productCol(i % 4), t * TileRows + productRow(i % 4))] = totals[g][t][i % 4];
    }
    barrier();
    const float factor = globalFactor(job.matrix);
    constexpr int AtOnce = 8;
    KEEP_ROLLED for (u32 first = lane(); first < Tokens * Rows; first += AtOnce * Lanes) {
      deliver<AtOnce>(job, [&](int n) {
        const int token = (first + n * Lanes) / Rows, row = (first + n * Lanes) % Rows;
        return Outcome{firstRow(job) + row, firstGroup() * Width + token, results[place(token, row)] * factor};
      });
    }
  }
};

// A block has TiledRows rows, and takes SharedBytes.
template <Kind K>
DEVICE void multiplyTiled(const MultiplyArgs& a) {
  using Plan = Tiling<K>;
  const Job job = findJob(a, TiledTokens);
  if (job.tokens == 0 || job.rowBlock * TiledRows >= job.matrix.rows) return;
  const bool idle = Plan::firstRow(job) >= job.matrix.rows || Plan::firstGroup() * Width >= job.tokens;
  Plan plan(job);
  typename Plan::Sums totals = {};
  KEEP_ROLLED for (int segment = 1, step = 0; step < plan.steps; segment++) {
    typename Plan::Sums sums = {};
    KEEP_ROLLED for (const int end = segmentStart(job.matrix, segment); step < end; step++) {
      awaitCopies<Plan::Stages - 2>();
      barrier();
      plan.startStage(step + Plan::Stages - 1);
      if (!idle) plan.addStep(sums, step, job.tokens - Plan::firstGroup() * Width);
    }
    UNROLL for (int i = 0; i < Plan::Groups * Plan::Tiles * 4; i++) {
      const int g = i / 4 / Plan::Tiles, t = i / 4 % Plan::Tiles;
      totals[g][t][i % 4] += sums[g][t][i % 4];
    }
  }
  // Finding the job again frees its registers for the loop.
  Plan::deliverAll(findJob(a, TiledTokens), totals);
}
