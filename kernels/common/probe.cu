// Run before a back end is trusted. A fused multiply-add would change the answer.
#include "common/math.cuh"

struct ProbeArgs {
  const f64* x;
  f64* out;
};

FB_KERNEL(probe, ProbeArgs) { args.out[thread] = args.x[thread] * args.x[thread] - 1.0; }
