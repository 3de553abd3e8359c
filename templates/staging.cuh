// Streams panels of a matrix in any layout through shared memory, ahead of their use.
#pragma once

#include "operand.cuh"

// The shared memory whose size the launch sets. Call it once, with whole warps: the shuffle keeps
// the address in a register, where the compiler would read a special one again for each access.
template <class T> DEVICE T* launch_memory() {
#ifdef PRECAST_SIMULATOR
  return reinterpret_cast<T*>(simulator::launch_memory);
#else
  extern __shared__ __align__(16) char launch_bytes[];
  const u32 place = __shfl_sync(~0u, u32(__cvta_generic_to_shared(launch_bytes)), 0);
  return static_cast<T*>(__cvta_shared_to_generic(place));
#endif
}

// Neighbours that one instruction moves.
template <class T, int N> struct alignas(N * sizeof(T) < 16 ? N * sizeof(T) : 16) Run {
  T cells[N];
};

// Starts the copy of N cells, or of zeros if they do not exist. They arrive in `pipeline` or
// `await_copies`. A packet may reach past the last cell that is wanted: it is aligned, and so are
// the ends of all blocks of memory.
template <int N, class T> DEVICE void copy_ahead(T* to, u64 from, bool exist = true) {
  constexpr int BYTES = N * sizeof(T);
#if __CUDA_ARCH__ >= 800
  const u32 place = __cvta_generic_to_shared(to);
  if constexpr (BYTES == 16) {
    asm volatile(
        "{ .reg .pred zeros; setp.eq.u32 zeros, %2, 0;"
        " cp.async.cg.shared.global [%0], [%1], 16, zeros; }" ::"r"(place),
        "l"(from), "r"(u32(exist)));
    return;
  } else if constexpr (BYTES >= 4) {
    asm volatile(
        "{ .reg .pred zeros; setp.eq.u32 zeros, %2, 0;"
        " cp.async.ca.shared.global [%0], [%1], %3, zeros; }" ::"r"(place),
        "l"(from), "r"(u32(exist)), "n"(BYTES));
    return;
  }
#endif
  Fragment<T, N> cells{};
  if (exist) cells.template read_packet<N>(0, from);
  Run<T, N> run;
  memcpy(&run, &cells, BYTES);
  *reinterpret_cast<Run<T, N>*>(to) = run;
}

DEVICE void await_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_all;" ::: "memory");
#endif
  __syncthreads();
}

// A thread's share of copying rows of `width` cells. Threads lie along the faster axis in memory.
template <class T> struct PanelCopy {
  static constexpr u32 LANES = PACKET_BYTES / sizeof(T), ROWS_ABREAST = 8;
  const Strides& strides;
  u32 width, pitch, first_row, first_column, row_step, column_step;
  u64 origin;

  DEVICE PanelCopy(u64 matrix, const Strides& strides, u32 width, u32 pitch)
      : strides(strides), width(width), pitch(pitch) {
    // Threads that a narrow panel leaves over take further rows.
    const u32 run = strides.access == ACCESS_COLUMNS ? ROWS_ABREAST : 1;
    const u32 lanes = strides.access == ACCESS_PACKETS ? LANES : 1;
    const u32 group = run > 1 ? threadIdx.x / ROWS_ABREAST : threadIdx.x;
    const u32 groups = run > 1 ? THREADS / ROWS_ABREAST : THREADS;
    const u32 abreast = min((width + lanes - 1) / lanes, groups);
    const SmallDivisor by_abreast(abreast);
    const u32 level = by_abreast.into(group), levels = by_abreast.into(groups);
    first_row = level * run + (threadIdx.x & (run - 1)), row_step = levels * run;
    first_column = level < levels ? (group - level * abreast) * lanes : width;
    column_step = abreast * lanes;
    origin = matrix + first_row * strides.row + first_column * strides.column;
  }

  // Copies the matrix's rows from `first` on.
  DEVICE void operator()(T* to, u32 first, u32 rows) const {
    to += first_row * pitch;
    if (strides.access == ACCESS_PACKETS) {
      copy<LANES>(to, origin + first * strides.row, rows);
    } else {
      copy<1>(to, origin + first * strides.row, rows);
    }
  }

  template <int N> DEVICE void copy(T* to, u64 from, u32 rows) const {
    // The card cannot copy two bytes ahead, so a thread waits for those a batch at a time.
    constexpr bool WAITS = N * sizeof(T) < 4;
    constexpr u32 BATCH = WAITS ? 24 : 4;
    const i64 jump = row_step * strides.row;
#pragma unroll 1
    for (u32 column = first_column; column < width; column += column_step) {
      T* target = to + column;
      u64 source = from;
#pragma unroll 1
      for (u32 row = first_row; row < rows; row += BATCH * row_step) {
        Fragment<T, 1> held[BATCH] = {};
#pragma unroll
        for (u32 i = 0; i < BATCH; ++i, source += jump) {
          if (i && row + i * row_step >= rows) continue;
          if constexpr (WAITS) {
            held[i].template read_packet<1>(0, source);
          } else {
            copy_ahead<N>(target + i * row_step * pitch, source);
          }
        }
#pragma unroll
        for (u32 i = 0; i < BATCH; ++i, target += row_step * pitch) {
          if (WAITS && (i == 0 || row + i * row_step < rows)) *target = held[i].stored(0);
        }
      }
      from += column_step * strides.column;
    }
  }
};

// Both sides are aligned.
template <class T> DEVICE void copy_packets(T* to, u64 from, u32 cells) {
  constexpr u32 LANES = PACKET_BYTES / sizeof(T), BATCH = 4;
  to += threadIdx.x * LANES, from += threadIdx.x * PACKET_BYTES;
#pragma unroll 1
  for (int left = cells - threadIdx.x * LANES; left > 0; left -= BATCH * THREADS * LANES) {
#pragma unroll
    for (int i = 0; i < BATCH; ++i) {
      if (i == 0 || left > i * int(THREADS * LANES)) copy_ahead<LANES>(to, from);
      to += THREADS * LANES, from += THREADS * PACKET_BYTES;
    }
  }
}

// `copy_stream` moves neighbours in aligned packets, so the first one lands this far into `to`.
template <class T> DEVICE u32 stream_shift(u64 from) { return from % PACKET_BYTES / sizeof(T); }

template <class T> DEVICE void copy_stream(T* to, u64 from, u32 cells) {
  copy_packets(to, from - from % PACKET_BYTES, cells + stream_shift<T>(from));
}

// Calls `fetch(step, stage)` STAGES - 1 steps before `use(step, stage)`, with one barrier a step.
// If STAGGERED, half of the warps fetch after they compute, so that the arithmetic units never
// stand still. `use` must then have no barrier of its own.
template <bool STAGGERED, class Fetch, class Use>
DEVICE void pipeline(int steps, Fetch fetch, Use use) {
  constexpr int AHEAD = STAGES - 1;
  const bool late = STAGGERED && threadIdx.x >= THREADS / 2;
#pragma unroll 1
  for (int step = -AHEAD; step < steps; ++step) {
    if (step >= 0) {
#if __CUDA_ARCH__ >= 800
      asm volatile("cp.async.wait_group %0;" ::"n"(AHEAD - 1) : "memory");
#endif
      __syncthreads();
    }
    if (!late && step + AHEAD < steps) fetch(step + AHEAD, u32(step + AHEAD) % STAGES);
    if (step >= 0) use(step, u32(step) % STAGES);
    if (late && step + AHEAD < steps) fetch(step + AHEAD, u32(step + AHEAD) % STAGES);
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.commit_group;" ::: "memory");
#endif
  }
  __syncthreads();
}
