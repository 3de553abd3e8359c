// Streams panels of a matrix in any layout through shared memory, ahead of their use.
#pragma once

#include "operand.cuh"

// The shared memory whose size the launch sets.
template <class T> DEVICE T* launch_memory() {
#ifdef PRECAST_SIMULATOR
  return reinterpret_cast<T*>(simulator::launch_memory);
#else
  extern __shared__ __align__(16) char launch_bytes[];
  return reinterpret_cast<T*>(launch_bytes);
#endif
}

// Neighbours that one instruction moves.
template <class T, int N> struct alignas(N * sizeof(T) < 16 ? N * sizeof(T) : 16) Run {
  T cells[N];
};

// Writes N cells: the first `live` from global memory, and zeros. They arrive in `pipeline`.
template <int N, class T> DEVICE void copy_ahead(T* to, u64 from, u32 live) {
  constexpr int BYTES = N * sizeof(T);
#if __CUDA_ARCH__ >= 800
  const u32 place = __cvta_generic_to_shared(to), bytes = live * sizeof(T);
  if constexpr (BYTES == 16) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(place), "l"(from),
                 "r"(bytes));
    return;
  } else if constexpr (BYTES >= 4) {
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" ::"r"(place), "l"(from),
                 "n"(BYTES), "r"(bytes));
    return;
  }
#endif
  if (N > 1 && live == N) {
    *reinterpret_cast<Run<T, N>*>(to) = *reinterpret_cast<const Run<T, N>*>(from);
    return;
  }
#pragma unroll 1
  for (u32 i = 0; i < N; ++i) to[i] = i < live ? reinterpret_cast<const T*>(from)[i] : T(0.0f);
}

// A thread's share of copying rows of `width` cells. Threads lie along the faster axis in memory.
template <class T> struct PanelCopy {
  static constexpr u32 LANES = PACKET_BYTES / sizeof(T), ROWS_ABREAST = 8;
  const Strides& strides;
  u32 width, first_row, first_column, row_step, column_step;

  DEVICE PanelCopy(const Strides& strides, u32 width) : strides(strides), width(width) {
    if (strides.access == ACCESS_COLUMNS) {
      first_row = threadIdx.x % ROWS_ABREAST, row_step = ROWS_ABREAST;
      first_column = threadIdx.x / ROWS_ABREAST, column_step = THREADS / ROWS_ABREAST;
      return;
    }
    const u32 lanes = strides.access == ACCESS_PACKETS ? LANES : 1;
    const u32 abreast = min((width + lanes - 1) / lanes, THREADS);
    const SmallDivisor by_abreast(abreast);
    first_row = by_abreast.into(threadIdx.x), row_step = by_abreast.into(THREADS);
    first_column = first_row < row_step ? (threadIdx.x - first_row * abreast) * lanes : width;
    column_step = abreast * lanes;
  }

  // Rows from `live_rows` up to `rows` become zeros.
  DEVICE void operator()(T* to, u32 pitch, u64 from, u32 live_rows, u32 rows) const {
    if (strides.access == ACCESS_PACKETS) {
      copy<LANES>(to, pitch, from, live_rows, rows);
    } else {
      copy<1>(to, pitch, from, live_rows, rows);
    }
  }

  template <int N> DEVICE void copy(T* to, u32 pitch, u64 from, u32 live_rows, u32 rows) const {
    const i64 jump = row_step * strides.row;
#pragma unroll 1
    for (u32 column = first_column; column < width; column += column_step) {
      const u32 live = min(width - column, u32(N));
      T* target = to + first_row * pitch + column;
      u64 source = from + first_row * strides.row + column * strides.column;
#pragma unroll 1
      for (u32 row = first_row; row < rows; row += row_step) {
        copy_ahead<N>(target, source, row < live_rows ? live : 0);
        target += row_step * pitch, source += jump;
      }
    }
  }
};

// Calls `fetch(step, stage)` STAGES - 1 steps before `use(step, stage)`, with one barrier a step.
// If `staggered`, half of the warps fetch after they compute, so that the arithmetic units never
// stand still. `use` must then have no barrier of its own.
template <class Fetch, class Use>
DEVICE void pipeline(int steps, Fetch fetch, Use use, bool staggered = true) {
  constexpr int AHEAD = STAGES - 1;
  const bool fetches_late = staggered && threadIdx.x >= THREADS / 2;
#pragma unroll 1
  for (int step = -AHEAD; step < steps; ++step) {
    if (step >= 0) {
#if __CUDA_ARCH__ >= 800
      asm volatile("cp.async.wait_group %0;" ::"n"(AHEAD - 1) : "memory");
#endif
      __syncthreads();
    }
#pragma unroll 1
    for (u32 turn = 0; turn < 2; ++turn) {
      if (turn != fetches_late) {
        if (step >= 0) use(step, u32(step) % STAGES);
        continue;
      }
      if (step + AHEAD < steps) fetch(step + AHEAD, u32(step + AHEAD) % STAGES);
#if __CUDA_ARCH__ >= 800
      asm volatile("cp.async.commit_group;" ::: "memory");
#endif
    }
  }
  __syncthreads();
}
