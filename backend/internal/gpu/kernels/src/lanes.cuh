// A thread's place in its warp and in a matrix tile, and sums across threads.
#pragma once
#include "args.cuh"

#define UNROLL _Pragma("unroll")
#define KEEP_ROLLED _Pragma("unroll 1")

// A warp forms Width groups of four lanes, one for each quarter of the terms. A lane holds
// LaneRows rows of a tile, Width apart, and of the product LaneCols neighbours in each.
constexpr int Width = Lanes / 4, LaneRows = TileRows / Width, LaneCols = Width / 4;

DEVICE int lane() { return u32(threadIndex()) % Lanes; }
DEVICE int warp() { return u32(threadIndex()) / Lanes; }
DEVICE int laneOf(int group, int quarter) { return Lanes == 32 ? 4 * group + quarter : Width * quarter + group; }
DEVICE int groupOf(int lane) { return Lanes == 32 ? u32(lane) / 4 : u32(lane) % Width; }
DEVICE int quarterOf(int lane) { return Lanes == 32 ? u32(lane) % 4 : u32(lane) / Width; }

// These place value i of this lane's four in a product.
DEVICE int productRow(int i) { return groupOf(lane()) + Width * (i / LaneCols); }
DEVICE int productCol(int i) { return quarterOf(lane()) * LaneCols + i % LaneCols; }

// With NaN for b, these return a.
template <class T>
DEVICE T lesser(T a, T b) { return b < a ? b : a; }
template <class T>
DEVICE T greater(T a, T b) { return b > a ? b : a; }
DEVICE int ceilDiv(int a, int b) { return (a + b - 1) / b; }

struct Add {
  DEVICE float operator()(float a, float b) const { return a + b; }
};
struct Greatest {
  template <class T>
  DEVICE T operator()(T a, T b) const { return greater(a, b); }
};

DEVICE float exchange(float value, int mask) { return asFloat(exchange(asBits(value), mask)); }
DEVICE u64 exchange(u64 value, int mask) { return u64(exchange(u32(value >> 32), mask)) << 32 | exchange(u32(value), mask); }

// Each of these gives all its threads the same result.
template <class T, class Join>
DEVICE T acrossQuarters(T value, Join join) {
  value = join(value, exchange(value, laneOf(0, 1)));
  return join(value, exchange(value, laneOf(0, 2)));
}

template <class T, class Join>
DEVICE T acrossWarp(T value, Join join) {
  UNROLL for (int mask = 1; mask < Lanes; mask *= 2) value = join(value, exchange(value, mask));
  return value;
}

// It is also a barrier, and uses the first ReduceBytes of shared memory.
template <class T, class Join>
DEVICE T acrossBlock(T value, Join join) {
  T* ofWarps = (T*)sharedMemory();
  value = acrossWarp(value, join);
  if (lane() == 0) ofWarps[warp()] = value;
  barrier();
  value = ofWarps[0];
  _Pragma("unroll 4") for (int i = 1; i < threadCount() / Lanes; i++) value = join(value, ofWarps[i]);
  barrier();
  return value;
}

// Shares out 0 up to count among a block's threads.
#define EACH(i, count) KEEP_ROLLED for (int i = threadIndex(); i < (count); i += threadCount())

// It is EACH with use(i, load(i)), but has several loads in flight before the first use.
// With Rolled, the kernel has one copy of a long use instead of several.
template <bool Rolled = false, class Load, class Use>
DEVICE void eachLoaded(int count, Load load, Use use) {
  constexpr int InFlight = 4;
  KEEP_ROLLED for (int first = threadIndex(); first < count; first += InFlight * threadCount()) {
    decltype(load(0)) loaded[InFlight];
    UNROLL for (int n = 0; n < InFlight; n++) loaded[n] = load(first + n * threadCount() < count ? first + n * threadCount() : first);
    if constexpr (Rolled) {
      KEEP_ROLLED for (int i = first; i < lesser(count, first + InFlight * threadCount()); i += threadCount()) {
        use(i, loaded[0]);
        UNROLL for (int n = 1; n < InFlight; n++) loaded[n - 1] = loaded[n];
      }
    } else {
      UNROLL for (int n = 0; n < InFlight; n++) {
        if (first + n * threadCount() < count) use(first + n * threadCount(), loaded[n]);
      }
    }
  }
}

struct Two {
  float first, second;
};

DEVICE float* rowOf(View view, i64 row) { return inGlobal(view.values) + row * view.stride; }
