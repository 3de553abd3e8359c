// A ring of STAGES panels in shared memory, which a block fills ahead of their use.
#pragma once

#include "staging.cuh"

#if __CUDA_ARCH__ >= 800

// Each stage has a barrier that says it is full and one that says it is free. A warp waits for
// nothing else, so the warps drift apart, and one computes while another fetches.
struct Ring {
  u32 barriers;

  DEVICE Ring() {
    __shared__ u64 words[2 * STAGES];
    barriers = __shfl_sync(~0u, u32(__cvta_generic_to_shared(words)), 0);
    if (threadIdx.x < 2 * STAGES) {
      const u32 arrivals = threadIdx.x < STAGES ? THREADS : THREADS / WARP;
      asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(at(threadIdx.x)), "r"(arrivals));
    }
    __syncthreads();
  }

  DEVICE ~Ring() {
    __syncthreads();
    if (threadIdx.x < 2 * STAGES)
      asm volatile("mbarrier.inval.shared.b64 [%0];" ::"r"(at(threadIdx.x)));
  }

  DEVICE void await_full(u32 stage, u32 round) const { await(at(stage), round); }
  DEVICE void await_free(u32 stage, u32 round) const { await(at(STAGES + stage), round); }

  DEVICE void filled(u32 stage) const {
    asm volatile("cp.async.mbarrier.arrive.shared.b64 [%0];" ::"r"(at(stage)) : "memory");
    arrive(at(stage));
  }

  DEVICE void freed(u32 stage) const {
    __syncwarp();
    if (threadIdx.x % WARP == 0) arrive(at(STAGES + stage));
  }

  DEVICE u32 at(u32 index) const { return barriers + index * sizeof(u64); }

  static DEVICE void arrive(u32 barrier) {
    asm volatile("{ .reg .b64 state; mbarrier.arrive.shared.b64 state, [%0]; }" ::"r"(barrier)
                 : "memory");
  }

  static DEVICE void await(u32 barrier, u32 round) {
    for (u32 done = 0; !done;) {
      asm volatile(
          "{ .reg .pred p;"
#if __CUDA_ARCH__ >= 900
          " mbarrier.try_wait"
#else
          " mbarrier.test_wait"
#endif
          ".parity.shared.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
          : "=r"(done)
          : "r"(barrier), "r"(round % 2)
          : "memory");
    }
    __syncwarp();
  }
};

#else

// Copies are done when they return, so one barrier for each step is enough.
struct Ring {
  DEVICE ~Ring() { __syncthreads(); }
  DEVICE void await_full(u32, u32) const { __syncthreads(); }
  DEVICE void await_free(u32, u32) const {}
  DEVICE void filled(u32) const {}
  DEVICE void freed(u32) const {}
};

#endif

// Calls `fetch(step, stage)` STAGES - 1 steps before `use(step, stage)`.
template <class Fetch, class Use> DEVICE void pipeline(int steps, Fetch fetch, Use use) {
  const Ring ring;
#pragma unroll 1
  for (int step = 1 - int(STAGES); step < steps; ++step) {
    if (step >= 0) {
      ring.await_full(u32(step) % STAGES, u32(step) / STAGES);
      use(step, u32(step) % STAGES);
      ring.freed(u32(step) % STAGES);
    }
    if (const u32 coming = step + STAGES - 1; coming < steps) {
      if (coming >= STAGES) ring.await_free(coming % STAGES, coming / STAGES - 1);
      fetch(coming, coming % STAGES);
      ring.filled(coming % STAGES);
    }
  }
}
