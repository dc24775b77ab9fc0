// The strategy's side of a backtest: what it has sent, and what it has heard so far.
#pragma once
#include "book/setting.cuh"

namespace book {

// An order that can wait at the exchange. It holds its slot until we learn that it has ended.
struct OpenOrder {
  i64 id;     // 0 for a free slot
  i64 price;  // not signed: the limit, or a plain stop's stop price
  i64 remaining;
  bool acknowledged;
  bool cancelling;
};

struct Desk {
  // `ctx.quote`, if used, has slot 0 to itself.
  OpenOrder orders[2][SLOTS > 0 && !SCRIPT ? SLOTS : 1];
  i64 position;
  i64 lots_in_flight;
  f64 entry_price;
  f64 realized;
  i64 last_id;
  i32 last_oco;
  Ring messages;

  template <class Visit>
  FB_FN void each_order(Visit visit) {
    FB_UNROLL
    for (int side = 0; side < 2; ++side) {
      for (int slot = 0; slot < SLOTS; ++slot) visit(orders[side][SLOTS == 1 ? 0 : slot], side);
    }
  }

  FB_FN void learn(const Report& report) {
    const i64 lots = signed_by(report.side, report.lots);
    if (report.in_flight) lots_in_flight -= lots;
    if (report.kind == FILLED) {
      if constexpr (AVERAGE_COST) average_in(lots, f64(report.price));
      position += lots;
    }
    each_order([&](OpenOrder& order, int) {
      if (order.id != report.id) return;
      order.acknowledged = true;
      order.remaining -= report.lots;
      if (order.remaining == 0) order.id = 0;
    });
  }

 private:
  FB_FN void average_in(i64 lots, f64 price) {
    const i64 held = fb::abs(position), size = fb::abs(lots);
    if (held == 0) {
      entry_price = price;
    } else if ((position > 0) == (lots > 0)) {
      entry_price += (price - entry_price) * f64(size) / f64(held + size);
    } else {
      realized += (lots > 0 ? entry_price - price : price - entry_price) * f64(fb::min(held, size));
      if (size > held) entry_price = price;
    }
  }
};

}  // namespace book
