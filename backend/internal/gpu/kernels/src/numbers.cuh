// Number formats, as package quant defines them, and functions that no chip's library is asked for.
#pragma once
#include "lanes.cuh"

constexpr u32 SignBit = 0x80000000, InfinityBits = 0x7f800000, NaNBits = 0x7fc00000;
constexpr float LargestFloat = 3.40282347e38f, LargestE4M3 = 448, LargestE2M1 = 6, Log2E = 1.44269504f;

DEVICE u32 magnitudeBits(float value) { return asBits(value) & ~SignBit; }
DEVICE bool isNaN(float value) { return value != value; }
DEVICE float notANumber() { return asFloat(NaNBits); }

// In the low bits of a float, a smaller format's code is its value times a power of two.
DEVICE float fromE2M1(u32 code) { return asFloat((code & 7) << 22 | (code & 8) << 28) * 0x1p126f; }
DEVICE float fromE4M3(u32 code) {
  return (code & 0x7f) == 0x7f ? notANumber() : asFloat((code & 0x7f) << 20 | (code & 0x80) << 24) * 0x1p120f;
}
// The code for NaN gives infinity.
DEVICE float fromE8M0(u32 code) { return asFloat(greater(code << 23, 1u << 22)); }

// Adding a power of two whose last bit is the small float's step lets the chip do the rounding.
DEVICE u32 nearestCode(float value, float largest, int mantissa, int leastExponent) {
  const u32 bits = lesser(magnitudeBits(value), asBits(largest));
  const int exponent = greater(int(bits >> 23) - 127, leastExponent);
  const u32 power = u32(exponent - mantissa + 23 + 127) << 23;
  return asBits(asFloat(bits) + asFloat(power)) - power + ((exponent - leastExponent) << mantissa);
}
DEVICE u32 toE2M1(float value) { return nearestCode(value, LargestE2M1, 1, 0) | asBits(value) >> 31 << 3; }
DEVICE u32 toE4M3(float value) {
  return magnitudeBits(value) >= InfinityBits ? 0x7f : nearestCode(value, LargestE4M3, 3, -6) | asBits(value) >> 31 << 7;
}

// Joins the low halves of two words, or their high ones.
DEVICE u32 sameHalves(u32 first, u32 second, bool high) {
  return high ? first >> 16 | (second & 0xffff0000) : (first & 0xffff) | second << 16;
}

DEVICE int bytesOf(Kind format) { return format == F32 ? 4 : format == F16 || format == BF16 ? 2 : 1; }

// The format is F32, F16, BF16, FP8, or MXFP4 for its scales.
DEVICE float loadFloat(const u8* values, i64 i, Kind format) {
  if (format == F32) return ((const float*)values)[i];
  if (format == F16) return fromF16(((const u16*)values)[i]);
  if (format == BF16) return asFloat(u32(((const u16*)values)[i]) << 16);
  return format == FP8 ? fromE4M3(values[i]) : fromE8M0(values[i]);
}

DEVICE u32 encodeFloat(float value, Kind format) {
  if (format == F32) return asBits(value);
  if (format == FP8) return toE4M3(value);
  return format == F16 ? pairF16(value, 0) : pairBF16(value, 0);
}

DEVICE void storeBits(u8* values, i64 i, int bytes, u32 bits) {
  if (bytes == 1) values[i] = bits;
  if (bytes == 2) ((u16*)values)[i] = bits;
  if (bytes == 4) ((u32*)values)[i] = bits;
}

DEVICE float withGlobal(float scale, float global, bool divide) { return divide ? scale / global : scale * global; }

// Is within one unit in the last place.
DEVICE float exponential(float x) {
  constexpr float LastBitIsOne = 0x1.8p23f, Ln2High = 0.693145752f, Ln2Low = 1.42860677e-6f;
  x = lesser(greater(x, -110.f), 90.f);
  const float shifted = fused(x, Log2E, LastBitIsOne), octaves = shifted - LastBitIsOne;
  const float r = fused(octaves, -Ln2Low, fused(octaves, -Ln2High, x));
  float sum = fused(fused(fused(1 / 5040.f, r, 1 / 720.f), r, 1 / 120.f), r, 1 / 24.f);
  sum = fused(fused(fused(fused(sum, r, 1 / 6.f), r, 0.5f), r, 1.f), r, 1.f);
  // Two factors reach the subnormals, and infinity.
  const int power = int(asBits(shifted) - asBits(LastBitIsOne));
  return sum * asFloat(u32(power / 2 + 127) << 23) * asFloat(u32(power - power / 2 + 127) << 23);
}

DEVICE float logistic(float x) { return 1 / (1 + exponential(-x)); }

// Returns cap·tanh(x/cap).
DEVICE float softlyCapped(float x, float cap) { return 2 * cap / (1 + exponential(x * (-2 / cap))) - cap; }

DEVICE float activated(const Activation& f, float gate, float up) {
  gate = lesser(gate, f.limit), up = greater(lesser(up, f.limit), -f.limit);
  const float divisor = 1 + exponential(-f.alpha * gate);
  if (f.gateCap != 0) gate = softlyCapped(gate, f.gateCap);
  if (f.upCap != 0) up = softlyCapped(up, f.upCap);
  return gate / divisor * (up + f.upOffset);
}

// Biases, if there are any, have a row of so many columns for each expert. Adding −0 changes no bit.
DEVICE float biasOf(const float* biases, int expert, int cols, int col) { return biases ? inGlobal(biases)[i64(expert) * cols + col] : -0.f; }
