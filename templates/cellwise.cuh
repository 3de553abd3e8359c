// Cellwise kernels: each block takes the next stretch of the flat index.
#pragma once

#include "functions.cuh"
#include "operand.cuh"

template <int LANES, int PACKETS> DEVICE Walk<LANES, PACKETS> walk_cells(const Cells& cells) {
  constexpr u32 PER_BLOCK = THREADS * LANES * PACKETS;
  const u32 first = blockIdx.x * PER_BLOCK;
  return {Window(first, min(PER_BLOCK, cells.total - first)), cells.packed != 0};
}
