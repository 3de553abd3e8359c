// Copies the windows of images into a panel, with a row for each tap and a column for each
// position. A tap is one cell of a window in one channel.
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

  DEVICE Corner(const Unfolding& unfolding, u32 group, u32 position, bool live) {
    offset = group * unfolding.group_step;
#pragma unroll
    for (int i = 2; i >= 0; --i) {
      const Axis& axis = unfolding.sliding.axes[i];
      places[i] = peel_output(axis, position) * axis.stride - axis.before;
      offset += places[i] * axis.step;
    }
    offset += position * unfolding.sample_step;
    if (!live) places[0] = -OUTSIDE;
  }
};

// A thread's share of a panel whose rows have 2^bits columns or fewer. It keeps to one position, or
// to one packet of them.
template <class T> struct Unfolder {
  static constexpr u32 LANES = PACKET_BYTES / sizeof(T), BATCH = 4;
  const Unfolding& unfolding;
  const T* x;
  u32 column, first_row, row_step;

  DEVICE Unfolder(const Unfolding& unfolding, const T* x, u32 bits) : unfolding(unfolding), x(x) {
    const u32 lanes = unfolding.packed ? LANES : 1, cell = threadIdx.x * lanes;
    column = cell & ((1 << bits) - 1), first_row = (cell >> bits) * BATCH;
    row_step = max(THREADS * lanes >> bits, 1u) * BATCH;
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
        // Packets have windows of one cell, so only the first axis can mark them as outside.
#pragma unroll
        for (int axis = 0; axis < (N > 1 ? 1 : 3); ++axis) {
          inside &= corner.places[axis] + batch[i].steps[axis] < unfolding.sliding.axes[axis].size;
        }
        copy_ahead<N>(to + i * pitch, u64(x + int(corner.offset + batch[i].offset)), inside);
      }
    }
  }
};
