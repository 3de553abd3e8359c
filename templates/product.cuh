// The tiled product of dense matrices, and the tiles on the diagonal of a Gram matrix.
#pragma once

#include "constants.cuh"
#include "patch.cuh"
#include "pipeline.cuh"
#include "tiling.cuh"

// A block's share: one tile, over one stretch of the depth. Blocks that run together take the same
// stretch, so they meet in the cache.
struct Job {
  u32 tile, layer, stretch;
  i64 first;
  u32 depth;

  DEVICE Job(const Tiling& tiling, u64 number) {
    const u32 tiles = tiling.tiles * tiling.layers;
    stretch = u32(number / tiles), tile = u32(number - u64(stretch) * tiles);
    layer = tile / tiling.tiles, tile -= layer * tiling.tiles;
    first = stretch * tiling.stretch, depth = u32(min(tiling.depth - first, tiling.stretch));
  }

  DEVICE int steps(const Tiling& tiling) const {
    return (depth + tiling.stage_rows - 1) / tiling.stage_rows;
  }

  DEVICE u32 rows(const Tiling& tiling, int step) const {
    return min(depth - step * tiling.stage_rows, tiling.stage_rows);
  }

  // The copy of some columns of a factor, over this job's stretch.
  template <class T>
  DEVICE PanelCopy<T> copy_of(const Operand<T>& x, const Strides& strides, i64 column, u32 width,
                              u32 pitch) const {
    return {x.locate(layer) + first * strides.row + column * strides.column, strides, width, pitch};
  }

  template <class T>
  DEVICE void fetch(const Tiling& tiling, int step, const PanelCopy<T>& copy, T* panel) const {
    const u32 live = rows(tiling, step);
    if (live % Patch<T>::CHUNK) {
      // A patch takes whole steps, so the last is filled up with zeros.
      const u32 end = (live / Patch<T>::CHUNK + 1) * Patch<T>::CHUNK * copy.pitch;
#pragma unroll 1
      for (u32 i = live * copy.pitch + threadIdx.x; i < end; i += THREADS) panel[i] = T(0.0f);
    }
    copy(panel, step * tiling.stage_rows, live);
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

  // How many of the warp's rows and columns of patches reach into a tile.
  static DEVICE u32 live_rows(u32 height) {
    return (height + 2 * PATCH - 1 - row(0)) / (2 * PATCH);
  }
  static DEVICE u32 live_columns(u32 width) {
    return (width + 4 * PATCH - 1 - column(0)) / (4 * PATCH);
  }

  DEVICE void add(const T* left, const T* right, u32 depth, u32 height, u32 width) {
    as_constant<1, ALONG>(live_columns(width), [&](auto columns) {
      as_constant<1, DOWN>(live_rows(height), [&](auto rows) {
        add<rows.VALUE, decltype(columns)::VALUE>(left, right, depth);
      });
    });
  }

  template <int ROWS, int COLUMNS> DEVICE void add(const T* left, const T* right, u32 depth) {
    using P = Patch<T>;
    left += P::left_place(PITCH) + row(0), right += P::right_place(PITCH) + column(0);
#pragma unroll 1
    for (int rest = depth; rest > 0; rest -= P::CHUNK) {
#pragma unroll
      for (u32 k = 0; k < P::CHUNK; k += P::STEP) {
        typename P::Right y[COLUMNS];
#pragma unroll
        for (int j = 0; j < COLUMNS; ++j) y[j].load(right + k * PITCH + 4 * PATCH * j, PITCH);
#pragma unroll
        for (int i = 0; i < ROWS; ++i) {
          typename P::Left x;
          x.load(left + k * PITCH + 2 * PATCH * i, PITCH);
#pragma unroll
          for (int j = 0; j < COLUMNS; ++j) patches[i * ALONG + j].add(x, y[j]);
        }
      }
      left += P::CHUNK * PITCH, right += P::CHUNK * PITCH;
    }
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
  T* const panels = launch_memory<T>();
  const auto panel = [&](u32 stage, u32 side) { return panels + (2 * stage + side) * panel_cells; };
#pragma unroll 1
  for (u64 number = blockIdx.x; number < tiling.jobs; number += gridDim.x) {
    const Job job(tiling, number);
    const TilePlace place(tiling, job.tile);
    const auto copy_left = job.copy_of(left, left_strides, place.row, place.height, Sums::PITCH);
    const auto copy_right =
        job.copy_of(right, right_strides, place.column, place.width, Sums::PITCH);
    Sums sums;
    pipeline(
        job.steps(tiling),
        [&](int step, u32 stage) {
          job.fetch(tiling, step, copy_left, panel(stage, 0));
          job.fetch(tiling, step, copy_right, panel(stage, 1));
        },
        [&](int step, u32 stage) {
          sums.add(panel(stage, 0), panel(stage, 1), job.rows(tiling, step), place.height,
                   place.width);
        });

    const Outcome<T> outcome(out.locate(job.layer), out_strides, alpha, accumulate);
    const bool in_packets = out_strides.access == ACCESS_PACKETS && tiling.cover == COVER_ALL;
    drain(sums.patches, Sums::live_rows(place.height) * Sums::ALONG,
          [&](u32 index, const Patch<T>& patch) {
            const u32 i = Sums::row(index / Sums::ALONG), j = Sums::column(index % Sums::ALONG);
            if (j >= place.width) return;
            if (parts) return job.keep(tiling, parts, job.stretch, i, j, patch);
#pragma unroll
            for (int r = 0; r < patch.ROWS; ++r) {
              const u32 row = i + patch.row() + r, column = j + patch.column();
              if (in_packets && place.takes(tiling, row, column + patch.COLUMNS - 1)) {
                outcome.put_packet(place.row + row, place.column + column, patch.sums[r]);
                continue;
              }
#pragma unroll
              for (int c = 0; c < patch.COLUMNS; ++c) {
                place.put(tiling, outcome, row, column + c, patch.sums[r][c]);
              }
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
      x[i].load(cells + P::left_place(PITCH), PITCH);
      y[i].load(cells + P::right_place(PITCH), PITCH);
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
  T* const panels = launch_memory<T>();
  const auto panel = [&](u32 stage) { return panels + stage * tiling.stage_rows * pitch; };
#pragma unroll 1
  for (u64 number = blockIdx.x; number < tiling.jobs; number += gridDim.x) {
    const Job job(tiling, number);
    const TilePlace place(tiling, job.tile);
    const auto copy = job.copy_of(x, strides, place.column, place.width, pitch);
    Patch<T> patches[Triangle::MOST_PATCHES];
    pipeline(
        job.steps(tiling),
        [&](int step, u32 stage) { job.fetch(tiling, step, copy, panel(stage)); },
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
