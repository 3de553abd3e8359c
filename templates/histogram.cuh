// Counting indices. Integer atomics commute, so the result repeats.
#pragma once

#include "spans.cuh"
#include "warp.cuh"

// Compared without sign, any negative index is larger than all others.
DEVICE void find_largest(const Spans& spans, const Operand<i64>& indices, i64* largest) {
  u64 own = 0;
  for_each_index(spans, indices, [&](u32, i64 index) { own = max(own, u64(index)); });
  own = over_warp(own, [](u64 x, u64 y) { return max(x, y); });
  if (threadIdx.x % WARP == 0) atomicMax(reinterpret_cast<u64*>(largest), own);
}

// The lowest bins, which in most data are the busiest, are counted in shared memory first.
DEVICE void count_indices(const Spans& spans, const Operand<i64>& indices, i64 limit, i64* bins) {
  __shared__ u32 own[SHARED_BINS];
  const u32 shared = u32(min(limit, i64(SHARED_BINS)));
  u64* totals = reinterpret_cast<u64*>(bins);
  for (u32 bin = threadIdx.x; bin < shared; bin += THREADS) own[bin] = 0;
  __syncthreads();
  for_each_index(spans, indices, [&](u32, i64 index) {
    if (u64(index) < shared) {
      atomicAdd(&own[index], 1u);
    } else if (u64(index) < u64(limit)) {
      atomicAdd(&totals[index], u64(1));
    }
  });
  __syncthreads();
  for (u32 bin = threadIdx.x; bin < shared; bin += THREADS) {
    if (own[bin]) atomicAdd(&totals[bin], u64(own[bin]));
  }
}
