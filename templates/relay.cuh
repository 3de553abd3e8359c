// Passes values between the blocks of a crew, round after round. Each gets a tray of them in its
// shared memory: from itself, through a cluster, or else through global memory.
#pragma once

#include "cluster.cuh"
#include "staging.cuh"

template <class T> struct Relay {
  const Crews& crews;
  // Two trays that take turns. In global memory, a crew has two for all or two for each block.
  T *trays, *far_trays;
  u32* counter;
  u32 rank, round = 0;

  // All threads call it. `far` starts as zeros, and `copies` is 1 if all blocks get the same.
  DEVICE Relay(const Crews& crews, T* trays, T* far, int* counters, u32 copies)
      : crews(crews), trays(trays) {
    const u32 crew = blockIdx.x / crews.blocks;
    rank = blockIdx.x - crew * crews.blocks;
    far_trays = far + u64(crew) * copies * 2 * crews.tray_cells;
    counter = reinterpret_cast<u32*>(counters) + crew * WARP;
#pragma unroll 1
    for (u32 i = threadIdx.x; i < (is_far() ? 1 : 2) * crews.tray_cells; i += THREADS) trays[i] = 0;
#ifdef CLUSTERS
    if (crews.link == LINK_CLUSTER) {
      if (threadIdx.x < 2) box(threadIdx.x).open();
      Mailbox::meet();
    }
#endif
    __syncthreads();
  }

  DEVICE bool is_far() const { return crews.link == LINK_GRID; }
  DEVICE T* tray(u32 round) const { return trays + (is_far() ? 0 : round % 2 * crews.tray_cells); }
  DEVICE T* far_tray(u32 copy) const {
    return far_trays + (2 * copy + round % 2) * crews.tray_cells;
  }

  DEVICE void send(u32 block, u32 place, T value) const {
    if (crews.link == LINK_NONE) tray(round)[place] = value;
    if (is_far()) far_tray(block)[place] = value;
#ifdef CLUSTERS
    if (crews.link == LINK_CLUSTER) box(round % 2).send(block, tray(round)[place], value);
#endif
  }

  DEVICE void send_to_all(u32 place, T value) const {
    const u32 copies = is_far() ? 1 : crews.blocks;
#pragma unroll 1
    for (u32 block = 0; block < copies; ++block) send(block, place, value);
  }

  // Waits for this round's `count` values. `copy` is the block's rank, or 0 after `send_to_all`.
  DEVICE const T* receive(u32 count, u32 copy) {
    if (crews.link != LINK_CLUSTER) __syncthreads();
#ifdef CLUSTERS
    if (crews.link == LINK_CLUSTER) box(round % 2).receive(count * sizeof(T), round / 2);
#endif
#ifndef PRECAST_SIMULATOR
    if (is_far()) {
      if (threadIdx.x == 0) {
        asm volatile("red.release.gpu.global.add.u32 [%0], 1;" ::"l"(counter) : "memory");
        for (u32 seen = 0, wanted = (round + 1) * crews.blocks; seen < wanted;) {
          asm volatile("ld.acquire.gpu.global.u32 %0, [%1];"
                       : "=r"(seen)
                       : "l"(counter)
                       : "memory");
        }
      }
      __syncthreads();
      copy_packets(trays, u64(far_tray(copy)), crews.tray_cells);
      await_copies();
    }
#endif
    return tray(round++);
  }

#ifdef CLUSTERS
  static DEVICE Mailbox& box(u32 turn) {
    __shared__ Mailbox boxes[2];
    return boxes[turn];
  }
#endif
};
