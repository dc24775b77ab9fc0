// How unusual the recent raw scores are, against a normal distribution fitted to earlier ones.
#pragma once
#include "common/math.cuh"

namespace htm {

constexpr int RECENT = 10;
constexpr int HISTORY = 8640;
constexpr int REFIT_EVERY = 100;
constexpr f64 LEAST_MEAN = 0.03;
constexpr f64 LEAST_VARIANCE = 0.0003;

// Raw scores are kept as counts of bursting columns, so that the running sums are exact.
struct Likelihood {
  i64 steps, recent_total;
  i64 first, samples, sum, sum_of_squares;  // the sums run from sample `first`
  f64 mean, deviation;
  i64 recent[RECENT];

  FB_FN void observe(u32 bursts) {
    i64& oldest = recent[steps++ % RECENT];
    recent_total += bursts - oldest;
    oldest = bursts;
  }

  // Of the mean of the recent raw scores, above the fitted mean.
  FB_FN f64 deviations() const {
    return (f64(recent_total) / (RECENT * ACTIVE) - mean) / deviation;
  }

  // The first quarter of all steps is left out: the memory predicted less then, and would hide
  // a break behind the scores of its own learning.
  FB_FN void record(u16* history) {
    if (first < fb::max((samples + 1) / 4, samples + 1 - HISTORY)) {
      const i64 oldest = history[first++ % HISTORY];
      sum -= oldest;
      sum_of_squares -= oldest * oldest;
    }
    history[samples++ % HISTORY] = recent_total;
    sum += recent_total;
    sum_of_squares += recent_total * recent_total;
  }

  FB_FN void fit() {
    const i64 count = samples - first;
    const f64 unit = f64(count * RECENT * ACTIVE);
    const f64 variance = f64(count * sum_of_squares - sum * sum) / (unit * unit);
    mean = fb::max(sum / unit, LEAST_MEAN);
    deviation = fb::sqrt(fb::max(variance, LEAST_VARIANCE));
  }
};

// The chance that a normal variable passes `z`, to 1e-7 (Abramowitz and Stegun, 26.2.17).
FB_FN f64 normal_tail(f64 z) {
  const f64 t = 1 / (1 + 0.2316419 * fb::abs(z));
  const f64 higher = 1.781477937 + t * (-1.821255978 + t * 1.330274429);
  const f64 series = t * (0.319381530 + t * (-0.356563782 + t * higher));
  const f64 tail = 0.3989422804014327 * fb::exp(-0.5 * z * z) * series;
  return z < 0 ? 1 - tail : tail;
}

// 0.1 for a chance of one in ten, 0.2 for one in a hundred, and so on up to 1.
FB_FN f64 on_log_scale(f64 chance) {
  return fb::min(fb::abs(fb::log(chance)) / 23.025850929940457, 1.0);
}

}  // namespace htm
