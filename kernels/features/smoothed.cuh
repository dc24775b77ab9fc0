// Indicators that smooth recursively. A step with a missing input changes nothing, and repeats the
// last result. whole = {period} and real = {the newest value's weight}, unless stated.
#pragma once
#include "features/series.cuh"

namespace features {

// pandas' ewm(adjust=False, ignore_na=True), in its order of operations.
// whole = {least}, real = {alpha}.
struct Ewm {
  static constexpr int INPUTS = 1, OUTPUTS = 1;
  f64 mean;
  i64 count;

  FB_FN void step(const SeriesSetting& s, Ring, const f64* in, f64* out) {
    const f64 x = in[0], alpha = s.real[0], kept = 1.0 - alpha;
    // pandas divides by kept + alpha, which rounds to exactly 1 for every alpha from 0 to 1.
    const f64 blended = kept * mean + alpha * x;
    const bool present = !fb::isnan(x);
    if (present) mean = count == 0 ? x : mean != x ? blended : mean;
    count += present;
    out[0] = count >= fb::max(s.whole[0], i64(1)) ? mean : fb::nan();
  }
};

// An exponential average that starts from the plain mean of its first `period` values.
struct SeededAverage {
  f64 value;
  i64 count;

  FB_FN void add(i64 period, f64 weight, f64 x) {
    if (count >= period) {
      value += weight * (x - value);
    } else {
      count += 1;
      value += (x - value) / f64(count);
    }
  }
  FB_FN f64 get(i64 period) const { return count >= period ? value : fb::nan(); }
};

struct Ema {
  static constexpr int INPUTS = 1, OUTPUTS = 1;
  SeededAverage average;

  FB_FN void step(const SeriesSetting& s, Ring, const f64* in, f64* out) {
    if (!fb::isnan(in[0])) average.add(s.whole[0], s.real[0], in[0]);
    out[0] = average.get(s.whole[0]);
  }
};

// whole = {fast, slow, signal}, real = their weights. Gives the line, its signal and their
// difference. The shorter average starts late, so that both are ready on the same step.
struct Macd {
  static constexpr int INPUTS = 1, OUTPUTS = 3;
  SeededAverage fast, slow, signal;
  i64 seen;

  FB_FN void step(const SeriesSetting& s, Ring, const f64* in, f64* out) {
    const i64 longer = fb::max(s.whole[0], s.whole[1]);
    if (!fb::isnan(in[0])) {
      seen += 1;
      if (seen > longer - s.whole[0]) fast.add(s.whole[0], s.real[0], in[0]);
      if (seen > longer - s.whole[1]) slow.add(s.whole[1], s.real[1], in[0]);
      if (seen >= longer) signal.add(s.whole[2], s.real[2], fast.value - slow.value);
    }
    out[1] = signal.get(s.whole[2]);
    out[0] = fb::isnan(out[1]) ? fb::nan() : fast.value - slow.value;
    out[2] = out[0] - out[1];
  }
};

// The change since the last value that was present.
struct Changes {
  f64 last;
  i64 started;

  FB_FN f64 next(f64 x) {
    if (fb::isnan(x)) return x;
    const f64 change = started ? x - last : fb::nan();
    last = x;
    started = 1;
    return change;
  }
};

struct Rsi {
  static constexpr int INPUTS = 1, OUTPUTS = 1;
  Changes changes;
  SeededAverage gain, loss;

  FB_FN void step(const SeriesSetting& s, Ring, const f64* in, f64* out) {
    const f64 change = changes.next(in[0]);
    if (!fb::isnan(change)) {
      gain.add(s.whole[0], s.real[0], fb::max(change, 0.0));
      loss.add(s.whole[0], s.real[0], fb::max(0.0, -change));
    }
    const f64 moved = gain.get(s.whole[0]) + loss.value;
    out[0] = moved == 0 ? 50.0 : 100.0 * (gain.value / moved);
  }
};

// Each bar (high, low, close) against the last one that had all three.
struct BarMoves {
  f64 high, low, close;
  i64 started;

  // Returns whether there is a move to report.
  FB_FN bool next(const f64* bar, f64& true_range, f64& up, f64& down) {
    if (fb::isnan(bar[0]) || fb::isnan(bar[1]) || fb::isnan(bar[2])) return false;
    true_range = fb::max(bar[0] - bar[1], fb::max(fb::abs(bar[0] - close), fb::abs(bar[1] - close)));
    up = bar[0] - high;
    down = low - bar[1];
    const bool moved = started;
    *this = {bar[0], bar[1], bar[2], 1};
    return moved;
  }
};

struct Atr {
  static constexpr int INPUTS = 3, OUTPUTS = 1;
  BarMoves moves;
  SeededAverage range;

  FB_FN void step(const SeriesSetting& s, Ring, const f64* in, f64* out) {
    f64 true_range, up, down;
    if (moves.next(in, true_range, up, down)) range.add(s.whole[0], s.real[0], true_range);
    out[0] = range.get(s.whole[0]);
  }
};

// Gives ADX, +DI and -DI. The running sums start decaying after `period` - 1 moves, as TA-Lib's do.
struct Adx {
  static constexpr int INPUTS = 3, OUTPUTS = 3;
  BarMoves moves;
  f64 range, rises, falls;
  i64 seen;
  SeededAverage index;

  FB_FN void step(const SeriesSetting& s, Ring, const f64* in, f64* out) {
    const i64 period = s.whole[0];
    f64 true_range, up, down;
    if (moves.next(in, true_range, up, down)) {
      seen += 1;
      const f64 kept = seen < period ? 1.0 : 1.0 - s.real[0];
      range = kept * range + true_range;
      rises = kept * rises + (up > 0 && up > down ? up : 0.0);
      falls = kept * falls + (down > 0 && down > up ? down : 0.0);
      const f64 both = rises + falls;
      if (seen >= period && (both > 0 || index.count < period)) {
        index.add(period, s.real[0], both > 0 ? 100.0 * (fb::abs(rises - falls) / both) : 0.0);
      }
    }
    out[0] = index.get(period);
    out[1] = seen < period ? fb::nan() : range > 0 ? 100.0 * (rises / range) : 0.0;
    out[2] = seen < period ? fb::nan() : range > 0 ? 100.0 * (falls / range) : 0.0;
  }
};

// The symmetric filter on changes. real = {threshold, drift}. Gives the event (+1, -1 or 0) and the
// two sums, of which the one that passed the threshold is back at zero.
struct Cusum {
  static constexpr int INPUTS = 1, OUTPUTS = 3;
  Changes changes;
  f64 up, down;

  FB_FN void step(const SeriesSetting& s, Ring, const f64* in, f64* out) {
    const f64 change = changes.next(in[0]);
    out[0] = 0;
    if (!fb::isnan(change)) {
      up = fb::max(0.0, up + change - s.real[1]);
      down = fb::min(0.0, down + change + s.real[1]);
      if (up > s.real[0]) {
        out[0] = 1;
        up = 0;
      } else if (down < -s.real[0]) {
        out[0] = -1;
        down = 0;
      }
    }
    out[1] = up;
    out[2] = down;
  }
};

}  // namespace features
