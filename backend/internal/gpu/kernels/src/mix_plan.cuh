// Routes a few tokens and groups them by expert, in shared memory. Every block of mix does so for
// itself, and comes to the very same plan.
#pragma once
#include "experts.cuh"
#include "multiply.cuh"
#include "route.cuh"

// A Visit is a token's use of an expert, which is -1 if that is absent. They are numbered by token and then by choice.
struct Visit {
  int expert;
  float weight, downFactor;
};

// A Party is up to Width tokens that visit one expert, and are multiplied together. The shared expert's come
// first, and number their visits as the tokens. Members past the count repeat the first.
struct Party {
  u16 expert, count, members[Width];

  static DEVICE u16 member(int token, int visit) { return visit * MixTokens + token; }
  DEVICE u32 token(int i) const { return u32(members[i]) % MixTokens; }
  DEVICE u32 visit(int i) const { return u32(members[i]) / MixTokens; }
};

// What is read through the result is read after this point, and holds no register before.
DEVICE const MixArgs& afresh(const MixArgs& a) { return (&a)[opaque(0)]; }

DEVICE Visit* visitsOf(const MixArgs& a) { return (Visit*)(sharedMemory() + a.visitsAt); }
DEVICE Party* partiesOf(const MixArgs& a) { return (Party*)(sharedMemory() + a.partiesAt); }
DEVICE int sharedParties(const MixArgs& a) { return a.shared.inputs ? u32(a.tokens + Width - 1) / Width : 0; }

// While the plan is made, the scratch has a set of tokens for each expert, and then room for each warp that routes.
DEVICE u64* visitorsOf(const MixArgs& a) { return (u64*)(sharedMemory() + a.scratchAt); }

// A barrier must lie between this and finishPlan.
DEVICE void startPlan(const MixArgs& a) {
  EACH(expert, a.routing.experts) visitorsOf(a)[expert] = 0;
  // Each of these would be a wait for memory, with the card idle.
  if (const int expert = blockX() * threadCount() + threadIndex(); expert < a.routing.experts) {
    if (a.routing.bias) prefetch(a.routing.bias + expert);
    prefetch(a.gate.table + expert), prefetch(a.up + expert), prefetch(a.down.table + expert);
  }
}

DEVICE void addVisit(const MixArgs& a, int token, int choice, int expert, float weight) {
  const Matrix down = a.down.table[greater(expert, 0)];
  const bool present = expert >= 0 && down.rows > 0;
  visitsOf(a)[token * a.routing.chosen + choice] = {present ? expert : -1, weight, globalFactor(down)};
  if (present) addAtomically((int*)(visitorsOf(a) + expert) + token / 32, 1u << token % 32);
}

DEVICE void addRouted(const MixArgs& a, int token) {
  float* room = (float*)(visitorsOf(a) + a.routing.experts) + warp() * RoutingWords * a.routing.experts;
  routeToken(a.routing, token < a.tokens && warp() < a.routers ? rowOf(a.logits, token) : nullptr, room,
             [&](int choice, int expert, float weight) { addVisit(afresh(a), token, choice, expert, weight); });
  barrier();
}

DEVICE void addVisits(const MixArgs& a) {
  const Routing& rule = a.routing;
  if (!a.logits.values) {
    EACH(i, a.tokens * rule.chosen) {
      const int token = i / rule.chosen, choice = i % rule.chosen;
      addVisit(a, token, choice, checkedID(rowOf(a.ids, token), choice, rule.experts, a.fault), rowOf(a.weights, token)[choice]);
    }
    barrier();
    return;
  }
  KEEP_ROLLED for (int first = 0; first < a.tokens; first += a.routers) addRouted(afresh(a), first + warpWide(warp()));
}

// A party begins with every Width-th visitor of an expert, from the last token down. Returns the visitors from
// this one down if a party begins here, and otherwise none.
DEVICE u64 ledBy(const MixArgs& a, int visit) {
  const int expert = visit < a.tokens * a.routing.chosen ? visitsOf(a)[visit].expert : -1;
  if (expert < 0) return 0;
  const u64 all = visitorsOf(a)[expert], led = all & ~0ull >> (MixTokens - 1 - visit / a.routing.chosen);
  u32 turn = 0;
  KEEP_ROLLED for (u64 earlier = all ^ led; earlier; earlier &= earlier - 1) turn++;
  return turn % Width == 0 ? led : 0;
}

DEVICE void formParty(const MixArgs& a, Party& party, int leader, u64 tokens) {
  const int chosen = a.routing.chosen, expert = visitsOf(a)[leader].expert;
  const auto next = [&] {
    const int token = MixTokens - 1 - leadingZeros(tokens);
    tokens ^= 1ull << token;
    return token;
  };
  const u16 first = Party::member(next(), leader);
  UNROLL for (int i = 0; i < Width; i++) party.members[i] = first;
  int count = 1;
  KEEP_ROLLED for (; count < Width && tokens; count++) {
    const int token = next();
    int visit = token * chosen;
    KEEP_ROLLED while (visitsOf(a)[visit].expert != expert) visit++;
    party.members[count] = Party::member(token, visit);
  }
  party.expert = expert, party.count = count;
}

// Returns the number of parties. After a barrier, they can be seen and the scratch is free.
DEVICE int finishPlan(const MixArgs& a) {
  addVisits(a);
  int parties = sharedParties(a);
  EACH(i, parties * Width) {
    Party& party = partiesOf(a)[u32(i) / Width];
    const int first = i - u32(i) % Width, token = i < a.tokens ? i : first;
    party.members[i - first] = Party::member(token, token);
    if (i == first) party.expert = 0, party.count = lesser(a.tokens - first, Width);
  }
  // Every warp counts them all, but forms only its share.
  KEEP_ROLLED for (u32 first = 0; first < a.tokens * a.routing.chosen; first += Lanes) {
    const u64 led = ledBy(a, first + lane());
    const Tally tally(led != 0);
    if (led && first / Lanes % MultiplyWarps == warp()) formParty(a, partiesOf(a)[parties + tally.before], first + lane(), led);
    parties += tally.all;
  }
  return parties;
}
