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
  // Shared addresses, which are slow to compute again.
  u32 box_address = 0, tray_address = 0;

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
    __shared__ Mailbox boxes[2];
    box_address = shared_address(boxes), tray_address = shared_address(trays);
    asm volatile("" : "+r"(box_address), "+r"(tray_address));
    if (crews.link == LINK_CLUSTER) {
      if (threadIdx.x < 2) boxes[threadIdx.x].open();
      Mailbox::meet();
    }
#endif
    __syncthreads();
  }

  DEVICE bool is_far() const { return crews.link == LINK_GRID; }
  DEVICE u32 tray_start() const { return round % 2 * crews.tray_cells; }
  DEVICE u32 box() const { return box_address + round % 2 * sizeof(u64); }
  DEVICE T* far_tray(u32 copy) const {
    return far_trays + (2 * copy * crews.tray_cells + tray_start());
  }

  // To the blocks from `first` on. Only a cluster needs more than one copy.
  DEVICE void send(u32 first, u32 copies, u32 place, T value) const {
#ifdef CLUSTERS
    if (crews.link == LINK_CLUSTER) {
      const u32 cell = tray_address + (tray_start() + place) * sizeof(T);
#pragma unroll 4
      for (u32 i = 0; i < copies; ++i) Mailbox::send(first + i, box(), cell, value);
      return;
    }
#endif
    if (is_far()) far_tray(first)[place] = value;
    if (!is_far()) trays[tray_start() + place] = value;
  }

  // Waits for this round's `count` values. `copy` is the block's rank, or 0 if all get the same.
  DEVICE const T* receive(u32 count, u32 copy) {
    if (crews.link != LINK_CLUSTER) __syncthreads();
#ifdef CLUSTERS
    if (crews.link == LINK_CLUSTER) Mailbox::receive(box(), count * sizeof(T), round / 2);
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
    const T* const tray = trays + (is_far() ? 0 : tray_start());
    ++round;
    return tray;
  }
};
