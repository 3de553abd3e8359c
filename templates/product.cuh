// The tiled product of dense matrices, and the tiles on the diagonal of a Gram matrix.
#pragma once

#include "constants.cuh"
#include "patch.cuh"
#include "tiling.cuh"

// A block's share: one tile, over one stretch of the depth. Blocks that run together take the same
// stretch, so they meet in the cache.
struct Job {
  u32 tile, layer, stretch;
  i64 first, depth;

  DEVICE Job(const Tiling& tiling, u64 number) {
    const u32 tiles = tiling.tiles * tiling.layers;
    stretch = u32(number / tiles), tile = u32(number - u64(stretch) * tiles);
    layer = tile / tiling.tiles, tile -= layer * tiling.tiles;
    first = stretch * tiling.stretch, depth = min(tiling.depth - first, tiling.stretch);
  }

  DEVICE int steps(const Tiling& tiling) const {
    return int((depth + tiling.stage_rows - 1) >> __popc(tiling.stage_rows - 1));
  }

  DEVICE u32 rows(const Tiling& tiling, int step) const {
    return u32(min(depth - i64(step) * tiling.stage_rows, i64(tiling.stage_rows)));
  }

  // Stages the step's rows of a factor, whose first row is at `origin`.
  template <class T>
  DEVICE void fetch(const Tiling& tiling, int step, const PanelCopy<T>& copy, u64 origin, T* panel,
                    u32 pitch) const {
    const u32 live = rows(tiling, step);
    const u64 from = origin + (first + i64(step) * tiling.stage_rows) * copy.strides.row;
    copy(panel, pitch, from, live, Patch<T>::whole_steps(live));
  }

  // Keeps a patch whose corner is cell (i, j) of the tile, for `add_parts`.
  template <class T>
  DEVICE void keep(const Tiling& tiling, Compute<T>* parts, u32 part, u32 i, u32 j,
                   const Patch<T>& patch) const {
    using Cells = Run<Compute<T>, Patch<T>::COLUMNS>;
    const u64 line = u64(layer * tiling.tiles + tile) * tiling.height;
    j += patch.column();
#pragma unroll
    for (int r = 0; r < patch.ROWS; ++r) {
      const u32 row = i + patch.row() + r;
      if (row >= tiling.height || j >= tiling.width) continue;
      Cells cells;
#pragma unroll
      for (int c = 0; c < patch.COLUMNS; ++c) cells.cells[c] = Compute<T>(patch.sums[r][c]);
      *reinterpret_cast<Cells*>(parts + part * part_cells(tiling) + (line + row) * tiling.width +
                                j) = cells;
    }
  }
};

// A tile's sums. The warps form 2 rows of 4, and their patches interleave, so that a tile that is
// only partly filled keeps them all at work.
template <class T> struct TileSums {
  static constexpr u32 PITCH = panel_pitch<T>(TILE), DOWN = TILE / PATCH / 2,
                       ALONG = TILE / PATCH / 4;
  Patch<T> patches[DOWN * ALONG];

  static DEVICE u32 row(u32 i) { return (threadIdx.x / WARP / 4 + 2 * i) * PATCH; }
  static DEVICE u32 column(u32 j) { return (threadIdx.x / WARP % 4 + 4 * j) * PATCH; }

  // How many of the warp's rows of patches reach into a tile.
  static DEVICE u32 live_rows(u32 height, u32 width) {
    return column(0) < width ? (height + 2 * PATCH - 1 - row(0)) / (2 * PATCH) : 0;
  }

  DEVICE void add(const T* left, const T* right, u32 depth, u32 live) {
    using P = Patch<T>;
    left += P::left_place(PITCH) + row(0), right += P::right_place(PITCH) + column(0);
    as_constant<1, DOWN>(live, [&](auto rows) {
#pragma unroll 2
      for (u32 k = 0; k < depth; k += P::STEP) {
        typename P::Right y[ALONG];
#pragma unroll
        for (int j = 0; j < ALONG; ++j) {
          y[j] = P::template load<typename P::Right>(right + k * PITCH + 4 * PATCH * j);
        }
#pragma unroll
        for (int i = 0; i < rows.VALUE; ++i) {
          const auto x = P::template load<typename P::Left>(left + k * PITCH + 2 * PATCH * i);
#pragma unroll
          for (int j = 0; j < ALONG; ++j) patches[i * ALONG + j].add(x, y[j]);
        }
      }
    });
  }
};

// out = alpha * left^T right. The rows of both factors run along the depth.
template <class T>
DEVICE void multiply_tiles(const Tiling& tiling, const Operand<T>& left,
                           const Strides& left_strides, const Operand<T>& right,
                           const Strides& right_strides, Compute<T>* parts,
                           const Operand<Compute<T>>& alpha, u32 accumulate, const Operand<T>& out,
                           const Strides& out_strides) {
  using Sums = TileSums<T>;
  const u32 panel_cells = tiling.stage_rows * Sums::PITCH;
  const auto panel = [&](u32 stage, u32 side) {
    return launch_memory<T>() + (2 * stage + side) * panel_cells;
  };
#pragma unroll 1
  for (u64 number = blockIdx.x; number < tiling.jobs; number += gridDim.x) {
    const Job job(tiling, number);
    const TilePlace place(tiling, job.tile);
    const PanelCopy<T> copy_left(left_strides, place.height),
        copy_right(right_strides, place.width);
    const u64 left_origin = left.locate(job.layer) + place.row * left_strides.column;
    const u64 right_origin = right.locate(job.layer) + place.column * right_strides.column;
    const u32 live = Sums::live_rows(place.height, place.width);
    Sums sums;
    pipeline(
        job.steps(tiling),
        [&](int step, u32 stage) {
          job.fetch(tiling, step, copy_left, left_origin, panel(stage, 0), Sums::PITCH);
          job.fetch(tiling, step, copy_right, right_origin, panel(stage, 1), Sums::PITCH);
        },
        [&](int step, u32 stage) {
          sums.add(panel(stage, 0), panel(stage, 1), job.rows(tiling, step), live);
        });

    const Outcome<T> outcome(out.locate(job.layer), out_strides, alpha, accumulate);
    drain(sums.patches, live * Sums::ALONG, [&](u32 index, const Patch<T>& patch) {
      const u32 i = Sums::row(index / Sums::ALONG), j = Sums::column(index % Sums::ALONG);
      if (j >= place.width) return;
      if (parts) return job.keep(tiling, parts, job.stretch, i, j, patch);
#pragma unroll
      for (int cell = 0; cell < patch.ROWS * patch.COLUMNS; ++cell) {
        const int r = cell / patch.COLUMNS, c = cell % patch.COLUMNS;
        place.put(tiling, outcome, i + patch.row() + r, j + patch.column() + c, patch.sums[r][c]);
      }
    });
  }
}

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

template <int SIDE, int MEMBER, class T>
DEVICE void add_triangle(Patch<T> (&patches)[Triangle::MOST_PATCHES], const T* panel, u32 depth) {
  using P = Patch<T>;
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
      x[i] = P::template load<typename P::Left>(cells + P::left_place(PITCH));
      y[i] = P::template load<typename P::Right>(cells + P::right_place(PITCH));
    }
#pragma unroll
    for (int i = FIRST; i < END; ++i) {
      patches[i - FIRST].add(x[Triangle::row(i)], y[Triangle::column(i)]);
    }
  }
}

// Each team leaves a part of its own.
template <class T>
DEVICE void multiply_diagonal(const Tiling& tiling, const Operand<T>& x, const Strides& strides,
                              Compute<T>* parts) {
  const Triangle triangle{int((tiling.width + PATCH - 1) / PATCH)};
  const u32 pitch = panel_pitch<T>(triangle.side * PATCH), warp = threadIdx.x / WARP;
  const u32 team = warp / triangle.members(), member = warp % triangle.members();
  const auto panel = [&](u32 stage) {
    return launch_memory<T>() + stage * tiling.stage_rows * pitch;
  };
#pragma unroll 1
  for (u64 number = blockIdx.x; number < tiling.jobs; number += gridDim.x) {
    const Job job(tiling, number);
    const TilePlace place(tiling, job.tile);
    const PanelCopy<T> copy(strides, place.width);
    const u64 origin = x.source + place.column * strides.column;
    Patch<T> patches[Triangle::MOST_PATCHES];
    pipeline(
        job.steps(tiling),
        [&](int step, u32 stage) { job.fetch(tiling, step, copy, origin, panel(stage), pitch); },
        [&](int step, u32 stage) {
          as_constant<1, TILE / PATCH>(triangle.side, [&](auto side) {
            constexpr int SIDE = side.VALUE;
            as_constant<0, Triangle{SIDE}.members() - 1>(member, [&](auto own) {
              add_triangle<SIDE, own.VALUE>(patches, panel(stage), job.rows(tiling, step));
            });
          });
        });

    const u32 first = triangle.first(member), part = job.stretch * triangle.teams() + team;
    drain(patches, triangle.first(member + 1) - first, [&](u32 index, const Patch<T>& patch) {
      const u32 i = Triangle::row(first + index), j = Triangle::column(first + index);
      job.keep(tiling, parts, part, i * PATCH, j * PATCH, patch);
    });
  }
}
