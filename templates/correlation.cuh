// The gradient of a convolution's filters, as a tiled product: filters by taps, with the positions
// as the depth and the groups as the stack.
#pragma once

#include "job.cuh"
#include "tile_sums.cuh"
#include "unfolding.cuh"

// `dy` is unfolded too, by windows of one cell. A stage's length is a power of two.
template <u32 HEIGHT, u32 WIDTH, class T>
DEVICE void correlate(const Tiling& tiling, const T* dy, const Unfolding& dy_unfolding, const T* x,
                      const Unfolding& x_unfolding, Compute<T>* parts) {
  const u32 pitch = turned_pitch<T>(tiling.stage_rows), bits = __popc(tiling.stage_rows - 1);
  const u32 left_rows = (tiling.height + PATCH - 1) / PATCH * PATCH;
  const u32 stage_cells = (left_rows + (tiling.width + PATCH - 1) / PATCH * PATCH) * pitch;
  T* const panels = launch_memory<T>();
  const auto left = [&](u32 stage) { return panels + stage * stage_cells; };
  const auto right = [&](u32 stage) { return left(stage) + left_rows * pitch; };

  const Job job(tiling, blockIdx.x);
  const TilePlace place(tiling, job.tile);
  __shared__ Tap taps[HEIGHT + WIDTH];
  for (u32 i = threadIdx.x; i < HEIGHT + WIDTH; i += THREADS) {
    taps[i] = i < HEIGHT ? Tap::numbered(dy_unfolding, place.row + i)
                         : Tap::numbered(x_unfolding, place.column + i - HEIGHT);
  }
  __syncthreads();
  const auto fetch = [&](int step, const Unfolder<T>& unfold, const Tap* taps, u32 rows, T* panel) {
    if (unfold.first_row >= rows) return;
    const u32 along = (step << bits) + unfold.column;
    const Corner corner(unfold.unfolding, job.layer, job.first + along, along < job.depth);
    unfold(corner, taps, rows, panel, pitch);
  };
  TileSums<T, HEIGHT, WIDTH> sums;
  pipeline<true>(
      job.steps(tiling),
      [&](int step, u32 stage) {
        fetch(step, {dy_unfolding, dy, bits}, taps, place.height, left(stage));
        fetch(step, {x_unfolding, x, bits}, taps + HEIGHT, place.width, right(stage));
      },
      [&](int step, u32 stage) {
        sums.add(TurnedPanel<T>{left(stage), pitch}, TurnedPanel<T>{right(stage), pitch},
                 job.rows(tiling, step), place.height, place.width);
      });
  sums.for_each_patch(place.height, place.width, [&](u32 i, u32 j, const Patch<T>& patch) {
    job.keep(tiling, parts, job.stretch, i, j, patch);
  });
}
