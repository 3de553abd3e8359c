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

DEVICE u32 warp_in_grid() { return (blockIdx.x * blockDim.x + threadIdx.x) / WARP; }
DEVICE u32 warps_in_grid() { return gridDim.x * blockDim.x / WARP; }

// A warp takes a row. Of a triangular matrix it reads the upper half alone.
template <class T>
DEVICE void scale_rows(const Scaling& scaling, const Operand<T>& a, const Strides& a_strides,
                       const Operand<T>& b, const Strides& b_strides, const T* probes, T* system) {
  const u32 size = scaling.size, lane = threadIdx.x % WARP;
  for (u32 row = warp_in_grid(); row < size; row += warps_in_grid()) {
    const auto entry = [&](u32 column) -> T {
      if (scaling.triangular && column < row) return 0;
      return scaling.unit_diagonal && column == row ? 1 : cell_of(a, a_strides, row, column);
    };
    const T scale = scaling.rows ? scale_of(size, entry) : 1;
    T* cells = system + row;
#pragma unroll 4
    for (u32 j = lane; j < size; j += WARP) cells[u64(j) * size] = entry(j) / scale;
    cells += u64(size) * size;
#pragma unroll 1
    for (i64 j = lane; j < scaling.sides; j += WARP)
      cells[j * size] = cell_of(b, b_strides, row, j) / scale;
    if (lane < PROBES) cells[(scaling.sides + lane) * size] = probes[lane * size + row];
  }
}

// A warp takes a column, and leaves its scale and its sum of squares.
template <class T>
DEVICE void scale_columns(const Scaling& scaling, T* system, T* scales, T* squares) {
  const u32 size = scaling.size;
  for (u32 column = warp_in_grid(); column < size; column += warps_in_grid()) {
    T* cells = system + u64(column) * size;
    const T scale = scaling.columns ? scale_of(size, [&](u32 i) { return cells[i]; }) : 1;
    T sum = 0;
    for (u32 i = threadIdx.x % WARP; i < size; i += WARP) {
      cells[i] /= scale;
      sum += cells[i] * cells[i];
    }
    sum = warp_sum(sum);
    if (threadIdx.x % WARP == 0) scales[column] = scale, squares[column] = sum;
  }
}

template <class T>
DEVICE void unscale(const Scaling& scaling, const T* solved, const T* scales, const Operand<T>& out,
                    const Strides& out_strides) {
  const u32 size = scaling.size;
  for (i64 i = i64(blockIdx.x) * blockDim.x + threadIdx.x; i < size * scaling.sides;
       i += i64(gridDim.x) * blockDim.x) {
    cell_of(out, out_strides, i % size, i / size) = solved[i] / scales[i % size];
  }
}

// For Cholesky's factor, whose row is as long as the root of the matrix's `diagonal`. Each probe's
// cell takes the scale of its row, which solves for the probes as if those rows were scaled.
template <class T>
DEVICE void scale_probes(u32 size, u32 row, T diagonal, const T* probes, T* cells, i64 pitch,
                         T* squares) {
  const T length = sqrt(diagonal), scale = binade(length);
  squares[row] = (length / scale) * (length / scale);
  T own[PROBES];
#pragma unroll
  for (u32 probe = 0; probe < PROBES; ++probe) own[probe] = probes[probe * size + row];
#pragma unroll
  for (u32 probe = 0; probe < PROBES; ++probe) cells[probe * pitch] = own[probe] * scale;
}

// The matrix's Frobenius norm over its least singular value, by one block of THREADS or more.
//
// For solved probes y and z, the means of y.y and of (y.z)^2 are the sums of the singular values to
// the powers -2 and -4. The least ones rule both sums, so their number cancels in the ratio.
template <class T>
DEVICE void estimate_condition(u32 size, const T* squares, const T* solved, double* condition) {
  static_assert(PROBES == THREADS / WARP, "a warp takes one probe");
  __shared__ T lengths[PROBES], overlaps[PROBES];
  const u32 own = threadIdx.x / WARP;
  T norm = 0, products[PROBES] = {};
  for (u32 i = threadIdx.x % WARP; i < size && own < PROBES; i += WARP) {
    norm += squares[i];
#pragma unroll
    for (u32 other = 0; other < PROBES; ++other) {
      products[other] += solved[own * size + i] * solved[(own + other) % PROBES * size + i];
    }
  }
  T length = warp_sum(products[0]), overlap = 0;
#pragma unroll
  for (u32 other = 1; other < PROBES; ++other) {
    const T product = warp_sum(products[other]);
    overlap += product * product / (PROBES - 1);
  }
  norm = warp_sum(norm);
  if (threadIdx.x % WARP == 0 && own < PROBES) lengths[own] = length, overlaps[own] = overlap;
  __syncthreads();
  if (threadIdx.x) return;
  for (u32 other = 1; other < PROBES; ++other) length += lengths[other], overlap += overlaps[other];
  *condition = sqrt(norm * (overlap / length));
}
