// Position and money. Cash is kept in ticks x lots, so it is exact; only fees are floats.
#pragma once
#include "book/setting.cuh"

namespace book {

// The open trade's story, for the audit trail.
struct Excursion {
  i64 opened_at;
  i64 most_lots;
  f64 best, worst;
};

struct Account {
  i64 position;
  i64 cost;  // the sum of side x price x lots
  i64 cost_before_trade;
  f64 fees;
  f64 trade_fees;
  i64 mark_half_ticks;
  i64 fills, volume, trades, wins;
  fb::Drawdown drawdown;
  bool has_mid;
#if AUDIT
  Excursion excursion;
#endif

  FB_FN f64 marked(const Setting& setting, i64 paid) const {
    return f64(position * mark_half_ticks - 2 * paid) * (0.5 * setting.facts().tick_value);
  }

  FB_FN f64 profit(const Setting& setting) const { return marked(setting, cost) - fees; }

  // Returns whether the fill ended a trade or began one.
  FB_FN bool fill(const Setting& setting, i64 ts, i64 id, int side, i64 price, i64 lots, bool maker) {
    const f64 tick_value = setting.facts().tick_value;
    const Scenario& scenario = setting.scenario();
    const f64 notional = f64(fb::abs(price)) * tick_value;
    const f64 fee = f64(lots) * (scenario.fee_per_lot[maker] + notional * scenario.fee_rate[maker]);
    const i64 against = -signed_by(side, position), signed_price = signed_by(side, price);
    const bool closes = against > 0 && lots >= against;
    if (closes) {
      const f64 closing_fee = lots == against ? fee : fee * f64(against) / f64(lots);
      const i64 cost_when_flat = cost + signed_price * against;
      const f64 gross = f64(cost_before_trade - cost_when_flat) * tick_value;
      ++trades;
      wins += fb::is_win(gross, trade_fees + closing_fee);
      log_trade(setting, ts, price, gross, trade_fees + closing_fee);
      cost_before_trade = cost_when_flat;
      trade_fees = fee - closing_fee;
    } else {
      trade_fees += fee;
    }
    cost += signed_price * lots;
    position += signed_by(side, lots);
    fees += fee;
    ++fills;
    volume += lots;
    if (!has_mid) mark_half_ticks = 2 * price;
#if AUDIT
    if (closes || against == 0) excursion = {ts};
    excursion.most_lots = fb::max(excursion.most_lots, fb::abs(position));
    Event event = {FILL, ts, id, sign_of(side), 0, price, lots};
    event.maker = maker;
    event.position = position;
    event.fee = fee;
    setting.log(event);
#endif
    return closes || against == 0;
  }

  FB_FN f64 mark(const Setting& setting, i64 ts) {
    const f64 now = profit(setting);
    drawdown.mark(now, setting.facts().capital);
#if AUDIT
    const f64 open = marked(setting, cost - cost_before_trade);
    excursion.best = fb::max(excursion.best, open);
    excursion.worst = fb::min(excursion.worst, open);
    Event event = {MARK, ts, 0, 0, has_mid, mark_half_ticks};
    event.position = position;
    event.profit = now;
    setting.log(event);
#endif
    return now;
  }

  FB_FN void log_trade(const Setting& setting, i64 ts, i64 price, f64 gross, f64 paid) const {
#if AUDIT
    Event event = {TRADE, ts, 0, position > 0 ? 1 : -1, 0, price, excursion.most_lots};
    event.since = excursion.opened_at;
    event.fee = paid;
    event.profit = gross;
    event.best = fb::max(excursion.best, gross);
    event.worst = fb::min(excursion.worst, gross);
    setting.log(event);
#endif
  }
};

// Ends the sample that has been over for `overdue` ns, and any since. Returns the time they cover.
FB_COLD i64 close_samples(Outcome& outcome, const WindowFacts& facts, f64* tail, i64 overdue, f64 profit) {
  const i64 flat = overdue / facts.sample_ns;
  fb::Performance& performance = outcome.performance;
  performance.returns.add(profit - outcome.sampled_profit);
  performance.returns.add_flat(flat);
  performance.tail.add(tail, facts.tail_capacity, profit - outcome.sampled_profit);
  performance.tail.add_flat(tail, facts.tail_capacity, flat);
  outcome.sampled_profit = profit;
  return (flat + 1) * facts.sample_ns;
}

}  // namespace book
