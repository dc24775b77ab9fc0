// Turns a value and its time into the pooler's input, in which near things share bits.
#pragma once
#include "anomaly/layout.cuh"
#include "common/math.cuh"

namespace htm {

constexpr int INPUT_WORDS = 8;  // the last one holds the time
constexpr int VALUE_BITS = (INPUT_WORDS - 1) * 64;
constexpr int VALUE_WIDTH = 21;
constexpr int TIME_WIDTH = 21;
constexpr f64 BUCKETS_IN_SPAN = 128;
constexpr f64 FARTHEST_BUCKET = 0x1p48;
constexpr f64 RANGE_TOLERANCE = 0.05;

// What the earlier values say about the size of a bucket. `span` starts as their first range, and
// doubles as often as it must to cover them: between doublings a value keeps its bits.
struct Scale {
  f64 origin, lowest, highest, span;
  i64 doublings;

  FB_FN void start(f64 value) { origin = lowest = highest = value; }

  FB_FN void widen(f64 value) {
    lowest = fb::min(lowest, value);
    highest = fb::max(highest, value);
    if (span == 0) span = highest - lowest;
    for (; span < highest - lowest; span *= 2) ++doublings;
  }

  FB_FN bool is_outside(f64 value) const {
    const f64 tolerance = (highest - lowest) * RANGE_TOLERANCE;
    return highest > lowest && (value > highest + tolerance || value < lowest - tolerance);
  }

  // A `resolution` of 0 asks for this scale's own. Buckets of different sizes lie far apart.
  FB_FN u64 bucket(f64 value, f64 resolution) const {
    const f64 place = resolution ? value / resolution : (value - origin) / span * BUCKETS_IN_SPAN;
    const f64 bounded = fb::min(fb::max(place, -FARTHEST_BUCKET), FARTHEST_BUCKET);
    const u64 size = resolution ? 0 : u64(doublings) << 50;
    return size + (fb::isnan(place) ? 0 : i64(fb::rint(bounded)));
  }
};

struct Input {
  u64 words[INPUT_WORDS];
  alignas(16) u16 masks[INPUT_WORDS * 64];  // the same bits, each as 0 or FULL
};

// A bucket's bits are hashes of its number and the next ones', so the range needs no bounds.
// The time is a run of bits that goes once round the last word in each `period`, unless that is 0.
FB_FN void encode(Input& input, u64 bucket, i64 ts, i64 period, u64 seed, Team team) {
  for (int bit = team.lane; bit < INPUT_WORDS * 64; bit += team.lanes) input.masks[bit] = 0;
  for (int word = team.lane; word < INPUT_WORDS; word += team.lanes) input.words[word] = 0;
  fb::sync();
  const auto set = [&](int bit) {
    input.masks[bit] = FULL;
    fb::atomic_or(&input.words[bit / 64], 1ull << bit % 64);
  };
  for (int i = team.lane; i < VALUE_WIDTH; i += team.lanes) {
    set(below(draw(seed, Draw::ENCODER, bucket + i), VALUE_BITS));
  }
  for (int i = team.lane; period && i < TIME_WIDTH; i += team.lanes) {
    const i64 phase = (ts % period + period) % period;
    set(VALUE_BITS + (int(f64(phase) / f64(period) * 64) + i) % 64);
  }
  fb::sync();
}

}  // namespace htm
