// Counters by which the blocks of one launch wait for each other. Each ends at 0 again.
#pragma once

#include "prelude.cuh"

// Returns the count before. What the block wrote is seen by those that count after it.
DEVICE u32 count_arrival(u32* ticket, u32 members) {
#ifdef PRECAST_SIMULATOR
  return atomicInc(ticket, members - 1);
#else
  u32 before;
  asm volatile("atom.acq_rel.gpu.global.inc.u32 %0, [%1], %2;"
               : "=r"(before)
               : "l"(ticket), "r"(members - 1)
               : "memory");
  return before;
#endif
}

// Whether this block is the last of `members` to get here. If so, it sees what the others wrote.
DEVICE bool arrives_last(u32* ticket, u32 members) {
  __shared__ bool is_last;
  __syncthreads();
  if (threadIdx.x == 0) is_last = count_arrival(ticket, members) == members - 1;
  __syncthreads();
  return is_last;
}

// Waits until the first of `members` has arrived, which is an earlier block, and then arrives too.
// Nobody reads what this block wrote, so its arrival needs no fence and no answer.
DEVICE void arrive_after_first(u32* ticket, u32 members) {
  if (threadIdx.x == 0) {
#ifdef PRECAST_SIMULATOR
    while (*ticket == 0) __nanosleep(100);
    count_arrival(ticket, members);
#else
    for (u32 count;; __nanosleep(100)) {
      asm volatile("ld.acquire.gpu.global.u32 %0, [%1];" : "=r"(count) : "l"(ticket) : "memory");
      if (count) break;
    }
    asm volatile("red.relaxed.gpu.global.inc.u32 [%0], %1;" ::"l"(ticket), "r"(members - 1)
                 : "memory");
#endif
  }
  __syncthreads();
}
