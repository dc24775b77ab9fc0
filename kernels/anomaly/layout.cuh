// The sizes and records that the parts of a detector share, and how a block's lanes cooperate.
//
// Names in capitals that are not defined in this folder come from the detector's settings.
#pragma once
#include "common/prelude.cuh"

namespace htm {

constexpr int ALL_CELLS = COLUMNS * CELLS;
constexpr int SLOTS = CELLS * SEGMENTS;  // the segments that a column has room for
constexpr u32 FULL = 65535;              // a permanence of 1

// The lanes of one block, which runs one stream. The CPU has a single lane. Lanes combine their
// results only by integer sums, unions and maxima, so the order in which they run never shows.
struct Team {
  int lane;
  int lanes;
};

// Each synapse is source cell << 16 | permanence, or 0 for none.
struct alignas(SYNAPSES % 4 ? 4 : 16) Segment {
  u32 synapses[SYNAPSES];
};

FB_FN u32 source_of(u32 synapse) { return synapse >> 16; }
FB_FN u32 permanence_of(u32 synapse) { return synapse & FULL; }

// A column fills its slots in order, and then reuses the one that learned longest ago.
struct Segments {
  Segment at[COLUMNS][SLOTS];
  u32 learned_at[COLUMNS][SLOTS];
  u32 used[COLUMNS];
};

#if FB_GPU
FB_FN void prefetch(const void*) {}
#else
FB_FN void prefetch(const void* address) { __builtin_prefetch(address); }
#endif

enum class Draw : u64 { ENCODER, POOLER, OWNER, GROWTH };

// Counter-based random bits (SplitMix64's mixer): no lane's draw depends on another's.
FB_FN u64 draw(u64 seed, Draw purpose, u64 counter) {
  u64 x = seed * 0xD1342543DE82EF95ull + (counter * 4 + u64(purpose) + 1) * 0x9E3779B97F4A7C15ull;
  x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9ull;
  x = (x ^ x >> 27) * 0x94D049BB133111EBull;
  return x ^ x >> 31;
}

// A number in [0, limit), from the low 32 of some random bits.
FB_FN u32 below(u64 bits, u32 limit) { return u64(u32(bits)) * limit >> 32; }

}  // namespace htm
