// Blocks that run together and write each other's shared memory, from sm_90 on.
#pragma once

#include "prelude.cuh"

#if __CUDA_ARCH__ >= 900
#define CLUSTERS

DEVICE u32 shared_address(const void* cell) { return __cvta_generic_to_shared(cell); }

// Counts the bytes that other blocks have sent to this one. It needs no fence on either side.
struct Mailbox {
  u64 barrier;

  // By one thread, before `announce`.
  DEVICE void open() {
    asm volatile("mbarrier.init.shared.b64 [%0], 1;" ::"r"(shared_address(this)) : "memory");
    asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
  }

  // Every thread of the cluster calls both, the second before it sends anything.
  static DEVICE void announce() { asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory"); }
  static DEVICE void await_others() { asm volatile("barrier.cluster.wait;" ::: "memory"); }

  // Both at once, after which others may also rely on what this block has written.
  static DEVICE void meet() {
    asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
  }

  // Writes the value to the same cell of another block, and counts it in that block's mailbox.
  template <class T> DEVICE void send(u32 rank, T& cell, T value) const {
    send(rank, shared_address(this), shared_address(&cell), value);
  }

  template <class T> static DEVICE void send(u32 rank, u32 own_box, u32 own_cell, T value) {
    const u32 to = in_block(rank, own_cell), box = in_block(rank, own_box);
    if constexpr (sizeof(T) == 8) {
      asm volatile(
          "st.async.shared::cluster.mbarrier::complete_tx::bytes.b64 [%0], %1, [%2];" ::"r"(to),
          "l"(bit_cast<u64>(value)), "r"(box)
          : "memory");
    } else {
      asm volatile(
          "st.async.shared::cluster.mbarrier::complete_tx::bytes.b32 [%0], %1, [%2];" ::"r"(to),
          "r"(bit_cast<u32>(value)), "r"(box)
          : "memory");
    }
  }

  // Waits for the bytes of the `delivery`-th time that the mailbox is used.
  DEVICE void receive(u32 bytes, u32 delivery) { receive(shared_address(this), bytes, delivery); }

  static DEVICE void receive(u32 box, u32 bytes, u32 delivery) {
    if (threadIdx.x == 0) {
      asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(box), "r"(bytes)
                   : "memory");
    }
    for (u32 done = 0; !done;) {
      asm volatile(
          "{ .reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], %2;"
          " selp.u32 %0, 1, 0, p; }"
          : "=r"(done)
          : "r"(box), "r"(delivery % 2)
          : "memory");
    }
  }

  static DEVICE u32 in_block(u32 rank, u32 own) {
    u32 address;
    asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(address) : "r"(own), "r"(rank));
    return address;
  }
};
#endif
