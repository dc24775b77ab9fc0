// For each cell, the segments that it has a synapse on.
//
// The index only narrows the search: a segment that it finds is then counted from its own
// synapses. So it may keep the entries of dead synapses, in any order, and is never saved.
// Lists lie in one pool. One that outgrows its room moves to the end, and the index is built
// afresh when the pool runs out or too many entries are dead.
#pragma once
#include "anomaly/layout.cuh"

namespace htm {

constexpr u32 PIECE = 8;  // entries: one 32-byte sector

// Each entry is column << 16 | slot. The end of a list's last piece holds NO_SEGMENT.
struct alignas(16) Piece {
  u32 entries[PIECE];
};
constexpr u32 NO_SEGMENT = u32(COLUMNS) << 16;

struct List {
  u32 first_piece;
  u32 length;
};

struct Tally {
  u32 pieces_taken;
  u32 entries;
  u32 dead;
  u32 usable;
};

struct Index {
  Piece pool[POOL_PIECES];
  List lists[ALL_CELLS];
  u32 room[ALL_CELLS];  // in pieces
  Tally tally;
};

FB_FN u32 pieces_for(u32 length) { return (length + PIECE - 1) / PIECE; }

FB_FN u32& entry_at(Index& index, u32 first_piece, u32 place) {
  return index.pool[first_piece + place / PIECE].entries[place % PIECE];
}

FB_FN void pad(Index& index, List list) {
  for (u32 place = list.length; place % PIECE; ++place) {
    entry_at(index, list.first_piece, place) = NO_SEGMENT;
  }
}

FB_FN bool needs_rebuilding(const Tally& tally) {
  return !tally.usable || tally.dead > tally.entries / 4 + ALL_CELLS;
}

// Calls `visit(segment, entry)` for each one in use.
template <class Visit>
FB_FN void for_each_segment(const Segments& segments, Team team, Visit visit) {
  for (u32 item = team.lane; item < COLUMNS * SLOTS; item += team.lanes) {
    const u32 column = item / SLOTS, slot = item % SLOTS;
    if (slot < segments.used[column]) visit(segments.at[column][slot], column << 16 | slot);
  }
  fb::sync();
}

FB_FN void rebuild(Index& index, Tally& tally, const Segments& segments, Team team) {
  for (int cell = team.lane; cell < ALL_CELLS; cell += team.lanes) index.lists[cell].length = 0;
  fb::sync();
  if (team.lane == 0) tally = {0, 0, 0, true};
  for_each_segment(segments, team, [&](Segment segment, u32) {
    for (const u32 synapse : segment.synapses) {
      if (synapse) fb::atomic_add(&index.lists[source_of(synapse)].length, 1u);
    }
  });
  for (int cell = team.lane; cell < ALL_CELLS; cell += team.lanes) {
    const u32 length = index.lists[cell].length;
    const u32 room = pieces_for(length + length / 16);
    const u32 first_piece = fb::atomic_add<u32>(&tally.pieces_taken, room);
    fb::atomic_add<u32>(&tally.entries, length);
    pad(index, {first_piece, length});
    index.lists[cell] = {first_piece, 0};
    index.room[cell] = room;
  }
  fb::sync();
  for_each_segment(segments, team, [&](Segment segment, u32 entry) {
    // All the places are asked for before any is used, so that the waits for memory overlap.
    u32 places[SYNAPSES];
    for (int i = 0; i < SYNAPSES; ++i) {
      List& list = index.lists[source_of(segment.synapses[i])];
      places[i] = segment.synapses[i] ? fb::atomic_add(&list.length, 1u) : 0;
    }
    for (int i = 0; i < SYNAPSES; ++i) {
      places[i] += PIECE * index.lists[source_of(segment.synapses[i])].first_piece;
    }
    for (int i = 0; i < SYNAPSES; ++i) {
      if (segment.synapses[i]) entry_at(index, 0, places[i]) = entry;
    }
  });
}

// Makes room for `more` entries on a cell's list, which no other lane may be changing.
FB_FN bool make_room(Index& index, Tally& tally, u32 cell, List& list, u32 more) {
  if (pieces_for(list.length + more) <= index.room[cell]) return true;
  const u32 room = pieces_for(list.length + list.length / 2 + more);
  const u32 first_piece = fb::atomic_add<u32>(&tally.pieces_taken, room);
  if (first_piece + room > POOL_PIECES) {
    tally.usable = false;
    return false;
  }
  Piece* __restrict__ to = index.pool + first_piece;
  const Piece* __restrict__ from = index.pool + list.first_piece;
  for (u32 piece = 0; piece < pieces_for(list.length); ++piece) to[piece] = from[piece];
  list.first_piece = first_piece;
  index.room[cell] = room;
  return true;
}

// A count of lists above a count of pieces. In shared memory a GPU adds 32 bits far faster than 64.
#if POOL_PIECES < 1 << 20
using Totals = u32;
#else
using Totals = u64;
#endif
constexpr int LISTS_SHIFT = 8 * sizeof(Totals) - 12;
static_assert(ACTIVE * CELLS < 1 << 12);

FB_FN u32 lists_in(Totals totals) { return totals >> LISTS_SHIFT; }
FB_FN u32 pieces_in(Totals totals) { return totals % (Totals(1) << LISTS_SHIFT); }

// The lists of the active cells laid end to end, so that lanes can take equal shares of them.
struct Worklist {
  Totals totals;  // one sum, so that `ends` rises whichever lane comes first
  u32 ends[ACTIVE * CELLS];
  u32 shifts[ACTIVE * CELLS];  // from a place in the worklist to a place in the pool
};

FB_FN void enlist(Worklist& work, const Index& index, u32 cell) {
  const List list = index.lists[cell];
  if (list.length == 0) return;
  prefetch(index.pool + list.first_piece);
  const u32 pieces = pieces_for(list.length);
  const Totals before = fb::atomic_add(&work.totals, Totals(1) << LISTS_SHIFT | pieces);
  work.ends[lists_in(before)] = pieces_in(before) + pieces;
  work.shifts[lists_in(before)] = list.first_piece - pieces_in(before);
}

template <class Visit>
FB_FN void for_each_piece(const Worklist& work, const Index& index, Team team, Visit visit) {
  const u32 pieces = pieces_in(work.totals), share = (pieces + team.lanes - 1) / team.lanes;
  const u32 start = team.lane * share, stop = fb::min(start + share, pieces);
  if (start >= stop) return;
  u32 list = 0;
  for (u32 last = lists_in(work.totals) - 1; list < last;) {
    const u32 middle = (list + last) / 2;
    if (work.ends[middle] > start) last = middle;
    else list = middle + 1;
  }
  for (u32 place = start; place < stop; ++place) {
    const Piece* at = index.pool + u32(place + work.shifts[list]);
    const Piece piece = *at;
    prefetch(at + 4);
    list += place + 1 == work.ends[list];
    visit(piece);
  }
}

}  // namespace htm
