// Blocks that run together and write each other's shared memory, from sm_90 on.
#pragma once

#include "prelude.cuh"

#if __CUDA_ARCH__ >= 900
#define CLUSTERS

// Every thread of the cluster arrives and then waits. What it wrote before is seen afterwards.
DEVICE void arrive_in_cluster() { asm volatile("barrier.cluster.arrive;" ::: "memory"); }
DEVICE void await_cluster() { asm volatile("barrier.cluster.wait;" ::: "memory"); }

// The same cell of shared memory in another block, which must have started.
template <class T> DEVICE T& in_block(u32 rank, T& cell) {
  u64 address;
  asm("mapa.u64 %0, %1, %2;" : "=l"(address) : "l"(&cell), "r"(rank));
  return *reinterpret_cast<T*>(address);
}
#endif
