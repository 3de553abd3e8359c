// Passes values between the blocks of a crew, round after round. Each gets a tray of them in its
// shared memory: from itself, through a cluster, or else through global memory.
//
// In global memory a value's lowest bit tells which round it is from, and arrives as 0. So the
// receiver waits on the values themselves, in one trip to the cache where a flag would take three.
#pragma once

#include "cluster.cuh"
#include "constants.cuh"
#include "staging.cuh"

// The cells of a tray that are sent in a round: `count` lines, of whole packets.
struct Lines {
  u32 count, cells, pitch;
};

// A packet that other blocks may be writing. Each of its cells is read whole.
template <class B> DEVICE Run<B, PACKET_BYTES / sizeof(B)> observe(const B* cells) {
  Run<u64, 2> packet = {};
#ifndef PRECAST_SIMULATOR
  asm volatile("ld.relaxed.gpu.global.v2.u64 {%0, %1}, [%2];"
               : "=l"(packet.cells[0]), "=l"(packet.cells[1])
               : "l"(cells));
#endif
  return bit_cast<Run<B, PACKET_BYTES / sizeof(B)>>(packet);
}

template <class T> struct Relay {
  static constexpr u32 LANES = PACKET_BYTES / sizeof(T);
  const Crews& crews;
  // Two trays that take turns. In global memory, a crew has two for all or two for each block.
  T* trays;
  Bits<T>* far_trays;
  u32 rank, round = 0;
  // Shared addresses, which are slow to compute again.
  u32 box_address = 0, tray_address = 0;

  // All threads call it. `far` starts as zeros, and `copies` is 1 if all blocks get the same.
  DEVICE Relay(const Crews& crews, T* trays, T* far, u32 copies) : crews(crews), trays(trays) {
    const u32 crew = blockIdx.x / crews.blocks;
    rank = blockIdx.x - crew * crews.blocks;
    far_trays = reinterpret_cast<Bits<T>*>(far) + u64(crew) * copies * 2 * crews.tray_cells;
#pragma unroll 1
    for (u32 i = threadIdx.x; i < (is_far() ? 1 : 2) * crews.tray_cells; i += THREADS) trays[i] = 0;
#ifdef CLUSTERS
    __shared__ Mailbox boxes[2];
    box_address = opaque(shared_address(boxes)), tray_address = opaque(shared_address(trays));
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
  DEVICE u32 stamp() const { return (round / 2 + 1) % 2; }
  DEVICE u32 far_start(u32 copy) const { return 2 * copy * crews.tray_cells + tray_start(); }

  // Calls `visit(send)`, with the link's own `send(first, copies, place, value)`, which goes to the
  // blocks from `first` on. Only a cluster needs more than one copy.
  template <class Visit> DEVICE void sending(Visit visit) const {
#ifdef CLUSTERS
    if (crews.link == LINK_CLUSTER) {
      return visit([&](u32 first, u32 copies, u32 place, T value) {
        const u32 cell = tray_address + (tray_start() + place) * sizeof(T);
#pragma unroll 4
        for (u32 i = 0; i < copies; ++i) Mailbox::send(first + i, box(), cell, value);
      });
    }
#endif
    if (is_far()) {
      return visit([&](u32 first, u32, u32 place, T value) {
        volatile Bits<T>* const cell = far_trays + (far_start(first) + place);
        *cell = bit_cast<Bits<T>>(value) & ~Bits<T>(1) | stamp();
      });
    }
    visit([&](u32, u32, u32 place, T value) { trays[tray_start() + place] = value; });
  }

  // Waits for this round's values. `copy` is the block's rank, or 0 if all get the same.
  DEVICE const T* receive(const Lines& lines, u32 copy) {
    // No lane may spin on what another lane of its warp has yet to send.
    __syncwarp();
#ifdef CLUSTERS
    if (crews.link == LINK_CLUSTER)
      Mailbox::receive(box(), lines.count * lines.cells * sizeof(T), round / 2);
#endif
    if (is_far()) collect(lines, far_trays + far_start(copy));
    if (crews.link != LINK_CLUSTER) __syncthreads();
    const T* const tray = trays + (is_far() ? 0 : tray_start());
    ++round;
    return tray;
  }

  DEVICE void collect(const Lines& lines, const Bits<T>* from) const {
    constexpr u32 BATCH = 8;
    const u32 per_line = lines.cells / LANES, count = lines.count * per_line;
    const SmallDivisor by_line(per_line);
    const auto place = [&](u32 packet) {
      return packet * LANES + by_line.into(packet) * (lines.pitch - lines.cells);
    };
#pragma unroll 1
    for (u32 first = threadIdx.x; first < count; first += BATCH * THREADS) {
      for (u32 stale = 1; stale % 2;) {
        Run<Bits<T>, LANES> packets[BATCH] = {};
#pragma unroll
        for (u32 i = 0; i < BATCH; ++i) {
          if (first + i * THREADS < count) packets[i] = observe(from + place(first + i * THREADS));
        }
        stale = 0;
#pragma unroll
        for (u32 i = 0; i < BATCH; ++i) {
          if (first + i * THREADS >= count) break;
#pragma unroll
          for (u32 lane = 0; lane < LANES; ++lane) stale |= packets[i].cells[lane] ^= stamp();
          *reinterpret_cast<Run<T, LANES>*>(trays + place(first + i * THREADS)) =
              bit_cast<Run<T, LANES>>(packets[i]);
        }
      }
    }
  }
};
