// Solves upper triangular systems of at most THREADS rows: a block for each right-hand side.
#pragma once

#include "operand.cuh"

template <class T>
DEVICE void substitute(u32 size, i64 sides, const Operand<T>& a, const Strides& a_strides,
                       const Operand<T>& b, const Strides& b_strides) {
  constexpr int BATCH = 8;
  __shared__ T solved[THREADS];
  const int row = threadIdx.x;
  const auto entry = [&](int column) {
    const u64 place = a.source + row * a_strides.row + column * a_strides.column;
    return row <= column ? *reinterpret_cast<const T*>(place) : T(0);
  };
  for (i64 side = blockIdx.x; side < sides; side += gridDim.x) {
    T* own = reinterpret_cast<T*>(b.source + row * b_strides.row + side * b_strides.column);
    T rest = row < size ? *own : T(0);
#pragma unroll 1
    for (int last = size - 1; last >= 0; last -= BATCH) {
      T entries[BATCH];
#pragma unroll
      for (int i = 0; i < BATCH; ++i) entries[i] = entry(last - i);
#pragma unroll
      for (int i = 0; i < BATCH; ++i) {
        if (row == last - i) solved[row] = *own = rest / entries[i];
        __syncthreads();
        if (row < last - i) rest -= entries[i] * solved[last - i];
      }
    }
    __syncthreads();
  }
}
