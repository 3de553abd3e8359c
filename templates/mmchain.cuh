// x^T (w * (x v)) in one pass over x, or for RESIDUALS x^T (w - x v).
//
// Rows stream through shared memory. A team of threads takes a row into registers, forms its
// product with v, and adds the row, so weighted, to sums that stay in registers to the end.
#pragma once

#include "constants.cuh"
#include "staging.cuh"
#include "warp.cuh"

// Sums each value over a team, for all its threads. Successive calls alternate between two
// `of_warps`.
template <u32 TEAM, class C, int ROWS>
DEVICE void team_sums(C (&values)[ROWS], C (&of_warps)[ROWS][THREADS / WARP]) {
#pragma unroll
  for (int r = 0; r < ROWS; ++r) {
    values[r] = warp_sum<(TEAM < WARP ? TEAM : WARP)>(values[r]);
    if (TEAM > WARP && threadIdx.x % WARP == 0) of_warps[r][threadIdx.x / WARP] = values[r];
  }
  if constexpr (TEAM > WARP) {
    __syncthreads();
#pragma unroll
    for (int r = 0; r < ROWS; ++r) {
      const C* shares = of_warps[r] + (threadIdx.x & -TEAM) / WARP;
      values[r] = shares[0];
#pragma unroll
      for (u32 warp = 1; warp < TEAM / WARP; ++warp) values[r] += shares[warp];
    }
  }
}

// A thread's columns: its place in the team, and every TEAM-th from there.
template <bool RESIDUALS, class T> struct ChainColumns {
  using C = Compute<T>;
  C factors[CHAIN_CELLS], sums[CHAIN_CELLS] = {};
  u32 side = 0;

  // The team is the smallest that covers the row, so the first half of the cells always exist.
  template <u32 TEAM, int CELLS = CHAIN_CELLS>
  DEVICE void take(const RowStream& stream, const T* panel, const T* weights, bool weighted,
                   u32 rows) {
    // Where registers allow, a team that needs a barrier takes several rows for each.
    constexpr u32 TEAMS = THREADS / TEAM, ROWS = TEAM > WARP && sizeof(C) == 4 ? 2 : 1;
    __shared__ C of_warps[2][ROWS][THREADS / WARP];
    const u32 lane = threadIdx.x % TEAM;
#pragma unroll 1
    for (u32 first = threadIdx.x / TEAM; first - threadIdx.x / TEAM < rows; first += ROWS * TEAMS) {
      C cells[ROWS][CELLS], dots[ROWS];
#pragma unroll
      for (int r = 0; r < ROWS; ++r) {
        const T* line = panel + min(first + r * TEAMS, rows - 1) * stream.pitch + lane;
        C halves[2] = {};
#pragma unroll
        for (int i = 0; i < CELLS; ++i) {
          const bool live = (TEAM > 1 && i < CELLS / 2) || i * TEAM < stream.columns - lane;
          cells[r][i] = live ? C(line[i * TEAM]) : C(0);
          halves[i % 2] += cells[r][i] * factors[i];
        }
        dots[r] = halves[0] + halves[1];
      }
      team_sums<TEAM>(dots, of_warps[side ^= 1]);
#pragma unroll
      for (int r = 0; r < ROWS; ++r) {
        const u32 row = first + r * TEAMS;
        if (row >= rows) break;
        const C weight = RESIDUALS  ? C(weights[row]) - dots[r]
                         : weighted ? dots[r] * C(weights[row])
                                    : dots[r];
#pragma unroll
        for (int i = 0; i < CELLS; ++i) sums[i] += weight * cells[r][i];
      }
    }
  }
};

// Each block leaves its sums in `parts`. `w` is contiguous, or null.
template <bool RESIDUALS = false, class T>
DEVICE void chain_rows(const RowStream& stream, const Operand<T>& x, const Strides& x_strides,
                       const Operand<T>& v, const T* w, Compute<T>* parts) {
  using C = Compute<T>;
  const u32 team = 1 << stream.team_bits, lane = threadIdx.x % team;
  const u32 width = stream.columns, height = stream.stage_rows;
  T* const panels = launch_memory<T>();
  // Blocks take turns, so that together they read one stream.
  const auto first_row = [&](int step) { return (i64(step) * gridDim.x + blockIdx.x) * height; };
  const auto rows = [&](int step) { return u32(min(stream.rows - first_row(step), i64(height))); };
  const auto x_from = [&](int step) { return x.source + first_row(step) * x_strides.row; };
  const auto w_from = [&](int step) { return u64(w + first_row(step)); };
  const i64 chunks = (stream.rows + height - 1) / height;

  ChainColumns<RESIDUALS, T> own;
#pragma unroll
  for (int i = 0; i < CHAIN_CELLS; ++i) {
    const u32 column = lane + i * team;
    own.factors[i] = column < width ? C(read_cell<T>(v.source + column * v.map.stride)) : C(0);
  }

  pipeline<false>(
      int((chunks - blockIdx.x + gridDim.x - 1) / gridDim.x),
      [&](int step, u32 stage) {
        T* panel = panels + stage * stream.stage_cells;
        if (stream.flat) {
          copy_stream(panel, x_from(step), rows(step) * width);
        } else {
          PanelCopy<T>(x_from(step), x_strides, width, stream.pitch)(panel, 0, rows(step));
        }
        if (w) copy_stream(panel + stream.weights_place, w_from(step), rows(step));
      },
      [&](int step, u32 stage) {
        const T* panel = panels + stage * stream.stage_cells;
        const T* weights = panel + stream.weights_place + stream_shift<T>(w_from(step));
        if (stream.flat) panel += stream_shift<T>(x_from(step));
        if (width <= 4) return own.template take<1, 4>(stream, panel, weights, w, rows(step));
        static_assert(THREADS == 1 << 8);
        as_constant<0, 8>(stream.team_bits, [&](auto bits) {
          own.template take<1 << bits.VALUE>(stream, panel, weights, w, rows(step));
        });
      });

  C* of_teams = reinterpret_cast<C*>(panels);
#pragma unroll
  for (int i = 0; i < CHAIN_CELLS; ++i) {
    const u32 column = lane + i * team;
    if (column < width) of_teams[(threadIdx.x >> stream.team_bits) * width + column] = own.sums[i];
  }
  __syncthreads();
  for (u32 column = threadIdx.x; column < width; column += THREADS) {
    C sum = 0;
#pragma unroll 4
    for (u32 other = 0; other < THREADS >> stream.team_bits; ++other) {
      sum += of_teams[other * width + column];
    }
    parts[u64(blockIdx.x) * width + column] = sum;
  }
}
