// One row of a book as a dataset stores it, read in ticks and lots.
#pragma once
#include "common/math.cuh"

namespace features {

constexpr i64 NO_PRICE = fb::I64_MAX;
constexpr int BID = 0, ASK = 1;

// A size that misses a whole number of lots only by rounding is that number.
FB_FN f64 lots_of(f64 size, f64 lot) {
  const f64 lots = size / lot, whole = fb::rint(lots);
  return fb::abs(lots - whole) < 1e-6 ? whole : lots;
}

struct BookRow {
  const i64* prices;
  const f64* sizes;
  i64 stride;
  f64 tick, lot;

  FB_FN bool shows(int side, i64 level) const { return prices[(2 * level + side) * stride] != NO_PRICE; }
  FB_FN f64 price(int side, i64 level) const {
    return shows(side, level) ? f64(prices[(2 * level + side) * stride]) / tick : fb::nan();
  }
  FB_FN f64 size(int side, i64 level) const {
    return shows(side, level) ? lots_of(sizes[(2 * level + side) * stride], lot) : 0.0;
  }
  FB_FN f64 mid() const { return 0.5 * (price(BID, 0) + price(ASK, 0)); }
};

}  // namespace features
