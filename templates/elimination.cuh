// Gaussian elimination and back substitution, for systems in Fortran order that one block can take.
#pragma once

#include "staging.cuh"
#include "warp.cuh"

// With partial pivoting, in shared memory. It leaves the first `size` columns upper triangular.
template <class T> DEVICE void eliminate(u32 size, u32 width, T* system) {
  T* const cells = launch_memory<T>();
  const u32 lane = threadIdx.x % WARP, warp = threadIdx.x / WARP;
  for (u32 i = threadIdx.x; i < size * width; i += THREADS) cells[i] = system[i];
  for (u32 step = 0; step + 1 < size; ++step) {
    __syncthreads();
    // Each warp finds the pivot for itself, and then owns whole columns.
    const T* pivots = cells + step * size;
    T own = 0;
    u32 own_row = step;
    for (u32 row = step + lane; row < size; row += WARP) {
      if (fabs(pivots[row]) > own) own = fabs(pivots[row]), own_row = row;
    }
    const T largest = over_warp(own, [](T x, T y) { return max(x, y); });
    const u32 best = __shfl_sync(~0u, own_row, 31 - __clz(__ballot_sync(~0u, own == largest)));
    const T pivot = pivots[best];
    T factors[MOST_ELIMINATED / WARP];
#pragma unroll
    for (u32 i = 0; i < MOST_ELIMINATED / WARP; ++i) {
      const u32 row = step + 1 + lane + i * WARP;
      factors[i] = row < size ? pivots[row == best ? step : row] / pivot : 0;
    }
    __syncthreads();
    for (u32 column = step + warp; column < width; column += THREADS / WARP) {
      T* line = cells + column * size;
      const T top = line[best], displaced = line[step];
      __syncwarp();
      if (lane == 0) line[step] = top;
#pragma unroll
      for (u32 i = 0; i < MOST_ELIMINATED / WARP; ++i) {
        const u32 row = step + 1 + lane + i * WARP;
        if (row < size) line[row] = (row == best ? displaced : line[row]) - factors[i] * top;
      }
    }
  }
  __syncthreads();
  for (u32 i = threadIdx.x; i < size * width; i += THREADS) system[i] = cells[i];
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
