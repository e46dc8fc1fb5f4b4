// A processor runs one launch at a time, block by block.
#pragma once
#include <vector>

#include "block.h"

namespace standin {

struct Stop {
  Reason reason;
  Site site;
  bool operator!=(const Stop& o) const { return reason != o.reason || site.line != o.site.line || site.file != o.site.file; }
};

struct Fiber {
  Context context;
  u8* stack;
};

// One thread's copies that have yet to land, oldest first.
struct CopyQueue {
  struct Copy {
    Chunk value;
    Chunk* destination;
    int group;
  };
  std::vector<Copy> copies;
  int closedGroups = 0;
};

struct Processor : Block {
  const Launch* launch;
  Fault* fault;
  bool failed;
  Context host;

  int firstWarp, lastWarp, warpStep;
  // firstPass lasts until the first barrier opens, and starting until the present warp has been round once.
  bool firstPass, starting;
  // Where the warp's first lane stopped, and the block's first warp.
  Stop warpStop, blockStop;
  Fiber fibers[MostBlockThreads];

  // Spare stacks are reused last in, first out, which keeps them in the cache.
  u8* stacks;
  u8* spareStacks[MostBlockThreads];
  int spareCount, touchedCount;

  u8* sharedEnd;
  CopyQueue copyQueues[MostBlockThreads];
  bool copied;
};

inline Processor& processor() { return *static_cast<Processor*>(running); }

// Records why the launch fails, with the kernel, block and thread.
void noteFault(const char* format, ...) __attribute__((format(printf, 1, 2)));

}  // namespace standin
