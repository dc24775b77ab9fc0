// The spatial pooler: the ACTIVE columns whose connected synapses see most of the input win.
//
// Columns go 32 to a word, and their overlaps with the input are kept as one word for each binary
// digit. Counting and ranking them then takes a few logical operations a word.
#pragma once
#include "anomaly/encoder.cuh"

namespace htm {

constexpr int GROUPS = COLUMNS / 32;
constexpr int DIGITS = 6;
static_assert(VALUE_WIDTH + TIME_WIDTH < 1 << DIGITS);

constexpr u16 POOLER_CONNECTED = 13107;  // 0.2
constexpr u16 POOLER_INCREMENT = 197;    // 0.003
constexpr u16 POOLER_DECREMENT = 33;     // 0.0005

// The synapses of one column on neighbouring bits of the input. A permanence of 0 is no synapse.
constexpr int REACH = 32;
constexpr int DENDRITES = INPUT_BITS / REACH;
struct alignas(16) Dendrite {
  u16 permanence[REACH];
};

struct Pooler {
  Dendrite dendrites[COLUMNS][DENDRITES];
  u32 connected[NO_BIT + 1][GROUPS];
};

struct PoolerWork {
  u32 digits[DIGITS][GROUPS];
  u32 above[GROUPS];  // the columns known to win, and those still level for the other places
  u32 tied[GROUPS];
  u32 reaching[DIGITS];
};

FB_FN void publish(Pooler& pooler, int column, int branch) {
  for (int i = 0; i < REACH; ++i) {
    const bool connected = pooler.dendrites[column][branch].permanence[i] >= POOLER_CONNECTED;
    u32& word = pooler.connected[branch * REACH + i][column / 32];
    // Other lanes change the word's other bits, so this one is flipped by a sum that never carries.
    const u32 change = (u32(connected) - (word >> column % 32 & 1)) << column % 32;
    if (change) fb::atomic_add(&word, change);
  }
}

// A column can reach 80% of the input, and starts connected to half of that.
FB_FN void seed_pooler(Pooler& pooler, u64 seed, Team team) {
  for (int item = team.lane; item < COLUMNS * DENDRITES; item += team.lanes) {
    Dendrite& dendrite = pooler.dendrites[item / DENDRITES][item % DENDRITES];
    for (int i = 0; i < REACH; ++i) {
      const u64 drawn = draw(seed, Draw::POOLER, item * REACH + i);
      const u32 kind = below(drawn, 5);
      const u32 strong = POOLER_CONNECTED + below(drawn >> 32, FULL - POOLER_CONNECTED);
      const u32 weak = 1 + below(drawn >> 32, POOLER_CONNECTED - 1);
      dendrite.permanence[i] = kind == 0 ? 0 : kind < 3 ? strong : weak;
    }
  }
  fb::sync();
  for (int item = team.lane; item < INPUT_BITS * GROUPS; item += team.lanes) {
    const int bit = item % INPUT_BITS, group = item / INPUT_BITS;
    u32 word = 0;
    for (int i = 0; i < 32; ++i) {
      const Dendrite& dendrite = pooler.dendrites[group * 32 + i][bit / REACH];
      word |= u32(dendrite.permanence[bit % REACH] >= POOLER_CONNECTED) << i;
    }
    pooler.connected[bit][group] = word;
  }
  fb::sync();
}

FB_FN void measure_overlaps(const Pooler& pooler, const Input& input, PoolerWork& work, Team team) {
  for (int group = team.lane; group < GROUPS; group += team.lanes) {
    for (int digit = 0; digit < DIGITS; ++digit) work.digits[digit][group] = 0;
    work.above[group] = 0;
    work.tied[group] = ~0u;
  }
  constexpr int AT_ONCE = 7;  // loads in flight
  static_assert(VALUE_WIDTH % AT_ONCE == 0 && TIME_WIDTH % AT_ONCE == 0);
  for (int first = 0; first < input.width; first += AT_ONCE) {
    const u32* FB_RESTRICT rows[AT_ONCE];
    for (int i = 0; i < AT_ONCE; ++i) rows[i] = pooler.connected[input.bits[first + i]];
    for (int group = team.lane; group < GROUPS; group += team.lanes) {
      u32 carries[AT_ONCE];
      FB_UNROLL
      for (int i = 0; i < AT_ONCE; ++i) carries[i] = rows[i][group];
      FB_UNROLL
      for (int digit = 0; digit < DIGITS; ++digit) {
        u32 sum = work.digits[digit][group];
        FB_UNROLL
        for (int i = 0; i < AT_ONCE; ++i) {
          sum ^= carries[i];
          carries[i] &= ~sum;
        }
        work.digits[digit][group] = sum;
      }
    }
  }
  for (int digit = team.lane; digit < DIGITS; digit += team.lanes) work.reaching[digit] = 0;
  fb::sync();
}

// Writes the winners to `columns` in rising order. The lower column wins a tie.
FB_FN void inhibit(PoolerWork& work, u16* columns, Team team) {
  int places = ACTIVE;
  for (int digit = DIGITS - 1; digit >= 0; --digit) {
    u32 reaching = 0;
    for (int group = team.lane; group < GROUPS; group += team.lanes) {
      reaching += fb::popcount(work.tied[group] & work.digits[digit][group]);
    }
    if (reaching) fb::atomic_add(&work.reaching[digit], reaching);
    fb::sync();
    const bool all_win = int(work.reaching[digit]) < places;
    if (all_win) places -= work.reaching[digit];
    for (int group = team.lane; group < GROUPS; group += team.lanes) {
      const u32 ahead = work.tied[group] & work.digits[digit][group];
      work.above[group] |= all_win ? ahead : 0;
      work.tied[group] = all_win ? work.tied[group] ^ ahead : ahead;
    }
  }
  fb::sync();
  int counted = 0, above_before = 0, tied_before = 0;
  for (int group = team.lane; group < GROUPS; group += team.lanes) {
    for (; counted < group; ++counted) {
      above_before += fb::popcount(work.above[counted]);
      tied_before += fb::popcount(work.tied[counted]);
    }
    int ties_taken = fb::min(tied_before, places), place = above_before + ties_taken;
    for (u32 bits = work.above[group] | work.tied[group]; bits; bits &= bits - 1) {
      const int i = fb::lowest_bit(bits);
      if (work.above[group] >> i & 1 || ties_taken++ < places) columns[place++] = group * 32 + i;
    }
  }
  fb::sync();
}

// The winners move towards the input.
FB_FN void adapt_pooler(Pooler& pooler, const Input& input, const u16* columns, Team team) {
  for (int item = team.lane; item < ACTIVE * DENDRITES; item += team.lanes) {
    const int column = columns[item / DENDRITES], branch = item % DENDRITES;
    Dendrite dendrite = pooler.dendrites[column][branch];
    u16 crossed = 0;
    for (int i = 0; i < REACH; ++i) {
      const u16 old = dendrite.permanence[i], on = input.masks[branch * REACH + i];
      const u16 raised = fb::min<u16>(old, FULL - POOLER_INCREMENT) + POOLER_INCREMENT;
      const u16 lowered = fb::max<u16>(old, POOLER_DECREMENT + 1) - POOLER_DECREMENT;
#if FB_GPU
      const u16 moved = old == 0 ? 0 : (raised & on) | (lowered & ~on);
#else
      // A choice would make the read of `on` conditional, which only AVX-512 can vectorize.
      const u16 moved = (old != 0) * ((raised & on) | (lowered & ~on));
#endif
      crossed |= (old >= POOLER_CONNECTED) != (moved >= POOLER_CONNECTED);
      dendrite.permanence[i] = moved;
    }
    pooler.dendrites[column][branch] = dendrite;
    if (crossed) publish(pooler, column, branch);
  }
}

}  // namespace htm
