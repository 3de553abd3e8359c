// The gradient of max pooling in one pass. A block takes a band of the input's rows, finds the
// winner of each window that reaches it, and adds up their gradients in shared memory. Windows that
// overlap take turns, so that there are no atomics and the order is fixed.
#pragma once

#include "pooling.cuh"

// A winner's place in the band is below this. Its turn counts in multiples of it.
constexpr u32 TURN = 1 << 16, ELSEWHERE = ~0u;

DEVICE u32 turn_of(const Overlaps& overlaps, u32 a, u32 b, u32 c) {
  const u32 places[3] = {a, b, c};
  u32 turn = 0;
#pragma unroll
  for (int axis = 0; axis < 3; ++axis) {
    u32 place = places[axis];
    const Overlap& overlap = overlaps.axes[axis];
    turn = turn * overlap.windows + peel(overlap.windows, overlap.by_windows, place);
  }
  return turn;
}

// `sums` lines up with the aligned packets of `out`, so both start `shift` cells early.
template <class T>
DEVICE void deliver_band(const Compute<T>* sums, u32 shift, u32 cells, u32 accumulate, T* out) {
  using C = Compute<T>;
  constexpr u32 LANES = PACKET_BYTES / sizeof(T);
  out -= shift, cells += shift;
#pragma unroll 1
  for (u32 first = threadIdx.x * LANES; first < cells; first += THREADS * LANES) {
    if (first >= shift && first + LANES <= cells) {
      Run<C, LANES> run = *reinterpret_cast<const Run<C, LANES>*>(sums + first);
      Fragment<T, LANES> packet;
      if (accumulate) {
        packet.template read_packet<LANES>(0, u64(out + first));
#pragma unroll
        for (u32 lane = 0; lane < LANES; ++lane) run.cells[lane] += packet[lane];
      }
#pragma unroll
      for (u32 lane = 0; lane < LANES; ++lane) packet.set(lane, T(run.cells[lane]));
      packet.template write_packet<LANES>(0, u64(out + first));
      continue;
    }
#pragma unroll 1
    for (u32 i = max(first, shift); i < min(first + LANES, cells); ++i)
      out[i] = T(sums[i] + (accumulate ? C(out[i]) : C(0)));
  }
}

// `bands` cuts the input's rows, but its `abreast` is for the output's. The sums take the place of
// the staged x. After that come the winners and dy.
template <class T>
DEVICE void route_to_winners(const Sliding& sliding, const RowBands& bands,
                             const Overlaps& overlaps, const T* x, const T* dy, u32 accumulate,
                             T* out) {
  using C = Compute<T>;
  const Axis &a = sliding.axes[0], &b = sliding.axes[1], &c = sliding.axes[2];
  const u32 width = b.size * c.size, pitch = b.outputs * c.outputs;
  const RowRange band = own_band(bands), windows = covering(a, band);
  const u32 cells = band.count() * width, outputs = windows.count() * pitch;
  char* const memory = launch_memory<char>();
  u32* const marks = reinterpret_cast<u32*>(memory + bands.staged_bytes);
  if (outputs) {
    const RowRange reach = reached(a, windows);
    x = staged(memory, x + reach.first * width, reach.count() * width);
    dy = staged(reinterpret_cast<char*>(marks + (outputs + 3) / 4 * 4), dy + windows.first * pitch,
                outputs);
    await_copies();
    as_constant<0, 3>(bands.unrolled, [&](auto side) {
      if constexpr (side.VALUE != 1) {
        pool_rows<Winner<C>, side.VALUE>(
            sliding, RowShare(windows, bands.abreast), 1, x, reach.first,
            [&](u32 row, u32 column, int winner) {
              u32 plane = row, at_b = column;
              const u32 at_a = peel_output(a, plane), at_c = peel_output(c, at_b);
              const u32 place = (plane * a.size - band.first) * width + winner;
              const u32 mark = turn_of(overlaps, at_a, at_b, at_c) * TURN + place;
              marks[(row - windows.first) * pitch + column] =
                  mark | opaque(place < cells ? 0 : ELSEWHERE);
            });
      }
    });
    __syncthreads();
  }

  out += band.first * width;
  const u32 shift = stream_shift<T>(u64(out));
  C* const sums = reinterpret_cast<C*>(memory);
#pragma unroll 2
  for (u32 i = threadIdx.x; i * PACKET_BYTES < (shift + cells) * sizeof(C); i += THREADS)
    reinterpret_cast<Run<u32, 4>*>(memory)[i] = {};
  __syncthreads();
  const u32 turns = overlaps.axes[0].windows * overlaps.axes[1].windows * overlaps.axes[2].windows;
#pragma unroll 1
  for (u32 turn = 0; turn < turns; ++turn) {
#pragma unroll 2
    for (u32 i = threadIdx.x; i < outputs; i += THREADS) {
      const u32 place = marks[i] - turn * TURN;
      if (place < TURN) sums[shift + place] += C(dy[i]);
    }
    __syncthreads();
  }
  deliver_band(sums, shift, cells, accumulate, out);
}
