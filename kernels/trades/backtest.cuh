// One backtest: its open trades, its money and its metrics.
//
// A bar's profit is recorded only when the next one starts, since the last one's includes the cost
// of closing.
#pragma once
#include "trades/layout.cuh"

namespace trades {

struct Units {
  i64 stop, target, trail;
};

enum Event { WHOLE_BAR, PAUSE_ENDS, WINDOW_ENDS };

struct Backtest {
  const Market& market;
  const Plan& plan;
  Totals& totals;
  Holding* holdings;
  i64 capacity;
  f64* tail;
  Logged* log;      // REPLAY only
  i64* log_places;  // of the holdings
  i64 bar_number;
  Progress now;
  fb::Returns returns;
  Trade live;  // without OVERLAP: the levels that each bar reads and moves, kept in registers

  FB_FN i64 open_trades() const { return OVERLAP ? now.open_trades : now.free_from == fb::NEVER; }
  FB_FN bool may_enter(f64 side) const { return bar_number >= now.free_from && side * plan.only_side >= 0; }

  FB_FN void enter(const Request& asked, const Units& units, const Bar& bar) {
    const Trade trade = planned(asked, units, bar);
    const f64 lots = lots_of(asked);
    if (!trade.brackets(trade.entry) || !trade.brackets(trade.side * bar.open)) {
      refuse(trade, lots, REJECTED);
    } else if (OVERLAP && now.open_trades == capacity) {
      totals.overflowed = 1;
    } else {
      const f64 max_bars = given(asked.max_bars) ? asked.max_bars : plan.max_bars;
      const i64 last_bar = max_bars < 0x1p62 ? bar_number + i64(max_bars) - 1 : fb::NEVER;
      const i64 slot = OVERLAP ? now.open_trades : 0;
      const f64 half_spread = totals.half_spread;
      const f64 cost = trade.entry + half_spread, entry_fee = fee(cost, lots, false);
      holdings[slot] = {trade, lots, entry_fee, bar_number, last_bar};
      if (REPLAY) log_places[slot] = log_entry(trade, lots, entry_fee, STILL_OPEN);
      fill(trade.side, cost, lots, entry_fee);
      if (OVERLAP) {
        ++now.open_trades;
        now.due = bar_number;
      } else {
        now.free_from = fb::NEVER;
        now.due = last_bar;
        live = trade;
      }
    }
  }

  FB_FN void refuse(const Trade& trade, f64 lots, Reason reason) {
    if (REPLAY) log_entry(trade, lots, 0.0, reason);
    ++totals.rejected;
  }

  // Closes the trades that the event ends, and keeps the others in the order of their entries.
  template <Event EVENT>
  FB_FN void meet(const Bar& bar) {
    if (!OVERLAP) {
      if (open_trades() == 0) return;
      const Bar facing = bar.facing(live.side);
      const bool ends = live.is_ended_by(facing) | (bar_number >= now.due);
      if (EVENT == WHOLE_BAR && !REPLAY && FB_LIKELY(!ends)) return live.trail(market.grid, facing);
      Holding held = *holdings;
      held.trade.stop = live.stop;
      held.trade.peak = live.peak;
      const Exit exit = judge<EVENT>(held, bar, 0);
      if (!REPLAY || exit.reason != STILL_OPEN) close(held, exit, 0);
      else live = held.trade;
      return;
    }
    const bool disturbed = (bar.low <= now.lower) | (bar.high >= now.upper) | (bar_number >= now.due);
    if (EVENT == WHOLE_BAR && !REPLAY && !disturbed) return;
    now.lower = -fb::infinity();
    now.upper = fb::infinity();
    now.due = fb::NEVER;
    for (i64 slot = 0, kept = 0, count = now.open_trades; slot < count; ++slot) {
      Holding held = holdings[slot];
      const Exit exit = judge<EVENT>(held, bar, slot);
      if (exit.reason != STILL_OPEN) {
        close(held, exit, slot);
        continue;
      }
      watch(held);
      if (REPLAY) log_places[kept] = log_places[slot];
      holdings[kept++] = held;
    }
    if (now.open_trades == 0) now.net = 0.0;  // fractions of a lot may not add up to it
  }

  FB_FN void mark(f64 close) { now.pnl = market.tick_value * (now.net * close + now.cash) - now.fees; }

  // Bars spent flat are counted once, by finish().
  FB_FN void record_bar() {
    if (open_trades() == 0 && now.pnl == now.recorded_pnl) return;
    // One test of both conditions: either alone is often true, and a branch on it would be a guess.
    if (FB_UNLIKELY(fb::min(now.pnl - now.high, now.high - now.trough - now.deepest) > 0)) record_fall();
    now.trough = fb::min(now.pnl > now.high ? now.pnl : now.trough, now.pnl);
    now.high = fb::max(now.high, now.pnl);
    returns.add(now.pnl - now.recorded_pnl);
    now.recorded_pnl = now.pnl;
  }

  // Only the ends of a record fall can change a drawdown figure, which spares a division a bar.
  FB_FN void record_fall() {
    fb::Drawdown& drawdown = totals.performance.drawdown;
    drawdown.mark(now.high, market.capital);
    drawdown.mark(now.trough, market.capital);
    now.deepest = drawdown.deepest;
  }

  FB_FN void record_sample() {
    if (bar_number == 0) return;
    totals.performance.tail.add(tail, market.tail_capacity, now.pnl - totals.sample_start_pnl);
    totals.sample_start_pnl = now.pnl;
    ++totals.samples;
  }

  FB_FN void finish() {
    record_bar();
    record_fall();
    record_sample();
    returns.add_flat(bar_number - returns.count);
    fb::Tail& lowest = totals.performance.tail;
    while (lowest.size > (totals.samples + 19) / 20) {
      --lowest.size;
      fb::Tail::replace_top(tail, lowest.size, tail[lowest.size]);
    }
    lowest.finish(tail);
    totals.performance.pnl = now.pnl;
    totals.performance.fees = now.fees;
    totals.performance.trades = closed_trades();
    totals.performance.fills = fills();
    for (i64 slot = 0; slot < open_trades(); ++slot) totals.volume += holdings[slot].lots;
  }

  FB_FN Trade planned(const Request& asked, const Units& units, const Bar& bar) const {
    const Grid& grid = market.grid;
    const f64 side = asked.side;
    const f64 entry = side * (given(asked.entry) ? grid.ticks(asked.entry) : bar.open);
    const f64 stop = given(asked.stop) ? side * grid.scaled(asked.stop)
                                       : entry - in_ticks(plan.stop, units.stop, entry, 0.0);
    Trade trade = Trade::with_stop(grid, side, entry, stop);
    const f64 risk = trade.risk();
    if (given(asked.target)) {
      trade.set_target(grid, side * grid.scaled(asked.target));
    } else if (given(plan.target)) {
      trade.set_target(grid, entry + in_ticks(plan.target, units.target, entry, risk));
    }
    if (!given(asked.trail_distance) && !given(plan.trail_distance)) return trade;

    f64 arm = 0.0;
    if (given(asked.trail_arm)) arm = asked.trail_arm * risk;
    else if (plan.trail_arm > 0) arm = in_ticks(plan.trail_arm, units.trail, entry, risk);
    if (given(asked.trail_distance)) trade.set_trail(grid, arm, asked.trail_distance * risk, 0.0);
    else if (units.trail == PERCENT) trade.set_trail(grid, arm, 0.0, plan.trail_distance * 0.01);
    else trade.set_trail(grid, arm, in_ticks(plan.trail_distance, units.trail, entry, risk), 0.0);
    // An ATR that is not known yet refuses the entry, rather than dropping its trail.
    if (!given(arm + trade.trail_distance)) trade.stop = fb::nan();
    return trade;
  }

  FB_FN f64 in_ticks(f64 amount, i64 unit, f64 entry, f64 risk) const {
    if (unit == TICKS) return amount;
    if (unit == R) return amount * risk;
    if (unit == PERCENT) return amount * 0.01 * fb::abs(entry);
    return market.grid.scaled(unit == ATR ? amount * totals.atr : amount);
  }

  template <Event EVENT>
  FB_FN Exit judge(Holding& held, const Bar& bar, i64 slot) {
    const Bar facing = bar.facing(held.trade.side);
    if (EVENT == WINDOW_ENDS) return {TIMEOUT, facing.close, false, false};
    Exit exit = EVENT == PAUSE_ENDS ? held.trade.exit_at_open(facing)
                                    : held.trade.step(market.grid, facing, plan.target_wins);
    if (exit.reason == STILL_OPEN && (EVENT == PAUSE_ENDS || bar_number >= held.last_bar)) exit.reason = TIMEOUT;
    if (REPLAY) log[log_places[slot]].seen.see(facing, exit);
    return exit;
  }

  FB_FN void watch(const Holding& held) {
    const Trade& trade = held.trade;
    const f64 ahead = fb::min(trade.target, fb::max(trade.peak, trade.armed_at));
    now.lower = fb::max(now.lower, trade.side > 0 ? trade.stop : -ahead);
    now.upper = fb::min(now.upper, trade.side > 0 ? ahead : -trade.stop);
    now.due = fb::min(now.due, held.last_bar);
  }

  FB_FN void close(const Holding& held, const Exit& exit, i64 slot) {
    const Trade& trade = held.trade;
    const f64 half_spread = totals.half_spread, price = exit.price - half_spread;
    const f64 exit_fee = fee(price, held.lots, exit.reason == TARGET);
    const f64 fees = held.entry_fee + exit_fee;
    const f64 gross = (exit.price - trade.entry - 2 * half_spread) * held.lots * market.tick_value;
    const f64 r = trade.r(exit.price, 2 * half_spread);
    const i64 bars_held = bar_number - held.first_bar + 1;
    if (REPLAY) {
      Logged& logged = log[log_places[slot]];
      logged.seen.see(exit.price);
      logged.reason = exit.reason;
      logged.exit_bar = bar_number;
      logged.exits_at_open = exit.at_open;
      logged.exit_fill = fills();
      logged.ambiguous = exit.ambiguous;
      logged.exit = quoted(trade, exit.price);
      logged.exit_fee = exit_fee;
      logged.pnl = gross - fees;
      logged.r = r;
      logged.mfe = logged.seen.favourable(trade);
      logged.mae = logged.seen.adverse(trade);
    }
    fill(-trade.side, -price, held.lots, exit_fee);
    totals.volume += 2 * held.lots;
    ++totals.exits[exit.reason];
    const bool wins = fb::is_win(gross, fees);
    totals.performance.wins += wins;
    if (wins | fb::is_win(fees, gross)) (wins ? totals.gross_profit : totals.gross_loss) += fb::abs(gross - fees);
    totals.total_r += r;
    totals.bars_held += bars_held;
    if (exit.ambiguous) ++totals.ambiguous;
    if (OVERLAP) --now.open_trades;
    else now.free_from = bar_number + 1 + plan.cooldown;
  }

  // `cost` is the price times `side`.
  FB_FN void fill(f64 side, f64 cost, f64 lots, f64 fee) {
    now.net += side * lots;
    now.cash -= cost * lots;
    now.fees += fee;
  }

  FB_FN i64 closed_trades() const {
    return totals.exits[STOP] + totals.exits[TRAIL] + totals.exits[TARGET] + totals.exits[TIMEOUT];
  }
  FB_FN i64 fills() const { return 2 * closed_trades() + open_trades(); }

  FB_FN f64 lots_of(const Request& asked) const { return given(asked.size) ? asked.size : plan.size; }
  FB_FN f64 quoted(const Trade& trade, f64 level) const { return market.grid.price(trade.side * level) + 0.0; }

  FB_FN f64 fee(f64 price, f64 lots, bool maker) const {
    const f64 bps = maker ? plan.maker_fee_bps : plan.taker_fee_bps;
    return lots * ((maker ? plan.maker_fee : plan.taker_fee) + fb::abs(price) * market.tick_value * bps * 1e-4);
  }

  FB_FN i64 log_entry(const Trade& trade, f64 lots, f64 entry_fee, Reason reason) {
    const i64 place = closed_trades() + open_trades() + totals.rejected;
    Logged& logged = log[place];
    logged.reason = reason;
    logged.entry_bar = bar_number;
    logged.entry_fill = fills();
    logged.side = trade.side;
    logged.size = lots;
    logged.entry = quoted(trade, trade.entry);
    logged.stop = quoted(trade, trade.first_stop);
    logged.target = fb::isfinite(trade.target) ? quoted(trade, trade.target) : fb::nan();
    logged.entry_fee = entry_fee;
    logged.seen = {trade.entry, trade.entry};
    return place;
  }
};

}  // namespace trades
