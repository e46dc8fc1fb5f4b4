// All that the experts do for a few tokens, with the bits of the separate kernels. A fixed grid works through items.
//
// Output items read what all the hidden items write. Blocks take items in order, by a ticket. So when a
// block holds an output item, each hidden one is with a block that has started, and that reports it
// finished before it waits for anything. No block needs to be resident. The last to leave clears the counters.
#pragma once
#include "mix_items.cuh"

// The Board begins shared memory. It holds what outlasts a task, since the loops take all the registers.
struct Board {
  Item item;
  int firstTicket, routedParties;
  // It counts the block's hidden items until they are reported.
  int unreported;
  int waited;
};
static_assert(sizeof(Board) == BoardBytes, "the host leaves so much room");

DEVICE Board& board() { return ((Board*)sharedMemory())[opaque(0)]; }

// One thread deals with the counters for its block.
DEVICE bool isClerk() { return threadIndex() == MultiplyWarps * Lanes - 1; }
DEVICE int takeTicket(const MixArgs& a) { return addAtomically(&inGlobal(a.counters)->tickets, 1); }

// Only the clerk may call it, and the others see the item after a barrier.
DEVICE void postItem(const MixArgs& a, int ticket) { board().item = itemAt(a, board().routedParties, ticket); }

// The clerk calls it between items, after the barrier that ends the last.
DEVICE void report(const MixArgs& a, Stage next) {
  Board& b = board();
  if (next < Output) {
    b.unreported++;
  } else if (b.unreported > 0) {
    fenceCard();
    addAtomically(&inGlobal(a.counters)->finished, b.unreported);
    b.unreported = 0;
  }
}

DEVICE void awaitHiddenItems(const MixArgs& a) {
  if (isClerk() && !board().waited) {
    awaitCount(&inGlobal(a.counters)->finished, hiddenItems(a, board().routedParties));
    fenceCard();
    board().waited = 1;
  }
  barrier();
}

// Blocks that leave are counted in the tickets' high bits, which also tells latecomers that nothing is left.
DEVICE void leave(const MixArgs& a) {
  if (addAtomically(&inGlobal(a.counters)->tickets, MixItems) / MixItems < a.blocks - 1) return;
  fenceCard();
  *inGlobal(a.counters) = {};
}

DEVICE void runTasks(const MixArgs& a) {
  KEEP_ROLLED for (int task = warpWide(warp()); task < board().item.tasks; task = warpWide(note().task) + MultiplyWarps) {
    note().task = task;
    if (const u32 next = task + MultiplyWarps; next / MultiplyWarps % PrefetchedTasks == 0) prefetchTasks(a, board().item, next);
    runTask(afresh(a), board().item, task);
  }
}

DEVICE void runItems(const MixArgs& a) {
  KEEP_ROLLED for (;;) {
    barrier();
    const Item begun = board().item;
    if (isClerk()) report(afresh(a), begun.stage);
    if (begun.stage == Done) return;
    prefetchTasks(a, begun, warp());
    if (Lanes == 32) prefetchBiases(afresh(a), begun);
    if (begun.stage == Output) awaitHiddenItems(afresh(a));
    runTasks(a);
    const Item item = board().item;
    const int ticket = isClerk() ? takeTicket(afresh(a)) : 0;
    barrier();
    finishItem(afresh(a), item);
    if (isClerk()) postItem(afresh(a), ticket);
  }
}

DEVICE void mix(const MixArgs& a) {
  const int ticket = isClerk() ? takeTicket(a) : 0;
  startPlan(a);
  if (isClerk()) board().firstTicket = ticket, board().unreported = board().waited = 0;
  barrier();
  if (board().firstTicket < MixItems) {
    const int parties = finishPlan(afresh(a));
    if (isClerk()) board().routedParties = parties - sharedParties(a), postItem(afresh(a), ticket);
    runItems(a);
  }
  if (isClerk()) leave(afresh(a));
}
