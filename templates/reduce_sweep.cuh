// Reduces long lines in one launch.
//
// A team of threads lays its lanes over the first rows of a layer of the box and sweeps down, each
// lane keeping a state in registers. A narrow matrix is thus read as one flat stream. Where a line
// is cut into bands, their states meet in a tree: the last of a node's children to finish merges
// them all, in an order that does not depend on which one that was.
#pragma once

#include "box.cuh"
#include "combiners.cuh"
#include "line_results.cuh"
#include "tickets.cuh"

// Leaves in `folded` the states of `rows` rows, each with one state for every line of the box.
template <class State, int LANES, int PACKETS, class Terms>
DEVICE void sweep_box(const Partition& partition, const Box& box, u32 rows, i64 position,
                      Terms terms, State* folded) {
  const u32 team = THREADS >> __popc(partition.depth - 1), layer = threadIdx.x >> __popc(team - 1);
  const u32 first = box.first + layer * partition.length * partition.inner;
  const Plane<LANES> plane(first, box.width, partition.inner, partition.packed, rows, team);
  Descent<LANES, PACKETS> walk(plane, box.height);
  if (layer >= box.depth || !plane.holds(0)) return;

  State states[LANES];
#pragma unroll
  for (int lane = 0; lane < LANES; ++lane) states[lane] = State::empty();

#pragma unroll 1
  for (u32 row = 0; row < box.height; row += rows * PACKETS) {
    const bool ragged = box.height - row < rows * PACKETS;
    // Only the last step can end inside a packet.
    walk.packed = plane.packed && (!ragged || walk.end % LANES == 0);
    const auto term = terms(walk);
    const auto take_lanes = [&](bool checked) {
#pragma unroll
      for (int lane = 0; lane < LANES; ++lane) {
        typename State::Cell chunk[PACKETS];
        u32 valid = 0;
#pragma unroll
        for (int p = 0; p < PACKETS; ++p) {
          chunk[p] = term(p * LANES + lane);
          valid += !checked || walk.holds(p, lane);
        }
        if (valid) take(states[lane], chunk, valid, position + row + plane.row(lane), rows);
      }
    };
    if (ragged) {
      take_lanes(true);
    } else {
      take_lanes(false);
    }
    walk.descend();
  }

#pragma unroll
  for (int lane = 0; lane < LANES; ++lane) {
    const u32 place = (plane.row(lane) * box.depth + layer) * box.width + plane.column(lane);
    if (plane.holds(lane)) folded[place] = states[lane];
  }
}

// Sweeps `size` states of other blocks as sweep_box sweeps cells.
template <class State, int LANES>
DEVICE void sweep_states(const State* partials, u32 size, u32 plane, State* folded) {
  State states[LANES];
#pragma unroll
  for (int lane = 0; lane < LANES; ++lane) states[lane] = State::empty();
#pragma unroll 1
  for (u32 first = threadIdx.x; first < size; first += plane) {
    State others[LANES];
#pragma unroll
    for (int lane = 0; lane < LANES; ++lane)
      others[lane] = partials[min(first + lane * THREADS, size - 1)];
#pragma unroll
    for (int lane = 0; lane < LANES; ++lane) {
      if (first + lane * THREADS < size) states[lane].merge(others[lane]);
    }
  }
#pragma unroll
  for (int lane = 0; lane < LANES; ++lane) folded[threadIdx.x + lane * THREADS] = states[lane];
}

// The depth is a power of two, and 1 if lines are cut into bands.
// `terms(walk)` loads a walk's cells and returns a function from cell to term.
template <class State, int LANES, int PACKETS, class Terms, class Out>
DEVICE void reduce_sweep(const Partition& partition, u32 sweep_rows, const Chain& chain,
                         void* scratch, void* all_tickets, const Finish& finish, Terms terms,
                         const Out& out) {
  __shared__ State folded[THREADS * LANES];
  const Box box(partition);
  sweep_box<State, LANES, PACKETS>(partition, box, sweep_rows, chain.first_row + box.row, terms,
                                   folded);

  State* level = static_cast<State*>(scratch) + u64(box.sheet) * chain.nodes * chain.pitch;
  u32* tickets = static_cast<u32*>(all_tickets) + box.sheet * (chain.nodes - chain.bands);
  u32 node = chain.first_band + box.band, nodes = chain.bands, rows = sweep_rows;
#pragma unroll 1
  while (true) {
    fold_states(folded, rows, box.lines(), rows * box.lines());
    if (nodes == 1) break;
#pragma unroll 1
    for (u32 i = threadIdx.x; i < box.width; i += THREADS) level[node * box.width + i] = folded[i];

    const u32 parent = node / chain.fan_in, eldest = parent * chain.fan_in;
    const u32 children = min(chain.fan_in, nodes - eldest);
    if (!arrives_last(tickets + parent, children)) return;
    rows = min(sweep_rows, children);
    sweep_states<State, LANES>(level + eldest * box.width, children * box.width, rows * box.width,
                               folded);
    level += nodes * box.width;
    nodes = (nodes + chain.fan_in - 1) / chain.fan_in;
    tickets += nodes;
    node = parent;
  }
#pragma unroll 1
  for (u32 i = threadIdx.x; i < box.lines(); i += THREADS) {
    put_result(out, box.first_line + i, folded[i], finish);
  }
}
