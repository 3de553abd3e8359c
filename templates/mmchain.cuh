// x^T (w * (x v)) in one pass over x.
//
// Rows stream through shared memory. A team of threads takes a row into registers, forms its
// product with v, and adds the row, so weighted, to sums that stay in registers to the end.
#pragma once

#include "staging.cuh"

// The sum over a team, for each of its threads. Successive calls alternate `side`.
template <class C> DEVICE C team_sum(C value, u32 team, u32 side) {
  __shared__ C of_warps[2][THREADS / WARP];
#pragma unroll
  for (u32 distance = 1; distance < WARP; distance *= 2) {
    if (distance < team) value += __shfl_xor_sync(~0u, value, distance);
  }
  if (team <= WARP) return value;
  if (threadIdx.x % WARP == 0) of_warps[side][threadIdx.x / WARP] = value;
  __syncthreads();
  const C* shares = of_warps[side] + (threadIdx.x & -team) / WARP;
  value = shares[0];
#pragma unroll 1
  for (u32 warp = 1; warp < team / WARP; ++warp) value += shares[warp];
  return value;
}

// Each block leaves its sums in `parts`. `w` is a number if there are no weights.
template <class T>
DEVICE void chain_rows(const RowStream& stream, const Operand<T>& x, const Strides& x_strides,
                       const Operand<T>& v, const Operand<T>& w, const Strides& w_strides,
                       Compute<T>* parts) {
  using C = Compute<T>;
  const u32 team = stream.team, teams = THREADS / team, lane = threadIdx.x % team;
  const u32 own_row = threadIdx.x / team, width = stream.columns, height = stream.stage_rows;
  const bool weighted = w.map.access != ACCESS_NUMBER;
  const auto panel = [&](u32 stage) { return launch_memory<T>() + stage * stream.stage_cells; };
  const auto weights = [&](u32 stage) { return panel(stage) + stream.weights_place; };
  // Blocks take turns, so that together they read one stream.
  const auto first_row = [&](int step) { return (i64(step) * gridDim.x + blockIdx.x) * height; };
  const auto rows = [&](int step) { return u32(min(stream.rows - first_row(step), i64(height))); };
  const i64 chunks = (stream.rows + height - 1) / height;

  C factors[CHAIN_CELLS], sums[CHAIN_CELLS];
#pragma unroll
  for (int i = 0; i < CHAIN_CELLS; ++i) {
    const u32 column = lane + i * team;
    factors[i] = column < width ? C(read_cell<T>(v.source + column * v.map.stride)) : C(0);
    sums[i] = 0;
  }

  u32 side = 0;
  pipeline(
      int((chunks - blockIdx.x + gridDim.x - 1) / gridDim.x),
      [&](int step, u32 stage) {
        const u32 live = rows(step), lines = stream.flat ? 1 : live;
        const PanelCopy<T> copy(x_strides, stream.flat ? live * width : width);
        copy(panel(stage), stream.pitch, x.source + first_row(step) * x_strides.row, lines, lines);
        if (!weighted) return;
        const u64 from = w.source + first_row(step) * w_strides.column;
        PanelCopy<T>(w_strides, live)(weights(stage), 0, from, 1, 1);
      },
      [&](int step, u32 stage) {
        const u32 live = rows(step);
#pragma unroll 1
        for (u32 first = 0; first < live; first += teams) {
          const u32 row = first + own_row, end = row < live ? width : 0;
          const T* line = panel(stage) + row * stream.pitch;
          C cells[CHAIN_CELLS], halves[2] = {};
#pragma unroll
          for (int i = 0; i < CHAIN_CELLS; ++i) {
            cells[i] = lane + i * team < end ? C(line[lane + i * team]) : C(0);
            halves[i % 2] += cells[i] * factors[i];
          }
          C weight = team_sum(halves[0] + halves[1], team, side ^= 1);
          if (row >= live) continue;
          if (weighted) weight *= C(weights(stage)[row]);
#pragma unroll
          for (int i = 0; i < CHAIN_CELLS; ++i) sums[i] += weight * cells[i];
        }
      },
      false);

  C* of_teams = launch_memory<C>();
#pragma unroll
  for (int i = 0; i < CHAIN_CELLS; ++i) {
    if (lane + i * team < width) of_teams[own_row * width + lane + i * team] = sums[i];
  }
  __syncthreads();
  for (u32 column = threadIdx.x; column < width; column += THREADS) {
    C sum = 0;
#pragma unroll 4
    for (u32 other = 0; other < teams; ++other) sum += of_teams[other * width + column];
    parts[u64(blockIdx.x) * width + column] = sum;
  }
}
