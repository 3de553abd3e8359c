// Copies the windows of images into a panel, with a row for each tap and a column for each
// position. A tap is one cell of a window in one channel.
#pragma once

#include "sliding.cuh"
#include "staging.cuh"

// Cells from a window's corner, in memory and along each axis.
struct alignas(16) Tap {
  int offset, steps[3];
};

// One thread's position, or packet of them. What lies outside the images is copied as 0.
template <class T> struct Unfolder {
  static constexpr u32 LANES = PACKET_BYTES / sizeof(T);
  const Unfolding& unfolding;
  const T* origin;
  int corner[3];

  DEVICE Unfolder(const Unfolding& unfolding, const Operand<T>& x, u32 group, u32 position,
                  bool live)
      : unfolding(unfolding) {
    origin = reinterpret_cast<const T*>(x.locate(position) + group * unfolding.group_stride);
#pragma unroll
    for (int i = 2; i >= 0; --i) {
      const Axis& axis = unfolding.sliding.axes[i];
      corner[i] = int(peel_output(axis, position) * axis.stride) - axis.before;
    }
    if (!live) corner[0] = -OUTSIDE;
  }

  // The power of two of the positions that a thread takes.
  static DEVICE u32 lane_bits(const Unfolding& unfolding) {
    return unfolding.packed ? __popc(LANES - 1) : 0;
  }

  // Copies every `step`-th tap from `first` on. `to` is the thread's column of the panel.
  DEVICE void operator()(T* to, u32 pitch, const Tap* taps, u32 first, u32 step, u32 end) const {
    if (unfolding.packed) {
      copy<LANES>(to, pitch, taps, first, step, end);
    } else {
      copy<1>(to, pitch, taps, first, step, end);
    }
  }

  template <int N>
  DEVICE void copy(T* to, u32 pitch, const Tap* taps, u32 first, u32 step, u32 end) const {
    constexpr u32 BATCH = N == 1 ? 4 : 2;
    to += first * pitch;
#pragma unroll 1
    for (u32 row = first; row < end; row += BATCH * step) {
      Tap batch[BATCH];
#pragma unroll
      for (u32 i = 0; i < BATCH; ++i) batch[i] = taps[min(row + i * step, end - 1)];
#pragma unroll
      for (u32 i = 0; i < BATCH; ++i) {
        bool inside = true;
#pragma unroll
        for (int axis = 0; axis < 3; ++axis) {
          inside &= u32(corner[axis] + batch[i].steps[axis]) < unfolding.sliding.axes[axis].size;
        }
        if (i == 0 || row + i * step < end)
          copy_ahead<N>(to, u64(origin + batch[i].offset), inside);
        to += step * pitch;
      }
    }
  }
};
