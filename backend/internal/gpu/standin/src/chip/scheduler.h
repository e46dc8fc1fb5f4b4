// The lanes of a warp take turns from one exchange or matrix instruction to the next. A warp
// runs on to a barrier before the next one starts, which is the order that shows most races.
#pragma once
#include <cstring>

#include "processor.h"

namespace standin {

// The odd size spreads the tops of the stacks over the cache's sets. They need no guard:
// a kernel's variables fit in a GPU's registers.
constexpr unsigned long StackBytes = (64 << 10) + 448;

[[noreturn]] __attribute__((cold)) inline void failApart(const Stop& own, const Stop& others, const char* among) {
  static const char* const reasons[] = {"the end", "a barrier", "an exchange", "multiplyBF16", "multiplyF16"};
  const auto file = [](const Stop& s) { return s.site.file ? s.site.file : "no file"; };
  noteFault("came to %s (%s:%d), but others of its %s to %s (%s:%d)", reasons[int(own.reason)], file(own), own.site.line,
            among, reasons[int(others.reason)], file(others), others.site.line);
  fail(nullptr);
}

// Returns the thread to run once a whole warp has stopped, or -1 if the block is done.
__attribute__((noinline)) inline int afterWarp(Processor& p) {
  const int warp = p.thread / Lanes;
  const Reason reason = p.warpStop.reason;
  if (reason != Reason::Return && reason != Reason::Barrier) {
    if (reason == Reason::Exchange) {
      std::memcpy(p.exchanged, p.offered, sizeof p.offered);
    } else {
      multiply(p.matrix, reason, p.launch->wrongMatrixLayout);
    }
    p.starting = false;
    return warp * Lanes;
  }
  if (warp == p.firstWarp) p.blockStop = p.warpStop;
  if (p.warpStop != p.blockStop) failApart(p.warpStop, p.blockStop, "block");
  if (warp != p.lastWarp) {
    p.starting = p.firstPass;
    return (warp + p.warpStep) * Lanes;
  }
  p.starting = p.firstPass = false;
  return reason == Reason::Barrier ? p.firstWarp * Lanes : -1;
}

__attribute__((always_inline)) inline int nextThread(Processor& p, const Stop& own) {
  const u32 lane = u32(p.thread) % Lanes;
  if (lane == 0) {
    p.warpStop = own;
  } else if (own != p.warpStop) {
    failApart(Stop(own), p.warpStop, "warp");
  }
  return lane < Lanes - 1 ? p.thread + 1 : afterWarp(p);
}

// Is the bottom of every fiber. A thread that returns leaves its stack to the next, if that has yet to start.
[[noreturn]] inline void runThreads() {
  Processor& p = processor();
  u8* const stack = p.fibers[p.thread].stack;
  for (;;) {
    p.launch->kernel->runThread(p.launch->arguments);
    const int next = nextThread(p, {Reason::Return, {}});
    if (!p.starting) {
      Context ended;
      p.spareStacks[p.spareCount++] = stack;
      if (next >= 0) p.thread = next;
      switchFiber({&ended, next < 0 ? &p.host : &p.fibers[next].context});
      __builtin_unreachable();
    }
    p.thread = next;
  }
}

inline void startFiber(Processor& p) {
  u8* const stack = p.spareCount ? p.spareStacks[--p.spareCount] : p.stacks + ++p.touchedCount * StackBytes;
  // The ABI wants the stack as it would be after a call.
  p.fibers[p.thread] = {{stack - sizeof(void*), nullptr, reinterpret_cast<void*>(runThreads)}, stack};
}

Handover stop(Reason reason, Site site) {
  Processor& p = processor();
  Context* const from = &p.fibers[p.thread].context;
  p.thread = nextThread(p, {reason, site});
  if (p.starting) startFiber(p);
  return {from, &p.fibers[p.thread].context};
}

__attribute__((noinline)) inline void runBlock(Processor& p, bool downward) {
  const int topWarp = p.threadCount / Lanes - 1;
  p.firstWarp = downward ? topWarp : 0, p.lastWarp = topWarp - p.firstWarp, p.warpStep = downward ? -1 : 1;
  p.firstPass = p.starting = true;
  p.spareCount = p.touchedCount = 0;
  p.thread = p.firstWarp * Lanes;
  startFiber(p);
  switchFiber({&p.host, &p.fibers[p.thread].context});
}

}  // namespace standin
