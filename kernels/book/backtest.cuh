// The event loop of one backtest. On most rows no clock is due and no flag concerns it, so it
// only compares a few numbers and goes on.
#pragma once
#include "book/context.cuh"
#include "book/exchange.cuh"
#include "generated/strategy.cuh"

namespace book {

struct Backtest {
  Exchange exchange;
  Desk desk;
  i64 quiet_until;  // no message arrives and no sample ends before a row later than this
  i64 resumed_at;   // no message counts as arriving earlier
  i64 script_at;
  u32 wakes_on;  // the changes that could alter the strategy's next decision
  i32 fault;

  FB_FN void open(const Setting& setting) {
    const WindowFacts& facts = setting.facts();
    setting.outcome().sample_end = facts.first_sample_end;
    setting.outcome().performance.returns.count = facts.samples_before;
    exchange.open();
    script_at = facts.script_begin;
    quiet_until = resumed_at = fb::I64_MIN;
    wakes_on = DECIDES;
  }

  FB_FN void run(const Setting& setting, const user::Params& params, user::State& state, i64 begin, i64 end) {
    const Row* FB_RESTRICT rows = setting.args.rows;
    const f64 queue_power = setting.scenario().queue_power;
    for (i64 at = begin; at < end; ++at) {
      prefetch(rows + at + PREFETCH_ROWS);
      const i64 ts = rows[at].ts;
      const u32 flags = rows[at].flags;
      if (RISK && FB_UNLIKELY(ts - rows[at - 1].ts > setting.scenario().max_gap)) cross_gap(setting, ts);
      if (FB_UNLIKELY(ts > quiet_until)) catch_up(setting, at, ts);
      if (FB_UNLIKELY(flags & (SKIPPED | RESUMES))) {
        if (flags & SKIPPED) {
          ++setting.outcome().rows_skipped;
          continue;
        }
        resumed_at = ts;
      }
      exchange.changes |= flags;
      exchange.apply(setting, at, flags, queue_power);
      if (HAS_STOPS && exchange.stop_count > 0) exchange.trigger_stops(setting, at);
      if (RISK && FB_UNLIKELY(ts >= exchange.close_at)) {
        exchange.close_position(setting, setting.args.books[at], ts, exchange.close_reason);
      }
      if (FB_UNLIKELY(exchange.changes & MARK_DUE) && (flags & TWO_SIDED)) mark(setting, at, ts);
      if (SCRIPT || !(flags & DECIDES) || (RISK && exchange.halted)) continue;
      if (FB_UNLIKELY(ts >= exchange.next_report_at)) hear(setting, ts);
      if (user::STATEFUL || (exchange.changes & wakes_on)) {
        decide(setting, params, state, at, ts);
        if (FB_UNLIKELY(fault)) return;
      }
    }
  }

  // `carried` is the window's carried books, after its last row.
  FB_FN void close(const Setting& setting, const Book* carried) {
    const WindowFacts& facts = setting.facts();
    Account& account = exchange.account;
    if (setting.args.flatten && !fault) {
      exchange.close_position(setting, carried[account.position < 0], facts.last_ts, WINDOW_END);
    }
    Outcome& outcome = setting.outcome();
    fb::Performance& performance = outcome.performance;
    performance.pnl = account.mark(setting, facts.last_ts);
    close_samples(outcome, facts, setting.tail(), facts.last_ts + facts.sample_ns, performance.pnl);
    performance.returns.add_flat(facts.samples_after);
    performance.tail.finish(setting.tail());
    performance.fees = account.fees;
    performance.fills = account.fills;
    performance.trades = account.trades;
    performance.wins = account.wins;
    performance.drawdown = account.drawdown;
    outcome.position = account.position;
    outcome.volume = account.volume;
    outcome.orders = desk.last_id - outcome.orders_refused;
    outcome.halted = exchange.halted;
    outcome.fault = fault;
    for (i64 at = facts.script_begin; SCRIPT && at < facts.script_end; ++at) {
      outcome.orders += setting.args.script[at].type != CANCEL;
      setting.log_sent(setting.args.script[at]);
    }
  }

 private:
  static constexpr int PREFETCH_ROWS = 8;

  static FB_FN void prefetch(const Row* row) {
#if FB_GPU
    asm volatile("prefetch.global.L1 [%0];" ::"l"(row));
#endif
  }

  FB_FN bool has_message(const Setting& setting) const {
    return SCRIPT ? script_at < setting.facts().script_end : desk.messages.count > 0;
  }

  FB_FN const Message& next_message(const Setting& setting) const {
    return SCRIPT ? setting.args.script[script_at] : setting.messages()[desk.messages.head];
  }

  FB_FN void pop_message(const Setting& setting) {
    if constexpr (SCRIPT) ++script_at;
    else desk.messages.pop(u32(setting.args.message_capacity));
  }

  // Step 1: what arrived before this row acts on the last one's book, in turn with the samples.
  FB_COLD void catch_up(const Setting& setting, i64 at, i64 ts) {
    const bool has_book = !(setting.args.rows[at - 1].flags & SKIPPED);
    const i64 latency = setting.scenario().latency;
    Outcome& outcome = setting.outcome();
    for (;;) {
      const i64 arrival = has_message(setting) ? fb::max(next_message(setting).sent + latency, resumed_at) : fb::NEVER;
      const bool acts = has_book && arrival < ts;
      const i64 now = acts ? arrival : ts;
      if (FB_UNLIKELY(now >= outcome.sample_end)) {
        close_samples(outcome, setting.facts(), setting.tail(), now, exchange.account.profit(setting));
      }
      if (!acts) {
        quiet_until = fb::min(arrival, outcome.sample_end - 1);
        return;
      }
      const Message message = next_message(setting);
      pop_message(setting);
      exchange.receive(setting, message, setting.args.books[at - 1], arrival);
    }
  }

  FB_COLD void cross_gap(const Setting& setting, i64 ts) {
    exchange.cancel_all(setting, ts, MAX_GAP);
    for (; has_message(setting) && next_message(setting).sent < ts; pop_message(setting)) {
      const Message& order = next_message(setting);
      if (order.type != CANCEL) exchange.end(setting, order, order.size, ts, CANCELLED, MAX_GAP);
    }
    if (exchange.account.position != 0) close_from(ts, MAX_GAP);
  }

  FB_FN void close_from(i64 ts, Reason reason) {
    exchange.close_at = ts;
    exchange.close_reason = reason;
  }

  FB_COLD void mark(const Setting& setting, i64 at, i64 ts) {
    const Row& row = setting.args.rows[at];
    Account& account = exchange.account;
    account.mark_half_ticks = row.best[0] - row.best[1];
    account.has_mid = true;
    const f64 profit = account.mark(setting, ts);
    if (RISK && !exchange.halted && -profit >= setting.scenario().loss_limit) {
      exchange.halted = true;
      exchange.cancel_all(setting, ts, LOSS_LIMIT);
      if (account.position != 0) close_from(ts, LOSS_LIMIT);
      exchange.close_position(setting, setting.args.books[at], ts, LOSS_LIMIT);
      account.mark(setting, ts);
    }
    exchange.changes &= ~MARK_DUE;
  }

  // Step 4: the strategy hears all that has had time to reach it, and then decides.
  FB_COLD void hear(const Setting& setting, i64 ts) {
    Ring& reports = exchange.reports;
    do {
      const Report report = setting.reports()[reports.head];
      desk.learn(report);
      reports.pop(u32(setting.args.report_capacity));
      exchange.next_report_at = reports.count > 0 ? setting.reports()[reports.head].known_at : fb::NEVER;
    } while (ts >= exchange.next_report_at);
    exchange.changes |= NEWS;
  }

  FB_FN void decide(const Setting& setting, const user::Params& params, user::State& state, i64 at, i64 ts) {
    Context ctx = {setting, desk, at, NEWS, false};
    user::decide(ctx, params, state, setting.args.constants, fault);
    wakes_on = ctx.depends_on;
    exchange.changes &= MARK_DUE | both_sides(REFRESHED);
    if (ctx.acted) {
      exchange.changes |= NEWS;
      quiet_until = fb::min(quiet_until, ts + setting.scenario().latency);
    }
  }
};

}  // namespace book
