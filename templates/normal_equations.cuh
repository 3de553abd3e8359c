// The normal equations of least squares, by one block in shared memory.
#pragma once

#include "combiners.cuh"
#include "elimination.cuh"

// Outside these sums of squares, products of two columns may have overflowed or lost digits.
constexpr double LEAST_MOMENT = 1e-200, MOST_MOMENT = 1e200;

// As `eliminate`, for a positive definite matrix, which needs no search for pivots. A step reads
// its own row and column and writes neither, so it has one barrier.
DEVICE void eliminate_definite(u32 size, u32 width, double* system) {
  const u32 lane = threadIdx.x % WARP, warp = threadIdx.x / WARP;
  for (u32 step = 0; step + 1 < size; ++step) {
    const double *pivots = system + step * size, scale = reciprocal(pivots[step]);
#pragma unroll 1
    for (u32 column = step + 1 + warp; column < width; column += blockDim.x / WARP) {
      double* const line = system + column * size;
      const double top = line[step] * scale;
#pragma unroll 1
      for (u32 row = step + 1 + lane; row < size; row += WARP) line[row] -= pivots[row] * top;
    }
    __syncthreads();
  }
}

// `moments` has the products of `width` columns with each other: first a's, and last b's. Given
// `misfits`, a^T (b - a x) with a row for each side, it corrects x.
template <class T>
DEVICE void solve_normal(u32 size, u32 sides, u32 width, const double* moments,
                         const double* probes, const double* misfits, T* x, double* condition) {
  const u32 lane = threadIdx.x % WARP, columns = size + sides + (misfits ? 0 : PROBES);
  double* const system = launch_memory<double>();
  double *const scales = system + size * (size + sides + PROBES), *const squares = scales + size;
  bool is_ordinary = true;
  if (threadIdx.x < WARP) {
#pragma unroll 1
    for (u32 i = lane; i < size + sides; i += WARP) {
      const double moment = moments[(i < size ? i : i - size + width - sides) * (width + 1)];
      is_ordinary &= moment > LEAST_MOMENT && moment < MOST_MOMENT;
      if (i < size) scales[i] = 1 / binade(sqrt(moment));
    }
    is_ordinary = !__ballot_sync(~0u, !is_ordinary);
  }
  __syncthreads();

#pragma unroll 1
  for (u32 column = warp_in_grid(); column < columns; column += warps_in_grid()) {
    const u32 side = column - size;
    const double* const from = column < size   ? moments + column * width
                               : side >= sides ? probes + (side - sides) * size
                               : misfits       ? misfits + side * size
                                               : moments + (width - sides + side) * width;
    const double across = column < size ? scales[column] : 1;
    double sum = 0;
    for (u32 row = lane; row < size; row += WARP) {
      const double cell = from[row] * across * (column < size + sides ? scales[row] : 1);
      system[column * size + row] = cell, sum += cell * cell;
    }
    sum = warp_sum(sum);
    if (column < size && lane == 0) squares[column] = sum;
  }
  __syncthreads();
  eliminate_definite(size, columns, system);
#pragma unroll 1
  for (u32 column = size + warp_in_grid(); column < columns; column += warps_in_grid()) {
    substitute_in_warp(size, system, system + column * size);
  }
  __syncthreads();
#pragma unroll 1
  for (u32 i = threadIdx.x; i < size * sides; i += blockDim.x) {
    const u32 row = i / sides, side = i % sides;
    x[i] = T(fma(system[(size + side) * size + row], scales[row], misfits ? double(x[i]) : 0.0));
  }
  if (misfits) return;
  estimate_condition(size, squares, system + size * (size + sides), condition);
  if (threadIdx.x == 0 && !is_ordinary) *condition = infinity<double>();
}
