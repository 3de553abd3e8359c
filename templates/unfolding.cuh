// Copies the windows of images into a panel, with a row for each tap and a column for each
// position. A tap is one cell of a window in one channel.
//
// Neighbouring windows overlap. So a row may instead hold a stretch of the padded input once, and
// serve all the taps along the last axis, each shifted a little further.
#pragma once

#include "sliding.cuh"
#include "staging.cuh"

// Cells from a window's corner, in memory and along each axis.
struct alignas(16) Tap {
  u32 offset, steps[3];

  // Taps are numbered as a filter's cells are. Those past the last lie outside.
  static DEVICE Tap numbered(const Unfolding& unfolding, u32 number) {
    Tap tap{};
    const bool exists = number < unfolding.taps;
#pragma unroll
    for (int i = 2; i >= 0; --i) {
      const Axis& axis = unfolding.sliding.axes[i];
      tap.steps[i] = peel(axis.window, axis.by_window, number) * axis.dilation;
      tap.offset += tap.steps[i] * axis.step;
    }
    tap.offset += number * unfolding.channel_step;
    if (!exists) tap.steps[0] = -OUTSIDE;
    return tap;
  }
};

// The corner of a position's window. Offsets wrap around, and are right for cells that exist.
struct Corner {
  u32 offset, places[3];

  DEVICE Corner() {}

  DEVICE Corner(const Unfolding& unfolding, u32 group, u32 position) {
    const bool exists = position < unfolding.positions;
    offset = group * unfolding.group_step, places[0] = 0;
    const auto along = [&](int i) {
      const Axis& axis = unfolding.sliding.axes[i];
      places[i] = peel_output(axis, position) * axis.stride - axis.before;
      offset += places[i] * axis.step;
    };
    along(2);
    if (!unfolding.packed) along(1), along(0);
    offset += position * unfolding.sample_step;
    if (!exists) places[0] = -OUTSIDE;
  }
};

// Where a position's window starts, if the padded rows of the input are laid end to end.
DEVICE u32 window_start(const Shifting& shifting, u32 position) {
  return position * shifting.stride + divided(shifting.by_outputs, position) * shifting.gap;
}

// A thread's share of a panel. It keeps to one column, or to one packet of them.
template <class T> struct Unfolder {
  static constexpr u32 LANES = PACKET_BYTES / sizeof(T), BATCH = 4;
  const Unfolding& unfolding;
  const T* x;
  u32 column, first_row, row_step;

  DEVICE Unfolder(const Unfolding& unfolding, const T* x, u32 thread) : unfolding(unfolding), x(x) {
    column = peel(unfolding.abreast, unfolding.by_abreast, thread) * (unfolding.packed ? LANES : 1);
    first_row = thread < unfolding.turns ? thread * BATCH : OUTSIDE,
    row_step = unfolding.turns * BATCH;
  }

  // The taps and the panel go on to a multiple of BATCH rows. What lies outside is copied as 0.
  DEVICE void operator()(const Corner& corner, const Tap* taps, u32 rows, T* to, u32 pitch) const {
    if (unfolding.packed) {
      copy<LANES>(corner, taps, rows, to, pitch);
    } else {
      copy<1>(corner, taps, rows, to, pitch);
    }
  }

  template <int N>
  DEVICE void copy(const Corner& corner, const Tap* taps, u32 rows, T* to, u32 pitch) const {
    to += first_row * pitch + column;
#pragma unroll 1
    for (u32 row = first_row; row < rows; row += row_step, to += row_step * pitch) {
      Tap batch[BATCH];
#pragma unroll
      for (u32 i = 0; i < BATCH; ++i) batch[i] = (taps + row)[i];
#pragma unroll
      for (u32 i = 0; i < BATCH; ++i) {
        bool inside = true;
        // Packets have one axis and windows of one cell, so only the mark of OUTSIDE counts.
#pragma unroll
        for (int axis = 0; axis < (N > 1 ? 1 : 3); ++axis) {
          inside &= corner.places[axis] + batch[i].steps[axis] < unfolding.sliding.axes[axis].size;
        }
        copy_ahead<N>(to + i * pitch, u64(x + int(corner.offset + batch[i].offset)), inside);
      }
    }
  }
};
