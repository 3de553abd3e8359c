// How sums become a product's result: scaled, and perhaps added to what is there.
#pragma once

#include "staging.cuh"

template <class T> struct Outcome {
  u64 origin;
  i64 row_stride, column_stride;
  Compute<T> alpha;
  bool accumulates;

  DEVICE Outcome(u64 origin, const Strides& strides, const Operand<Compute<T>>& alpha,
                 bool accumulates)
      : origin(origin),
        row_stride(strides.row),
        column_stride(strides.column),
        alpha(scalar(alpha)),
        accumulates(accumulates) {}

  DEVICE T* cell(i64 row, i64 column) const {
    return reinterpret_cast<T*>(origin + row * row_stride + column * column_stride);
  }

  template <class Sum> DEVICE void put(i64 row, i64 column, Sum sum) const {
    update(*cell(row, column), sum);
  }

  template <class Sum, int N> DEVICE void put_packet(i64 row, i64 column, Sum (&sums)[N]) const {
    Run<T, N>* target = reinterpret_cast<Run<T, N>*>(cell(row, column));
    Run<T, N> packet = {};
    if (accumulates) packet = *target;
#pragma unroll
    for (int i = 0; i < N; ++i) update(packet.cells[i], sums[i]);
    *target = packet;
  }

  template <class Sum> DEVICE void update(T& target, Sum sum) const {
    const Sum before = accumulates ? Compute<T>(target) : 0;
    target = T(Compute<T>(alpha * sum + before));
  }
};
