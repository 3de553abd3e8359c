// What every kernel needs. Under the simulator, simulator.h stands in for CUDA's own names.
#pragma once

#ifndef PRECAST_SIMULATOR
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#endif

#include "types.cuh"

// A kernel runs in blocks of THREADS. Its limit on registers sets how many of them fit at once.
#define KERNEL(registers) extern "C" __global__ void __maxnreg__(registers)
#define DEVICE __device__ __forceinline__
// A struct parameter that stays in constant memory when its address is taken.
#define CONSTANT const __grid_constant__

// From sm_90 on, the runtime lets a kernel be scheduled while the one before it still runs, which
// hides the gap between launches. So this comes first in every kernel, before any memory access.
DEVICE void await_previous_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

template <class To, class From> DEVICE To bit_cast(const From& value) {
  static_assert(sizeof(To) == sizeof(From));
  To result;
  memcpy(&result, &value, sizeof(To));
  return result;
}

template <int BYTES> struct Unsigned;
template <> struct Unsigned<2> {
  using Type = unsigned short;
};
template <> struct Unsigned<4> {
  using Type = u32;
};
template <> struct Unsigned<8> {
  using Type = u64;
};
template <class T> using Bits = typename Unsigned<sizeof(T)>::Type;

// Divides by a multiplication, exactly for dividends below 2^16 and divisors up to 2^14. The
// reciprocal is rounded up by more than the error of the quick division.
struct SmallDivisor {
  u32 reciprocal;

  DEVICE explicit SmallDivisor(u32 divisor)
      : reciprocal(u32(__fdividef(0x1.00001p31f, divisor)) + 1) {}
  DEVICE u32 into(u32 dividend) const { return __umulhi(dividend * 2, reciprocal); }
};
