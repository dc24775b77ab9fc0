// The event loop of one backtest. On most rows no clock is due and no flag concerns it, so it
// only compares a few numbers and goes on.
#pragma once
#include "book/context.cuh"
#include "book/exchange.cuh"
#if !FB_GPU
#include "book/survey.cuh"
#endif
#include "generated/strategy.cuh"

namespace book {

struct Backtest {
  Exchange exchange;
  i64 alarm;        // a row later than this needs a full look, whatever its flags
  i64 gap_after;
  i64 quiet_until;  // no message arrives and no sample ends before a row later than this
  i64 resumed_at;   // no message counts as arriving earlier
  i64 sample_end;
  i64 script_at;
  u32 wakes_on;  // the changes that could alter the strategy's next decision
  i32 fault;

  FB_FN void open(const Setting& setting) {
    const WindowFacts& facts = setting.facts();
    sample_end = facts.first_sample_end;
    setting.outcome().performance.returns.count = facts.samples_before;
    exchange.open();
    script_at = facts.script_begin;
    alarm = quiet_until = resumed_at = fb::I64_MIN;
    gap_after = fb::NEVER;
    wakes_on = DECIDES;
  }

  // `tile` holds `count` rows, from place `first` on the tape.
  FB_FN void run(const Setting& setting, const user::Params& params, user::State& state, const Row* tile, int count,
                 i64 first) {
    FB_NO_UNROLL
    for (int place = 0; place < count; ++place) {
      if constexpr (!user::STATEFUL) {
        FB_NO_UNROLL
        while (glide(setting, params, state, tile[place], first + place)) {
          if (++place == count) return;
        }
      }
      const Row& row = tile[place];
      if (!fault) {
        // A warp that has stopped gliding takes the full path together, as the cheaper way.
        if ((FB_GPU && !user::STATEFUL) || is_eventful(row)) eventful_row(setting, row, first + place);
        else quiet_row(setting, row);
        if (wakes(row)) decide(setting, params, state, row, first + place);
      }
      fb::meet_warp();
    }
  }

#if !FB_GPU
  // A strategy that reads more than the best prices wakes on most rows.
  FB_FN bool can_leap() const {
    return HAS_RESTING && !user::STATEFUL && (SCRIPT || !(wakes_on & ~(NEWS | both_sides(BEST_PRICE))));
  }

  // As `run`, but it looks only at the rows that can concern this backtest.
  FB_FN void leap(const Setting& setting, const user::Params& params, user::State& state, const Survey& survey,
                  i64 first) {
    const Row* tile = survey.tile;
    for (int place = 0; place < survey.count && !fault; ++place) {
      if (FB_UNLIKELY(!can_leap())) return run(setting, params, state, tile + place, survey.count - place, first + place);
      const bool has_news = !SCRIPT && (exchange.changes & wakes_on);
      const int stop = survey.next_stop(place, exchange, has_news, RISK ? fb::min(alarm, gap_after) : alarm);
      if (stop > place) {
        survey.pass_over(place, stop, exchange, setting.queue_power);
        if (RISK) gap_after = tile[stop - 1].ts + setting.scenario().max_gap;
      }
      if (stop == survey.count) return;
      place = stop;
      eventful_row(setting, tile[place], first + place);
      if (wakes(tile[place])) decide(setting, params, state, tile[place], first + place);
    }
  }
#endif

  // `carried` is the window's carried books, after its last row.
  FB_FN void close(const Setting& setting, const Book* carried) {
    const WindowFacts& facts = setting.facts();
    Account& account = setting.account;
    if (setting.args.flatten && !fault) {
      exchange.close_position(setting, carried[account.position < 0], facts.last_ts, WINDOW_END);
    }
    Outcome& outcome = setting.outcome();
    fb::Performance& performance = outcome.performance;
    performance.pnl = account.mark(setting, facts.last_ts);
    close_samples(outcome, facts, setting.tail(), facts.last_ts + facts.sample_ns - sample_end, performance.pnl);
    performance.returns.add_flat(facts.samples_after);
    performance.tail.finish(setting.tail());
    performance.fees = account.fees;
    performance.fills = account.fills;
    performance.trades = account.trades;
    performance.wins = account.wins;
    performance.drawdown = account.drawdown;
    outcome.position = account.position;
    outcome.volume = account.volume;
    outcome.orders = setting.desk.last_id - outcome.orders_refused;
    outcome.halted = exchange.halted;
    outcome.fault = fault;
    for (i64 at = facts.script_begin; SCRIPT && at < facts.script_end; ++at) {
      outcome.orders += setting.args.script[at].type != CANCEL;
      setting.log_sent(setting.args.script[at]);
    }
  }

 private:
  static constexpr u32 EVENTFUL = ALWAYS_EVENTFUL | (HAS_RESTING ? both_sides(MANY_LEVELS | PRINT_HITS) : 0);

  FB_FN bool is_eventful(const Row& row) const {
    return (row.ts > alarm) | ((row.flags & EVENTFUL) != 0) | (RISK && row.ts > gap_after);
  }

  FB_FN bool wakes(const Row& row) const {
    return !SCRIPT && (row.flags & DECIDES) && ((exchange.changes | row.flags) & wakes_on);
  }

  // Passes a row on which no thread of the warp has anything to do but move up its queues. To find
  // that out, a strategy is asked what it would do. This loop is most of the replay, and it is fast
  // because so little of the state can change in it.
  FB_FN bool glide(const Setting& setting, const user::Params& params, user::State& state, const Row& row, i64 at) {
    bool busy = is_eventful(row);
    if (!FB_GPU && busy && !fault) return false;
    const bool asked = wakes(row);
    Context ctx = {setting, setting.desk, row, at, true, NEWS};
    if (asked) {
      i32 failure = 0;
      user::decide(ctx, params, state, setting.args.constants, failure);
      busy |= ctx.acted | (failure != 0);
    }
    if (fb::any_in_warp(busy && !fault)) return false;
    quiet_row(setting, row);
    if (asked) decided(ctx);
    return true;
  }

  FB_FN void quiet_row(const Setting& setting, const Row& row) {
    exchange.changes |= row.flags;
    exchange.see_one_level(setting, row);
    if (RISK) gap_after = row.ts + setting.scenario().max_gap;
  }

  // All of a row but the decision.
  FB_FN void eventful_row(const Setting& setting, const Row& row, i64 at) {
    const i64 ts = row.ts;
    const u32 flags = row.flags;
    if (RISK && FB_UNLIKELY(ts > gap_after)) cross_gap(setting, ts);
    if (RISK) gap_after = ts + setting.scenario().max_gap;
    if (ts > quiet_until) catch_up(setting, at, ts, !(flags & AFTER_SKIP));
    if (FB_UNLIKELY(flags & SKIPPED)) {
      ++setting.outcome().rows_skipped;
      return;
    }
    if (FB_UNLIKELY(flags & AFTER_SKIP)) resumed_at = ts;
    exchange.changes |= flags;
    exchange.apply(setting, row, at);
    if (HAS_STOPS && exchange.stop_count > 0) exchange.trigger_stops(setting, row, at);
    if (RISK && FB_UNLIKELY(ts >= exchange.close_at)) {
      exchange.close_position(setting, setting.args.books[at], ts, exchange.close_reason);
    }
    if ((exchange.changes & MARK_DUE) && (flags & TWO_SIDED)) mark(setting, row, at);
    if (!SCRIPT && (flags & DECIDES) && ts >= exchange.next_report_at) hear(setting, ts);
    const i64 next_due = RISK ? fb::min(exchange.next_report_at, exchange.close_at) : exchange.next_report_at;
    alarm = exchange.is_crossed(row) ? fb::I64_MIN : fb::min(quiet_until, next_due - 1);
  }

  FB_FN bool has_message(const Setting& setting) const {
    return SCRIPT ? script_at < setting.facts().script_end : setting.desk.messages.count > 0;
  }

  FB_FN const Message& next_message(const Setting& setting) const {
    return SCRIPT ? setting.args.script[script_at] : setting.message(setting.desk.messages.head);
  }

  FB_FN void pop_message(const Setting& setting) {
    if constexpr (SCRIPT) ++script_at;
    else setting.desk.messages.pop(u32(setting.args.message_capacity));
  }

  // Step 1: what arrived before this row acts on the last one's book, in turn with the samples.
  FB_FN void catch_up(const Setting& setting, i64 at, i64 ts, bool has_book) {
    const i64 latency = setting.scenario().latency;
    for (;;) {
      const i64 arrival = has_message(setting) ? fb::max(next_message(setting).sent + latency, resumed_at) : fb::NEVER;
      const bool acts = has_book && arrival < ts;
      const i64 now = acts ? arrival : ts;
      if (FB_UNLIKELY(now >= sample_end)) {
        const f64 profit = setting.account.profit(setting);
        sample_end += close_samples(setting.outcome(), setting.facts(), setting.tail(), now - sample_end, profit);
      }
      if (!acts) {
        quiet_until = fb::min(arrival, sample_end - 1);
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
    if (setting.account.position != 0) close_from(ts, MAX_GAP);
  }

  FB_FN void close_from(i64 ts, Reason reason) {
    exchange.close_at = ts;
    exchange.close_reason = reason;
  }

  FB_FN void mark(const Setting& setting, const Row& row, i64 at) {
    const i64 ts = row.ts;
    Account& account = setting.account;
    account.mark_half_ticks = row.best[0] - row.best[1];
    account.has_mid = true;
    const f64 profit = account.mark(setting, ts);
    if (RISK && !exchange.halted && -profit >= setting.scenario().loss_limit) {
      exchange.halted = true;
      wakes_on = 0;
      exchange.cancel_all(setting, ts, LOSS_LIMIT);
      if (account.position != 0) close_from(ts, LOSS_LIMIT);
      exchange.close_position(setting, setting.args.books[at], ts, LOSS_LIMIT);
      account.mark(setting, ts);
    }
    exchange.changes &= ~MARK_DUE;
  }

  // Step 4: the strategy hears all that has had time to reach it, and then decides.
  FB_FN void hear(const Setting& setting, i64 ts) {
    Ring& reports = exchange.reports;
    do {
      const Report report = setting.report(reports.head);
      setting.desk.learn(report);
      reports.pop(u32(setting.args.report_capacity));
      exchange.next_report_at = reports.count > 0 ? setting.report(reports.head).known_at : fb::NEVER;
    } while (ts >= exchange.next_report_at);
    exchange.changes |= NEWS;
  }

  FB_FN void decide(const Setting& setting, const user::Params& params, user::State& state, const Row& row, i64 at) {
    Context ctx = {setting, setting.desk, row, at, false, user::STATEFUL ? DECIDES : NEWS};
    user::decide(ctx, params, state, setting.args.constants, fault);
    decided(ctx);
    if (ctx.acted) {
      exchange.changes |= NEWS;
      quiet_until = fb::min(quiet_until, row.ts + setting.scenario().latency);
      alarm = fb::min(alarm, quiet_until);
    }
  }

  FB_FN void decided(const Context& ctx) {
    wakes_on = ctx.depends_on;
    exchange.changes &= MARK_DUE | both_sides(REFRESHED);
  }
};

}  // namespace book
