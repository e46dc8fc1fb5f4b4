// What the kernels need of an AMD chip, without the vendor's headers. prelude_cuda.cuh has the contracts.
#pragma once
#include "types.cuh"

#define DEVICE __attribute__((device, always_inline)) inline
#define KERNEL(name, Args, threads, blocks) \
  extern "C" __attribute__((global, amdgpu_flat_work_group_size(1, threads))) void name(const Args a)

constexpr int Lanes = 64;

DEVICE int threadIndex() { return __builtin_amdgcn_workitem_id_x(); }
DEVICE int threadCount() { return __builtin_amdgcn_workgroup_size_x(); }
DEVICE int blockX() { return __builtin_amdgcn_workgroup_id_x(); }
DEVICE int blockY() { return __builtin_amdgcn_workgroup_id_y(); }
DEVICE int blockZ() { return __builtin_amdgcn_workgroup_id_z(); }

DEVICE u8* sharedMemory() {
  extern __attribute__((shared, aligned(16))) u8 memory[];
  return memory;
}

DEVICE void barrier() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
  __builtin_amdgcn_s_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}

DEVICE u32 exchange(u32 value, int mask) { return __builtin_amdgcn_ds_bpermute(4 * (threadIndex() % Lanes ^ mask), value); }

DEVICE int addAtomically(int* count, int amount) { return __scoped_atomic_fetch_add(count, amount, __ATOMIC_RELAXED, __MEMORY_SCOPE_DEVICE); }

DEVICE void fenceCard() { __builtin_amdgcn_fence(__ATOMIC_ACQ_REL, "agent"); }

DEVICE void awaitCount(const int* global, int least) {
  while (__scoped_atomic_load_n(global, __ATOMIC_RELAXED, __MEMORY_SCOPE_DEVICE) < least) __builtin_amdgcn_s_sleep(1);
}

DEVICE void prefetch(const void*) {}

template <class T, int Count>
using Vector = T __attribute__((ext_vector_type(Count)));

// With 64 lanes, lane 16t + g holds: in a[0], row g; in b, column g; in both, terms 4t to
// 4t + 3; and in d[c], row g of column 4t + c. The instruction gives a lane four rows of one
// column, so it is asked for the transpose.
#define MATRIX_UNIT(name, instruction, Term)                                                                        \
  DEVICE void name(float (&d)[4], const Quad (&a)[1], Quad b) {                                                     \
    Vector<float, 4> sums = {d[0], d[1], d[2], d[3]};                                                               \
    sums = instruction(__builtin_bit_cast(Vector<Term, 4>, b), __builtin_bit_cast(Vector<Term, 4>, a[0]), sums, 0, 0, 0); \
    d[0] = sums[0], d[1] = sums[1], d[2] = sums[2], d[3] = sums[3];                                                 \
  }
MATRIX_UNIT(multiplyBF16, __builtin_amdgcn_mfma_f32_16x16x16bf16_1k, short)
MATRIX_UNIT(multiplyF16, __builtin_amdgcn_mfma_f32_16x16x16f16, _Float16)

using GlobalChunk = const __attribute__((address_space(1))) Vector<u32, 4>;

DEVICE void startCopy(Chunk* shared, const Chunk* global, bool wanted) { *(Vector<u32, 4>*)shared = *(GlobalChunk*)global & -u32(wanted); }
DEVICE void commitCopies() {}
template <int Pending>
DEVICE void awaitCopies() {}

DEVICE Chunk loadOnce(const Chunk* global) { return __builtin_bit_cast(Chunk, __builtin_nontemporal_load((GlobalChunk*)global)); }
DEVICE Chunk loadShared(const Chunk* shared) { return *shared; }

template <class T>
DEVICE T* inGlobal(T* pointer) { return (T*)(__attribute__((address_space(1))) T*)u64(pointer); }

DEVICE int warpWide(int value) { return __builtin_amdgcn_readfirstlane(value); }
DEVICE int uniform(int value) { return warpWide(value); }

DEVICE int opaque(int value) {
  value = warpWide(value);
  asm volatile("" : "+s"(value));
  return value;
}

DEVICE u32 maskedOr(u32 word, u32 mask, u32 bits) { return (word & mask) | bits; }
DEVICE u32 bothHalves(u32 word, bool high) { return high ? word >> 16 | (word & 0xffff0000) : word << 16 | (word & 0xffff); }

DEVICE float asFloat(u32 bits) { return __builtin_bit_cast(float, bits); }
DEVICE u32 asBits(float value) { return __builtin_bit_cast(u32, value); }
DEVICE double asDouble(u64 bits) { return __builtin_bit_cast(double, bits); }
DEVICE u64 asBits(double value) { return __builtin_bit_cast(u64, value); }
DEVICE int leadingZeros(u64 bits) { return __builtin_clzg(bits, 64); }

DEVICE float fused(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
DEVICE float squareRoot(float x) { return __builtin_sqrtf(x); }
DEVICE float roughExp2(float x) { return __builtin_amdgcn_exp2f(x); }

DEVICE float fromF16(u32 bits) { return __builtin_bit_cast(_Float16, u16(bits)); }
DEVICE u32 pairF16(float low, float high) { return __builtin_bit_cast(u32, Vector<_Float16, 2>{_Float16(low), _Float16(high)}); }
DEVICE u32 pairBF16(float low, float high) { return __builtin_bit_cast(u32, Vector<__bf16, 2>{__bf16(low), __bf16(high)}); }
DEVICE u32 fusedBF16(u32 a, u32 b, u32 c) {
  const float factor = asFloat(b << 16), term = asFloat(c << 16);
  return asBits(fused(asFloat(a << 16), factor, term)) >> 16 | (asBits(fused(asFloat(a & 0xffff0000), factor, term)) & 0xffff0000);
}
