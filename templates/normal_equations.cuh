// The normal equations of least squares, by one block.
#pragma once

#include "definite_matrix.cuh"
#include "elimination.cuh"

// Outside these sums of squares, products of two columns may have overflowed or lost digits.
constexpr double LEAST_MOMENT = 1e-200, MOST_MOMENT = 1e200;

// `moments` has the products of `width` columns with each other: first a's, and last b's. Given
// `misfits`, a^T (b - a x) with a row for each side, it corrects x. Otherwise it estimates the
// products' condition number, and gives as `growth` that times the `roundings` in each product.
template <class T>
DEVICE void solve_normal(u32 size, u32 sides, u32 width, u32 roundings, const double* moments,
                         const double* probes, const double* misfits, T* x, double* growth) {
  // The factor is bordered by the sides, and those by the probes, as in cholesky.cuh.
  const u32 pitch = size | 1, probes_row = size + sides;
  double *const factor = launch_memory<double>(), *const solved = factor + probes_row * pitch;
  double* const squares = solved + PROBES * size;
  const double* const right = misfits ? misfits : moments + (width - sides) * width;
  const u32 right_pitch = misfits ? size : width;

  __shared__ bool is_ordinary[THREADS / WARP];
  bool is_odd = false;
  if (const u32 i = threadIdx.x; i < probes_row) {
    const double moment = moments[(i < size ? i : i - probes_row + width) * (width + 1)];
    is_odd = !(moment > LEAST_MOMENT && moment < MOST_MOMENT);
    if (i < size) scale_probes(size, i, moment, probes, solved + i, size, squares);
  }
  is_odd = __ballot_sync(~0u, is_odd);
  if (threadIdx.x % WARP == 0) is_ordinary[threadIdx.x / WARP] = !is_odd;
  __syncthreads();

  DefiniteMatrix<double> matrix(probes_row + PROBES, [&](u32 row, u32 column) {
    const double* const line = row < size         ? moments + row * width
                               : row < probes_row ? right + (row - size) * right_pitch
                                                  : solved + (row - probes_row) * size;
    return column < size ? line[column] : 0;
  });
  bool is_sound = matrix.factorise(size);
  matrix.each([&](u32 row, u32 column, double cell) {
    double* const line =
        row < probes_row ? factor + row * pitch : solved + (row - probes_row) * size;
    if (column < size) line[column] = cell;
  });
  __syncthreads();
  if (double* const own = factor + threadIdx.x * (pitch + 1); threadIdx.x < size) *own = sqrt(*own);
  __syncthreads();

#pragma unroll 1
  for (u32 side = threadIdx.x / WARP; side < sides; side += THREADS / WARP) {
    double* const line = factor + (size + side) * pitch;
    substitute_in_warp(size, pitch, factor, line);
    for (u32 row = threadIdx.x % WARP; row < size; row += WARP) {
      T& cell = x[row * sides + side];
      cell = T(line[row] + (misfits ? cell : 0));
    }
  }
  if (misfits) return;
  double of_factor;
  estimate_condition(size, squares, solved, &of_factor);
  for (const bool one : is_ordinary) is_sound &= one;
  if (threadIdx.x == 0)
    *growth = is_sound ? of_factor * of_factor * roundings : bit_cast<float>(~0u);
}
