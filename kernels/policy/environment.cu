// The environment for policies that are evaluated outside the kernel. One thread is one seat.
#include "policy/environment.cuh"

using namespace policy;

#ifndef AHEAD
#define AHEAD 4
#endif

// A GPU with few backtests has nothing else to do while a load is under way.
FB_FN void prefetch(const void* address) {
#if FB_GPU
  asm volatile("prefetch.global.L1 [%0];" ::"l"(address));
#endif
}

// Every step at once, for the baselines and for outputs that are known for every row.
FB_KERNEL(policy_run, PolicyArgs) {
  const Seat seat = args.seats[thread];
  Backtest backtest = args.backtests[seat.backtest];
  Environment environment(backtest, seat.backtest, args);
  const i64 end = fb::min(args.end, environment.series.rows);
  const f64* outputs = args.outputs + seat.source;
  for (i64 step = args.begin; step < end; ++step) {
    if (AHEAD && step + AHEAD < end) {
      prefetch(args.bars + environment.series.first_row + step + AHEAD);
      if (seat.width) prefetch(outputs + (step + AHEAD) * seat.width);
    }
    if (environment.advance(args.bars, step)) choose(backtest, outputs + step * seat.width, seat, environment.settings);
  }
  args.backtests[seat.backtest] = backtest;
}

// Takes the outputs for the last states, if there are any; then step `begin`, and writes its states.
FB_KERNEL(policy_step, PolicyArgs) {
  const Seat seat = args.seats[thread];
  Backtest& backtest = args.backtests[seat.backtest];
  Environment environment(backtest, seat.backtest, args);
  if (backtest.deciding) choose(backtest, args.outputs + thread * seat.width, seat, environment.settings);
  const Series& series = environment.series;
  if (args.begin >= fb::min(args.end, series.rows) || !environment.advance(args.bars, args.begin)) return;

  const f32* FB_RESTRICT row = args.scaled + (series.first_row + args.begin) * args.scaled_width;
  const i64* FB_RESTRICT columns = args.columns + environment.variant * args.features;
  f32* FB_RESTRICT state = args.states + thread * (args.features + PORTFOLIO);
  for (i64 feature = 0; feature < args.features; ++feature) state[feature] = row[columns[feature]];
  environment.portfolio(state + args.features);
}

FB_KERNEL(policy_flatten, PolicyArgs) { Environment(args.backtests[thread], thread, args).finish(true); }

FB_KERNEL(policy_mark, PolicyArgs) { Environment(args.backtests[thread], thread, args).finish(false); }
