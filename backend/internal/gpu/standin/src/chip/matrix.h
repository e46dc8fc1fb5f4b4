// The arithmetic of the matrix units. Products are exact, and are summed as doubles in the
// order of their terms. NVIDIA's sum is then cut toward zero, and AMD's rounded to nearest.
#pragma once
#include <immintrin.h>

#include "block.h"

namespace standin {

// Widens the low or the high halves of eight words.
inline void widen(double* values, const u32* words, bool high, Reason type) {
  __m256i bits = _mm256_load_si256(reinterpret_cast<const __m256i*>(words));
  bits = high ? _mm256_srli_epi32(bits, 16) : _mm256_and_si256(bits, _mm256_set1_epi32(0xffff));
  const __m256 floats = type == Reason::MultiplyBF16
                            ? _mm256_castsi256_ps(_mm256_slli_epi32(bits, 16))
                            : _mm256_cvtph_ps(_mm_packus_epi32(_mm256_castsi256_si128(bits), _mm256_extracti128_si256(bits, 1)));
  _mm256_store_pd(values, _mm256_cvtps_pd(_mm256_castps256_ps128(floats)));
  _mm256_store_pd(values + 4, _mm256_cvtps_pd(_mm256_extractf128_ps(floats, 1)));
}

inline __m128 narrow(__m256d sums) {
  constexpr i64 FloatBits = ~0ull << (52 - 23);
  if (Lanes == 32) sums = _mm256_and_pd(sums, _mm256_castsi256_pd(_mm256_set1_epi64x(FloatBits)));
  return _mm256_cvtpd_ps(sums);
}

// In the wrong layout, each word of B has changed places with its neighbour among the terms.
void multiply(MatrixUnit& unit, Reason type, bool wrongLayout) {
  alignas(32) double a[16][2][8], b[16][TileCols];
  for (int half = 0; half < 2; half++) {
    for (int row = 0; row < 16; row++) widen(a[row][half], unit.a[row], half, type);
    for (int word = 0; word < 8; word++) {
      for (int col = 0; col < TileCols; col += 8) widen(&b[2 * word + half][col], &unit.b[word ^ wrongLayout][col], half, type);
    }
  }
  // Eight sums at a time hide the latency of each.
  constexpr int Vectors = TileCols / 4, Rows = 8 / Vectors;
  for (int row = 0; row < 16; row += Rows) {
    __m256d sums[8];
#pragma GCC unroll 8
    for (int i = 0; i < 8; i++) sums[i] = _mm256_cvtps_pd(_mm_load_ps(&unit.c[row + i / Vectors][i % Vectors * 4]));
#pragma GCC unroll 16
    for (int term = 0; term < 16; term++) {
#pragma GCC unroll 8
      for (int i = 0; i < 8; i++) {
        const __m256d factor = _mm256_set1_pd(a[row + i / Vectors][term % 2][term / 2]);
        sums[i] = _mm256_fmadd_pd(factor, _mm256_load_pd(&b[term][i % Vectors * 4]), sums[i]);
      }
    }
#pragma GCC unroll 8
    for (int i = 0; i < 8; i++) _mm_store_ps(&unit.d[row + i / Vectors][i % Vectors * 4], narrow(sums[i]));
  }
}

}  // namespace standin
