// The structs that the sweep shares with Python. engines/trades/layout.py mirrors them.
#pragma once
#include "metrics/performance.cuh"
#include "trades/trade.cuh"

namespace trades {

enum Unit : i64 { TICKS, PRICE, PERCENT, ATR, R };

// One window's instrument, and its place in the buffers.
struct Market {
  Grid grid;
  f64 tick_value;  // money for one tick on one lot
  f64 capital;
  i64 tail_offset;
  i64 tail_capacity;
  i64 first_request;
  i64 stop_request;
};

// One window's rows of a chunk. Those from `start` to `first` are warm-up.
struct Span {
  i64 start, first, stop;
  i64 bars_before;  // usable ones, in earlier chunks
  i64 ends_window;
};

enum RowKind : u8 { SAME_SAMPLE, NEW_SAMPLE, MISSING };

// One variant. Distances are in the run's units, and NaN where they are off.
struct Plan {
  f64 stop, target, trail_distance, trail_arm, max_bars, size;
  f64 only_side;  // 0 for both
  f64 spread;
  f64 taker_fee, taker_fee_bps, maker_fee, maker_fee_bps;
  i64 cooldown, max_gap, target_wins;
};

struct Holding {
  Trade trade;
  f64 lots;
  f64 entry_fee;
  i64 first_bar;
  i64 last_bar;  // on which it times out
};

// What a backtest needs on every bar. Bars are numbered from 1, and only usable ones count.
struct Progress {
  f64 net;   // lots
  f64 cash;  // ticks x lots
  f64 fees;
  f64 pnl;
  f64 recorded_pnl;
  f64 high, trough;  // of pnl: its peak, and its lowest since
  f64 deepest;       // fall from an earlier peak than that
  f64 lower, upper;  // with OVERLAP: a bar that stays between these reaches no trade's levels
  i64 due;           // the next bar that needs a look whatever its prices
  i64 free_from;  // the first bar on which a trade may enter
  i64 signal;     // the side decided at the last close, or a file's next request
  i64 last_ts;
  i64 open_trades;
};

// What changes only when a trade or a sample ends.
struct Totals {
  fb::Performance performance;
  f64 volume, total_r, gross_profit, gross_loss;
  i64 bars_held, ambiguous, rejected;
  i64 exits[4];  // by Reason
  i64 samples;
  f64 sample_start_pnl;
  f64 last_close;
  f64 half_spread;  // in ticks
  f64 atr;  // at the close on which the next entry was decided
  i64 fault;
  i64 overflowed;
};

// A row of a replay's list, for an entry that was taken or refused. Prices are as quoted.
struct Logged {
  i64 reason;
  i64 entry_bar, exit_bar, exits_at_open, entry_fill, exit_fill, ambiguous;
  f64 side, size, entry, stop, target, exit, entry_fee, exit_fee, pnl, r, mfe, mae;
  Excursion seen;
};

}  // namespace trades
