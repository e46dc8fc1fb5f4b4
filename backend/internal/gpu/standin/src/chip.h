// What a driver needs of a chip. They are two libraries, since each test copies the driver,
// while the chip is large and keeps nothing from one launch to the next.
#pragma once

namespace standin {

constexpr int MostBlockThreads = 1024;
constexpr int MostSharedBytes = LANES == 32 ? 99 << 10 : 64 << 10;
constexpr unsigned long PoisonFileBytes = 16 << 20;

struct Kernel {
  const char* name;
  int argumentBytes, mostThreads;
  void (*runThread)(const void* arguments);
  const Kernel* next;
};

struct Launch {
  const Kernel* kernel;
  const void* arguments;
  unsigned grid[3], threads, sharedBytes;
  bool wrongMatrixLayout;
  // The warps of a block take turns upward or downward, and the next block does the opposite.
  bool startDownward;
};

struct Fault {
  char text[400];
};

struct Chip {
  const Kernel* kernels;
  // A descriptor of PoisonFileBytes of 0xff, to be mapped privately.
  int poisonFile;
  // Reports whether the launch ended without a fault. Several threads may call it at once.
  bool (*run)(const Launch&, Fault&);
};

}  // namespace standin
