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
  Walk<LANES, PACKETS> walk(Window(first, min(PER_BLOCK, cells.total - first)), cells.packed != 0);
  // Eight scattered cells wait for memory four times. So at a ragged end only those threads take
  // cells that have no whole packet, and theirs lie together.
  if (LANES == 8 && PACKETS == 1 && cells.packed) {
    walk.first_slot = threadIdx.x * LANES, walk.lane_step = 1;
    walk.packed = walk.packed || walk.first_slot + LANES <= walk.window.size;
  }
  return walk;
}
