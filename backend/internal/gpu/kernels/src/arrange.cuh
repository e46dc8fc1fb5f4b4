// Rounds a row of activations, and lays it out for a matrix. The rules are those of quant.Activations.
#pragma once
#include "pack.cuh"

DEVICE float roundingScale(const Rounding& rule, u32 largestBits) {
  const float largest = asFloat(largestBits);
  if (rule.format == MXFP4) {
    return largestBits >= InfinityBits ? notANumber() : fromE8M0(greater(int((largestBits + (1 << 21)) >> 23) - 2, 0));
  }
  if (rule.format == NVFP4) {
    constexpr u32 OneEighth = 0x20;
    const u32 code = toE4M3(rule.divide ? largest / LargestE2M1 * rule.scale : largest / (LargestE2M1 * rule.scale));
    return withGlobal(fromE4M3(code ? code : OneEighth), rule.scale, rule.divide);
  }
  if (rule.scale != 0) return rule.scale;
  const float scale = greater(largest / LargestE4M3, rule.leastScale);
  if (scale == 0) return 0x1p-23f;
  constexpr u32 Mantissa = 0x7fffff;
  return rule.powerOfTwo && !isNaN(scale) ? asFloat((asBits(scale) + Mantissa) & ~Mantissa) : scale;
}

DEVICE float rounded(const Rounding& rule, float value, float scale) {
  return (rule.format == FP8 ? fromE4M3(toE4M3(value / scale)) : fromE2M1(toE2M1(value / scale))) * scale;
}

// The whole block arranges x, which all its threads must be able to see, as the given row of the inputs.
DEVICE void arrangeRow(const Arrangement& to, const Form form, const float* x, int row) {
  const Rounding rule = form.rounding;
  int group = -1;
  float scale = 0;
  if (rule.group >= form.cols) {
    u32 largest = 0;
    EACH(col, form.cols) largest = greater(largest, magnitudeBits(x[col]));
    group = 0, scale = roundingScale(rule, acrossBlock(largest, Greatest{}));
  }
  EACH(quad, form.steps * StepCols / 4) {
    float values[4];
    int cols[4];
    UNROLL for (int i = 0; i < 4; i++) {
      cols[i] = sourceColumn(form, 4 * quad + i);
      values[i] = cols[i] < 0 ? 0 : x[cols[i]];
    }
    UNROLL for (int i = 0; i < 4; i++) {
      if (rule.group == 0 || cols[i] < 0) continue;
      if (cols[i] / rule.group != group) {
        group = cols[i] / rule.group;
        u32 largest = 0;
        KEEP_ROLLED for (int col = group * rule.group; col < lesser((group + 1) * rule.group, form.cols); col++) {
          largest = greater(largest, magnitudeBits(x[col]));
        }
        scale = roundingScale(rule, largest);
      }
      values[i] = rounded(rule, values[i], scale);
    }
    *inputAt(to.inputs, to.steps, row, 4 * quad) = {pairBF16(values[0], values[1]), pairBF16(values[2], values[3])};
  }
}

// Arranges this block's row, if that is asked for.
DEVICE void arrangeOwn(const Arrangement& to, const float* x) {
  if (!to.inputs) return;
  Form form = to.form;
  int row = blockX() % to.heads * to.headRows + blockX() / to.heads;
  if (to.assignments) {
    const Assignment assignment = to.assignments[blockX()];
    if (assignment.input < 0) return;
    form = to.table[assignment.expert].form, row = assignment.input;
  }
  arrangeRow(to, form, x, row);
}
