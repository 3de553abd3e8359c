// Reduces lines where a block can hold several whole layers of them.
#pragma once

#include "combiners.cuh"
#include "line_results.cuh"
#include "tile.cuh"

// `terms(walk)` loads a walk's cells and returns a function from cell to term.
template <class State, int LANES, int PACKETS, class Terms, class Out>
DEVICE void reduce_tile(const Partition& partition, const Runs& runs, const Finish& finish,
                        Terms terms, const Out& out) {
  using Path = Walk<LANES, PACKETS>;
  using C = typename State::Cell;
  constexpr u32 CHUNK = 4;
  __shared__ C cells[THREADS * Path::CELLS];
  __shared__ State parts[THREADS];
  const Tile<C> tile(cells, runs.swizzle);
  const Box box(partition);

  const Path walk(Window(box.first, box.lines() * box.height), partition.packed);
  tile.fill(walk, terms(walk));
  __syncthreads();

  const Workers workers(box, runs);
#pragma unroll 1
  for (u32 done = 0; done < workers.size(); done += THREADS) {
    const Stretch run = workers[done + threadIdx.x];
    State state = State::empty();
    const u32 step = box.width * sizeof(C);
    const auto take_rows = [&](u32 row, u32 valid) {
      C chunk[CHUNK];
#pragma unroll
      for (u32 i = 0; i < CHUNK; ++i) {
        chunk[i] = tile.at_byte(run.slot * sizeof(C) + (row + min(i, valid - 1)) * step);
      }
      take(state, chunk, valid, run.row + row, 1);
    };
    const u32 whole = run.rows / CHUNK * CHUNK;
#pragma unroll 1
    for (u32 row = 0; row < whole; row += CHUNK) take_rows(row, CHUNK);
    if (whole < run.rows) take_rows(whole, run.rows - whole);
    if (runs.per_line > 1) {
      if (run.live) parts[run.part * box.lines() + run.line] = state;
      fold_states(parts, runs.per_line, box.lines(), runs.per_line * box.lines());
      if (run.live) state = parts[run.line];
    }
    if (run.live && run.part == 0) put_result(out, box.first_line + run.line, state, finish);
  }
}
