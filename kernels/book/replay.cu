// The replay kernels: one thread is one backtest, which resumes from its saved state each chunk.
//
// Defined by engines/book/kernels.py, for what the spec uses:
//   DEPTH                    levels a side in the feed
//   ORDER_TYPES, OCO, QUOTES what the strategy can send; SLOTS, how many open orders a side
//   QUEUE_POWER, QUEUE_FRACTIONAL, QUEUE_LOG    the queue models besides risk_averse
//   FEATURES                 how many it reads; FEATURE_COLUMNS, whether any is not built in
//   AVERAGE_COST, RISK, SCRIPT, AUDIT
#include "book/backtest.cuh"

using namespace book;

struct SizeArgs {
  i64* bytes;
};

FB_KERNEL(backtest_size, SizeArgs) { *args.bytes = sizeof(Backtest); }

FB_FN Setting setting_of(const ReplayArgs& args, i64 backtest) {
  return {args, i32(backtest / args.variants), i32(backtest % args.variants)};
}

FB_KERNEL(open_backtests, ReplayArgs) {
  static_cast<Backtest*>(args.backtests)[thread].open(setting_of(args, thread));
}

// One backtest's state, out of memory for as long as it runs.
struct Running {
  const Setting setting;
  Backtest backtest;
  user::State state;
  const user::Params params;

  FB_FN Running(const ReplayArgs& args, i64 window, i64 variant, AtHand* at_hand = nullptr)
      : setting{args, i32(window), i32(variant), args.scenarios[variant].queue_power, FB_GPU, at_hand},
        backtest(static_cast<Backtest*>(args.backtests)[setting.backtest()]),
        state(static_cast<user::State*>(args.states)[setting.backtest()]),
        params(static_cast<const user::Params*>(args.params)[variant]) {}

  FB_FN void run(const Row* tile, int count, i64 first) { backtest.run(setting, params, state, tile, count, first); }

  FB_FN void save() const {
    static_cast<Backtest*>(setting.args.backtests)[setting.backtest()] = backtest;
    static_cast<user::State*>(setting.args.states)[setting.backtest()] = state;
  }
};

// A block takes some variants of one window through its rows, a tile at a time.
#if FB_GPU

// The block is one warp, so it never waits for another. Each thread stages one row of a tile.
FB_FN void replay_block(const ReplayArgs& args, i64 window, i64 first, int lane, i64 begin, i64 end) {
  FB_SHARED Row tile[VARIANTS_PER_BLOCK];
  FB_SHARED AtHand at_hand[VARIANTS_PER_BLOCK];
  AtHand& own = at_hand[lane];
  Running running(args, window, fb::min(first + lane, args.variants - 1), &own);
  const Setting& setting = running.setting;
  own.scenario = args.scenarios[setting.variant];
  for (u32 at = 0; at < AtHand::PLACES; ++at) {
    own.messages[at] = setting.messages()[at];
    own.reports[at] = setting.reports()[at];
  }
  // A thread with no variant only stages rows, as one whose strategy has failed does.
  const bool spare = first + lane >= args.variants;
  if (spare) running.backtest.fault = 1;
  for (; begin < end; begin += VARIANTS_PER_BLOCK) {
    const int rows = int(fb::min<i64>(end - begin, VARIANTS_PER_BLOCK));
    if (lane < rows) tile[lane] = args.rows[begin + lane];
    fb::meet_warp();
    running.run(tile, rows, begin);
    fb::meet_warp();
  }
  if (spare) return;
  running.save();
  for (u32 at = 0; at < AtHand::PLACES; ++at) {
    setting.messages()[at] = own.messages[at];
    setting.reports()[at] = own.reports[at];
  }
}

#else

// All the variants pass over one tile before the next, so that it stays in the caches.
FB_FN void replay_block(const ReplayArgs& args, i64 window, i64 first, int, i64 begin, i64 end) {
  constexpr i64 TILE_ROWS = 1024;
  for (; begin < end; begin += TILE_ROWS) {
    for (i64 variant = first; variant < fb::min(first + VARIANTS_PER_BLOCK, args.variants); ++variant) {
      Running running(args, window, variant);
      running.run(args.rows + begin, int(fb::min(TILE_ROWS, end - begin)), begin);
      running.save();
    }
  }
}

#endif

FB_BLOCK_KERNEL(replay, ReplayArgs, VARIANTS_PER_BLOCK, MIN_BLOCKS) {
  const i64 blocks_per_window = (args.variants + VARIANTS_PER_BLOCK - 1) / VARIANTS_PER_BLOCK;
  const i64 job = args.block_order[block], window = job / blocks_per_window;
  const i64 begin = args.tape_offsets[window] + CARRIED, end = args.tape_offsets[window + 1];
  if (lane == 0) args.block_cycles[job] = -fb::cycles();
  replay_block(args, window, job % blocks_per_window * VARIANTS_PER_BLOCK, lane, begin, end);
  if (lane == 0) args.block_cycles[args.block_order[block]] += fb::cycles();
}

// Here `books` is the carried ones.
FB_KERNEL(close_backtests, ReplayArgs) {
  const Setting setting = setting_of(args, thread);
  static_cast<Backtest*>(args.backtests)[thread].close(setting, args.books + setting.window * CARRIED);
}
