// Combining one value from each lane of a warp, with the result in all of them.
#pragma once

#include "prelude.cuh"

// Of each LANES neighbours.
template <u32 LANES = WARP, class T, class Combine> DEVICE T over_warp(T value, Combine combine) {
#pragma unroll
  for (u32 distance = 1; distance < LANES; distance *= 2) {
    value = combine(value, __shfl_xor_sync(~0u, value, distance));
  }
  return value;
}

template <u32 LANES = WARP, class T> DEVICE T warp_sum(T value) {
  return over_warp<LANES>(value, [](T x, T y) { return x + y; });
}
