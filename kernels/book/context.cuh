// `ctx`: all that a strategy can see and do in one decision. engines/book/context.py lists it.
//
// Each read notes which row flags could change its answer. A strategy without state that sent
// nothing would do the same again until one of those is seen, so it is not asked.
#pragma once
#include "book/desk.cuh"

namespace book {

constexpr i64 MOST_OCO_GROUPS = 1 << 30;

struct Context {
  const Setting& setting;
  Desk& desk;
  const Row& current;
  i64 at;  // its place on the tape
  const bool rehearsal;  // change nothing: only find out whether the strategy would act
  u32 depends_on;
  bool acted = false;

  FB_FN i64 ts() { return row(DECIDES).ts; }
  FB_FN i64 bid() { return row(BEST_PRICE).best[0]; }
  FB_FN i64 ask() { return -row(BEST_PRICE << 1).best[1]; }
  FB_FN i64 spread() { return ask() - bid(); }
  FB_FN f64 mid() { return 0.5 * f64(bid() + ask()); }
  FB_FN f64 imbalance() { return row(both_sides(BEST_SIZE)).imbalance; }
  FB_FN f64 tick_value() { return setting.facts().tick_value; }

  FB_FN i64 position() { return desk.position; }
  FB_FN i64 in_flight() { return desk.lots_in_flight; }
  FB_FN f64 entry_price() { return desk.position == 0 ? fb::nan() : desk.entry_price; }
  FB_FN f64 open_profit() { return desk.position == 0 ? 0.0 : f64(desk.position) * (mid() - desk.entry_price); }
  FB_FN f64 realized() { return desk.realized; }

  FB_FN f64 feature(int which) {
    const ReplayArgs& args = setting.args;
    if constexpr (!FEATURE_COLUMNS) return imbalance();
    const i64 column = args.feature_columns[i64(setting.variant) * FEATURES + which];
    if (column < 0) return imbalance();
    depends_on |= DECIDES;
    const i64 place = at - args.tape_offsets[setting.window] - CARRIED;
    return args.features[column * args.feature_rows + args.first_source[setting.window] + place];
  }

  // The translator has checked that a sign is +1 or -1, and that prices and sizes are in range.
  // A method with a `site` can also stop the backtest there.

  FB_FN i64 best(i64 sign) { return sign > 0 ? bid() : ask(); }
  FB_FN i64 levels(i64 sign) { return book(sign).shown[sign < 0]; }

  FB_FN i64 price(i64 sign, i64 level, i32 site, i32& fault) {
    return check(level < levels(sign), site, fault) ? sign * book(sign).levels[sign < 0][level].price : 0;
  }

  FB_FN i64 size(i64 sign, i64 level) { return level < DEPTH ? book(sign).levels[sign < 0][level].size : 0; }

  FB_FN void quote(i64 sign, i64 price, i64 size) {
    if (sign > 0) keep_quote(0, price, size);
    else keep_quote(1, price, size);
  }

  FB_FN void target(i64 lots) {
    const i64 missing = lots - desk.position - desk.lots_in_flight;
    if (missing == 0 || !act()) return;
    desk.lots_in_flight += missing;
    send(MARKET, missing < 0, 0, fb::abs(missing));
  }

  FB_FN i64 market(i64 sign, i64 size, i64 oco, i32 site, i32& fault) {
    return submit(MARKET, sign, 0, 0, size, oco, site, fault);
  }
  FB_FN i64 ioc(i64 sign, i64 price, i64 size, i64 oco, i32 site, i32& fault) {
    return submit(IOC, sign, 0, price, size, oco, site, fault);
  }
  FB_FN i64 fok(i64 sign, i64 price, i64 size, i64 oco, i32 site, i32& fault) {
    return submit(FOK, sign, 0, price, size, oco, site, fault);
  }
  FB_FN i64 limit(i64 sign, i64 price, i64 size, i64 oco, i32 site, i32& fault) {
    return submit(LIMIT, sign, 0, price, size, oco, site, fault);
  }
  FB_FN i64 post_only(i64 sign, i64 price, i64 size, i64 oco, i32 site, i32& fault) {
    return submit(POST_ONLY, sign, 0, price, size, oco, site, fault);
  }
  FB_FN i64 stop(i64 sign, i64 stop, i64 size, i64 oco, i32 site, i32& fault) {
    return submit(STOP, sign, stop, stop, size, oco, site, fault);
  }
  FB_FN i64 stop_limit(i64 sign, i64 stop, i64 price, i64 size, i64 oco, i32 site, i32& fault) {
    return submit(STOP_LIMIT, sign, stop, price, size, oco, site, fault);
  }

  FB_FN i64 new_oco(i32 site, i32& fault) {
    return act() && check(desk.last_oco < MOST_OCO_GROUPS, site, fault) ? ++desk.last_oco : 0;
  }

  FB_FN void cancel(i64 id) {
    desk.each_order([&](OpenOrder& order, int side) {
      if (id != 0 && order.id == id) withdraw(order, side);
    });
  }

  FB_FN void cancel_all() {
    desk.each_order([&](OpenOrder& order, int side) {
      if (order.id != 0) withdraw(order, side);
    });
  }

  FB_FN bool is_open(i64 id) { return find(id).id != 0; }
  FB_FN bool is_acknowledged(i64 id) { return find(id).acknowledged; }
  FB_FN bool is_cancelling(i64 id) { return find(id).cancelling; }
  FB_FN i64 remaining(i64 id) { return find(id).remaining; }

  FB_FN i64 order_price(i64 id, i32 site, i32& fault) {
    const OpenOrder order = find(id);
    return check(order.id != 0, site, fault) ? order.price : 0;
  }

  FB_FN i64 open_orders(i64 sign) {
    return total(sign, [](const OpenOrder&) { return 1; });
  }

  FB_FN i64 open_lots(i64 sign) {
    return total(sign, [](const OpenOrder& order) { return order.remaining; });
  }

  // The open order of a side that has `rank` older ones, or 0.
  FB_FN i64 order_id(i64 sign, i64 rank) {
    i64 found = 0;
    desk.each_order([&](const OpenOrder& order, int side) {
      const i64 older = total(sign, [&](const OpenOrder& other) { return other.id < order.id; });
      if (order.id != 0 && side == (sign < 0) && older == rank) found = order.id;
    });
    return found;
  }

 private:
  static FB_FN bool check(bool fine, i32 site, i32& fault) {
    if (FB_UNLIKELY(!fine)) fault = site;
    return fine;
  }

  FB_FN bool act() {
    acted = true;
    return !rehearsal;
  }

  FB_FN const Row& row(u32 flags) {
    depends_on |= flags;
    return current;
  }

  FB_FN const Book& book(i64 sign) {
    depends_on |= side_changed(sign < 0);
    return setting.args.books[at];
  }

  FB_FN void keep_quote(int side, i64 price, i64 size) {
    OpenOrder& order = desk.orders[side][0];
    if (order.id == 0) {
      if (size > 0 && act()) order = {send(POST_ONLY, side, price, size), price, size};
    } else if (order.acknowledged && (order.price != price || size == 0)) {
      withdraw(order, side);
    }
  }

  FB_FN OpenOrder find(i64 id) {
    OpenOrder found = {};
    desk.each_order([&](const OpenOrder& order, int) {
      if (id != 0 && order.id == id) found = order;
    });
    return found;
  }

  template <class Value>
  FB_FN i64 total(i64 sign, Value value) {
    i64 sum = 0;
    desk.each_order([&](const OpenOrder& order, int side) {
      if (order.id != 0 && side == (sign < 0)) sum += value(order);
    });
    return sum;
  }

  FB_FN i64 submit(OrderType type, i64 sign, i64 stop, i64 price, i64 size, i64 oco, i32 site, i32& fault) {
    if (!check(u64(oco) <= u64(desk.last_oco), site, fault) || size == 0 || !act()) return 0;
    const int side = sign < 0;
    if (type <= FOK) {
      desk.lots_in_flight += sign * size;
      return send(type, side, price, size, stop, oco);
    }
    for (int slot = QUOTES; slot < SLOTS; ++slot) {
      OpenOrder& order = desk.orders[side][slot];
      if (order.id != 0) continue;
      order = {send(type, side, price, size, stop, oco), price, size};
      return order.id;
    }
    ++setting.outcome().orders_refused;
    const Message refused = compose(type, side, price, size, stop, oco);
    setting.log_sent(refused);
    setting.log_step(REJECTED, refused.sent, refused.id, NO_SLOT);
    return 0;
  }

  FB_FN Message compose(OrderType type, int side, i64 price, i64 size, i64 stop, i64 oco) {
    const i64 limit = type == MARKET || type == STOP ? LARGEST : signed_by(side, price);
    return {current.ts, ++desk.last_id, limit, size, signed_by(side, stop), i32(oco), type, i8(side)};
  }

  FB_FN i64 send(OrderType type, int side, i64 price, i64 size, i64 stop = 0, i64 oco = 0) {
    post(compose(type, side, price, size, stop, oco));
    return desk.last_id;
  }

  FB_FN void withdraw(OpenOrder& order, int side) {
    if (order.cancelling || !act()) return;
    order.cancelling = true;
    post({current.ts, order.id, 0, 0, 0, 0, CANCEL, i8(side)});
  }

  FB_FN void post(const Message& message) {
    const u32 capacity = u32(setting.args.message_capacity);
    if (FB_UNLIKELY(desk.messages.count == capacity)) return setting.overflow(MESSAGES);
    setting.message(desk.messages.push(capacity)) = message;
    setting.log_sent(message);
  }
};

}  // namespace book
