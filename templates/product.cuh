// The tiled product of dense matrices.
#pragma once

#include "job.cuh"
#include "tile_sums.cuh"

// out = alpha * left^T right. The rows of both factors run along the depth.
template <class T>
DEVICE void multiply_tiles(const Tiling& tiling, const Operand<T>& left,
                           const Strides& left_strides, const Operand<T>& right,
                           const Strides& right_strides, Compute<T>* parts,
                           const Operand<Compute<T>>& alpha, u32 accumulate, const Operand<T>& out,
                           const Strides& out_strides) {
  constexpr u32 PITCH = panel_pitch<T>(TILE);
  const u32 panel_cells = tiling.stage_rows * PITCH;
  T* const panels = launch_memory<T>();
  const auto panel = [&](u32 stage, u32 side) { return panels + (2 * stage + side) * panel_cells; };
#pragma unroll 1
  for (u64 number = blockIdx.x; number < tiling.jobs; number += gridDim.x) {
    const Job job(tiling, number);
    const TilePlace place(tiling, job.tile);
    const auto copy_left = job.copy_of(left, left_strides, place.row, place.height, PITCH);
    const auto copy_right = job.copy_of(right, right_strides, place.column, place.width, PITCH);
    TileSums<T> sums;
    pipeline<true>(
        job.steps(tiling),
        [&](int step, u32 stage) {
          job.fetch(tiling, step, copy_left, panel(stage, 0));
          job.fetch(tiling, step, copy_right, panel(stage, 1));
        },
        [&](int step, u32 stage) {
          sums.add(Panel<T, PITCH>{panel(stage, 0)}, Panel<T, PITCH>{panel(stage, 1)},
                   job.rows(tiling, step), place.height, place.width);
        });

    const Outcome<T> outcome(out.locate(job.layer), out_strides, alpha, accumulate);
    const bool in_packets = out_strides.access == ACCESS_PACKETS && tiling.cover == COVER_ALL;
    sums.for_each_patch(place.height, place.width, [&](u32 i, u32 j, const Patch<T>& patch) {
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
