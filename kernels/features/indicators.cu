// One indicator along many series. INDICATOR names its struct; each is compiled on first use.
#include "features/flow.cuh"
#include "features/rolling.cuh"
#include "features/smoothed.cuh"

#ifndef INDICATOR
#define INDICATOR Ewm
#endif

using namespace features;

FB_BLOCK_KERNEL(indicator, SeriesArgs, LANES, 1) {
  run_series<INDICATOR>(block, lane, lanes, reinterpret_cast<f64*>(scratch), args);
}
