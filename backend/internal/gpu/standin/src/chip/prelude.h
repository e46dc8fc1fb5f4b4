// The prelude for a CPU. prelude_cuda.cuh has the contracts.
#pragma once
#include "block.h"

#define DEVICE __attribute__((always_inline)) inline
// The kernels are dealt out to SHARDS compilers, each of which drops those that it does not list.
#define KERNEL(name, Args, threads, blocks)                                                           \
  static void name(const Args& a);                                                                    \
  static void name##_thread(const void* a) { name(*static_cast<const Args*>(a)); }                    \
  static standin::Listing name##_listing(                                                             \
      {#name, sizeof(Args), threads, __COUNTER__ % SHARDS == SHARD ? name##_thread : nullptr, nullptr}); \
  static void name(const Args& a)

constexpr int Lanes = standin::Lanes;

DEVICE int threadIndex() { return standin::running->thread; }
DEVICE int threadCount() { return standin::running->threadCount; }
DEVICE int blockX() { return standin::running->index[0]; }
DEVICE int blockY() { return standin::running->index[1]; }
DEVICE int blockZ() { return standin::running->index[2]; }
DEVICE u8* sharedMemory() { return standin::running->shared; }

DEVICE float asFloat(u32 bits) { return __builtin_bit_cast(float, bits); }
DEVICE u32 asBits(float value) { return __builtin_bit_cast(u32, value); }
DEVICE double asDouble(u64 bits) { return __builtin_bit_cast(double, bits); }
DEVICE u64 asBits(double value) { return __builtin_bit_cast(u64, value); }
DEVICE int leadingZeros(u64 bits) { return bits ? __builtin_clzll(bits) : 64; }

namespace standin {

DEVICE u32 lane() { return u32(running->thread) % Lanes; }
DEVICE void wait(Reason reason, Site site) { switchFiber(stop(reason, site)); }

#if LANES == 32
// mma.m16n8k16, by the PTX ISA's section "Matrix Fragments for mma.m16n8k16 with floating point type".
DEVICE void instruction(Reason type, Site site, float (&d)[4], const u32 (&a)[4], const u32 (&b)[2]) {
  MatrixUnit& unit = running->matrix;
  const u32 group = lane() / 4, inGroup = lane() % 4;
  _Pragma("GCC unroll 4") for (int i = 0; i < 4; i++) {
    unit.a[group + i % 2 * 8][inGroup + i / 2 * 4] = a[i];
    unit.c[group + i / 2 * 8][2 * inGroup + i % 2] = d[i];
  }
  unit.b[inGroup][group] = b[0], unit.b[inGroup + 4][group] = b[1];
  wait(type, site);
  _Pragma("GCC unroll 4") for (int i = 0; i < 4; i++) d[i] = unit.d[group + i / 2 * 8][2 * inGroup + i % 2];
}

DEVICE void multiplyTile(Reason type, Site site, float (&d)[4], const Quad (&a)[2], Quad b) {
  instruction(type, site, d, {a[0].first, a[1].first, a[0].second, a[1].second}, {b.first, b.second});
}
#else
// v_mfma_f32_16x16x16: lane l has row l % 16 of A, and that column of B and D; of each, four values from 4(l / 16) on.
DEVICE void instruction(Reason type, Site site, float (&d)[4], Quad a, Quad b) {
  MatrixUnit& unit = running->matrix;
  const u32 own = lane() % 16, quarter = lane() / 16;
  unit.a[own][2 * quarter] = a.first, unit.a[own][2 * quarter + 1] = a.second;
  unit.b[2 * quarter][own] = b.first, unit.b[2 * quarter + 1][own] = b.second;
  _Pragma("GCC unroll 4") for (int i = 0; i < 4; i++) unit.c[4 * quarter + i][own] = d[i];
  wait(type, site);
  _Pragma("GCC unroll 4") for (int i = 0; i < 4; i++) d[i] = unit.d[4 * quarter + i][own];
}

DEVICE void multiplyTile(Reason type, Site site, float (&d)[4], const Quad (&a)[1], Quad b) {
  instruction(type, site, d, b, a[0]);
}
#endif

using Floats = float __attribute__((vector_size(16)));
using Halves = short __attribute__((vector_size(16)));

DEVICE u32 roundToBF16(float value) {
  const u32 bits = asBits(value);
  return value != value ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

}  // namespace standin

DEVICE void barrier(standin::Site site = standin::Site::caller()) { standin::wait(standin::Reason::Barrier, site); }

DEVICE u32 exchange(u32 value, int mask, standin::Site site = standin::Site::caller()) {
  if (u32(mask) >= Lanes) standin::fail("an exchange reaches outside the warp");
  standin::running->offered[standin::lane()] = value;
  standin::wait(standin::Reason::Exchange, site);
  return standin::running->exchanged[standin::lane() ^ mask];
}

DEVICE int addAtomically(int* count, int amount) {
  const int before = *count;
  *count = u32(before) + u32(amount);
  return before;
}

// Blocks run one after another, so all that have started are done.
DEVICE void fenceCard() {}
DEVICE void awaitCount(const int* global, int least) {
  if (*global < least) standin::fail("a block waits for one that has not started");
}

DEVICE void prefetch(const void* global) { (void)*static_cast<const volatile u8*>(global); }

DEVICE void multiplyBF16(float (&d)[4], const Quad (&a)[64 / Lanes], Quad b, standin::Site site = standin::Site::caller()) {
  standin::multiplyTile(standin::Reason::MultiplyBF16, site, d, a, b);
}
DEVICE void multiplyF16(float (&d)[4], const Quad (&a)[64 / Lanes], Quad b, standin::Site site = standin::Site::caller()) {
  standin::multiplyTile(standin::Reason::MultiplyF16, site, d, a, b);
}

DEVICE void startCopy(Chunk* shared, const Chunk* global, bool wanted) { standin::queueCopy(shared, global, wanted); }
DEVICE void commitCopies() { standin::closeCopyGroup(); }
template <int Pending>
DEVICE void awaitCopies() {
  standin::landCopies(Pending);
}

template <class T>
DEVICE T* inGlobal(T* pointer) { return pointer; }
DEVICE int opaque(int value) { return value; }
DEVICE int warpWide(int value) { return value; }
DEVICE int uniform(int value) { return value; }
DEVICE u32 maskedOr(u32 word, u32 mask, u32 bits) { return (word & mask) | bits; }
DEVICE u32 bothHalves(u32 word, bool high) { return (high ? word >> 16 : word & 0xffff) * 0x10001; }

// The load is made even if its result is not used, as on NVIDIA's chips.
DEVICE Chunk loadOnce(const Chunk* global) {
  using Words = u32 __attribute__((vector_size(16)));
  const Words words = *reinterpret_cast<const volatile Words*>(global);
  return __builtin_bit_cast(Chunk, words);
}
DEVICE Chunk loadShared(const Chunk* shared) { return *shared; }

DEVICE float fused(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
DEVICE float squareRoot(float x) { return __builtin_sqrtf(x); }
DEVICE float roughExp2(float x) { return x < -126 ? 0 : __builtin_exp2f(x); }

DEVICE float fromF16(u32 bits) { return __builtin_ia32_vcvtph2ps(standin::Halves{short(bits)})[0]; }
DEVICE u32 pairF16(float low, float high) {
  const standin::Halves halves = __builtin_ia32_vcvtps2ph(standin::Floats{low, high}, 0);
  return u16(halves[0]) | u32(u16(halves[1])) << 16;
}
DEVICE u32 pairBF16(float low, float high) { return standin::roundToBF16(low) | standin::roundToBF16(high) << 16; }

// Outside the contract the vendors differ, and so do their stand-ins.
DEVICE u32 fusedBF16(u32 a, u32 b, u32 c) {
  const auto low = [](u32 pair) { return asFloat(pair << 16); };
  const auto high = [](u32 pair) { return asFloat(pair & 0xffff0000); };
  if (Lanes == 32) return pairBF16(fused(low(a), low(b), low(c)), fused(high(a), high(b), high(c)));
  return asBits(fused(low(a), low(b), low(c))) >> 16 | (asBits(fused(high(a), low(b), low(c))) & 0xffff0000);
}
