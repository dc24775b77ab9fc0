// The entry point of each indicator along many series.
#include "features/flow.cuh"
#include "features/rolling.cuh"
#include "features/smoothed.cuh"

using namespace features;

FB_BLOCK_KERNEL(ewm, SeriesArgs, LANES, 1) { run_series<Ewm>(block, lane, lanes, args); }
FB_BLOCK_KERNEL(ema, SeriesArgs, LANES, 1) { run_series<Ema>(block, lane, lanes, args); }
FB_BLOCK_KERNEL(macd, SeriesArgs, LANES, 1) { run_series<Macd>(block, lane, lanes, args); }
FB_BLOCK_KERNEL(rsi, SeriesArgs, LANES, 1) { run_series<Rsi>(block, lane, lanes, args); }
FB_BLOCK_KERNEL(atr, SeriesArgs, LANES, 1) { run_series<Atr>(block, lane, lanes, args); }
FB_BLOCK_KERNEL(adx, SeriesArgs, LANES, 1) { run_series<Adx>(block, lane, lanes, args); }
FB_BLOCK_KERNEL(cusum, SeriesArgs, LANES, 1) { run_series<Cusum>(block, lane, lanes, args); }
FB_BLOCK_KERNEL(rolling_sum, SeriesArgs, LANES, 1) { run_series<RollingTotal<false>>(block, lane, lanes, args); }
FB_BLOCK_KERNEL(rolling_mean, SeriesArgs, LANES, 1) { run_series<RollingTotal<true>>(block, lane, lanes, args); }
FB_BLOCK_KERNEL(rolling_var, SeriesArgs, LANES, 1) { run_series<RollingSpread<false>>(block, lane, lanes, args); }
FB_BLOCK_KERNEL(rolling_std, SeriesArgs, LANES, 1) { run_series<RollingSpread<true>>(block, lane, lanes, args); }
FB_BLOCK_KERNEL(rolling_min, SeriesArgs, LANES, 1) { run_series<RollingExtreme<-1>>(block, lane, lanes, args); }
FB_BLOCK_KERNEL(rolling_max, SeriesArgs, LANES, 1) { run_series<RollingExtreme<1>>(block, lane, lanes, args); }
FB_BLOCK_KERNEL(bollinger, SeriesArgs, LANES, 1) { run_series<Bollinger>(block, lane, lanes, args); }
FB_BLOCK_KERNEL(zscore, SeriesArgs, LANES, 1) { run_series<Zscore>(block, lane, lanes, args); }
FB_BLOCK_KERNEL(lag, SeriesArgs, LANES, 1) { run_series<Lagged<Against::NOTHING>>(block, lane, lanes, args); }
FB_BLOCK_KERNEL(change, SeriesArgs, LANES, 1) { run_series<Lagged<Against::DIFFERENCE>>(block, lane, lanes, args); }
FB_BLOCK_KERNEL(returns, SeriesArgs, LANES, 1) { run_series<Lagged<Against::RATIO>>(block, lane, lanes, args); }
FB_BLOCK_KERNEL(trade_imbalance, SeriesArgs, LANES, 1) { run_series<TradeImbalance>(block, lane, lanes, args); }
FB_BLOCK_KERNEL(vpin, SeriesArgs, LANES, 1) { run_series<Vpin>(block, lane, lanes, args); }
FB_BLOCK_KERNEL(kyle_lambda, SeriesArgs, LANES, 1) { run_series<KyleLambda>(block, lane, lanes, args); }
