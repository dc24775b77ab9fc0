// Measures of single rows of a book, in ticks and lots. One thread a row.
#include "features/book_row.cuh"

struct BookArgs {
  const i64* prices;  // [2 x levels, rows]: each level's bid, then its ask
  const f64* sizes;
  const i64* offsets;
  const f64* units;        // for each window, a tick in 1e-9 and a lot
  const i64* last_prices;  // [2 x levels, windows]: each window's row before these, where `started`
  const f64* last_sizes;
  const u8* started;
  f64* out;
  f64* out_bid;
  f64* out_ask;
  i64 windows, rows, levels;
};

namespace features {

FB_FN BookRow book_row(const BookArgs& args, i64 row, i64 window) {
  return {args.prices + row, args.sizes + row, args.rows, args.units[2 * window], args.units[2 * window + 1]};
}

FB_FN BookRow book_row(const BookArgs& args, i64 row) {
  return book_row(args, row, fb::segment_of(args.offsets, args.windows, row));
}

// The least-squares slope, through the origin, of cumulative size on distance from the mid.
FB_FN f64 side_slope(const BookRow& book, int side, i64 levels) {
  const f64 mid = book.mid();
  f64 depth = 0, products = 0, squares = 0;
  for (i64 level = 0; level < levels; ++level) {
    if (!book.shows(side, level)) continue;
    const f64 distance = fb::abs(book.price(side, level) - mid);
    depth += book.size(side, level);
    products += distance * depth;
    squares += distance * distance;
  }
  return products / squares;
}

// The size that joined one level of a side, less the size that left it. An empty level is worse
// than any price.
FB_FN f64 level_flow(const BookRow& before, const BookRow& now, int side, i64 level) {
  if (!before.shows(side, level) || !now.shows(side, level)) {
    return now.size(side, level) - before.size(side, level);
  }
  const f64 gain = (side == BID ? 1 : -1) * (now.price(side, level) - before.price(side, level));
  return (gain >= 0 ? now.size(side, level) : 0.0) - (gain <= 0 ? before.size(side, level) : 0.0);
}

}  // namespace features

using namespace features;

FB_KERNEL(mid, BookArgs) { args.out[thread] = fb::canonical(book_row(args, thread).mid()); }

FB_KERNEL(spread, BookArgs) {
  const BookRow book = book_row(args, thread);
  args.out[thread] = fb::canonical(book.price(ASK, 0) - book.price(BID, 0));
}

FB_KERNEL(microprice, BookArgs) {
  const BookRow book = book_row(args, thread);
  const f64 bid = book.price(BID, 0), total = book.size(BID, 0) + book.size(ASK, 0);
  const f64 lean = total > 0 ? book.size(BID, 0) / total : 0.5;
  args.out[thread] = fb::canonical(bid + lean * (book.price(ASK, 0) - bid));
}

FB_KERNEL(depth_imbalance, BookArgs) {
  const BookRow book = book_row(args, thread);
  f64 bids = 0, asks = 0;
  for (i64 level = 0; level < args.levels; ++level) {
    bids += book.size(BID, level);
    asks += book.size(ASK, level);
  }
  args.out[thread] = bids + asks > 0 ? (bids - asks) / (bids + asks) : 0.0;
}

FB_KERNEL(book_slope, BookArgs) {
  const BookRow book = book_row(args, thread);
  const f64 bid = side_slope(book, BID, args.levels), ask = side_slope(book, ASK, args.levels);
  args.out[thread] = fb::canonical(0.5 * (bid + ask));
  args.out_bid[thread] = fb::canonical(bid);
  args.out_ask[thread] = fb::canonical(ask);
}

FB_KERNEL(order_flow, BookArgs) {
  const i64 window = fb::segment_of(args.offsets, args.windows, thread);
  const bool first = thread == args.offsets[window];
  const BookRow now = book_row(args, thread, window);
  const BookRow before =
      first ? BookRow{args.last_prices + window, args.last_sizes + window, args.windows, now.tick, now.lot}
            : book_row(args, thread - 1, window);
  f64 flow = 0;
  for (i64 level = 0; level < args.levels && (!first || args.started[window]); ++level) {
    flow += level_flow(before, now, BID, level) - level_flow(before, now, ASK, level);
  }
  args.out[thread] = flow;
}

struct PrintArgs {
  const f64* size;
  const i8* side;
  const i64* offsets;
  const f64* units;
  f64* out;
  i64 windows, aggressor;
};

FB_KERNEL(printed, PrintArgs) {
  const bool counts = args.size[thread] > 0 && args.side[thread] == args.aggressor;
  args.out[thread] =
      counts ? lots_of(args.size[thread], args.units[2 * fb::segment_of(args.offsets, args.windows, thread) + 1])
             : 0.0;
}
