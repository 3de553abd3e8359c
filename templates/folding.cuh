// The adjoint of unfolding: each input cell gathers from the windows that hold it.
#pragma once

#include "sliding.cuh"

// The windows that read a cell along one axis. They lie at even distances, and so do their taps.
struct Readers {
  u32 count, offset, step;

  // `tap_step` and `output_step` are the cells in memory between neighbours of each kind.
  DEVICE Readers(const Axis& axis, u32 cell, u32 tap_step, u32 output_step) {
    const Cover cover(axis, cell, (axis.window - 1) * axis.dilation + 1);
    u32 first = cover.first, tap = cell + axis.before - first * axis.stride;
    u32 period = 1, taps_back = axis.stride;
    count = cover.end - cover.first;
    if (axis.dilation > 1) {
      while (count && tap % axis.dilation) ++first, --count, tap -= axis.stride;
      while (period < count && taps_back % axis.dilation) ++period, taps_back += axis.stride;
      tap /= axis.dilation, taps_back /= axis.dilation, count = (count + period - 1) / period;
    }
    offset = tap * tap_step + first * output_step;
    step = period * output_step - taps_back * tap_step;
  }
};

// `windows` is (plane, tap, output), and `out` locates (plane, input).
template <class T>
DEVICE void fold(u32 count, const Sliding& sliding, const Compute<T>* windows, u32 accumulate,
                 const Operand<T>& out) {
  constexpr u32 BATCH = 5;
  const u32 index = blockIdx.x * THREADS + threadIdx.x;
  if (index >= count) return;
  const Axis &a = sliding.axes[0], &b = sliding.axes[1], &c = sliding.axes[2];
  const u32 outputs = a.outputs * b.outputs * c.outputs;
  u32 plane = index;
  const Readers along_c(c, peel_input(c, plane), outputs, 1);
  const Readers along_b(b, peel_input(b, plane), c.window * outputs, c.outputs);
  const Readers along_a(a, peel_input(a, plane), b.window * c.window * outputs,
                        b.outputs * c.outputs);
  windows += u64(plane) * (a.window * b.window * c.window * outputs);
  Compute<T> sum = 0;
#pragma unroll 1
  for (u32 i = 0; i < along_a.count; ++i) {
#pragma unroll 1
    for (u32 k = 0; k < along_c.count; k += BATCH) {
      u32 at =
          along_a.offset + i * along_a.step + along_b.offset + along_c.offset + k * along_c.step;
#pragma unroll 3
      for (u32 j = 0; j < along_b.count; ++j, at += along_b.step) {
        Compute<T> terms[BATCH];
#pragma unroll
        for (u32 turn = 0; turn < BATCH; ++turn) {
          terms[turn] = k + turn < along_c.count ? windows[at + turn * along_c.step] : 0;
        }
#pragma unroll
        for (u32 turn = 0; turn < BATCH; ++turn) sum += terms[turn];
      }
    }
  }
  T* const target = reinterpret_cast<T*>(out.locate(index));
  *target = T(accumulate ? Compute<T>(*target) + sum : sum);
}
