// Reduces lines that are short enough for a block to hold several of them whole.
#pragma once

#include "combiners.cuh"
#include "tile.cuh"

// `terms(walk)` loads a walk's cells and returns a function from cell to term.
template <class State, int LANES, int PACKETS, int ROUNDS, class Terms, class Emit>
DEVICE void reduce_tile(const Partition& partition, const Runs& runs, Terms terms, Emit emit) {
  using Path = Walk<LANES, PACKETS>;
  using C = decltype(terms(*(Path*)nullptr)(0));
  constexpr u32 CHUNK = 4;
  __shared__ C cells[THREADS * LANES * PACKETS * ROUNDS];
  __shared__ State parts[THREADS];
  const Tile<C> tile{cells, runs.swizzle};
  const Box box(partition);

  cover<LANES, PACKETS>(box.window(), partition.packed, [&](const Path& walk) {
    tile.fill(walk, terms(walk));
  });
  __syncthreads();

  const Workers workers(box, runs);
#pragma unroll 1
  for (u32 done = 0; done < workers.size(); done += THREADS) {
    const Run run = workers[done + threadIdx.x];
    State state = State::empty();
#pragma unroll 1
    for (u32 row = 0; row < run.rows; row += CHUNK) {
      C chunk[CHUNK];
#pragma unroll
      for (u32 i = 0; i < CHUNK; ++i) chunk[i] = tile[run.slot + min(row + i, run.rows - 1) * box.width];
      take(state, chunk, min(CHUNK, run.rows - row), run.row + row, 1);
    }
    if (runs.per_line > 1) {
      if (run.live) parts[run.part * box.lines() + run.line] = state;
      fold_rows(parts, runs.per_line, box.lines());
      if (run.live) state = parts[run.line];
    }
    if (run.live && run.part == 0) emit(box.first_line + run.line, state);
  }
}
