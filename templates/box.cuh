// The part of a Partition that one block works on.
#pragma once

#include "operand.cuh"

struct Box {
  u32 band;   // the box's place along the lines
  u32 sheet;  // the same for all boxes that hold the same lines
  u32 outer, row, column;
  u32 depth, height, width;
  u32 first;       // the flat index of the first cell
  u32 first_line;  // the box's lines are numbered consecutively from here
  u32 gap;

  // Blocks run through strips, then bands, so a box's predecessor on its lines starts before it.
  DEVICE explicit Box(const Partition& all, u32 block = blockIdx.x) {
    const u32 rest = all.strips > 1 ? quotient(all.by_strips, block) : block;
    const u32 layer = all.bands > 1 ? quotient(all.by_bands, rest) : rest;
    const u32 strip = block - rest * all.strips;
    band = rest - layer * all.bands;
    sheet = layer * all.strips + strip;
    outer = layer * all.depth;
    row = band * all.height;
    column = strip * all.width;
    depth = min(all.depth, all.outer - outer);
    height = min(all.height, all.length - row);
    width = min(all.width, all.inner - column);
    first = (outer * all.length + row) * all.inner + column;
    first_line = outer * all.inner + column;
    gap = all.inner - width;
  }

  DEVICE u32 lines() const { return depth * width; }
  DEVICE Window window() const { return {first, depth * height * width, width, gap}; }
};

// Merges the states in shared memory that lie `period` apart into the first of them, in a fixed
// order. `rows` counts the periods, of which the last may end early, at `count`. It begins and ends
// with a barrier.
template <class State> DEVICE void fold_states(State* states, u32 rows, u32 period, u32 count) {
  __syncthreads();
  while (rows > 1) {
    rows = (rows + 1) / 2;
#pragma unroll 1
    for (u32 i = threadIdx.x; i + rows * period < count; i += THREADS) {
      State state = states[i];
      state.merge(states[i + rows * period]);
      states[i] = state;
    }
    count = rows * period;
    __syncthreads();
  }
}
