// Draws books into a time x price image. One thread a side of a row, so sums keep their order.
#include "features/book_row.cuh"

using namespace features;

struct PaintArgs {
  const i64* prices;  // [2 x levels, rows]: each level's bid, then its ask
  const f64* sizes;
  f64* image;  // [2, rows, columns], zeroed
  i64 rows, columns, levels, tick, lowest;
};

FB_KERNEL(paint, PaintArgs) {
  const i64 side = thread / args.rows, row = thread % args.rows;
  for (i64 level = 0; level < args.levels; ++level) {
    const i64 at = (2 * level + side) * args.rows + row, price = args.prices[at];
    if (price == NO_PRICE) continue;
    // Between two columns, a bid goes to the lower and an ask to the higher.
    const i64 rest = price % args.tick;
    const i64 column = price / args.tick + (side == BID ? -(rest < 0) : rest > 0) - args.lowest;
    if (column >= 0 && column < args.columns) args.image[thread * args.columns + column] += args.sizes[at];
  }
}
