// CUDA C on both devices. The user's kernel becomes a function that our own kernel calls.
#pragma once
#include "user/functions.cuh"

namespace fb_user {
FB_FN f64 nan(const char*) { return fb::nan(); }
FB_FN f32 nanf(const char*) { return fb::nan(); }
}  // namespace fb_user

#undef __global__
#undef __launch_bounds__
#define __launch_bounds__(...)

#if FB_GPU
#define __global__ __device__ inline
#else
#define __global__ inline
#define __device__
#define __host__
#define __constant__ const
#define __forceinline__ inline
#define __noinline__
#define __ldg(address) (*(address))
#endif
