// An image of `Pixel`s, continued past its edges as scipy.ndimage's border modes say.
#pragma once
#include "common/math.cuh"

#ifndef PIXEL_BITS
#define PIXEL_BITS 64
#endif

namespace image {

#if PIXEL_BITS == 32
using Pixel = f32;
#else
using Pixel = f64;
#endif

enum Mode { REFLECT, CONSTANT, NEAREST, MIRROR, WRAP };
constexpr i64 OUTSIDE = -1;

FB_NOINLINE i64 fold_outside(i64 index, i64 length, int mode) {
  if (mode == CONSTANT) return OUTSIDE;
  if (mode == NEAREST || length == 1) return index < 0 ? 0 : length - 1;
  const i64 period = mode == WRAP ? length : mode == REFLECT ? 2 * length : 2 * length - 2;
  if (index < -period || index >= period) index %= period;
  if (index < 0) index += period;
  return index < length ? index : period - index - (mode == REFLECT);
}

// The place that stands for `index` on an axis, or OUTSIDE for the constant.
FB_FN i64 fold(i64 index, i64 length, int mode) {
  return FB_LIKELY(u64(index) < u64(length)) ? index : fold_outside(index, length, mode);
}

FB_FN Pixel canonical(Pixel x) { return x != x ? Pixel(fb::nan()) : x; }

}  // namespace image
