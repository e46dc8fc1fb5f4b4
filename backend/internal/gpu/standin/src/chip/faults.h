// A fault in a kernel ends its launch, and not the process.
#pragma once
#include <signal.h>
#include <ucontext.h>

#include <cstdarg>
#include <cstdio>

#include "processor.h"

namespace standin {

void noteFault(const char* format, ...) {
  Processor& p = processor();
  char what[256];
  va_list values;
  va_start(values, format);
  std::vsnprintf(what, sizeof what, format, values);
  va_end(values);
  std::snprintf(p.fault->text, sizeof p.fault->text, "%s, block (%d, %d, %d), thread %d: %s", p.launch->kernel->name, p.index[0],
                p.index[1], p.index[2], p.thread, what);
  p.failed = true;
}

// Without a text, the fault has been noted already.
void fail(const char* what) {
  if (what) noteFault("%s", what);
  Context abandoned;
  switchFiber({&abandoned, &processor().host});
  __builtin_unreachable();
}

inline struct sigaction earlierActions[NSIG];

// Signals from outside kernels go on to Go's handler, which makes panics of them.
inline void onSignal(int number, siginfo_t* info, void* context) {
  if (!running) return earlierActions[number].sa_sigaction(number, info, context);
  if (number == SIGFPE) {
    noteFault("an integer division by zero");
  } else if (number == SIGILL) {
    noteFault("a misaligned access, or a trap");
  } else if (info->si_code == SI_KERNEL) {
    noteFault("a wild or misaligned address");
  } else {
    const u64 beyondShared = u64(info->si_addr) - u64(processor().sharedEnd);
    noteFault("an access to %p, outside %s memory", info->si_addr, beyondShared < MostSharedBytes ? "shared" : "its");
  }
  const Context& host = processor().host;
  greg_t* registers = static_cast<ucontext_t*>(context)->uc_mcontext.gregs;
  registers[REG_RSP] = greg_t(host.stack), registers[REG_RBP] = greg_t(host.frame), registers[REG_RIP] = greg_t(host.instruction);
}

inline void catchSignals() {
  struct sigaction action = {};
  action.sa_sigaction = onSignal;
  action.sa_flags = SA_SIGINFO | SA_ONSTACK | SA_RESTART;
  sigfillset(&action.sa_mask);
  for (int number : {SIGSEGV, SIGBUS, SIGILL, SIGFPE}) sigaction(number, &action, &earlierActions[number]);
}

}  // namespace standin
