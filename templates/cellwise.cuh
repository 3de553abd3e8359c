// Cellwise kernels: each block takes the next stretch of the flat index.
#pragma once

#include "functions.cuh"
#include "operand.cuh"

// A window with no gaps leaves room for an operand's own rows, as in a slice or a broadcast.
template <int LANES, int PACKETS> struct FlatWalk : Walk<LANES, PACKETS> {
  using Walk<LANES, PACKETS>::Walk;
  static constexpr u32 SIMPLE_STEPS = 1;
};

template <int LANES, int PACKETS> DEVICE FlatWalk<LANES, PACKETS> walk_cells(const Cells& cells) {
  constexpr u32 PER_BLOCK = THREADS * LANES * PACKETS;
  const u32 first = blockIdx.x * PER_BLOCK;
  return {Window(first, min(PER_BLOCK, cells.total - first)), cells.packed != 0};
}
