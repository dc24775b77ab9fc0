// The exchange's side of a backtest: it takes orders in, fills them and sends reports out.
// docs/rules.md states each rule with numbers.
#pragma once
#include "book/account.cuh"
#include "book/queue.cuh"

namespace book {

// An index that varies would move the whole struct out of a GPU's registers, so a side that is not
// a constant chooses between two members instead.
struct Exchange {
  RestingOrders resting[2];
  Message stops[HAS_STOPS ? 2 * SLOTS : 1];  // in order of arrival; size 0 once ended
  int stop_count;
  i64 taken[2];
  u32 changes;  // row flags, gathered until whatever waits for each has dealt with it
  Ring reports;
  i64 next_report_at;
  i64 close_at;  // when the risk controls close the position
  i64 last_own_id;  // orders that close a position count down from -1
  Reason close_reason;
  bool halted;

  FB_FN void open() {
    resting[0][0].price = resting[1][0].price = NO_PRICE;
    next_report_at = close_at = fb::NEVER;
  }

  // An order or a cancel arrives at `ts`, and acts on `book`.
  FB_FN void receive(const Setting& setting, const Message& order, const Book& book, i64 ts) {
    if (is_type(order.type, CANCEL)) {
      return cancel_where(setting, ts, REQUESTED, [&](i64 id, i32) { return id == order.id; });
    }
    setting.log_step(ARRIVED, ts, order.id);
    if (const Reason reason = objection(setting, order, book)) {
      end(setting, order, order.size, ts, reason == OCO_FILLED ? CANCELLED : REJECTED, reason);
    } else if (is_type(order.type, STOP) || is_type(order.type, STOP_LIMIT)) {
      drop_ended_stops();
      if (stop_count == 2 * SLOTS) return setting.overflow(ORDER_SLOTS);
      stops[stop_count++] = order;
      report(setting, ts, ACCEPTED, order.id, order.side);
    } else {
      execute(setting, order, book, ts);
    }
  }

  // Step 2 of a row: queues, then the print, then orders that the book has crossed.
  FB_FN void apply(const Setting& setting, const Row& row, i64 at) {
    if constexpr (!HAS_RESTING) return;
    const u32 flags = row.flags;
    const Book& book = setting.args.books[at];
    FB_UNROLL
    for (int side = 0; side < 2; ++side) {
      for (int slot = 0; (flags & side_changed(side)) && slot < resting[side].size(); ++slot) {
        RestingOrder& order = resting[side][slot];
        const bool one_level = flags & ONE_LEVEL << side;
        f64 size = order.price == row.level_price ? row.level_size : -1.0;
        if (!one_level) {
          size = order.live() ? book.size_at(side, order.price, row.best[side]) : -1.0;
          order.in_view = size >= 0.0;
        }
        if (size >= 0.0) order.see(size, setting.queue_power);
      }
    }
    if ((flags & both_sides(PRINT_HITS)) || is_crossed(row)) fill_resting(setting, row, at);
  }

  // Step 2 of a row that can fill nothing, and changes one level at most.
  FB_FN void see_one_level(const Setting& setting, const Row& row) {
    FB_UNROLL
    for (int side = 0; side < 2; ++side) {
      for (int slot = 0; slot < resting[side].size(); ++slot) {
        RestingOrder& order = resting[side][slot];
        const bool ours = ((row.flags & ONE_LEVEL << side) != 0) & (order.price == row.level_price);
        if (ours) order.see(row.level_size, setting.queue_power);
      }
    }
  }

  FB_FN bool is_crossed(const Row& row) {
    bool crossed = false;
    FB_UNROLL
    for (int side = 0; side < 2; ++side) {
      for (int slot = 0; slot < resting[side].size(); ++slot) {
        crossed |= resting[side][slot].price + row.best[1 - side] >= 0;
      }
    }
    return crossed;
  }

  // Step 3: stops that the row's print or best price has reached act at once.
  FB_COLD void trigger_stops(const Setting& setting, const Row& row, i64 at) {
    const Book& book = setting.args.books[at];
    for (int slot = 0; slot < stop_count; ++slot) {
      const Message order = stops[slot];
      const bool printed = (row.flags & PRINT) && signed_by(order.side, row.print_half_ticks) >= 2 * order.stop;
      if (order.size == 0 || !(printed || row.best[order.side] >= order.stop)) continue;
      stops[slot].size = 0;
      setting.log_step(TRIGGERED, row.ts, order.id);
      execute(setting, order, book, row.ts);
    }
    drop_ended_stops();
  }

  template <class Matches>
  FB_FN void cancel_where(const Setting& setting, i64 ts, Reason reason, Matches matches) {
    FB_UNROLL
    for (int side = 0; side < 2; ++side) {
      for (int slot = 0; slot < resting[side].size(); ++slot) {
        RestingOrder& order = resting[side][slot];
        if (!order.live() || !matches(order.id, order.oco)) continue;
        order.price = NO_PRICE;
        setting.log_step(CANCELLED, ts, order.id, reason);
        report(setting, ts, ENDED, order.id, side, order.remaining);
      }
    }
    for (int slot = 0; HAS_STOPS && slot < stop_count; ++slot) {
      Message& order = stops[slot];
      if (order.size == 0 || !matches(order.id, order.oco)) continue;
      end(setting, order, order.size, ts, CANCELLED, reason);
      order.size = 0;
    }
  }

  FB_FN void cancel_all(const Setting& setting, i64 ts, Reason reason) {
    cancel_where(setting, ts, reason, [](i64, i32) { return true; });
  }

  // Trades the position away as taker, with an order of our own, as far as `book` can absorb it.
  FB_COLD void close_position(const Setting& setting, const Book& book, i64 ts, Reason reason) {
    const i8 side = setting.account.position > 0;
    const i64 used = reason == WINDOW_END ? 0 : used_up(book, 1 - side);
    if (setting.account.position == 0 || book.offered(1 - side, LARGEST) <= used) return;
    const Message order = {ts, --last_own_id, LARGEST, fb::abs(setting.account.position), 0, 0, MARKET, side};
    setting.log_sent(order, reason);
    setting.log_step(ARRIVED, ts, order.id);
    if (take(setting, order, book, ts, used) > 0) setting.log_step(CANCELLED, ts, order.id, NO_LIQUIDITY);
  }

  FB_FN void end(const Setting& setting, const Message& order, i64 left, i64 ts, EventKind how, Reason reason) {
    if (how == REJECTED) ++setting.outcome().orders_rejected;
    if (reason == NO_LIQUIDITY) setting.outcome().lots_unfilled += left;
    setting.log_step(how, ts, order.id, reason);
    report(setting, ts, ENDED, order.id, order.side, left, 0, in_flight(order));
  }

 private:
  FB_FN Reason objection(const Setting& setting, const Message& order, const Book& book) {
    if (RISK && halted) return LOSS_LIMIT;
    if (OCO && order.oco != 0) {
      if (order.oco >> 6 >= setting.args.oco_capacity) {
        setting.overflow(OCO_WORDS);
        return NO_SLOT;
      }
      if (setting.oco_words()[order.oco >> 6] >> (order.oco & 63) & 1) return OCO_FILLED;
    }
    if (RISK && exposure(setting, order.side) + order.size > setting.scenario().position_limit) return POSITION_LIMIT;
    const bool crosses = is_type(order.type, POST_ONLY) && order.price + book.levels[1 - order.side][0].price >= 0;
    return crosses ? WOULD_CROSS : NO_REASON;
  }

  // The position on a side if all its orders filled.
  FB_FN i64 exposure(const Setting& setting, int of) {
    i64 lots = signed_by(of, setting.account.position) + (of ? resting[1].lots() : resting[0].lots());
    for (int slot = 0; HAS_STOPS && slot < stop_count; ++slot) {
      if (stops[slot].side == of) lots += stops[slot].size;
    }
    return lots;
  }

  FB_FN void execute(const Setting& setting, const Message& order, const Book& book, i64 ts) {
    i64 left = order.size;
    if (HAS_TAKERS && !is_type(order.type, POST_ONLY)) {
      const i64 used = used_up(book, 1 - order.side);
      const bool killed = is_type(order.type, FOK) && book.offered(1 - order.side, order.price) - used < left;
      if (!killed) left = take(setting, order, book, ts, used);
      if (left == 0) return;
      if (!is_type(order.type, LIMIT) && !is_type(order.type, STOP_LIMIT)) {
        return end(setting, order, left, ts, CANCELLED, NO_LIQUIDITY);
      }
    }
    if constexpr (HAS_RESTING) {
      const f64 shown = book.size_at(order.side, order.price, book.levels[order.side][0].price);
      const RestingOrder joined = {order.price, left, order.id, shown, shown, 0.0, order.oco, shown >= 0.0};
      if (!(order.side ? resting[1].insert(joined) : resting[0].insert(joined))) setting.overflow(ORDER_SLOTS);
      setting.log_step(RESTED, ts, order.id, NO_REASON, shown);
      report(setting, ts, ACCEPTED, order.id, order.side);
    }
  }

  // Lots from a side's best price that prints or we have already had.
  FB_FN i64 used_up(const Book& book, int side) {
    if (changes & REFRESHED) taken[0] = 0;
    if (changes & REFRESHED << 1) taken[1] = 0;
    changes &= ~both_sides(REFRESHED);
    return book.printed[side] + (side ? taken[1] : taken[0]);
  }

  FB_FN void note_taken(int side, i64 lots) {
    taken[0] += side ? 0 : lots;
    taken[1] += side ? lots : 0;
  }

  // Level by level up to the limit, passing over `used` lots. Returns what is left.
  FB_FN i64 take(const Setting& setting, const Message& order, const Book& book, i64 ts, i64 used) {
    i64 left = order.size;
    FB_NO_UNROLL
    for (int level = 0; level < DEPTH && left > 0; ++level) {
      const Level offer = book.levels[1 - order.side][level];
      if (offer.price + order.price < 0) break;
      const i64 lots = fb::min(left, offer.size - used);
      used = fb::max<i64>(0, used - offer.size);
      if (lots <= 0) continue;
      fill(setting, ts, order.id, order.side, -offer.price, lots, false, in_flight(order));
      left -= lots;
    }
    note_taken(1 - order.side, order.size - left);
    if (left < order.size) cancel_group(setting, ts, order.id, order.oco);
    return left;
  }

  // First the print, then the book where it has crossed. One loop serves both, to keep the code small.
  FB_FN void fill_resting(const Setting& setting, const Row& row, i64 at) {
    FB_NO_UNROLL
    for (int by_book = !(row.flags & both_sides(PRINT_HITS)); by_book < 2; ++by_book) {
      if (by_book && !is_crossed(row)) return;
      FB_UNROLL
      for (int side = 0; side < 2; ++side) {
        if (!(row.flags & (by_book ? side_changed(1 - side) : PRINT_HITS << side))) continue;
        i64 shared_out = 0;
        for (int slot = 0; slot < resting[side].size(); ++slot) {
          RestingOrder& order = resting[side][slot];
          const i64 most = by_book ? crossing_lots(setting, row, at, order, side, shared_out)
                                   : order.printed_lots(row, side, shared_out);
          if (FB_LIKELY(most <= 0)) continue;
          const i64 lots = fb::min(most, order.remaining);
          shared_out += lots;
          if (by_book) note_taken(1 - side, lots);
          fill(setting, row.ts, order.id, side, order.price, lots, true, false);
          if ((order.remaining -= lots) == 0) order.price = NO_PRICE;
          cancel_group(setting, row.ts, order.id, order.oco);
        }
      }
    }
  }

  // What the other side offers at the order's price or better, as far as that is new.
  FB_FN i64 crossing_lots(const Setting& setting, const Row& row, i64 at, const RestingOrder& order, int side,
                          i64 shared_out) {
    if (FB_LIKELY(order.price + row.best[1 - side] < 0)) return 0;
    const Book* books = setting.args.books;
    const i64 before = usable_before(setting.args.rows, setting.args.tape_offsets[setting.window], at);
    const i64 offered = books[at].offered(1 - side, order.price);
    const i64 growth = offered - books[before].offered(1 - side, order.price);
    return fb::min(offered - used_up(books[at], 1 - side), growth - shared_out);
  }

  FB_FN void fill(const Setting& setting, i64 ts, i64 id, int side, i64 signed_price, i64 lots, bool maker,
                  bool was_in_flight) {
    const i64 price = signed_by(side, signed_price);
    const bool new_trade = setting.account.fill(setting, ts, id, side, price, lots, maker);
    if (RISK && new_trade) {
      close_at = setting.account.position == 0 ? fb::NEVER : ts + setting.scenario().max_holding;
      close_reason = MAX_HOLDING;
    }
    changes |= MARK_DUE;
    // All that `ctx.target` needs is the position plus the lots in flight, which this leaves as it is.
    if (READS_POSITION || !was_in_flight) report(setting, ts, FILLED, id, side, lots, price, was_in_flight);
  }

  FB_FN void cancel_group(const Setting& setting, i64 ts, i64 filled_id, i32 group) {
    if (!OCO || group == 0) return;
    setting.oco_words()[group >> 6] |= 1ULL << (group & 63);
    cancel_where(setting, ts, OCO_FILLED, [&](i64 id, i32 oco) { return oco == group && id != filled_id; });
  }

  FB_FN void drop_ended_stops() {
    int kept = 0;
    for (int slot = 0; slot < stop_count; ++slot) {
      if (stops[slot].size == 0) continue;
      if (kept != slot) stops[kept] = stops[slot];
      ++kept;
    }
    stop_count = kept;
  }

  FB_FN void report(const Setting& setting, i64 ts, ReportKind kind, i64 id, int side, i64 lots = 0,
                    i64 price = 0, bool was_in_flight = false) {
    if constexpr (SCRIPT) return;
    const u32 capacity = u32(setting.args.report_capacity);
    if (FB_UNLIKELY(reports.count == capacity)) return setting.overflow(REPORTS);
    const i64 known_at = ts + setting.scenario().response_latency;
    if (reports.count == 0) next_report_at = known_at;
    setting.report(reports.push(capacity)) = {known_at, id, lots, price, kind, i8(side), was_in_flight};
  }
};

}  // namespace book
