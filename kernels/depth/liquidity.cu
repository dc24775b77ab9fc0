// Features of the recent depth map, one thread a step.
//
// A row of the map has at most ten prices a side, so it is kept as those levels and not as an
// image, and the price may move any distance. Each window's steps lie behind `history` earlier
// ones, which are empty books at its start.
#include "features/book_row.cuh"

using namespace features;

constexpr int LEVELS = 10;

// Best first. A level with no size is not there.
struct Side {
  f64 price[LEVELS], size[LEVELS];
};

struct Snapshot {
  Side sides[2];
};

struct LoadArgs {
  const i64* prices;
  const f64* sizes;
  const i64* offsets;
  const f64* units;
  Snapshot* snapshots;
  i64 windows, steps, history;
};

FB_KERNEL(load_snapshots, LoadArgs) {
  const i64 window = fb::segment_of(args.offsets, args.windows, thread);
  const BookRow book{args.prices + thread, args.sizes + thread, args.steps, args.units[2 * window],
                     args.units[2 * window + 1]};
  Snapshot& snapshot = args.snapshots[thread + (window + 1) * args.history];
  for (int side = BID; side <= ASK; ++side) {
    for (int level = 0; level < LEVELS; ++level) {
      snapshot.sides[side].price[level] = book.price(side, level);
      snapshot.sides[side].size[level] = book.size(side, level);
    }
  }
}

struct LiquidityArgs {
  const Snapshot* snapshots;
  const i64* offsets;
  const i64* earlier_steps;  // for each window, before these
  const i64* outputs;        // rows of `values`
  const f64* weights;        // along time, the oldest first
  const f64* near;           // from smooth_prices
  f64* values;
  i64 windows, steps, history, period, levels;
  f64 ratio, min_size;
};

struct Step {
  const LiquidityArgs& args;
  i64 thread;
  const Snapshot* now;
  bool has_period;

  FB_FN Step(const LiquidityArgs& args, i64 thread) : args(args), thread(thread) {
    const i64 window = fb::segment_of(args.offsets, args.windows, thread);
    now = args.snapshots + thread + (window + 1) * args.history;
    has_period = args.earlier_steps[window] + thread - args.offsets[window] + 1 >= args.period;
  }

  FB_FN void write(int output, f64 value) const {
    args.values[args.outputs[output] * args.steps + thread] = fb::canonical(value);
  }

  // The erosion along time: the least size that this level's price has shown over the period.
  FB_FN f64 persistent(int side, int level) const {
    const f64 price = now->sides[side].price[level];
    f64 least = now->sides[side].size[level];
    for (i64 back = 1; back < args.period && least > 0; ++back) {
      const Side& then = (now - back)->sides[side];
      f64 size = 0;
      for (int other = 0; other < LEVELS; ++other) size += then.price[other] == price ? then.size[other] : 0.0;
      least = fb::min(least, size);
    }
    return least;
  }
};

// Of the sizes that a side shows; of an even count, the upper middle one.
FB_FN f64 median_size(const Side& side) {
  int shown = 0;
  for (int level = 0; level < LEVELS; ++level) shown += side.size[level] > 0;
  f64 median = 0;
  for (int level = 0; level < LEVELS; ++level) {
    int smaller = 0;
    for (int other = 0; other < LEVELS; ++other) smaller += side.size[other] > 0 && side.size[other] < side.size[level];
    if (smaller <= shown / 2) median = fb::max(median, side.size[level]);
  }
  return median;
}

FB_FN f64 size_near_best(const Side& side, f64 sigma) {
  f64 sum = side.size[0];
  for (int level = 1; level < LEVELS && sigma > 0; ++level) {
    const f64 distance = (side.price[level] - side.price[0]) / sigma;
    if (side.size[level] > 0) sum += side.size[level] * fb::exp(-0.5 * distance * distance);
  }
  return sum;
}

struct NearArgs {
  const Snapshot* snapshots;
  f64* near;
  f64 price_sigma;
};

// One thread a side of a snapshot.
FB_KERNEL(smooth_prices, NearArgs) {
  args.near[thread] = size_near_best(args.snapshots[thread >> 1].sides[thread & 1], args.price_sigma);
}

FB_KERNEL(smoothed_imbalance, LiquidityArgs) {
  const Step step(args, thread);
  const f64* near = args.near + 2 * (step.now - args.snapshots - args.period + 1);
  f64 bids = 0, asks = 0;
  for (i64 k = 0; k < args.period; ++k) {
    bids += args.weights[k] * near[2 * k + BID];
    asks += args.weights[k] * near[2 * k + ASK];
  }
  step.write(0, bids + asks > 0 ? (bids - asks) / (bids + asks) : 0.0);
}

FB_KERNEL(persistence, LiquidityArgs) {
  const Step step(args, thread);
  f64 all_shown = 0, all_stayed = 0;
  for (int side = BID; side <= ASK; ++side) {
    f64 shown = 0, stayed = step.has_period ? 0.0 : fb::nan();
    for (int level = 0; level < args.levels; ++level) {
      shown += step.now->sides[side].size[level];
      stayed += step.persistent(side, level);
    }
    step.write(1 + side, stayed);
    step.write(3 + side, shown - stayed);
    all_shown += shown;
    all_stayed += stayed;
  }
  step.write(0, all_stayed / all_shown);
}

FB_KERNEL(walls, LiquidityArgs) {
  const Step step(args, thread);
  for (int side = BID; side <= ASK; ++side) {
    const Side& shown = step.now->sides[side];
    const f64 enough = fb::max(args.min_size, args.ratio * median_size(shown));
    f64 price = fb::nan(), size = 0;
    for (int level = 0; level < LEVELS && size == 0; ++level) {
      const f64 stayed = shown.size[level] >= enough ? step.persistent(side, level) : 0.0;
      if (stayed > 0 && stayed >= enough) {
        price = shown.price[level];
        size = stayed;
      }
    }
    step.write(3 * side, fb::abs(price - shown.price[0]));
    step.write(3 * side + 1, step.has_period ? size : fb::nan());
    step.write(3 * side + 2, price);
  }
}
