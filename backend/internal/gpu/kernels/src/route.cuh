// Chooses each token's experts, as backend.Routing says.
#pragma once
#include "numbers.cuh"

// Shares out 0 up to count among a warp's lanes.
#define EACH_IN_WARP(i, count) _Pragma("unroll 2") for (int i = lane(); i < (count); i += Lanes)

// A Tally has the sum of a count over the lanes before this one, and over the warp.
struct Tally {
  int before = 0, all;

  DEVICE Tally(int own) : all(own) {
    UNROLL for (int mask = 1; mask < Lanes; mask *= 2) {
      const int others = exchange(u32(all), mask);
      before += lane() & opaque(mask) ? others : 0, all += others;
    }
  }
};

DEVICE bool beats(const float* ranks, int i, int other) { return ranks[i] > ranks[other] || (ranks[i] == ranks[other] && i < other); }

// A Router is one warp's work on one token. Between barriers, a lane sees only what it has written itself.
struct Router {
  const Routing& rule;
  // It is 0 for a warp that has no token, and only keeps the others company at barriers.
  const int experts;
  float *const scores, *const ranks, *const spare;
  bool hasNaN = false;

  DEVICE Router(const Routing& rule, bool hasToken, float* room)
      : rule(rule), experts(hasToken ? rule.experts : 0), scores(room), ranks(room + experts), spare(ranks + experts) {}

  // Has all of a large model's loads in flight at once. Returns the lane's largest logit.
  DEVICE float load(const float* logits) {
    constexpr int InFlight = 384 / Lanes;
    float largest = -LargestFloat;
    KEEP_ROLLED for (int first = lane(); first < experts; first += InFlight * Lanes) {
      Two loaded[InFlight];
      UNROLL for (int n = 0; n < InFlight; n++) {
        const u32 i = lesser(first + n * Lanes, experts - 1);
        loaded[n] = {logits[i], rule.bias ? rule.bias[i] : 0};
      }
      UNROLL for (int n = 0; n < InFlight; n++) {
        largest = greater(largest, loaded[n].first);
        if (const int i = first + n * Lanes; i < experts) scores[i] = loaded[n].first, ranks[i] = loaded[n].second;
      }
    }
    return largest;
  }

  DEVICE void score(const float* logits) {
    float largest = load(logits), sum = 0;
    if (rule.softmax) largest = acrossWarp(largest, Greatest{});
    EACH_IN_WARP(i, experts) sum += scores[i] = exponential(rule.softmax ? scores[i] - largest : -scores[i]);
    if (rule.softmax) sum = acrossWarp(sum, Add{});
    u32 spoiled = 0;
    EACH_IN_WARP(i, experts) {
      scores[i] = (rule.softmax ? scores[i] : 1) / (rule.softmax ? sum : 1 + scores[i]);
      spoiled |= !((ranks[i] += scores[i]) <= LargestFloat);
    }
    hasNaN = acrossWarp(spoiled, Greatest{});
    EACH_IN_WARP(i, hasNaN ? experts : 0) ranks[i] = 0;
  }

  // Takes experts out of the running by a rank of NaN.
  DEVICE void dropGroups() {
    const int size = rule.experts / rule.groups, groups = experts ? rule.groups : 0;
    float *merits = spare, *marks = spare + groups;
    barrier();
    KEEP_ROLLED for (int g = lane(); g < groups; g += Lanes) {
      float first = -asFloat(InfinityBits), second = first;
      _Pragma("unroll 4") for (int i = g * size; i < (g + 1) * size; i++) second = greater(second, lesser(first, ranks[i])), first = greater(first, ranks[i]);
      merits[g] = first + second;
    }
    barrier();
    KEEP_ROLLED for (int g = lane(); g < groups; g += Lanes) {
      int ahead = 0;
      KEEP_ROLLED for (int other = 0; other < groups; other++) ahead += beats(merits, other, g);
      marks[g] = ahead < rule.chosenGroups ? 0 : notANumber();
    }
    barrier();
    KEEP_ROLLED for (int i = lane(); i < experts; i += Lanes) ranks[i] += marks[u32(i) / size];
    barrier();
  }

  // Returns a rank that enough experts reach, but seldom many more: the lowest of the best lanes' best ranks.
  DEVICE float leastRank() const {
    const float none = -asFloat(InfinityBits);
    float best = none;
    EACH_IN_WARP(i, experts) best = greater(best, ranks[i]);
    int ahead = 0;
    _Pragma("unroll 8") for (int mask = 0; mask < Lanes; mask++) ahead += exchange(best, mask) > best;
    return rule.chosen > Lanes ? none : -acrossWarp(ahead < rule.chosen ? -best : none, Greatest{});
  }

  // Returns the chosen experts from the best down.
  DEVICE const u16* choose() const {
    const float least = leastRank();
    u16 *candidates = (u16*)spare, *best = candidates + experts;
    int own = 0;
    EACH_IN_WARP(i, experts) own += ranks[i] >= least;
    Tally tally(own);
    EACH_IN_WARP(i, experts) {
      if (ranks[i] >= least) candidates[tally.before++] = i;
    }
    barrier();
    KEEP_ROLLED for (int i = lane(); i < tally.all; i += Lanes) {
      int place = 0;
      _Pragma("unroll 4") for (int j = 0; j < tally.all; j++) place += beats(ranks, candidates[j], candidates[i]);
      if (place < rule.chosen) best[place] = candidates[i];
    }
    barrier();
    return best;
  }
};

// A warp calls use(choice, expert, weight) for each choice of a token, numbered by ascending expert. The whole
// block must come here, if need be without logits. room is shared, and has RoutingWords for each expert. It needs
// a barrier before it is used again.
template <class Use>
DEVICE void routeToken(const Routing& rule, const float* logits, float* room, Use use) {
  Router router(rule, logits, room);
  router.score(logits);
  if (rule.groups > 1) router.dropGroups();
  const u16* best = router.choose();
  KEEP_ROLLED for (int i = lane(); i < (logits ? rule.chosen : 0); i += Lanes) {
    int lower = 0;
    float sum = 0;
    _Pragma("unroll 4") for (int j = 0; j < rule.chosen; j++) lower += best[j] < best[i], sum += router.scores[best[j]];
    const float scale = router.hasNaN ? notANumber() : rule.normalize ? rule.scale / (sum + 1e-20f) : rule.scale;
    use(lower, best[i], router.scores[best[i]] * scale);
  }
}

// The grid has a block of one warp for each token.
DEVICE void route(const RouteArgs& a) {
  routeToken(a.routing, rowOf(a.logits, blockX()), (float*)sharedMemory(), [&](int choice, int expert, float weight) {
    rowOf(a.ids, blockX())[choice] = expert, rowOf(a.weights, blockX())[choice] = weight;
  });
}
