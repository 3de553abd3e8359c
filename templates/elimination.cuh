// Gaussian elimination and back substitution, for systems in Fortran order that one block can take.
#pragma once

#include "conditioning.cuh"
#include "staging.cuh"
#include "warp.cuh"

constexpr u32 ROWS_OF_LANE = MOST_ELIMINATED / WARP;

// One warp swaps a column's largest cell onto the diagonal, divides those below by it, and returns
// the row that it came from.
template <class T> DEVICE u32 take_pivot(u32 size, u32 step, T* line) {
  const u32 first = step + threadIdx.x % WARP;
  T cells[ROWS_OF_LANE], own = 0;
  u32 own_row = step;
#pragma unroll
  for (u32 i = 0; i < ROWS_OF_LANE; ++i) {
    const u32 row = first + i * WARP;
    cells[i] = row < size ? line[row] : 0;
    if (fabs(cells[i]) > own) own = fabs(cells[i]), own_row = row;
  }
  const T largest = over_warp(own, [](T x, T y) { return max(x, y); });
  const u32 best = __shfl_sync(~0u, own_row, 31 - __clz(__ballot_sync(~0u, own == largest)));
  const T pivot = line[best], displaced = line[step];
  __syncwarp();
#pragma unroll
  for (u32 i = 0; i < ROWS_OF_LANE; ++i) {
    const u32 row = first + i * WARP;
    if (row < size) line[row] = row == step ? pivot : (row == best ? displaced : cells[i]) / pivot;
  }
  return best;
}

// With partial pivoting. A warp takes whole columns. The first takes only the next pivot's, and
// prepares it while the others work, so that a step has one barrier.
template <class T> DEVICE void eliminate(u32 size, u32 width, T* system) {
  __shared__ u32 pivot_rows[2];
  const u32 lane = threadIdx.x % WARP, warp = threadIdx.x / WARP;
  const u32 stride = warp ? blockDim.x / WARP - 1 : width;
  for (u32 step = 0; step + 1 < size; ++step) {
    if (warp == 0) {
      __syncwarp();
      const u32 best = take_pivot(size, step, system + step * size);
      if (lane == 0) pivot_rows[step % 2] = best;
    }
    __syncthreads();
    const u32 best = pivot_rows[step % 2], first = step + 1 + lane;
    T factors[ROWS_OF_LANE];
#pragma unroll
    for (u32 i = 0; i < ROWS_OF_LANE; ++i) {
      factors[i] = first + i * WARP < size ? system[step * size + first + i * WARP] : 0;
    }
#pragma unroll 1
    for (u32 column = step + 1 + warp; column < width; column += stride) {
      T* line = system + column * size;
      const T top = line[best], displaced = line[step];
      __syncwarp();
      if (lane == 0) line[step] = top;
#pragma unroll
      for (u32 i = 0; i < ROWS_OF_LANE; ++i) {
        const u32 row = first + i * WARP;
        if (row < size) line[row] = (row == best ? displaced : line[row]) - factors[i] * top;
      }
    }
  }
  __syncthreads();
}

// As `substitute` below, for one right-hand side that a warp holds in registers.
template <class T> DEVICE void substitute_in_warp(u32 size, u32 pitch, const T* a, T* b) {
  const u32 lane = threadIdx.x % WARP;
  T rest[ROWS_OF_LANE] = {}, reciprocals[ROWS_OF_LANE] = {};
#pragma unroll
  for (u32 i = 0; i < ROWS_OF_LANE; ++i) {
    const u32 row = lane + i * WARP;
    if (row >= size) continue;
    const T diagonal = a[row * pitch + row];
    rest[i] = b[row] / diagonal, reciprocals[i] = 1 / diagonal;
  }
#pragma unroll
  for (int part = ROWS_OF_LANE - 1; part >= 0; --part) {
#pragma unroll 1
    for (int column = min(int(size), (part + 1) * int(WARP)) - 1; column >= part * int(WARP);
         --column) {
      const T known = __shfl_sync(~0u, rest[part], column % WARP);
#pragma unroll
      for (int i = 0; i < int(ROWS_OF_LANE); ++i) {
        const int row = lane + i * WARP;
        if (i <= part && row < column) rest[i] -= a[column * pitch + row] * reciprocals[i] * known;
      }
    }
    if (lane + part * WARP < size) b[lane + part * WARP] = rest[part];
  }
}

// All the steps for a system of up to MOST_ELIMINATED rows, by one block in shared memory.
template <class T>
DEVICE void solve_small(const Scaling& scaling, const Operand<T>& a, const Strides& a_strides,
                        const Operand<T>& b, const Strides& b_strides, const T* probes,
                        const Operand<T>& out, const Strides& out_strides, double* condition) {
  const u32 size = scaling.size, width = size + scaling.sides + PROBES;
  T* const system = launch_memory<T>();
  T *const scales = system + size * width, *const squares = scales + size;
  scale_rows(scaling, a, a_strides, b, b_strides, probes, system);
  __syncthreads();
  scale_columns(scaling, system, scales, squares);
  __syncthreads();
  if (!scaling.triangular) eliminate(size, width, system);
#pragma unroll 1
  for (u32 column = size + warp_in_grid(); column < width; column += warps_in_grid()) {
    substitute_in_warp(size, size, system, system + column * size);
  }
  __syncthreads();
  unscale(scaling, system + size * size, scales, out, out_strides);
  estimate_condition(size, squares, system + size * (width - PROBES), condition);
}

// Overwrites b with the solution of an upper triangular system of at most THREADS rows. A block
// takes one right-hand side at a time. Each warp in turn solves its rows by shuffles, and those
// above take the result out of theirs. Rows are divided by their diagonal first, which keeps the
// division out of that chain.
template <class T> DEVICE void substitute(u32 size, i64 sides, i64 pitch, const T* a, T* b) {
  __shared__ T solved[THREADS];
  const u32 row = threadIdx.x;
  const T diagonal = row < size ? a[row * pitch + row] : 1, reciprocal = 1 / diagonal;
  const auto fetch = [&](int first) {
    Run<T, WARP> entries;
#pragma unroll
    for (int i = 0; i < WARP; ++i) {
      entries.cells[i] =
          int(row) < first + i && first + i < size ? a[(first + i) * pitch + row] : 0;
    }
    return entries;
  };
  for (i64 side = blockIdx.x; side < sides; side += gridDim.x) {
    T rest = row < size ? b[side * pitch + row] / diagonal : 0;
    int first = (size - 1) / WARP * WARP;
    Run<T, WARP> next = fetch(first);
#pragma unroll 1
    for (; first >= 0; first -= WARP) {
      const Run<T, WARP> entries = next;
      next = fetch(first - int(WARP));
      if (row / WARP == first / WARP) {
#pragma unroll
        for (int i = WARP - 1; i > 0; --i) {
          const T known = __shfl_sync(~0u, rest, i);
          if (row % WARP < i) rest -= entries.cells[i] * reciprocal * known;
        }
        solved[row] = rest;
      }
      __syncthreads();
      if (row >= first) continue;
      T halves[2] = {};
#pragma unroll
      for (int i = 0; i < WARP; ++i) halves[i % 2] += entries.cells[i] * solved[first + i];
      rest -= (halves[0] + halves[1]) * reciprocal;
    }
    if (row < size) b[side * pitch + row] = rest;
    __syncthreads();
  }
}
