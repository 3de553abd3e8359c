// The tiled product of dense matrices.
#pragma once

#include "constants.cuh"
#include "job.cuh"

// A tile's sums. The warps form rows of 4, and their patches interleave, so that a tile that is
// only partly filled keeps them all at work.
template <class T> struct TileSums {
  static constexpr u32 PITCH = panel_pitch<T>(TILE), WARP_ROWS = THREADS / WARP / 4;
  static constexpr u32 DOWN = TILE / PATCH / WARP_ROWS, ALONG = TILE / PATCH / 4;
  Patch<T> patches[DOWN * ALONG];

  static DEVICE u32 row(u32 i) { return (threadIdx.x / WARP / 4 + WARP_ROWS * i) * PATCH; }
  static DEVICE u32 column(u32 j) { return (threadIdx.x / WARP % 4 + 4 * j) * PATCH; }

  // How many of the warp's rows and columns of patches reach into a tile.
  static DEVICE u32 live_rows(u32 height) {
    return (height + WARP_ROWS * PATCH - 1 - row(0)) / (WARP_ROWS * PATCH);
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
#pragma unroll 2
    for (u32 step = 0; step < (depth + P::STEP - 1) / P::STEP; ++step) {
      typename P::Right y[COLUMNS];
#pragma unroll
      for (int j = 0; j < COLUMNS; ++j) y[j].load(right + 4 * PATCH * j, PITCH);
#pragma unroll
      for (int i = 0; i < ROWS; ++i) {
        typename P::Left x;
        x.load(left + WARP_ROWS * PATCH * i, PITCH);
#pragma unroll
        for (int j = 0; j < COLUMNS; ++j) patches[i * ALONG + j].add(x, y[j]);
      }
      left += P::STEP * PITCH, right += P::STEP * PITCH;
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
    pipeline<true>(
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
