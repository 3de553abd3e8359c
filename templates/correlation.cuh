// The gradient of a convolution's filters, as a tiled product: filters by taps, with the positions
// as the depth and the groups as the stack.
#pragma once

#include "job.cuh"
#include "tile_sums.cuh"
#include "unfolding.cuh"

// A turned right factor whose rows each serve all shifts.
template <class T, class Sums> struct ShiftedTaps {
  using P = Patch<T>;
  static constexpr int CELLS = P::Right::NEIGHBOURS, LAYERS = P::Right::DEPTH;
  const Shifting& shifting;
  const T* cells;
  u32 position, places[Sums::ALONG][CELLS];

  DEVICE ShiftedTaps(const Shifting& shifting, const TilePlace& tile) : shifting(shifting) {
    const u32 first = tile.column, top = divided(shifting.by_shifts, first);
#pragma unroll
    for (int i = 0; i < Sums::ALONG * CELLS; ++i) {
      u32 tap =
          first + min(Sums::column(i / CELLS) + P::right_place(0) + i % CELLS, tile.width - 1);
      const u32 shift = peel(shifting.shifts, shifting.by_shifts, tap);
      places[i / CELLS][i % CELLS] =
          ((tap - top) * shifting.pitch + shift * shifting.dilation) * sizeof(T);
    }
  }

  // For a panel whose first position is `first`.
  DEVICE ShiftedTaps on(const T* panel, u32 first) const {
    ShiftedTaps placed = *this;
    placed.cells = panel - window_start(shifting, first),
    placed.position = first + P::Right::turned_depth();
    return placed;
  }

  DEVICE ShiftedTaps as_right(u32) const { return *this; }
  DEVICE void load(typename P::Right& factor, u32 at) const {
#pragma unroll
    for (int layer = 0; layer < LAYERS; ++layer) {
      const T* window = cells + window_start(shifting, position + layer * P::Right::TURNED_LAYER);
#pragma unroll
      for (int i = 0; i < CELLS; ++i) {
        const u32 bytes = places[at / (Sums::WARP_COLUMNS * PATCH)][i];
        factor.layers[layer].cells[i] =
            *reinterpret_cast<const T*>(reinterpret_cast<const char*>(window) + bytes);
      }
    }
  }
  DEVICE void advance(u32 steps) { position += steps * P::STEP; }
};

// A block's work, with the rows of its right panel. In shared memory it takes no registers from the
// sums.
struct Share {
  Job job;
  TilePlace place;
  u32 top, rows;

  Share() = default;
  DEVICE Share(const Tiling& tiling, const Shifting& shifting)
      : job(tiling, blockIdx.x), place(tiling, job.tile) {
    top = divided(shifting.by_shifts, place.column);
    rows = divided(shifting.by_shifts, place.column + place.width - 1) + 1 - top;
  }
};

// `dy` is unfolded too, by windows of one cell.
template <u32 HEIGHT, u32 WIDTH, class T>
DEVICE void correlate(const Tiling& tiling, const Shifting& shifting, u32 right_rows, const T* dy,
                      const Unfolding& dy_unfolding, const T* x, const Unfolding& x_unfolding,
                      Compute<T>* parts) {
  using Sums = TileSums<T, HEIGHT, WIDTH>;
  const u32 pitch = turned_pitch<T>(tiling.stage_rows);
  const u32 left_cells = (tiling.height + PATCH - 1) / PATCH * PATCH * pitch;
  T* const panels = launch_memory<T>();
  const auto left = [&](u32 stage) {
    return panels + stage * (left_cells + right_rows * shifting.pitch);
  };
  const auto right = [&](u32 stage) { return left(stage) + left_cells; };

  const Share fresh(tiling, shifting);
  __shared__ Share share;
  __shared__ Tap taps[HEIGHT + WIDTH];
  if (threadIdx.x == 0) share = fresh;
  for (u32 i = threadIdx.x; i < HEIGHT + WIDTH; i += THREADS) {
    taps[i] = i < HEIGHT ? Tap::numbered(dy_unfolding, fresh.place.row + i)
                         : Tap::numbered(x_unfolding, fresh.top + i - HEIGHT);
  }
  const ShiftedTaps<T, Sums> shifted(shifting, fresh.place);
  const Job& job = share.job;
  const TilePlace& place = share.place;
  Sums sums;
  __syncthreads();

  const auto first_of = [&](int step) { return u32(job.first) + step * tiling.stage_rows; };
  pipeline<true>(
      job.steps(tiling),
      [&](int step, u32 stage) {
        // The two are shared out from opposite ends of the block.
        const Unfolder<T> gradients(dy_unfolding, dy, THREADS - 1 - threadIdx.x);
        if (gradients.first_row < place.height) {
          const Corner corner(dy_unfolding, job.layer, first_of(step) + gradients.column);
          gradients(corner, taps, place.height, left(stage), pitch);
        }
        const Unfolder<T> images(x_unfolding, x, threadIdx.x);
        if (images.first_row < share.rows) {
          const u32 start = window_start(shifting, first_of(step));
          const Corner corner(x_unfolding, job.layer, start + images.column);
          images(corner, taps + HEIGHT, share.rows, right(stage), shifting.pitch);
        }
      },
      [&](int step, u32 stage) {
        const auto add = [&](auto factor) {
          sums.add(TurnedPanel<T>{left(stage), pitch}, factor, job.rows(tiling, step), place.height,
                   place.width);
        };
        if (shifting.shifts > 1) {
          add(shifted.on(right(stage), first_of(step)));
        } else {
          add(TurnedPanel<T>{right(stage), pitch});
        }
      });
  if (!sums.join_teams(reinterpret_cast<Compute<T>*>(panels))) return;
  sums.for_each_patch(place.height, place.width, [&](u32 i, u32 j, const Patch<T>& patch) {
    job.keep(tiling, parts, job.stretch, i, j, patch);
  });
}
