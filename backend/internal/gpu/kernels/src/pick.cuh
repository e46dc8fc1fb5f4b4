// Chooses a token from a row of logits, as speculative.PickRule says.
#pragma once
#include "numbers.cuh"

// Orders floats as unsigned integers. Both zeros have one rank.
DEVICE u32 rankOf(float value) { return value < 0 ? ~asBits(value) : asBits(value) | SignBit; }
DEVICE float withRank(u32 rank) { return asFloat(rank & SignBit ? rank & ~SignBit : ~rank); }
DEVICE u64 rankOf(double value) { return value < 0 ? ~asBits(value) : asBits(value) | 1ull << 63; }

// Returns the first column with the best rank among those that the threads offer.
DEVICE int bestColumn(u64 rank, int col) {
  const u64 best = acrossBlock(rank, Greatest{});
  return ~acrossBlock(rank == best ? ~u32(col) : 0, Greatest{});
}

// Returns log((1 + z)/(1 - z)), for |z| under 0.18.
DEVICE double logRatio(double z) {
  double sum = 0;
  UNROLL for (int n = 21; n > 0; n -= 2) sum = sum * (z * z) + 1.0 / n;
  return 2 * z * sum;
}

constexpr double Ln2 = 0.6931471805599453;

DEVICE double logarithm(double x) {
  constexpr u64 RootOfHalf = 0x3fe6a09e667f3bcd;
  const i64 octaves = i64(asBits(x) - RootOfHalf) >> 52;
  const double nearOne = asDouble(asBits(x) - (u64(octaves) << 52));
  return int(octaves) * Ln2 + logRatio((nearOne - 1) / (nearOne + 1));
}

DEVICE u64 tokenHash(const PickArgs& a, u64 key, int col) {
  u64 x = key + u32(a.tokens ? int(a.tokens[col]) : col) * 0x9e3779b97f4a7c15;
  x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
  x = (x ^ x >> 27) * 0x94d049bb133111eb;
  return x ^ x >> 31;
}

DEVICE double gumbel(u64 hash) {
  const double uniform = (double(hash >> 12) + 0.5) * 0x1p-52;
  return -logarithm(uniform < 0.25 ? logRatio(uniform / (2 - uniform)) : -logarithm(1 - uniform));
}

template <class Args, class Use>
DEVICE void eachLogit(const Args& a, Use use) {
  const float* logits = rowOf(a.logits, blockX());
  eachLoaded(a.cols, [&](int col) { return logits[col]; }, use);
}

// Finds it byte by byte, from counts of the logits that agree with it so far.
template <class Args>
DEVICE float kthLargest(const Args& a, int k) {
  int* counts = (int*)(sharedMemory() + ReduceBytes);
  u32 rank = 0;
  KEEP_ROLLED for (int shift = 24; shift >= 0; shift -= 8) {
    EACH(i, 256) counts[i] = 0;
    barrier();
    eachLogit(a, [&](int, float logit) {
      if (const u32 rest = (rankOf(logit) ^ rank) >> shift; rest < 256) addAtomically(counts + rest, 1);
    });
    barrier();
    int byte = 255;
    for (; counts[byte] < k; byte--) k -= counts[byte];
    rank |= u32(byte) << shift;
    barrier();
  }
  return withRank(rank);
}

struct Row {
  int best;
  float top, inverseTemperature;

  DEVICE float logWeight(float logit) const { return logit == top ? 0 : (logit - top) * inverseTemperature; }
};

// Returns the column that wins among the logits from floor up. Few can, and only those need doubles.
DEVICE int race(const PickArgs& a, const PickRule& rule, const Row& row, float floor) {
  int winner = row.best;
  double lead = gumbel(tokenHash(a, rule.key, winner));
  float roughLead = lead;
  eachLogit(a, [&](int col, float logit) {
    constexpr float Slack = 0.01f;
    if (logit < floor) return;
    const u64 hash = tokenHash(a, rule.key, col);
    if (row.logWeight(logit) + (leadingZeros(hash) + 1) * float(Ln2) + Slack < roughLead) return;
    if (const double score = (double(logit) - row.top) / rule.temperature + gumbel(hash); score > lead) winner = col, roughLead = lead = score;
  });
  return bestColumn(rankOf(lead), winner);
}

// Reports whether the logits above this one leave it a place in the share topP of those from floor up.
DEVICE bool inNucleus(const PickArgs& a, const Row& row, float logit, float floor, float topP) {
  float total = 0, above = 0;
  eachLogit(a, [&](int, float other) {
    const float weight = other < floor ? 0 : roughExp2(row.logWeight(other) * float(1 / Ln2));
    total += weight, above += other > logit ? weight : 0;
  });
  total = acrossBlock(total, Add{});
  return acrossBlock(above, Add{}) < topP * total;
}

// The grid has a block for each row. After ReduceBytes, shared memory has 256 words.
DEVICE void pick(const PickArgs& a) {
  const PickRule rule = a.rules[blockX()];
  const float* logits = rowOf(a.logits, blockX());
  u32 rank = 0;
  int col = 0;
  eachLogit(a, [&](int i, float logit) {
    if (const u32 own = isNaN(logit) ? ~0u : rankOf(logit); own > rank) rank = own, col = i;
  });
  col = bestColumn(rank, col);
  const Row row = {col, logits[col], float(lesser(1 / rule.temperature, double(LargestFloat)))};
  const bool finite = magnitudeBits(row.top) < InfinityBits;
  if (finite && rule.temperature > 0) {
    const float topKFloor = greater(-LargestFloat, rule.topK > 0 ? kthLargest(a, rule.topK) : -LargestFloat);
    // A winner outside the nucleus rules out all that are no likelier, which spares finding its edge.
    for (float floor = greater(topKFloor, row.top - rule.drop);; floor = withRank(rankOf(logits[col]) + 1)) {
      col = race(a, rule, row, floor);
      if (rule.topP == 0 || logits[col] == row.top || inNucleus(a, row, logits[col], topKFloor, rule.topP)) break;
    }
  }
  if (threadIndex() == 0) *rowOf(a.dst, blockX()) = !finite ? -1 : a.tokens ? a.tokens[col] : col;
}
