// Cellwise kernels: each block takes one stretch of the flat index.
#pragma once

#include "functions.cuh"
#include "operand.cuh"

template <int LANES, int PACKETS> DEVICE Walk<LANES, PACKETS> walk_cells(const Cells& cells) {
  constexpr u32 PER_BLOCK = THREADS * LANES * PACKETS;
  u32 stretch = blockIdx.x;
  if (stretch < cells.interleaved) {
    const u32 turn = quotient(cells.by_ways, stretch);
    stretch = (stretch - turn * cells.ways) * cells.per_way + turn;
  }
  const u32 first = stretch * PER_BLOCK;
  return {Window(first, min(PER_BLOCK, cells.total - first)), cells.packed != 0};
}
