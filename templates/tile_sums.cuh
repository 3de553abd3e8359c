// A block's tile of a product, whose factors lie in shared memory.
#pragma once

#include "constants.cuh"
#include "patch.cuh"

// A factor with one row for each step along the depth.
template <class T, u32 PITCH> struct Panel {
  static constexpr bool IS_TURNED = false;
  const T* cells;

  DEVICE Panel as_left(u32 first) const { return {cells + Patch<T>::left_place(PITCH) + first}; }
  DEVICE Panel as_right(u32 first) const { return {cells + Patch<T>::right_place(PITCH) + first}; }
  template <class F> DEVICE void load(F& factor, u32 at) const { factor.load(cells + at, PITCH); }
  DEVICE void advance(u32 steps) { cells += steps * Patch<T>::STEP * PITCH; }
};

// A factor whose rows run along the depth. It can only meet another such.
template <class T> struct TurnedPanel {
  static constexpr bool IS_TURNED = true;
  const T* cells;
  u32 pitch;

  DEVICE TurnedPanel from(u32 row) const {
    return {cells + row * pitch + Patch<T>::Left::turned_depth(), pitch};
  }
  DEVICE TurnedPanel as_left(u32 first) const { return from(Patch<T>::left_place(0) + first); }
  DEVICE TurnedPanel as_right(u32 first) const { return from(Patch<T>::right_place(0) + first); }
  template <class F> DEVICE void load(F& factor, u32 at) const {
    factor.load_turned(cells + at * pitch, pitch);
  }
  DEVICE void advance(u32 steps) { cells += steps * Patch<T>::STEP; }
};

// The warps' patches interleave, so that a tile that is only partly filled keeps them all at work.
// A tile of 2 x 2 patches is held by every warp, as a team of its own, and they take turns along
// the depth.
template <class T, u32 HEIGHT = TILE, u32 WIDTH = TILE> struct TileSums {
  static constexpr u32 TEAMS = WIDTH == 2 * PATCH ? THREADS / WARP : 1,
                       WARPS = THREADS / WARP / TEAMS;
  static constexpr u32 ALONG = 2, WARP_COLUMNS = WIDTH / PATCH / ALONG;
  static constexpr u32 WARP_ROWS = WARPS / WARP_COLUMNS, DOWN = HEIGHT / PATCH / WARP_ROWS;
  Patch<T> patches[DOWN * ALONG];

  static DEVICE u32 team() { return TEAMS > 1 ? threadIdx.x / WARP : 0; }
  static DEVICE u32 row(u32 i) {
    return ((TEAMS > 1 ? 0 : threadIdx.x / WARP / WARP_COLUMNS) + WARP_ROWS * i) * PATCH;
  }
  static DEVICE u32 column(u32 j) {
    return (threadIdx.x / WARP % WARP_COLUMNS + WARP_COLUMNS * j) * PATCH;
  }

  // How many of the warp's rows and columns of patches reach into a tile.
  static DEVICE u32 live_rows(u32 height) {
    return (height + WARP_ROWS * PATCH - 1 - row(0)) / (WARP_ROWS * PATCH);
  }
  static DEVICE u32 live_columns(u32 width) {
    return (width + WARP_COLUMNS * PATCH - 1 - column(0)) / (WARP_COLUMNS * PATCH);
  }

  template <class Left, class Right>
  DEVICE void add(Left left, Right right, u32 depth, u32 height, u32 width) {
    as_constant<1, ALONG>(live_columns(width), [&](auto columns) {
      as_constant<1, DOWN>(live_rows(height), [&](auto rows) {
        add<rows.VALUE, decltype(columns)::VALUE>(left.as_left(row(0)), right.as_right(column(0)),
                                                  depth);
      });
    });
  }

  template <int ROWS, int COLUMNS, class Left, class Right>
  DEVICE void add(Left left, Right right, u32 depth) {
    using P = Patch<T>;
    // Turned panels take more addresses, which leave a small tile no registers for a second step.
    left.advance(team()), right.advance(team());
#pragma unroll(Left::IS_TURNED&& DOWN <= 2 ? 1 : 2)
    for (u32 step = team(); step < (depth + P::STEP - 1) / P::STEP; step += TEAMS) {
      typename P::Right y[COLUMNS];
#pragma unroll
      for (int j = 0; j < COLUMNS; ++j) right.load(y[j], WARP_COLUMNS * PATCH * j);
#pragma unroll
      for (int i = 0; i < ROWS; ++i) {
        typename P::Left x;
        left.load(x, WARP_ROWS * PATCH * i);
#pragma unroll
        for (int j = 0; j < COLUMNS; ++j) patches[i * ALONG + j].add(x, y[j]);
      }
      left.advance(TEAMS), right.advance(TEAMS);
    }
  }

  // Adds the teams' sums up in the first, and returns whether this is it. `scratch` is shared
  // memory for half of them.
  DEVICE bool join_teams(Compute<T>* scratch) {
    constexpr int PER_PATCH = Patch<T>::ROWS * Patch<T>::COLUMNS, CELLS = DOWN * ALONG * PER_PATCH;
    const auto sum = [&](int i) -> auto& {
      return patches[i / PER_PATCH].sums[i % PER_PATCH / Patch<T>::COLUMNS][i % Patch<T>::COLUMNS];
    };
#pragma unroll 1
    for (u32 half = TEAMS / 2; half; half /= 2) {
      Compute<T>* const own = scratch + threadIdx.x % (half * WARP);
      if (team() >= half && team() < 2 * half) {
#pragma unroll
        for (int i = 0; i < CELLS; ++i) own[i * THREADS / 2] = sum(i);
      }
      __syncthreads();
      if (team() < half) {
#pragma unroll
        for (int i = 0; i < CELLS; ++i) sum(i) += own[i * THREADS / 2];
      }
      __syncthreads();
    }
    return team() == 0;
  }

  // Calls `visit(row, column, patch)` for each of the warp's patches that reaches into a tile.
  template <class Visit> DEVICE void for_each_patch(u32 height, u32 width, Visit visit) {
    drain(patches, live_rows(height) * ALONG, [&](u32 index, const Patch<T>& patch) {
      if (column(index % ALONG) < width) visit(row(index / ALONG), column(index % ALONG), patch);
    });
  }
};
