// Brings values from one timeline to another: signals to rows, and rows to the ticks of a clock.
#include "common/math.cuh"

struct JoinArgs {
  const i64* ts;
  const i64* offsets;
  const i64* spans;  // for each window, where its symbol's signals start and stop
  const i64* known_at;
  const f64* signal;
  f64* out;
  i64 windows, delay, max_age;
};

// The last value known by each row's time less the delay. One thread a row.
FB_KERNEL(join_as_of, JoinArgs) {
  const i64* span = args.spans + 2 * fb::segment_of(args.offsets, args.windows, thread);
  const i64 now = args.ts[thread] - args.delay, count = span[1] - span[0];
  args.out[thread] = fb::nan();
  if (count == 0 || args.known_at[span[0]] > now) return;
  const i64 latest = span[0] + fb::segment_of(args.known_at + span[0], count, now);
  if (u64(now) - u64(args.known_at[latest]) <= u64(args.max_age)) args.out[thread] = args.signal[latest];
}

struct MergeArgs {
  const f64* x;
  const i64* row_offsets;
  const i64* tick_offsets;
  const i64* stops;    // for each tick, the end of its rows
  const f64* carried;  // for each window, the merge of earlier rows that no tick has taken yet
  f64* left_over;
  f64* out;
  i64 windows, ticks, how;
  f64 empty;  // for a tick with no values
};

enum Merge { FIRST, FINAL, MAX, MIN, SUM };

// Merges the rows of each tick in order, passing over missing values. The threads after the last
// tick's each take the rows that a window has left over.
FB_KERNEL(merge_rows, MergeArgs) {
  const bool is_tick = thread < args.ticks;
  const i64 window = is_tick ? fb::segment_of(args.tick_offsets, args.windows, thread) : thread - args.ticks;
  const i64 tick = is_tick ? thread : args.tick_offsets[window + 1];
  const bool first = tick == args.tick_offsets[window];
  const i64 stop = is_tick ? args.stops[tick] : args.row_offsets[window + 1];
  f64 merged = first ? args.carried[window] : fb::nan();
  for (i64 row = first ? args.row_offsets[window] : args.stops[tick - 1]; row < stop; ++row) {
    const f64 x = args.x[row];
    if (fb::isnan(x)) continue;
    if (fb::isnan(merged) || args.how == FINAL) merged = x;
    else if (args.how == MAX) merged = fb::max(merged, x);
    else if (args.how == MIN) merged = fb::min(merged, x);
    else if (args.how == SUM) merged += x;
  }
  if (!is_tick) args.left_over[window] = merged;
  else args.out[tick] = fb::isnan(merged) ? args.empty : merged;
}
