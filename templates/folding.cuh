// The adjoint of unfolding: each input cell gathers from the windows that hold it.
#pragma once

#include "sliding.cuh"

// The taps along one axis by which some output reads a cell.
struct Readers {
  const Axis& axis;
  u32 padded, first, step;

  DEVICE Readers(const Axis& axis, u32 cell) : axis(axis), padded(cell + axis.before) {
    step = axis.dilation == 1 ? axis.stride : 1;
    first = axis.dilation == 1 ? padded - divided(axis.by_stride, padded) * axis.stride : 0;
  }

  // Whether there is one for this tap, and which.
  DEVICE bool has(u32 tap, u32& output) const {
    const int corner = padded - tap * axis.dilation;
    output = divided(axis.by_stride, max(corner, 0));
    return tap < axis.window && int(output * axis.stride) == corner && output < axis.outputs;
  }
};

// `windows` is (plane, tap, output), and `out` locates (plane, input).
template <class T>
DEVICE void fold(u32 count, const Sliding& sliding, const Compute<T>* windows, u32 accumulate,
                 const Operand<T>& out) {
  constexpr u32 BATCH = 6;
  const u32 index = blockIdx.x * THREADS + threadIdx.x;
  if (index >= count) return;
  const Axis &a = sliding.axes[0], &b = sliding.axes[1], &c = sliding.axes[2];
  u32 plane = index;
  const Readers along_c(c, peel_input(c, plane));
  const Readers along_b(b, peel_input(b, plane));
  const Readers along_a(a, peel_input(a, plane));
  const u32 outputs = a.outputs * b.outputs * c.outputs;
  Compute<T> sum = 0;
  for (u32 i = along_a.first, at_a; i < a.window; i += along_a.step) {
    if (!along_a.has(i, at_a)) continue;
    for (u32 j = along_b.first, at_b; j < b.window; j += along_b.step) {
      if (!along_b.has(j, at_b)) continue;
      const auto* row = windows +
                        ((u64(plane) * a.window + i) * b.window + j) * c.window * outputs +
                        (at_a * b.outputs + at_b) * c.outputs;
#pragma unroll 1
      for (u32 first = along_c.first; first < c.window; first += BATCH * along_c.step) {
        Compute<T> terms[BATCH];
#pragma unroll
        for (u32 turn = 0, at_c; turn < BATCH; ++turn) {
          const u32 k = first + turn * along_c.step;
          terms[turn] = along_c.has(k, at_c) ? row[u64(k) * outputs + at_c] : 0;
        }
#pragma unroll
        for (u32 turn = 0; turn < BATCH; ++turn) sum += terms[turn];
      }
    }
  }
  T* const target = reinterpret_cast<T*>(out.locate(index));
  *target = T(accumulate ? Compute<T>(*target) + sum : sum);
}
