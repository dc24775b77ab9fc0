// Turns a value and its time into the pooler's input, in which near things share bits.
#pragma once
#include "anomaly/layout.cuh"
#include "common/math.cuh"

namespace htm {

constexpr int VALUE_BITS = 448;
constexpr int TIME_BITS = 64;
constexpr int INPUT_BITS = VALUE_BITS + TIME_BITS;
constexpr int NO_BIT = INPUT_BITS;
constexpr int VALUE_WIDTH = 21;
constexpr int TIME_WIDTH = 21;
constexpr f64 BUCKETS_IN_SPAN = 80;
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

// The bits that are on, in three forms.
struct Input {
  alignas(16) u16 masks[INPUT_BITS];  // 0 or FULL
  u32 words[INPUT_BITS / 32];
  u16 bits[VALUE_WIDTH + TIME_WIDTH];  // a bit that comes again is listed as NO_BIT
  int width;
};

// A bucket's bits are hashes of its number and the next ones', so the range needs no bounds.
// The time is a run of bits that goes round the last TIME_BITS in each `period`, unless that is 0.
FB_FN void encode(Input& input, u64 bucket, i64 ts, i64 period, u64 seed, Team team) {
  const int width = period ? VALUE_WIDTH + TIME_WIDTH : VALUE_WIDTH;
  for (int bit = team.lane; bit < INPUT_BITS; bit += team.lanes) input.masks[bit] = 0;
  for (int word = team.lane; word < INPUT_BITS / 32; word += team.lanes) input.words[word] = 0;
  if (team.lane == 0) input.width = width;
  fb::sync();
  for (int i = team.lane; i < width; i += team.lanes) {
    int bit = below(draw(seed, Draw::ENCODER, bucket + i), VALUE_BITS);
    if (i >= VALUE_WIDTH) {
      const f64 phase = f64((ts % period + period) % period) / f64(period);
      bit = VALUE_BITS + (int(phase * TIME_BITS) + i - VALUE_WIDTH) % TIME_BITS;
    }
    const bool again = fb::atomic_or(&input.words[bit / 32], 1u << bit % 32) >> bit % 32 & 1;
    input.bits[i] = again ? NO_BIT : bit;
    input.masks[bit] = FULL;
  }
  fb::sync();
}

}  // namespace htm
