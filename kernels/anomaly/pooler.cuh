// The spatial pooler: the ACTIVE columns whose connected synapses see most of the input win.
#pragma once
#include "anomaly/encoder.cuh"

namespace htm {

// The synapses of one column on one word of the input. A permanence of 0 is no synapse.
struct alignas(16) Dendrite {
  u16 permanence[64];
};

struct Pooler {
  Dendrite dendrites[COLUMNS][INPUT_WORDS];
  u64 connected[INPUT_WORDS][COLUMNS];
};

constexpr int COLUMN_GROUPS = COLUMNS / 32;
constexpr int OVERLAP_BITS = 6;
static_assert(VALUE_WIDTH + TIME_WIDTH < 1 << OVERLAP_BITS);

struct PoolerWork {
  alignas(16) u8 overlap[COLUMNS];
  u32 reaching[OVERLAP_BITS];
  u32 above[COLUMN_GROUPS];  // bitsets of the columns above the cut, and of those on it
  u32 tied[COLUMN_GROUPS];
};

constexpr u32 POOLER_CONNECTED = 13107;  // 0.2
constexpr u32 POOLER_INCREMENT = 197;    // 0.003
constexpr u32 POOLER_DECREMENT = 33;     // 0.0005

FB_FN u64 connected_bits(const Dendrite& dendrite) {
  u64 bits = 0;
  for (int i = 0; i < 64; ++i) bits |= u64(dendrite.permanence[i] >= POOLER_CONNECTED) << i;
  return bits;
}

// A column can reach 80% of the input, and starts connected to half of that.
FB_FN void seed_pooler(Pooler& pooler, u64 seed, Team team) {
  for (int item = team.lane; item < COLUMNS * INPUT_WORDS; item += team.lanes) {
    Dendrite dendrite;
    for (int i = 0; i < 64; ++i) {
      const u64 drawn = draw(seed, Draw::POOLER, item * 64 + i);
      const u32 kind = below(drawn, 5);
      const u32 strong = POOLER_CONNECTED + below(drawn >> 32, FULL - POOLER_CONNECTED);
      const u32 weak = 1 + below(drawn >> 32, POOLER_CONNECTED - 1);
      dendrite.permanence[i] = kind == 0 ? 0 : kind < 3 ? strong : weak;
    }
    const int column = item / INPUT_WORDS, word = item % INPUT_WORDS;
    pooler.dendrites[column][word] = dendrite;
    pooler.connected[word][column] = connected_bits(dendrite);
  }
  fb::sync();
}

FB_FN void measure_overlaps(const Pooler& pooler, const Input& input, PoolerWork& work, Team team) {
  u64 words[INPUT_WORDS];
  for (int word = 0; word < INPUT_WORDS; ++word) words[word] = input.words[word];
  for (int column = team.lane; column < COLUMNS; column += team.lanes) {
    u64 overlap = 0;
    FB_UNROLL
    for (int word = 0; word < INPUT_WORDS; ++word) {
      overlap += fb::popcount(pooler.connected[word][column] & words[word]);
    }
    work.overlap[column] = overlap;
  }
  for (int bit = team.lane; bit < OVERLAP_BITS; bit += team.lanes) work.reaching[bit] = 0;
  fb::sync();
}

// Writes the winners to `columns` in rising order. The lower column wins a tie.
FB_FN void inhibit(PoolerWork& work, u16* columns, Team team) {
  // The cut is the highest overlap that ACTIVE columns reach, found a bit at a time.
  u8 cut = 0;
  int places_for_ties = ACTIVE;
  for (int bit = OVERLAP_BITS - 1; bit >= 0; --bit) {
    const u8 trial = cut | 1 << bit;
    u32 reaching = 0;
    for (int group = team.lane; group < COLUMN_GROUPS; group += team.lanes) {
      u8 in_group = 0;
      for (int i = 0; i < 32; ++i) in_group += work.overlap[group * 32 + i] >= trial;
      reaching += in_group;
    }
    if (reaching) fb::atomic_add(&work.reaching[bit], reaching);
    fb::sync();
    if (work.reaching[bit] >= ACTIVE) cut = trial;
    else places_for_ties = ACTIVE - work.reaching[bit];
  }
  for (int group = team.lane; group < COLUMN_GROUPS; group += team.lanes) {
    u32 above = 0, tied = 0;
    for (int i = 0; i < 32; ++i) {
      above |= u32(work.overlap[group * 32 + i] > cut) << i;
      tied |= u32(work.overlap[group * 32 + i] == cut) << i;
    }
    work.above[group] = above;
    work.tied[group] = tied;
  }
  fb::sync();
  int counted = 0, above_before = 0, tied_before = 0;
  for (int group = team.lane; group < COLUMN_GROUPS; group += team.lanes) {
    for (; counted < group; ++counted) {
      above_before += fb::popcount(work.above[counted]);
      tied_before += fb::popcount(work.tied[counted]);
    }
    int ties_taken = fb::min(tied_before, places_for_ties);
    int place = above_before + ties_taken;
    for (u32 bits = work.above[group] | work.tied[group]; bits; bits &= bits - 1) {
      const int i = fb::lowest_bit(bits);
      const bool is_above = work.above[group] >> i & 1;
      if (is_above || ties_taken++ < places_for_ties) columns[place++] = group * 32 + i;
    }
  }
  fb::sync();
}

// The winners move towards the input.
FB_FN void adapt_pooler(Pooler& pooler, const Input& input, const u16* columns, Team team) {
  for (int item = team.lane; item < ACTIVE * INPUT_WORDS; item += team.lanes) {
    const int column = columns[item / INPUT_WORDS], word = item % INPUT_WORDS;
    Dendrite dendrite = pooler.dendrites[column][word];
    u16 crossed = 0;
    for (int i = 0; i < 64; ++i) {
      const u16 old = dendrite.permanence[i];
      const u16 raised = fb::min<u16>(old, FULL - POOLER_INCREMENT) + POOLER_INCREMENT;
      const u16 lowered = fb::max<u16>(old, POOLER_DECREMENT + 1) - POOLER_DECREMENT;
      const u16 on = input.masks[word * 64 + i];
      const u16 moved = old == 0 ? 0 : (raised & on) | (lowered & ~on);
      crossed |= (old >= POOLER_CONNECTED) != (moved >= POOLER_CONNECTED);
      dendrite.permanence[i] = moved;
    }
    pooler.dendrites[column][word] = dendrite;
    if (crossed) pooler.connected[word][column] = connected_bits(dendrite);
  }
}

}  // namespace htm
