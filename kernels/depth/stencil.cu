// Convolutions and erosions with a kernel of any size.
//
// A thread writes a patch of DOWN x WIDE pixels: a column on a GPU, whose warp then reads whole
// cache lines, and vectors on a CPU. It takes the kernel in bands of up to BAND rows, so that one
// read serves that many taps. Each pixel takes its taps in the same order, whatever the patch.
#include "depth/border.cuh"

#ifndef DOWN
#define DOWN 8
#define WIDE 1
#define THREADS_DOWN 4
#define THREADS_ACROSS 32
#endif

using namespace image;

constexpr int BAND = 5, THREADS = THREADS_DOWN * THREADS_ACROSS;

struct StencilArgs {
  const Pixel* pixels;
  const f64* weights;  // [height, width], over the pixel written at (above, before)
  Pixel* out;
  i64 rows, columns, row_mode, column_mode, height, width, above, before;
  i64 wide_tap;  // the tap that an erosion takes in float64, or -1
  f64 constant;
};

FB_NOINLINE f64 read_anywhere(const StencilArgs& args, i64 row, i64 column) {
  row = fold(row, args.rows, args.row_mode);
  column = fold(column, args.columns, args.column_mode);
  return row == OUTSIDE || column == OUTSIDE ? args.constant : f64(args.pixels[row * args.columns + column]);
}

// Sums are float64 for both types, as SciPy's. A weight of 0 reads nothing.
struct Convolution {
  using Value = f64;
  static FB_FN f64 weight(const StencilArgs& args, int tap) {
    return args.weights[int(args.height * args.width) - 1 - tap];
  }
  static FB_FN bool reads(f64 weight) { return weight != 0; }
  static FB_FN f64 start(const StencilArgs&, i64, i64) { return 0; }
  static FB_FN f64 next(f64 sum, f64 x, f64 weight) { return fb::fma(x, weight, sum); }
};

// A height of NaN is outside the footprint. SciPy takes the first height off in float64 and the
// others in the image's type, and an exact match needs the same.
struct Erosion {
  using Value = Pixel;
  static FB_FN Pixel weight(const StencilArgs& args, int tap) {
    return Pixel(tap == int(args.wide_tap) ? fb::nan() : args.weights[tap]);
  }
  static FB_FN bool reads(Pixel height) { return height == height; }
  static FB_FN Pixel start(const StencilArgs& args, i64 top, i64 left) {
    if (args.wide_tap < 0) return Pixel(fb::infinity());
    const u32 tap = u32(args.wide_tap), width = u32(args.width);
    return Pixel(Pixel(read_anywhere(args, top + tap / width, left + tap % width)) - args.weights[tap]);
  }
  static FB_FN Pixel next(Pixel least, Pixel x, Pixel height) {
    x -= height;
    return (x < least) | (x != x) ? x : least;
  }
};

#define EACH(index, count) FB_UNROLL for (int index = 0; index < (count); ++index)
#if FB_GPU
#define EACH_RARELY EACH
#else
#define EACH_RARELY(index, count) FB_NO_UNROLL for (int index = 0; index < (count); ++index)
#endif
#define EACH_ACROSS(index) for (int index = 0; index < WIDE; ++index)

// Applies ROWS rows of the kernel from `first_tap` on, whose corner lies over (top, left).
template <class Filter, int ROWS, class Value>
FB_FN void apply_band(const StencilArgs& args, i64 top, i64 left, int first_tap, Value (&patch)[DOWN][WIDE]) {
  constexpr int READS = DOWN + ROWS - 1;
  const bool rows_inside = top >= 0 && top + READS <= args.rows;
  const int width = int(args.width);
  FB_NO_UNROLL
  for (int right = 0; right < width; ++right) {
    const i64 column = left + right;
    Value read[READS][WIDE];
    if (FB_LIKELY(rows_inside && column >= 0 && column + WIDE <= args.columns)) {
      const Pixel* from = args.pixels + top * args.columns + column;
      EACH(y, READS) EACH_ACROSS(x) read[y][x] = from[y * args.columns + x];
    } else {
      EACH_RARELY(y, READS) EACH_RARELY(x, WIDE) read[y][x] = Value(read_anywhere(args, top + y, column + x));
    }
    EACH(down, ROWS) {
      const Value weight = Filter::weight(args, first_tap + down * width + right);
      if (!Filter::reads(weight)) continue;
      EACH(y, DOWN) EACH_ACROSS(x) patch[y][x] = Filter::next(patch[y][x], read[y + down][x], weight);
    }
  }
}

template <class Filter>
FB_FN void filter_patch(const StencilArgs& args, i64 row, i64 column) {
  const i64 top = row - args.above, left = column - args.before;
  typename Filter::Value patch[DOWN][WIDE];
  EACH_RARELY(y, DOWN) EACH_ACROSS(x) patch[y][x] = Filter::start(args, top + y, left + x);
  FB_NO_UNROLL
  for (int down = 0; down < int(args.height); down += BAND) {
    const int tap = down * int(args.width), rows = int(args.height) - down;
    if (rows == 1) apply_band<Filter, 1>(args, top + down, left, tap, patch);
    else if (rows == 2) apply_band<Filter, 2>(args, top + down, left, tap, patch);
    else if (rows == 3) apply_band<Filter, 3>(args, top + down, left, tap, patch);
    else if (rows == 4) apply_band<Filter, 4>(args, top + down, left, tap, patch);
    else apply_band<Filter, BAND>(args, top + down, left, tap, patch);
  }
  Pixel* out = args.out + row * args.columns + column;
  const int rows = int(fb::min<i64>(args.rows - row, DOWN)), columns = int(fb::min<i64>(args.columns - column, WIDE));
  EACH_RARELY(y, DOWN) EACH_ACROSS(x) {
    if (y < rows && x < columns) out[y * args.columns + x] = canonical(Pixel(patch[y][x]));
  }
}

template <class Filter>
FB_FN void filter_tile(const StencilArgs& args, i64 block, int lane, int lanes) {
  const u32 tiles_across = u32((args.columns + THREADS_ACROSS * WIDE - 1) / (THREADS_ACROSS * WIDE));
  FB_NO_UNROLL
  for (u32 place = lane; place < THREADS; place += lanes) {
    const i64 row = (i64(u32(block) / tiles_across) * THREADS_DOWN + place / THREADS_ACROSS) * DOWN;
    const i64 column = (i64(u32(block) % tiles_across) * THREADS_ACROSS + place % THREADS_ACROSS) * WIDE;
    if (row < args.rows && column < args.columns) filter_patch<Filter>(args, row, column);
  }
}

// Threads a multiprocessor: with more, a band's reads no longer fit in registers.
constexpr int RESIDENT = 768;

FB_BLOCK_KERNEL(convolve, StencilArgs, THREADS, RESIDENT / THREADS) {
  filter_tile<Convolution>(args, block, lane, lanes);
}

FB_BLOCK_KERNEL(erode, StencilArgs, THREADS, RESIDENT / THREADS) {
  filter_tile<Erosion>(args, block, lane, lanes);
}
