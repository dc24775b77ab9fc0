// What travels between the strategy and the exchange. engines/book/layout.py mirrors the enums.
#pragma once
#include "book/tape.cuh"

namespace book {

enum OrderType : i8 { MARKET, IOC, FOK, LIMIT, POST_ONLY, STOP, STOP_LIMIT, CANCEL };

// ORDER_TYPES has a bit for each type that the strategy can send: the rest compile to nothing.
FB_FN constexpr bool can_send(int type) { return ORDER_TYPES >> type & 1; }
FB_FN bool is_type(int type, OrderType which) { return can_send(which) && type == which; }

constexpr bool HAS_STOPS = ORDER_TYPES & (1 << STOP | 1 << STOP_LIMIT);
constexpr bool HAS_RESTING = ORDER_TYPES & (1 << LIMIT | 1 << POST_ONLY | 1 << STOP_LIMIT);
constexpr bool HAS_TAKERS = ORDER_TYPES & ~(1 << POST_ONLY | 1 << CANCEL);

// Rows that need a full look wherever a backtest's orders rest.
constexpr u32 ALWAYS_EVENTFUL = SKIPPED | AFTER_SKIP | MARK_DUE | (HAS_STOPS ? PRINT : 0);

// Why an order ended without filling, or why the simulator sent one of its own.
enum Reason : i8 {
  NO_REASON,
  REQUESTED,
  NO_LIQUIDITY,
  WOULD_CROSS,
  OCO_FILLED,
  NO_SLOT,
  POSITION_LIMIT,
  LOSS_LIMIT,
  MAX_HOLDING,
  MAX_GAP,
  WINDOW_END,
};

struct alignas(16) Message {
  i64 sent;
  i64 id;     // for a cancel, that of the order
  i64 price;  // signed; LARGEST for no limit
  i64 size;
  i64 stop;  // signed
  i32 oco;   // 0 for none
  i8 type;
  i8 side;
};

// A strategy's order that never rests: it counts as in flight until the strategy hears its fate.
FB_FN bool in_flight(const Message& order) { return order.type <= FOK && order.id > 0; }

enum ReportKind : i8 { ACCEPTED, FILLED, ENDED };

struct alignas(16) Report {
  i64 known_at;
  i64 id;
  i64 lots;   // filled, or left unfilled
  i64 price;  // not signed
  i8 kind;
  i8 side;
  bool in_flight;
};

// A queue in the caller's memory, whose capacity is a power of two.
struct Ring {
  u32 head;
  u32 count;

  FB_FN u32 push(u32 capacity) { return (head + count++) & (capacity - 1); }

  // Going back to the start whenever it empties keeps a quiet queue within one cache line.
  FB_FN void pop(u32 capacity) { head = --count == 0 ? 0 : (head + 1) & (capacity - 1); }
};

}  // namespace book
