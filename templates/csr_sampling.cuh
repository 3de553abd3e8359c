// A product of dense matrices, computed only where a CSR pattern has entries.
#pragma once

#include "csr_structure.cuh"
#include "staging.cuh"

// Entry (i, j) is the inner product of row i of `left` and row j of `right`. Their rows are
// `packets` long, padded with zeros. `team` neighbouring threads share an entry.
template <class T>
DEVICE void sample_product(u32 count, u32 rows, const int* starts, const int* indices, u32 packets,
                           u32 team, const T* left, const T* right, u32 accumulate, T* out) {
  constexpr int LANES = PACKET_BYTES / sizeof(T);
  using Packet = Run<T, LANES>;
  const u32 entry = blockIdx.x * (THREADS / team) + threadIdx.x / team;
  const u32 member = threadIdx.x % team, own = min(entry, count - 1);
  const Packet* x =
      reinterpret_cast<const Packet*>(left) + u64(row_of(starts, rows, own)) * packets;
  const Packet* y = reinterpret_cast<const Packet*>(right) + u64(indices[own]) * packets;
  // Float32 sums over a long batch would drift.
  double sum = 0;
#pragma unroll 4
  for (u32 packet = member; packet < packets; packet += team) {
    const Packet first = x[packet], second = y[packet];
    T part = 0;
#pragma unroll
    for (int i = 0; i < LANES; ++i) part += first.cells[i] * second.cells[i];
    sum += part;
  }
  for (u32 distance = 1; distance < team; distance *= 2) sum += __shfl_xor_sync(~0u, sum, distance);
  if (member == 0 && entry < count) out[entry] = T(accumulate ? out[entry] + sum : sum);
}
