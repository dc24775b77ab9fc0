// OpenCL C, in terms of CUDA C.
#pragma once
#include "user/cuda.cuh"

namespace fb_user {

using uchar = u8;
using ushort = u16;
using uint = u32;
using ulong = u64;

FB_FN uint get_work_dim() { return 1; }
FB_FN size_t get_local_id(uint axis) { return axis ? 0 : threadIdx.x; }
FB_FN size_t get_local_size(uint axis) { return axis ? 1 : blockDim.x; }
FB_FN size_t get_group_id(uint axis) { return axis ? 0 : blockIdx.x; }
FB_FN size_t get_num_groups(uint axis) { return axis ? 1 : gridDim.x; }
FB_FN size_t get_global_size(uint axis) { return get_num_groups(axis) * get_local_size(axis); }
FB_FN size_t get_global_offset(uint) { return 0; }
FB_FN size_t get_global_id(uint axis) {
  return get_group_id(axis) * get_local_size(axis) + get_local_id(axis);
}

template <class T, class Bound> FB_FN T clamp(T x, Bound low, Bound high) {
  return min(max(x, low), high);
}
template <class T, class Share> FB_FN T mix(T x, T y, Share a) { return x + (y - x) * a; }
template <class T> FB_FN T sign(T x) { return (x > 0) - (x < 0); }
template <class A, class B, class C> FB_FN auto mad(A a, B b, C c) { return a * b + c; }
template <class T, class Flag> FB_FN T select(T a, T b, Flag flag) { return flag ? b : a; }
template <class T> FB_FN T pown(T x, int exponent) { return pow(x, exponent); }

enum { CLK_LOCAL_MEM_FENCE = 1, CLK_GLOBAL_MEM_FENCE = 2 };
#if FB_GPU
FB_FN void barrier(int) { fb::sync(); }
FB_FN void work_group_barrier(int) { fb::sync(); }
#endif

}  // namespace fb_user

#define native_exp exp
#define native_log log
#define native_sqrt sqrt
#define native_sin sin
#define native_cos cos
#define convert_int(x) int(x)
#define convert_long(x) long(x)
#define convert_float(x) float(x)
#define convert_double(x) double(x)
#define M_PI_F float(M_PI)

#define __kernel __global__
#define __global
#define __private
#define __constant const
#define __local __shared__
#define kernel __kernel
#define global __global
#define private __private
#define constant __constant
#define local __local
#define restrict __restrict__
