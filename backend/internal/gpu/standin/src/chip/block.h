// A running block, as kernels see it. No system header is included, lest it take a kernel's names.
#pragma once
#include "../chip.h"
#include "types.cuh"

namespace standin {

constexpr int Lanes = LANES;
constexpr int TileCols = Lanes / 4;

// Why a thread has stopped. All lanes of a warp must stop for the same reason, on the same line.
enum class Reason { Return, Barrier, Exchange, MultiplyBF16, MultiplyF16 };

// A place in the kernels' source, or by default none.
struct Site {
  const char* file = nullptr;
  int line = 0;
  static constexpr Site caller(const char* file = __builtin_FILE(), int line = __builtin_LINE()) { return {file, line}; }
};

// A suspended fiber. It keeps its other registers on its own stack.
struct Context {
  void *stack, *frame, *instruction;
};

// The operands of D = A·B + C. Each word of A and B has two consecutive terms.
struct alignas(32) MatrixUnit {
  u32 a[16][8], b[8][TileCols];
  float c[16][TileCols], d[16][TileCols];
};

// Only one warp at a time is between barriers, so one set of operands serves them all.
struct Block {
  int thread, threadCount, index[3];
  u8* shared;
  u32 offered[Lanes], exchanged[Lanes];
  MatrixUnit matrix;
};

// Is null outside kernels. The TLS model makes it quick, and safe to read in a signal handler.
extern __thread Block* running __attribute__((tls_model("initial-exec")));

struct Handover {
  Context *from, *to;
};

// Notes where the running thread stops, and picks the next one.
Handover stop(Reason, Site);
// Abandons the launch.
[[noreturn]] void fail(const char* what);

void multiply(MatrixUnit&, Reason, bool wrongLayout);
void queueCopy(Chunk* shared, const Chunk* global, bool wanted);
void closeCopyGroup();
void landCopies(int pendingGroups);

#ifdef __AVX512F__
#define STANDIN_AVX512_REGISTERS                                                                                      \
  "xmm16", "xmm17", "xmm18", "xmm19", "xmm20", "xmm21", "xmm22", "xmm23", "xmm24", "xmm25", "xmm26", "xmm27", "xmm28", \
      "xmm29", "xmm30", "xmm31", "k0", "k1", "k2", "k3", "k4", "k5", "k6", "k7",
#else
#define STANDIN_AVX512_REGISTERS
#endif

// Inlined, this has a jump of its own at each site, which the processor predicts; a return it would not.
__attribute__((always_inline)) inline void switchFiber(Handover h) {
  asm volatile(
      "lea 1f(%%rip), %%rcx\n"
      "mov %%rsp, 0(%0)\n mov %%rbp, 8(%0)\n mov %%rcx, 16(%0)\n"
      "mov 0(%1), %%rsp\n mov 8(%1), %%rbp\n jmp *16(%1)\n"
      "1:"
      : "+a"(h.from), "+d"(h.to)
      :
      : "rbx", "rcx", "rsi", "rdi", "r8", "r9", "r10", "r11", "r12", "r13", "r14", "r15", "xmm0", "xmm1", "xmm2", "xmm3",
        "xmm4", "xmm5", "xmm6", "xmm7", "xmm8", "xmm9", "xmm10", "xmm11", "xmm12", "xmm13", "xmm14", "xmm15",
        STANDIN_AVX512_REGISTERS "cc", "memory");
}

// Adds a kernel to the chip's list, unless another shard compiles it.
struct Listing : Kernel {
  explicit Listing(const Kernel&);
};

}  // namespace standin
