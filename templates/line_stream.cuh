// Short lines that lie end to end, but are not whole packets. A block moves all of its lines as one
// stream of packets, and its threads take their cells from that in shared memory.
#pragma once

#include "staging.cuh"

template <class T> struct LineStream {
  static constexpr u32 LANES = PACKET_BYTES / sizeof(T);
  const Teams& teams;
  T* memory;
  // Of the block's lines: the bytes before them, and their cells. `own` is the thread's first.
  u64 start;
  u32 count, own;

  DEVICE explicit LineStream(const Teams& teams) : teams(teams), memory(launch_memory<T>()) {
    const u32 abreast = THREADS >> teams.bits, first = blockIdx.x * abreast;
    start = u64(first) * teams.length * sizeof(T);
    count = min(abreast, teams.lines - first) * teams.length;
    own = (threadIdx.x >> teams.bits) * teams.length + (threadIdx.x & ((1 << teams.bits) - 1));
  }

  // Calls `visit(i, cell)` for the thread's cells.
  template <int CELLS, class Visit> DEVICE void each(u32 valid, Visit visit) const {
    T* cell = memory + own;
#pragma unroll
    for (int i = 0; i < CELLS; ++i, cell += 1 << teams.bits) {
      if (i % 4 == 0 && i >= valid) break;
      if (i < valid) visit(i, *cell);
    }
  }

  template <class C, int CELLS>
  DEVICE void read(const Operand<T>& x, u32 valid, C (&cells)[CELLS]) const {
    copy_packets(memory, x.source + start, count);
    await_copies();
#pragma unroll
    for (C& cell : cells) cell = 0;
    each<CELLS>(valid, [&](int i, T& cell) { cells[i] = C(cell); });
  }

  template <class C, int CELLS>
  DEVICE void write(const Operand<T>& out, u32 valid, const C (&cells)[CELLS]) const {
    each<CELLS>(valid, [&](int i, T& cell) { cell = T(cells[i]); });
    __syncthreads();
    T* const target = reinterpret_cast<T*>(out.source + start);
#pragma unroll 2
    for (u32 i = threadIdx.x; i < count / LANES; i += THREADS) {
      const auto packet = reinterpret_cast<const Run<u32, 4>*>(memory)[i];
      write_words<PACKET_BYTES>(u64(target + i * LANES), packet.cells);
    }
    const u32 last = count / LANES * LANES + threadIdx.x;
    if (last < count) write_cell(u64(target + last), memory[last]);
  }
};
