// What the kernels need of an NVIDIA chip, without the vendor's headers. The other
// preludes have the same names, and the contracts are given here.
#pragma once
#include "types.cuh"

#define DEVICE __device__ __forceinline__
// A kernel takes one struct, named a. Its blocks have up to so many threads, and
// must leave registers for so many blocks to share a multiprocessor.
#define KERNEL(name, Args, threads, blocks) \
  extern "C" __global__ void __launch_bounds__(threads, blocks) name(const __grid_constant__ Args a)

constexpr int Lanes = 32;

// Blocks have one dimension, and grids three.
DEVICE int threadIndex() { return threadIdx.x; }
DEVICE int threadCount() { return blockDim.x; }
DEVICE int blockX() { return blockIdx.x; }
DEVICE int blockY() { return blockIdx.y; }
DEVICE int blockZ() { return blockIdx.z; }

// The block's shared memory has the size given at launch, and undefined contents.
DEVICE u8* sharedMemory() {
  extern __shared__ __align__(16) u8 memory[];
  return memory;
}

// Every thread of the block must come to the same barrier, unless all have returned.
DEVICE void barrier() { __syncthreads(); }

// Returns the value of lane (own ^ mask). The whole warp must take part.
DEVICE u32 exchange(u32 value, int mask) { return __shfl_xor_sync(~0u, value, mask); }

// Returns what was there before, in shared or in global memory. It orders nothing else.
DEVICE int addAtomically(int* count, int amount) { return atomicAdd(count, amount); }

// All that a thread has written, or has seen through a barrier, before a fence and an addition
// can be seen by any thread of the card that has seen that addition and then passed a fence.
DEVICE void fenceCard() { asm volatile("fence.acq_rel.gpu;" ::: "memory"); }

// Waits until a count in global memory is at least so high. Only blocks that have started can be waited for.
DEVICE void awaitCount(const int* global, int least) {
  for (int count = -1; count < least;) {
    asm volatile("ld.relaxed.gpu.global.s32 %0, [%1];" : "=r"(count) : "l"(__cvta_generic_to_global(global)) : "memory");
  }
}

// May start to bring the bytes around a valid address into the card's last cache.
DEVICE void prefetch(const void* global) { asm volatile("prefetch.global.L2 [%0];" ::"l"(__cvta_generic_to_global(global))); }

// A warp adds the product of a 16 by 16 tile and a 16 by Lanes/4 one to d. With 32 lanes, lane
// 4g + t holds: in a[r], row g + 8r; in b, column g; in both, terms 2t and 2t + 1 in the first
// word and those plus 8 in the second; and in d[2r + c], row g + 8r of column 2t + c.
#define MATRIX_UNIT(name, type)                                                                                   \
  DEVICE void name(float (&d)[4], const Quad (&a)[2], Quad b) {                                                   \
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32." type "." type ".f32 "                                   \
                 "{%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"                                          \
                 : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])                                                 \
                 : "r"(a[0].first), "r"(a[1].first), "r"(a[0].second), "r"(a[1].second), "r"(b.first), "r"(b.second)); \
  }
MATRIX_UNIT(multiplyBF16, "bf16")
MATRIX_UNIT(multiplyF16, "f16")

// Starts to copy a chunk, or if it is not wanted to clear it. The source must be valid either way.
DEVICE void startCopy(Chunk* shared, const Chunk* global, bool wanted) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(u32(__cvta_generic_to_shared(shared))),
               "l"(__cvta_generic_to_global(global)), "r"(wanted ? 16 : 0)
               : "memory");
}
// Closes a group of this thread's copies, which may be empty.
DEVICE void commitCopies() { asm volatile("cp.async.commit_group;" ::: "memory"); }
// Waits for all of this thread's groups but the newest Pending. Other threads also need a barrier.
template <int Pending>
DEVICE void awaitCopies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
}

// Loads what will not be needed again, so that it displaces nothing in the cache.
DEVICE Chunk loadOnce(const Chunk* global) {
  Chunk c;
  asm volatile("ld.global.nc.L1::no_allocate.v4.u32 {%0,%1,%2,%3}, [%4];"
               : "=r"(c.words[0]), "=r"(c.words[1]), "=r"(c.words[2]), "=r"(c.words[3])
               : "l"(__cvta_generic_to_global(global)));
  return c;
}

// Loads in one piece. NVRTC may cut up a plain load, and not the same way in every run.
DEVICE Chunk loadShared(const Chunk* shared) {
  Chunk c;
  asm volatile("ld.shared.v4.u32 {%0,%1,%2,%3}, [%4];"
               : "=r"(c.words[0]), "=r"(c.words[1]), "=r"(c.words[2]), "=r"(c.words[3])
               : "r"(u32(__cvta_generic_to_shared(shared)))
               : "memory");
  return c;
}

// Tells the compiler that a pointer which it has read from memory leads to global memory.
template <class T>
DEVICE T* inGlobal(T* pointer) {
  __builtin_assume(__isGlobal(pointer));
  return pointer;
}

// Returns a value that the whole block shares, but keeps the compiler from working out all that
// depends on it ahead of a loop, and running out of registers.
DEVICE int opaque(int value) {
  asm volatile("" : "+r"(value));
  return value;
}

// Returns a value that the whole warp shares, so that branches on it need no masks.
DEVICE int warpWide(int value) { return value; }
// It is warpWide, but may cost an exchange, so that what follows from the value takes none of the lanes' registers.
// The whole warp must take part.
DEVICE int uniform(int value) { return __shfl_sync(~0u, value, 0); }

// Returns (word & mask) | bits, in one instruction even if both of those are constants.
DEVICE u32 maskedOr(u32 word, u32 mask, u32 bits) {
  asm("lop3.b32 %0, %0, %1, %2, 0xea;" : "+r"(word) : "r"(mask), "r"(bits));
  return word;
}

// Returns one half of a word twice, which costs nothing as an operand of fusedBF16.
DEVICE u32 bothHalves(u32 word, bool high) {
  asm("mov.b32 %0, {%1, %1};" : "=r"(word) : "h"(u16(high ? word >> 16 : word)));
  return word;
}

DEVICE float asFloat(u32 bits) { return __uint_as_float(bits); }
DEVICE u32 asBits(float value) { return __float_as_uint(value); }
DEVICE double asDouble(u64 bits) { return __longlong_as_double(bits); }
DEVICE u64 asBits(double value) { return __double_as_longlong(value); }
DEVICE int leadingZeros(u64 bits) { return __clzll(bits); }

// The compilers are told to fuse nothing themselves, so that kernels can agree to the bit.
DEVICE float fused(float a, float b, float c) { return fmaf(a, b, c); }
DEVICE float squareRoot(float x) { return sqrtf(x); }
// Is good to about 2⁻²², exactly 1 at 0, and 0 where the result would be subnormal.
DEVICE float roughExp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

// Takes the low half of bits.
DEVICE float fromF16(u32 bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(u16(bits)));
  return value;
}
// These round to nearest, ties to even, and keep NaN and subnormals.
DEVICE u32 pairF16(float low, float high) {
  u32 pair;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}
DEVICE u32 pairBF16(float low, float high) {
  u32 pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}
// Returns a·b + c for pairs of BF16, subnormals included. The halves of b must be equal, as
// must those of c, and the results must need no rounding.
DEVICE u32 fusedBF16(u32 a, u32 b, u32 c) {
  asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
  return a;
}
