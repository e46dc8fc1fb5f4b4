// Runs launches. It is linked with the kernels.
#if !defined(__AVX2__) || !defined(__FMA__) || !defined(__F16C__)
#error the stand-in needs a processor with AVX2, FMA and F16C
#endif

#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>
#include <mutex>

#include "copies.h"
#include "faults.h"
#include "matrix.h"
#include "scheduler.h"

namespace standin {

__thread Block* running __attribute__((tls_model("initial-exec")));

namespace {

Chip chip;
std::mutex idleMutex;
std::vector<Processor*> idleProcessors;

void insist(bool done, const char* what) {
  if (done) return;
  std::perror(what);
  std::abort();
}

u8* mapMemory(u64 size, int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, int file = -1) {
  void* memory = mmap(nullptr, size, PROT_READ | PROT_WRITE, flags, file, 0);
  insist(memory != MAP_FAILED, "stand-in: mmap");
  return static_cast<u8*>(memory);
}

Processor* takeProcessor() {
  std::lock_guard lock(idleMutex);
  if (!idleProcessors.empty()) {
    Processor* p = idleProcessors.back();
    idleProcessors.pop_back();
    return p;
  }
  constexpr u64 Room = 128 << 10, Guard = 16 << 20;
  static_assert(Room >= MostSharedBytes);
  Processor* p = new Processor();
  p->stacks = mapMemory(MostBlockThreads * StackBytes);
  p->sharedEnd = mapMemory(Room + Guard) + Room;
  insist(mprotect(p->sharedEnd, Guard, PROT_NONE) == 0, "stand-in: mprotect");
  return p;
}

// Shared memory starts at a multiple of 16, so up to 15 bytes lie between its end and the guard.
void checkSharedEnd(const Processor& p) {
  for (const u8* spare = p.shared + p.launch->sharedBytes; spare < p.sharedEnd && !p.failed; spare++) {
    if (*spare != 0xff) noteFault("the block wrote outside shared memory");
  }
}

bool run(const Launch& launch, Fault& fault) {
  Processor& p = *takeProcessor();
  p.launch = &launch, p.fault = &fault, p.failed = false;
  p.threadCount = launch.threads;
  p.shared = p.sharedEnd - (launch.sharedBytes + 15) / 16 * 16;
  running = &p;
  bool downward = launch.startDownward;
  const u64 width = launch.grid[0], height = launch.grid[1];
  for (u64 block = width * height * launch.grid[2]; block-- > 0 && !p.failed; downward = !downward) {
    p.index[0] = block % width, p.index[1] = block / width % height, p.index[2] = block / width / height;
    std::memset(p.shared, 0xff, p.sharedEnd - p.shared);
    runBlock(p, downward);
    dropCopies(p);
    checkSharedEnd(p);
  }
  running = nullptr;
  const bool succeeded = !p.failed;
  std::lock_guard lock(idleMutex);
  idleProcessors.push_back(&p);
  return succeeded;
}

int makePoisonFile() {
  const int file = memfd_create("poison", MFD_CLOEXEC);
  insist(file >= 0 && ftruncate(file, PoisonFileBytes) == 0, "stand-in: memfd_create");
  u8* bytes = mapMemory(PoisonFileBytes, MAP_SHARED, file);
  std::memset(bytes, 0xff, PoisonFileBytes);
  munmap(bytes, PoisonFileBytes);
  return file;
}

}  // namespace

Listing::Listing(const Kernel& kernel) : Kernel(kernel) {
  if (!runThread) return;
  next = chip.kernels;
  chip.kernels = this;
}

extern "C" __attribute__((visibility("default"))) const Chip* standinChip() {
  static std::once_flag once;
  std::call_once(once, [] {
    chip.poisonFile = makePoisonFile();
    chip.run = run;
    catchSignals();
  });
  return &chip;
}

}  // namespace standin
