// Medians under any footprint, one thread a pixel.
//
// The image is first copied, with its border, as integers that sort as the pixels do. That leaves
// no tie between -0 and 0 for a device to break its own way. Up to SLOTS of them then go through a
// sorting network in registers, of which the compiler keeps what the middle one depends on.
#include "depth/border.cuh"

#ifndef SLOTS
#define SLOTS 0
#endif

using namespace image;

#if PIXEL_BITS == 32
using Key = i32;
using Span = u32;
#else
using Key = i64;
using Span = u64;
#endif

constexpr Key NAN_KEY = Key(~Span(0) >> 1), LOWEST_KEY = -NAN_KEY - 1;
constexpr int TILE_ROWS = 8, TILE_COLUMNS = 32, TILE = TILE_ROWS * TILE_COLUMNS;

union Bits {
  Pixel pixel;
  Key key;
};

FB_FN Key flip_if_negative(Key bits) { return bits < 0 ? bits ^ NAN_KEY : bits; }
FB_FN Key key_of(Pixel x) { return x != x ? NAN_KEY : flip_if_negative(Bits{x}.key); }

FB_FN Pixel pixel_of(Key key) {
  Bits bits;
  bits.key = flip_if_negative(key);
  return canonical(bits.pixel);
}

struct PadArgs {
  const Pixel* pixels;
  Key* keys;
  i64 rows, columns, above, before, width, row_mode, column_mode;
  f64 constant;
};

// One block a row of the copy.
FB_BLOCK_KERNEL(pad_keys, PadArgs, 256, 4) {
  const i64 row = fold(block - args.above, args.rows, args.row_mode);
  const Pixel* FB_RESTRICT line = args.pixels + row * args.columns;
  Key* FB_RESTRICT keys = args.keys + block * args.width;
  for (i64 place = lane; place < args.width; place += lanes) {
    const i64 column = row == OUTSIDE ? OUTSIDE : fold(place - args.before, args.columns, args.column_mode);
    keys[place] = key_of(column == OUTSIDE ? Pixel(args.constant) : line[column]);
  }
}

struct MedianArgs {
  const Key* keys;
  const i64* offsets;
  Pixel* out;
  i64 rows, columns, width, count;
};

#if SLOTS

FB_FN void order(Key& low, Key& high) {
  const Key least = fb::min(low, high);
  high = fb::max(low, high);
  low = least;
}

FB_FN Key median_of(const Key* keys, const i64* offsets, int count) {
  // Spare slots are filled from both ends, so that the median stays in the middle one.
  const int low_slots = count + SLOTS / 2 - count / 2;
  Key slots[SLOTS];
  bool has_nan = false;
#define LOAD(slot)                                                                            \
  slots[slot] = slot < count ? keys[offsets[slot]] : slot < low_slots ? LOWEST_KEY : NAN_KEY - 1; \
  has_nan |= slots[slot] == NAN_KEY;
#define ORDER(low, high) order(slots[low], slots[high]);
#include "generated/network.cuh"
  return has_nan ? NAN_KEY : slots[SLOTS / 2];
}

#else

// Halves the range that holds the median, and draws its ends in to keys that are there.
FB_FN Key median_of(const Key* keys, const i64* offsets, int count) {
  Key low = NAN_KEY, high = LOWEST_KEY;
  for (int tap = 0; tap < count; ++tap) {
    low = fb::min(low, keys[offsets[tap]]);
    high = fb::max(high, keys[offsets[tap]]);
  }
  if (high == NAN_KEY) return NAN_KEY;
  while (low < high) {
    const Key middle = low + Key((Span(high) - Span(low)) >> 1);
    Key under = low, over = high;
    int reached = 0;
    for (int tap = 0; tap < count; ++tap) {
      const Key key = keys[offsets[tap]];
      reached += key <= middle;
      under = fb::max(under, key <= middle ? key : low);
      over = fb::min(over, key <= middle ? high : key);
    }
    if (reached == count / 2) return over;
    if (reached == count / 2 + 1) return under;
    if (reached > count / 2) high = under; else low = over;
  }
  return low;
}

#endif

FB_BLOCK_KERNEL(median, MedianArgs, TILE, 1) {
  const u32 tiles_across = u32((args.columns + TILE_COLUMNS - 1) / TILE_COLUMNS);
  const i64 top = i64(u32(block) / tiles_across) * TILE_ROWS;
  const i64 left = i64(u32(block) % tiles_across) * TILE_COLUMNS;
  FB_NO_UNROLL
  for (u32 place = lane; place < TILE; place += lanes) {
    const i64 row = top + place / TILE_COLUMNS, column = left + place % TILE_COLUMNS;
    if (row >= args.rows || column >= args.columns) continue;
    const Key* corner = args.keys + row * args.width + column;
    args.out[row * args.columns + column] = pixel_of(median_of(corner, args.offsets, int(args.count)));
  }
}
