// Kernels for test_simulator.py. All but the first are faulty on purpose.
#include "global_memory.cuh"

KERNEL(32) block_sum(int* out) {
  __shared__ int totals[THREADS / WARP];
  int total = threadIdx.x;
  for (int distance = WARP / 2; distance; distance /= 2) {
    total += __shfl_xor_sync(~0u, total, distance);
  }
  totals[threadIdx.x / WARP] = total;
  __syncthreads();
  if (threadIdx.x < THREADS / WARP) atomicAdd(out, totals[threadIdx.x]);
}
SIMULATED(block_sum)

// Threads that ran in rising order would always find the value there.
KERNEL(32) read_neighbour_too_early(int* out) {
  __shared__ u32 cells[THREADS];
  cells[threadIdx.x] = blockIdx.x + 1;
  if (threadIdx.x > 0 && cells[threadIdx.x - 1] != blockIdx.x + 1) out[threadIdx.x] = 1;
}
SIMULATED(read_neighbour_too_early)

KERNEL(32) skip_barrier(int*) {
  if (threadIdx.x != 7) __syncthreads();
}
SIMULATED(skip_barrier)

KERNEL(32) split_barrier(int*) {
  if (threadIdx.x % 2) {
    __syncthreads();
  } else {
    __syncthreads();
  }
}
SIMULATED(split_barrier)

KERNEL(32) write_past_end(int* out) { out[threadIdx.x + 1] = 1; }
SIMULATED(write_past_end)

KERNEL(32) write_before_start(int* out) { out[-1] = 1; }
SIMULATED(write_before_start)

KERNEL(32) write_misaligned(int* out) { write_cell(u64(out) + 2, 1); }
SIMULATED(write_misaligned)

KERNEL(32) wait_for_later_block(int* out) {
  if (blockIdx.x == 1) out[0] = 1;
  while (!out[0]) __nanosleep(100);
}
SIMULATED(wait_for_later_block)
