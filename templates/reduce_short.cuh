// Reduces lines of a few cells. Threads share out the results as in a cellwise kernel, and each
// goes down its own lines, with no help from the others.
#pragma once

#include "cellwise.cuh"
#include "combiners.cuh"

// `terms(walk)` loads a walk's cells and returns a function from cell to term.
template <class State, int LANES, int PACKETS, class Terms, class Result>
DEVICE void reduce_short(const Cells& cells, const ShortLines& lines, const Finish& finish,
                         Terms terms, const Operand<Result>& out) {
  const auto own = walk_cells<LANES, 1>(cells);
  if (!own.holds(0, 0)) return;
  Descent<LANES, PACKETS> walk;
  walk.packed = own.packed && lines.inner % LANES == 0;
  walk.packet_step = lines.inner;
  walk.end = cells.total * lines.length;
  State states[LANES];
#pragma unroll
  for (int lane = 0; lane < LANES; ++lane) {
    const u32 line = own.index(0, lane);
    const u32 layer = lines.inner > 1 ? quotient(lines.by_inner, line) : line;
    walk.starts[lane] = line + layer * (lines.length - 1) * lines.inner;
    states[lane] = State::empty();
  }

#pragma unroll 1
  for (u32 row = 0; row < lines.length; row += PACKETS) {
    const auto term = terms(walk);
#pragma unroll
    for (int lane = 0; lane < LANES; ++lane) {
      typename State::Cell chunk[PACKETS];
#pragma unroll
      for (int p = 0; p < PACKETS; ++p) chunk[p] = term(p * LANES + lane);
      take(states[lane], chunk, min(u32(PACKETS), lines.length - row), row, 1);
    }
    walk.descend();
  }
  store_each(out, own, [&](int lane) { return states[lane].result(finish); });
}
