// Runs a stateful indicator along many series at once: one thread for each setting x series.
//
// An indicator is a struct whose all-zero value is its start, with INPUTS, OUTPUTS and
//     void step(const SeriesSetting&, Ring, const f64* in, f64* out).
// Its state is saved between launches, so where a series is cut changes no bit.
#pragma once
#include "common/math.cuh"

namespace features {

constexpr int LANES = 32;
constexpr int STATE_WORDS = 16;

struct SeriesSetting {
  i64 input[3], output[3];  // rows of the matrices
  i64 whole[3];             // the indicator's own arguments
  f64 real[2];
  i64 ring_start, ring_size;  // in words, for one series
};

// Working memory for one series. Those of a block are interleaved, so that a warp's reads coalesce.
struct Ring {
  f64* words;
  i64 stride;
  FB_FN f64& operator[](i64 at) const { return words[FB_GPU ? at * stride : at]; }
  FB_FN Ring after(i64 count) const { return {&(*this)[count], stride}; }
};

}  // namespace features

struct SeriesArgs {
  const features::SeriesSetting* settings;
  const f64* inputs;
  f64* outputs;
  const i64* offsets;
  u64* states;
  f64* rings;
  i64 series, rows;
};

namespace features {

template <class Indicator>
FB_FN void take_step(Indicator& indicator, const SeriesSetting& setting, Ring ring, f64* in, f64* out) {
  FB_UNROLL
  for (int k = 0; k < Indicator::INPUTS; ++k) in[k] = fb::isfinite(in[k]) ? in[k] : fb::nan();
  indicator.step(setting, ring, in, out);
  FB_UNROLL
  for (int k = 0; k < Indicator::OUTPUTS; ++k) out[k] = fb::canonical(out[k]);
}

#if FB_GPU
// Neighbouring threads work on series that lie far apart. So the warp copies 32 rows of each series
// to shared memory together, each thread steps through its own, and the warp copies the results out.
template <class Indicator>
FB_FN void walk(Indicator& indicator, const SeriesSetting& setting, Ring ring, i64 first, int members,
                int lane, const SeriesArgs& args) {
  constexpr int IN = Indicator::INPUTS, OUT = Indicator::OUTPUTS, BATCH = 16;
  FB_SHARED f64 tile[IN > OUT ? IN : OUT][LANES][LANES + 1];
  FB_SHARED i64 starts[LANES + 1];
  starts[lane] = args.offsets[first + fb::min(lane, members)];
  starts[LANES] = args.offsets[first + members];
  fb::sync();
  i64 longest = 0;
  for (int member = 0; member < members; ++member) {
    longest = fb::max(longest, starts[member + 1] - starts[member]);
  }
  const i64 length = starts[lane + 1] - starts[lane];

  for (i64 done = 0; done < longest; done += LANES) {
    FB_UNROLL
    for (int k = 0; k < IN; ++k) {
      const f64* column = args.inputs + setting.input[k] * args.rows;
      FB_NO_UNROLL
      for (int batch = 0; batch < members; batch += BATCH) {
        f64 loaded[BATCH];  // All of a batch's loads are under way before the first is needed.
        FB_UNROLL
        for (int j = 0; j < BATCH; ++j) {
          const i64 row = starts[batch + j] + done + lane;
          loaded[j] = row < starts[batch + j + 1] ? column[row] : 0.0;
        }
        FB_UNROLL
        for (int j = 0; j < BATCH; ++j) tile[k][batch + j][lane] = loaded[j];
      }
    }
    fb::sync();
    const int count = int(fb::min(fb::max(length - done, i64(0)), i64(LANES)));
    FB_NO_UNROLL
    for (int at = 0; at < count; ++at) {
      f64 in[IN], out[OUT];
      FB_UNROLL
      for (int k = 0; k < IN; ++k) in[k] = tile[k][lane][at];
      take_step(indicator, setting, ring, in, out);
      FB_UNROLL
      for (int k = 0; k < OUT; ++k) tile[k][lane][at] = out[k];
    }
    fb::sync();
    for (int member = 0; member < members; ++member) {
      const i64 row = starts[member] + done + lane;
      if (row >= starts[member + 1]) continue;
      FB_UNROLL
      for (int k = 0; k < OUT; ++k) {
        args.outputs[setting.output[k] * args.rows + row] = tile[k][member][lane];
      }
    }
    fb::sync();
  }
}
#else
template <class Indicator>
FB_FN void walk(Indicator& indicator, const SeriesSetting& setting, Ring ring, i64 first, int, int,
                const SeriesArgs& args) {
  const i64 stop = args.offsets[first + 1];
  for (i64 row = args.offsets[first]; row < stop; ++row) {
    f64 in[Indicator::INPUTS], out[Indicator::OUTPUTS];
    for (int k = 0; k < Indicator::INPUTS; ++k) in[k] = args.inputs[setting.input[k] * args.rows + row];
    take_step(indicator, setting, ring, in, out);
    for (int k = 0; k < Indicator::OUTPUTS; ++k) args.outputs[setting.output[k] * args.rows + row] = out[k];
  }
}
#endif

// A block takes one setting along as many series as it has lanes.
template <class Indicator> FB_FN void run_series(i64 block, int lane, int lanes, const SeriesArgs& args) {
  static_assert(sizeof(Indicator) <= 8 * STATE_WORDS, "the state does not fit");
  const i64 groups = (args.series + lanes - 1) / lanes;
  const i64 which = block / groups, first = block % groups * lanes;
  const int members = int(fb::min(args.series - first, i64(lanes)));
  const SeriesSetting setting = args.settings[which];
  const Ring ring{args.rings + setting.ring_start * args.series + setting.ring_size * first + lane, members};
  u64* const saved = args.states + (which * args.series + first + fb::min(lane, members - 1)) * STATE_WORDS;
  Indicator indicator = *reinterpret_cast<const Indicator*>(saved);
  walk(indicator, setting, ring, first, members, lane, args);
  if (lane < members) *reinterpret_cast<Indicator*>(saved) = indicator;
}

}  // namespace features
