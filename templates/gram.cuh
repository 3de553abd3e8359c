// The tiles on the diagonal of x^T x, of which only the lower half is computed.
#pragma once

#include "constants.cuh"
#include "job.cuh"

// The patches on and below the diagonal of a tile, row by row. A team of warps holds them all, each
// member a consecutive share, and the teams take turns along the depth.
struct Triangle {
  static constexpr int MOST_PATCHES = 9;
  int side;

  DEVICE constexpr int patches() const { return side * (side + 1) / 2; }
  DEVICE constexpr int members() const {
    return patches() <= MOST_PATCHES ? 1 : patches() <= 2 * MOST_PATCHES ? 2 : 4;
  }
  DEVICE constexpr int teams() const { return THREADS / WARP / members(); }
  DEVICE constexpr int first(int member) const { return member * patches() / members(); }

  static DEVICE constexpr int row(int patch) {
    return (patch >= 1) + (patch >= 3) + (patch >= 6) + (patch >= 10) + (patch >= 15) +
           (patch >= 21) + (patch >= 28);
  }
  static DEVICE constexpr int column(int patch) { return patch - Triangle{row(patch)}.patches(); }
};

template <int SIDE, int MEMBER, class P, class T>
DEVICE void add_triangle(P (&patches)[Triangle::MOST_PATCHES], const T* panel, u32 depth) {
  constexpr Triangle TRIANGLE{SIDE};
  constexpr u32 PITCH = panel_pitch<T>(SIDE * PATCH);
  constexpr int FIRST = TRIANGLE.first(MEMBER), END = TRIANGLE.first(MEMBER + 1);
  const u32 team = threadIdx.x / WARP / TRIANGLE.members();
#pragma unroll 1
  for (u32 k = team * P::STEP; k < depth; k += TRIANGLE.teams() * P::STEP) {
    // The compiler drops the factors that go unused, and merges those that are the same.
    typename P::Left x[SIDE];
    typename P::Right y[SIDE];
#pragma unroll
    for (int i = 0; i < SIDE; ++i) {
      const T* cells = panel + k * PITCH + i * PATCH;
      x[i].load(cells + P::left_place(PITCH), PITCH);
      y[i].load(cells + P::right_place(PITCH), PITCH);
    }
#pragma unroll
    for (int i = FIRST; i < END; ++i) {
      patches[i - FIRST].add(x[Triangle::row(i)], y[Triangle::column(i)]);
    }
  }
}

// Each team leaves a part of its own. Where there is one tile, its last `y_width` columns are y's,
// and x's are its first `x_width`.
template <class T, class C>
DEVICE void multiply_diagonal(const Tiling& tiling, const Operand<T>& x, const Strides& x_strides,
                              u32 x_width, const Operand<T>& y, const Strides& y_strides,
                              u32 y_width, C* parts) {
  const Triangle triangle{int((tiling.width + PATCH - 1) / PATCH)};
  const u32 pitch = panel_pitch<T>(triangle.side * PATCH), warp = threadIdx.x / WARP;
  const u32 team = warp / triangle.members(), member = warp % triangle.members();
  T* const panels = launch_memory<T>();
  const auto panel = [&](u32 stage) { return panels + stage * tiling.stage_rows * pitch; };
#pragma unroll 1
  for (u64 number = blockIdx.x; number < tiling.jobs; number += gridDim.x) {
    const Job job(tiling, number);
    const TilePlace place(tiling, job.tile);
    const auto copy = job.copy_of(x, x_strides, place.column, min(place.width, x_width), pitch);
    Patch<T, C> patches[Triangle::MOST_PATCHES];
    pipeline<true>(
        job.steps(tiling),
        [&](int step, u32 stage) {
          job.fetch(tiling, step, copy, panel(stage));
          if (!y_width) return;
          job.copy_of(y, y_strides, 0, y_width, pitch)(panel(stage) + tiling.columns - y_width,
                                                       step * tiling.stage_rows,
                                                       job.rows(tiling, step));
        },
        [&](int step, u32 stage) {
          as_constant<1, TILE / PATCH>(triangle.side, [&](auto side) {
            constexpr int SIDE = side.VALUE;
            as_constant<0, Triangle{SIDE}.members() - 1>(member, [&](auto own) {
              add_triangle<SIDE, own.VALUE>(patches, panel(stage), job.rows(tiling, step));
            });
          });
        });

    const u32 first = triangle.first(member), part = job.stretch * triangle.teams() + team;
    drain(patches, triangle.first(member + 1) - first, [&](u32 index, const auto& patch) {
      const u32 i = Triangle::row(first + index), j = Triangle::column(first + index);
      job.keep(tiling, parts, part, i * PATCH, j * PATCH, patch);
    });
  }
}
