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

// A block is VARIANTS_PER_BLOCK variants of one window. A GPU's threads read each row together,
// through the first-level cache, and never wait for each other. A CPU takes all those variants
// through one tile of rows after another, which its caches and branch predictor can hold.
constexpr i64 TILE_ROWS = FB_GPU ? fb::I64_MAX / 2 : 1024;

FB_BLOCK_KERNEL(replay, ReplayArgs, VARIANTS_PER_BLOCK, MIN_BLOCKS) {
  const i64 width = FB_GPU ? lanes : VARIANTS_PER_BLOCK;
  const i64 blocks_per_window = (args.variants + width - 1) / width;
  const i32 window = i32(block / blocks_per_window);
  const i64 first = block % blocks_per_window * width, last = fb::min(first + width, args.variants);
  const i64 end = args.tape_offsets[window + 1];
  for (i64 begin = args.tape_offsets[window] + CARRIED; begin < end; begin += TILE_ROWS) {
    for (i64 variant = first + lane; variant < last; variant += lanes) {
      const Setting setting = {args, window, i32(variant)};
      Backtest backtest = static_cast<Backtest*>(args.backtests)[setting.backtest()];
      if (backtest.fault) continue;
      user::State state = static_cast<user::State*>(args.states)[setting.backtest()];
      const user::Params params = static_cast<const user::Params*>(args.params)[variant];
      backtest.run(setting, params, state, begin, fb::min(begin + TILE_ROWS, end));
      static_cast<Backtest*>(args.backtests)[setting.backtest()] = backtest;
      static_cast<user::State*>(args.states)[setting.backtest()] = state;
      if (FB_GPU) return;
    }
  }
}

// Here `books` is the carried ones.
FB_KERNEL(close_backtests, ReplayArgs) {
  const Setting setting = setting_of(args, thread);
  static_cast<Backtest*>(args.backtests)[thread].close(setting, args.books + setting.window * CARRIED);
}
