// What a block of a tiled product has to do.
#pragma once

#include "patch.cuh"
#include "tiling.cuh"

// A block's share: one tile, over one stretch of the depth. Blocks that run together take the same
// stretch, so they meet in the cache.
struct Job {
  u32 tile, layer, stretch;
  i64 first;
  u32 depth;

  Job() = default;
  DEVICE Job(const Tiling& tiling, u64 number) {
    const u32 tiles = tiling.tiles * tiling.layers;
    stretch = plain_quotient(number, tiles), tile = u32(number - u64(stretch) * tiles);
    layer = plain_quotient(tile, tiling.tiles), tile -= layer * tiling.tiles;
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
    if (live % Patch<T>::STEP) {
      // A patch takes whole steps, so the last is filled up with zeros.
      const u32 end = (live / Patch<T>::STEP + 1) * Patch<T>::STEP * copy.pitch;
#pragma unroll 1
      for (u32 i = live * copy.pitch + threadIdx.x; i < end; i += THREADS) panel[i] = T(0.0f);
    }
    copy(panel, step * tiling.stage_rows, live);
  }

  // Where one part of cell (i, j) of the tile waits for `sum_parts`.
  template <class C>
  DEVICE C* part_cell(const Tiling& tiling, C* parts, u32 part, u32 i, u32 j) const {
    const u64 line = u64(layer * tiling.tiles + tile) * tiling.height + i;
    return parts + part * part_cells(tiling) + line * tiling.width + j;
  }

  // Keeps a patch whose corner is cell (i, j) of the tile, for `add_parts`.
  template <class C, class P>
  DEVICE void keep(const Tiling& tiling, C* parts, u32 part, u32 i, u32 j, const P& patch) const {
    using Cells = Run<C, P::COLUMNS>;
    j += patch.column();
#pragma unroll
    for (int r = 0; r < patch.ROWS; ++r) {
      const u32 row = i + patch.row() + r;
      if (row >= tiling.height || j >= tiling.width) continue;
      Cells cells;
#pragma unroll
      for (int c = 0; c < patch.COLUMNS; ++c) cells.cells[c] = C(patch.sums[r][c]);
      *reinterpret_cast<Cells*>(part_cell(tiling, parts, part, row, j)) = cells;
    }
  }
};
