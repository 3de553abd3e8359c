// Cholesky's factor of a matrix in Fortran order, with a border of PROBES more rows.
//
// Factorising turns those rows into their solutions with the factor. So the probes of
// conditioning.cuh need no substitution of their own.
#pragma once

#include "conditioning.cuh"
#include "definite_matrix.cuh"

// All the steps for a matrix that fits a DefiniteMatrix with its border.
template <class T>
DEVICE void factor_small(u32 size, const Operand<T>& a, const Strides& a_strides, const T* probes,
                         T* factor, double* condition) {
  __shared__ T solved[PROBES * MOST_DEFINITE], squares[MOST_DEFINITE];
  if (const u32 row = threadIdx.x; row < size)
    scale_probes(size, row, cell_of(a, a_strides, row, row), probes, solved + row, size, squares);
  __syncthreads();
  DefiniteMatrix<T> matrix(size + PROBES, [&](u32 row, u32 column) -> T {
    if (column >= size) return 0;
    return *(row < size ? &cell_of(a, a_strides, row, column)
                        : solved + (row - size) * size + column);
  });
  const bool is_definite = matrix.factorise(size);
  matrix.each([&](u32 row, u32 column, T cell) {
    if (column >= size) return;
    if (row < size) factor[row * size + column] = 0;
    *(row < size ? factor + column * size + row : solved + (row - size) * size + column) = cell;
  });
  __syncthreads();
  if (T* const own = factor + threadIdx.x * (size + 1); threadIdx.x < size) *own = sqrt(*own);
  estimate_condition(size, squares, solved, condition);
  if (threadIdx.x == 0 && !is_definite) *condition = bit_cast<float>(~0u);
}

// A thread takes a column of the border.
template <class T>
DEVICE void attach_probes(u32 size, i64 pitch, const T* probes, T* bordered, T* squares) {
  // It keeps the whole positive definite, unless the matrix is far past singular.
  constexpr T CORNER = 1e30;
  const u32 column = blockIdx.x * THREADS + threadIdx.x;
  if (column >= size + PROBES) return;
  T* const border = bordered + column * pitch + size;
  if (column < size) {
    scale_probes(size, column, bordered[column * pitch + column], probes, border, 1, squares);
  }
  for (u32 probe = 0, row = size; probe < PROBES; ++probe, ++row) {
    if (column < size)
      bordered[row * pitch + column] = border[probe];
    else
      border[probe] = row == column ? CORNER : 0;
  }
}

// Parts the factor, with zeros above its diagonal, from the solved probes. These become NaN if the
// factorisation failed. A block takes a column.
template <class T>
DEVICE void detach_probes(u32 size, i64 pitch, const T* bordered, const int* failure, T* factor,
                          T* solved) {
  for (u32 column = blockIdx.x; column < size; column += gridDim.x) {
    const T* line = bordered + column * pitch;
#pragma unroll 4
    for (u32 row = threadIdx.x; row < size; row += THREADS) {
      factor[u64(column) * size + row] = row < column ? 0 : line[row];
    }
    if (threadIdx.x < PROBES) {
      solved[threadIdx.x * size + column] =
          *failure ? T(bit_cast<float>(~0u)) : line[size + threadIdx.x];
    }
  }
}
