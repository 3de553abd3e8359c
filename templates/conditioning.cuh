// Scales a linear system by powers of two, so that units decide neither its pivots nor whether it
// counts as singular, and estimates its condition number from the solved probes.
//
// `system` is in Fortran order: the matrix, then the right-hand sides, then PROBES more.
#pragma once

#include "functions.cuh"
#include "operand.cuh"
#include "warp.cuh"

template <class Cell> DEVICE auto scale_of(u32 size, Cell cell) {
  using T = decltype(cell(0));
  T largest = 0;
#pragma unroll 4
  for (u32 i = threadIdx.x % WARP; i < size; i += WARP) largest = maximum(largest, fabs(cell(i)));
  return binade(over_warp(largest, [](T x, T y) { return maximum(x, y); }));
}

// A warp takes a row. Of a triangular matrix it reads the upper half alone.
template <class T>
DEVICE void scale_rows(const Scaling& scaling, const Operand<T>& a, const Strides& a_strides,
                       const Operand<T>& b, const Strides& b_strides, const T* probes, T* system) {
  const u32 size = scaling.size, row = (blockIdx.x * THREADS + threadIdx.x) / WARP;
  if (row >= size) return;
  const auto entry = [&](u32 column) -> T {
    if (scaling.triangular && column < row) return 0;
    return scaling.unit_diagonal && column == row ? 1 : cell_of(a, a_strides, row, column);
  };
  const T scale = scaling.rows ? scale_of(size, entry) : 1;
  const u32 lane = threadIdx.x % WARP;
  T* cells = system + row;
#pragma unroll 4
  for (u32 j = lane; j < size; j += WARP) cells[u64(j) * size] = entry(j) / scale;
  cells += u64(size) * size;
  for (i64 j = lane; j < scaling.sides; j += WARP)
    cells[j * size] = cell_of(b, b_strides, row, j) / scale;
  if (lane < PROBES) cells[(scaling.sides + lane) * size] = probes[lane * size + row];
}

// A warp takes a column, and leaves its scale and then its sum of squares.
template <class T> DEVICE void scale_columns(const Scaling& scaling, T* system, T* of_columns) {
  const u32 size = scaling.size, column = (blockIdx.x * THREADS + threadIdx.x) / WARP;
  if (column >= size) return;
  T* cells = system + u64(column) * size;
  const T scale = scaling.columns ? scale_of(size, [&](u32 i) { return cells[i]; }) : 1;
  T squares = 0;
  for (u32 i = threadIdx.x % WARP; i < size; i += WARP) {
    cells[i] /= scale;
    squares += cells[i] * cells[i];
  }
  squares = warp_sum(squares);
  if (threadIdx.x % WARP == 0) of_columns[column] = scale, of_columns[size + column] = squares;
}

// `condition` gets the product of the squared norms of the matrix and of the solved probes.
template <class T>
DEVICE void unscale(const Scaling& scaling, const T* system, const T* of_columns, T* condition,
                    const Operand<T>& out, const Strides& out_strides) {
  const u32 size = scaling.size;
  const T* solved = system + u64(size) * size;
  const i64 cells = size * scaling.sides;
  for (i64 i = i64(blockIdx.x) * THREADS + threadIdx.x; i < cells; i += i64(gridDim.x) * THREADS) {
    cell_of(out, out_strides, i % size, i / size) = solved[i] / of_columns[i % size];
  }
  if (blockIdx.x || threadIdx.x >= WARP) return;
  T of_matrix = 0, of_probes = 0;
  for (u32 i = threadIdx.x; i < size; i += WARP) {
    of_matrix += of_columns[size + i];
#pragma unroll
    for (u32 probe = 0; probe < PROBES; ++probe) {
      const T cell = solved[cells + probe * size + i];
      of_probes += cell * cell;
    }
  }
  const T product = warp_sum(of_matrix) * warp_sum(of_probes);
  if (threadIdx.x == 0) *condition = product;
}
