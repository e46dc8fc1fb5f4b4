// The sequential part of Kimi Delta Attention. The columns of a head's matrix do not depend on
// one another, so a block keeps a strip of them in registers for a whole script.
#pragma once
#include "delta.cuh"

// KeyLanes neighbours share ThreadCols columns, and have every KeyLanes-th chunk of their keys.
constexpr int ChunkFloats = 4, KeyChunks = MostStateDim / ChunkFloats, KeyLanes = 8, ThreadChunks = KeyChunks / KeyLanes;
constexpr int ThreadCols = StripCols * KeyLanes / ScanThreads;

struct alignas(16) Four {
  float at[ChunkFloats];
};

// All that a block needs for a move. Keys and columns beyond the state's are zero.
struct StagedMove {
  Four key[KeyChunks], decay[KeyChunks], query[KeyChunks];
  float columns[StripCols];
  Blend blend;
  ScriptMove move;
};

constexpr int MoveChunks = sizeof(StagedMove) / sizeof(Chunk);
static_assert(MoveChunks <= ScanThreads && 2 * StagedMoves * sizeof(StagedMove) == ScanBytes, "the stages do not fit");

DEVICE Four loadFour(const Four* shared) {
  const Chunk c = loadShared((const Chunk*)shared);
  return {{asFloat(c.words[0]), asFloat(c.words[1]), asFloat(c.words[2]), asFloat(c.words[3])}};
}

// A Stager copies moves to shared memory. A thread has the same chunk of each.
struct Stager {
  // The chunk's place in a token's part, whether that has it, and whether a record does too.
  int offset;
  bool exists, recorded;

  DEVICE explicit Stager(const StateShape& s) {
    const int field = threadIndex() / KeyChunks, first = threadIndex() % KeyChunks * ChunkFloats, rest = 2 * s.paddedKeys + s.paddedValues;
    const int col = blockZ() * StripCols + first;
    if (field < 3) {
      offset = first + (field == 2 ? rest : field * s.paddedKeys), exists = first < s.paddedKeys;
    } else if (first < StripCols) {
      offset = 2 * s.paddedKeys + col, exists = col < s.paddedValues;
    } else {
      offset = rest + s.paddedKeys, exists = true;
    }
    recorded = offset < rest;
  }

  // Starts one group of copies, which is empty past the script's end.
  DEVICE void start(const DeltaArgs& a, StagedMove* stage, int first, int end) const {
    if (first < end && threadIndex() < MoveChunks) {
      const bool isMove = threadIndex() == MoveChunks - 1;
      const auto listed = [&](int n) { return a.moves + lesser(first + n, end - 1); };
      ScriptMove moves[StagedMoves];
      UNROLL for (int n = 0; n < StagedMoves; n++) moves[n] = *listed(n);
      const Chunk* sources[StagedMoves];
      bool wanted[StagedMoves];
      UNROLL for (int n = 0; n < StagedMoves; n++) {
        const ScriptMove& m = moves[n];
        const bool inPart = !isMove && exists && first + n < end && (m.token >= 0 || (m.action == ReplayAction && recorded));
        const float* part = m.token >= 0 ? scratchOf(a, m.token) : m.slot + headPart(a.shape) * a.shape.recordValues;
        sources[n] = inPart ? (const Chunk*)(part + offset) : (const Chunk*)listed(n), wanted[n] = inPart || isMove;
      }
      if constexpr (Lanes == 32) {
        UNROLL for (int n = 0; n < StagedMoves; n++) startCopy((Chunk*)(stage + n) + threadIndex(), sources[n], wanted[n]);
      } else {  // where each startCopy would wait for its own load
        Chunk loaded[StagedMoves];
        UNROLL for (int n = 0; n < StagedMoves; n++) loaded[n] = *inGlobal(sources[n]);
        UNROLL for (int n = 0; n < StagedMoves; n++) {
          UNROLL for (u32& word : loaded[n].words) word &= -u32(wanted[n]);
          ((Chunk*)(stage + n))[threadIndex()] = loaded[n];
        }
      }
    }
    commitCopies();
  }
};

// A Strip is a thread's part of the working state. In memory, a matrix lies column by column.
struct Strip {
  Four values[ThreadCols][ThreadChunks];

  DEVICE static int keyLane() { return u32(threadIndex()) % KeyLanes; }
  DEVICE static int chunk(int n) { return n * KeyLanes + keyLane(); }
  DEVICE static int colInStrip(int c) { return u32(threadIndex()) / KeyLanes * ThreadCols + c; }
  DEVICE static int col(int c) { return blockZ() * StripCols + colInStrip(c); }

  // Calls use(own, stored) for each chunk that a state has.
  template <class Use>
  DEVICE void eachStored(const StateShape& s, float* slot, Use use) {
    const int keys = opaque(s.paddedKeys);
    float* matrix = inGlobal(slot) + headPart(s) * s.stateValues;
    UNROLL for (int c = 0; c < ThreadCols; c++) {
      UNROLL for (int n = 0; n < ThreadChunks; n++) {
        if (col(c) < s.valueDim && chunk(n) * ChunkFloats < keys) use(values[c][n], ((Four*)(matrix + col(c) * keys))[chunk(n)]);
      }
    }
  }

  DEVICE void restore(const StateShape& s, float* slot) {
    *this = {};
    if (slot) eachStored(s, slot, [](Four& own, const Four& stored) { own = stored; });
  }

  DEVICE void save(const StateShape& s, float* slot) {
    eachStored(s, slot, [](const Four& own, Four& stored) { stored = own; });
  }

  // Advance and Replay change the matrix by this alone. correct(key, corrections) comes between its two halves.
  template <class Correct>
  DEVICE void step(const StagedMove& m, Correct correct) {
    Four key[ThreadChunks];
    float corrections[ThreadCols];
    UNROLL for (int c = 0; c < ThreadCols; c++) corrections[c] = m.columns[colInStrip(c)];
    UNROLL for (int n = 0; n < ThreadChunks; n++) {
      const Four decay = loadFour(m.decay + chunk(n));
      key[n] = loadFour(m.key + chunk(n));
      UNROLL for (int c = 0; c < ThreadCols; c++) {
        UNROLL for (int i = 0; i < ChunkFloats; i++) values[c][n].at[i] *= decay.at[i];
      }
    }
    correct(key, corrections);
    UNROLL for (int c = 0; c < ThreadCols; c++) {
      UNROLL for (int n = 0; n < ThreadChunks; n++) {
        UNROLL for (int i = 0; i < ChunkFloats; i++) values[c][n].at[i] = fused(key[n].at[i], corrections[c], values[c][n].at[i]);
      }
    }
  }

  DEVICE static bool writes(const DeltaArgs& a, int c) { return keyLane() == 0 && col(c) < a.shape.valueDim; }
  DEVICE static float& correction(const DeltaArgs& a, int token, int c) { return tokenPart(a.shape, scratchOf(a, token)).correction[col(c)]; }

  // Both products are taken before the update, so that their exchanges overlap.
  DEVICE void advance(const DeltaArgs& a, const StagedMove& m) {
    const float strength = m.blend.strength, overlap = m.blend.overlap;
    const int token = warpWide(m.move.token);
    float outputs[ThreadCols] = {}, kept[ThreadCols];
    step(m, [&](const Four (&key)[ThreadChunks], float (&corrections)[ThreadCols]) {
      float recalled[ThreadCols] = {};
      UNROLL for (int n = 0; n < ThreadChunks; n++) {
        const Four query = loadFour(m.query + chunk(n));
        UNROLL for (int i = 0; i < ChunkFloats; i++) {
          UNROLL for (int c = 0; c < ThreadCols; c++) {
            recalled[c] = fused(values[c][n].at[i], key[n].at[i], recalled[c]);
            outputs[c] = fused(values[c][n].at[i], query.at[i], outputs[c]);
          }
        }
      }
      UNROLL for (int mask = 1; mask < KeyLanes; mask *= 2) {
        UNROLL for (int c = 0; c < ThreadCols; c++) recalled[c] += exchange(recalled[c], mask), outputs[c] += exchange(outputs[c], mask);
      }
      UNROLL for (int c = 0; c < ThreadCols; c++) kept[c] = corrections[c] = strength * (corrections[c] - recalled[c]);
    });
    UNROLL for (int c = 0; c < ThreadCols; c++) {
      if (!writes(a, c)) continue;
      correction(a, token, c) = kept[c];
      rowOf(a.dst, token)[blockY() * a.shape.valueDim + col(c)] = fused(overlap, kept[c], outputs[c]);
    }
  }

  // A token of this script may have run after its replay was staged, so the thread that wrote a correction hands it round.
  DEVICE void replay(const DeltaArgs& a, const StagedMove& m) {
    const int token = warpWide(m.move.token);
    step(m, [&](const Four (&)[ThreadChunks], float (&corrections)[ThreadCols]) {
      if (token < 0) return;
      u32 bits[ThreadCols];
      UNROLL for (int c = 0; c < ThreadCols; c++) bits[c] = writes(a, c) ? asBits(correction(a, token, c)) : 0;
      UNROLL for (int c = 0; c < ThreadCols; c++) {
        UNROLL for (int mask = 1; mask < KeyLanes; mask *= 2) bits[c] |= exchange(bits[c], mask);
        corrections[c] = asFloat(bits[c]);
      }
    });
  }

  // A run of tokens has a loop of its own, in which nothing waits for global memory.
  DEVICE void run(const DeltaArgs& a, const StagedMove* moves, int count) {
    const auto action = [&](int n) { return warpWide(moves[n].move.action); };
    KEEP_ROLLED for (int n = 0; n < count; n++) {
      KEEP_ROLLED for (; n < count && action(n) == AdvanceAction; n++) advance(a, moves[n]);
      if (n == count) break;
      if (action(n) == ReplayAction) {
        replay(a, moves[n]);
      } else if (action(n) == SaveAction) {
        save(a.shape, moves[n].move.slot);
      } else {
        restore(a.shape, moves[n].move.slot);
      }
    }
  }
};

// The grid has a block for each script, head and strip. It leaves the outputs in Dst, without their norm.
DEVICE void scanDelta(const DeltaArgs& a) {
  const int begin = a.starts[blockX()] + 1, end = a.starts[blockX() + 1];
  const auto stage = [](int turn) { return (StagedMove*)sharedMemory() + turn * StagedMoves; };
  const Stager stager(a.shape);
  Strip strip;
  strip.restore(a.shape, a.moves[begin - 1].slot);
  stager.start(a, stage(0), begin, end);
  KEEP_ROLLED for (int first = begin, turn = 0; first < end; first += StagedMoves, turn ^= 1) {
    stager.start(a, stage(turn ^ 1), first + StagedMoves, end);
    awaitCopies<1>();
    barrier();
    strip.run(a, stage(turn), lesser(StagedMoves, end - first));
    barrier();  // the next turn's copies go to this stage
  }
}
