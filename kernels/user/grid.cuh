// Where a thread of a user's kernel believes that it is. These names hide the GPU's own.
#pragma once
#include "common/math.cuh"

namespace fb_user {

struct Triple {
  u32 x, y, z;
};

#if FB_GPU

__shared__ Triple blockIdx, gridDim;

FB_FN void enter_block(i64 block, i64 blocks) {
  if (threadIdx.x == 0) {
    blockIdx = {u32(block), 0, 0};
    gridDim = {u32(blocks), 1, 1};
  }
  fb::sync();
}

FB_FN void enter_thread(i64) {}

#else

constexpr Triple blockDim{FB_USER_BLOCK, 1, 1};
static __thread struct { Triple thread, block, grid; } position;

FB_FN void enter_block(i64 block, i64 blocks) {
  position = {{0, 0, 0}, {u32(block), 0, 0}, {u32(blocks), 1, 1}};
}

FB_FN void enter_thread(i64 thread) { position.thread.x = thread; }

#define threadIdx (::fb_user::position.thread)
#define blockIdx (::fb_user::position.block)
#define gridDim (::fb_user::position.grid)

#endif

// A row of a running kernel's array. Its neighbours read as missing, and writes to them are lost.
template <class T> struct Alone {
  T values[3];
  FB_FN explicit Alone(T value) : values{T(fb::nan()), value, T(fb::nan())} {}
  FB_FN T* row() { return values + 1; }
};

}  // namespace fb_user
