// Weighted sums and erosions over any list of taps.
//
// A block takes a tile of TILE_ROWS rows. A thread takes RUN pixels of one row, ACROSS apart: a
// GPU's warp then reads whole cache lines, and a CPU, with ACROSS 1, whole vectors. A tap's border
// is thus worked out once for RUN pixels. Each pixel takes its taps in order, whatever the tiling.
#include "depth/border.cuh"

#ifndef RUN
#define RUN 8
#define ACROSS 32
#define TILE_ROWS 8
#endif

using namespace image;

struct alignas(16) Tap {
  i32 down, right;
  f64 weight;
};

struct StencilArgs {
  const Pixel* pixels;
  const Tap* taps;
  Pixel* out;
  i64 rows, columns, count, row_mode, column_mode;
  f64 constant;
};

// In float64 for both types, as SciPy's.
struct WeightedSum {
  using Value = f64;
  static FB_FN f64 first(f64 x, f64 weight) { return x * weight; }
  static FB_FN f64 next(f64 sum, f64 x, f64 weight) { return sum + x * weight; }
};

// SciPy takes the first height off in float64 and the others in the image's type: so must we.
struct Erosion {
  using Value = Pixel;
  static FB_FN Pixel first(Pixel x, f64 height) { return height == 0 ? x : Pixel(x - height); }
  static FB_FN Pixel next(Pixel least, Pixel x, f64 height) {
    x -= Pixel(height);
    return (x < least) | (x != x) ? x : least;
  }
};

template <class Value>
FB_FN void read_run(const StencilArgs& args, i64 row, i64 column, Tap tap, Value (&run)[RUN]) {
  const i64 from_row = fold(row + tap.down, args.rows, args.row_mode), from = column + tap.right;
  const Pixel* line = args.pixels + from_row * args.columns;
  if (FB_LIKELY(from_row != OUTSIDE && from >= 0 && from + (RUN - 1) * ACROSS < args.columns)) {
    FB_UNROLL
    for (int k = 0; k < RUN; ++k) run[k] = line[from + k * ACROSS];
    return;
  }
  FB_UNROLL
  for (int k = 0; k < RUN; ++k) {
    const bool wanted = from_row != OUTSIDE && column + k * ACROSS < args.columns;
    const i64 at = wanted ? fold(from + k * ACROSS, args.columns, args.column_mode) : OUTSIDE;
    run[k] = at == OUTSIDE ? Value(args.constant) : Value(line[at]);
  }
}

template <class Filter>
FB_FN void filter_tile(const StencilArgs& args, i64 block, int lane, int lanes) {
  const u32 tiles_across = u32((args.columns + RUN * ACROSS - 1) / (RUN * ACROSS));
  const i64 top = i64(u32(block) / tiles_across) * TILE_ROWS;
  const i64 left = i64(u32(block) % tiles_across) * (RUN * ACROSS);
  for (u32 place = lane; place < TILE_ROWS * ACROSS; place += lanes) {
    const i64 row = top + place / ACROSS, column = left + place % ACROSS;
    if (row >= args.rows || column >= args.columns) continue;
    typename Filter::Value run[RUN], results[RUN];
    Tap tap = args.taps[0];
    read_run(args, row, column, tap, run);
    FB_UNROLL
    for (int k = 0; k < RUN; ++k) results[k] = Filter::first(run[k], tap.weight);
    for (i64 t = 1; t < args.count; ++t) {
      tap = args.taps[t];
      read_run(args, row, column, tap, run);
      FB_UNROLL
      for (int k = 0; k < RUN; ++k) results[k] = Filter::next(results[k], run[k], tap.weight);
    }
    Pixel* out = args.out + row * args.columns + column;
    const int room = int(fb::min<i64>(args.columns - column, RUN * ACROSS));
    FB_UNROLL
    for (int k = 0; k < RUN; ++k) {
      if (k * ACROSS < room) out[k * ACROSS] = canonical(Pixel(results[k]));
    }
  }
}

FB_BLOCK_KERNEL(correlate, StencilArgs, TILE_ROWS * ACROSS, 1024 / (TILE_ROWS * ACROSS)) {
  filter_tile<WeightedSum>(args, block, lane, lanes);
}

FB_BLOCK_KERNEL(erode, StencilArgs, TILE_ROWS * ACROSS, 1024 / (TILE_ROWS * ACROSS)) {
  filter_tile<Erosion>(args, block, lane, lanes);
}
