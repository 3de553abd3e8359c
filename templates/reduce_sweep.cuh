// Reduces long lines in one launch.
//
// A block lays its THREADS * LANES slots over `sweep_rows` rows of its box and sweeps down, each
// slot keeping a state in registers. A narrow matrix is thus read as one flat stream. Where a line
// is cut into bands, their states meet in a tree: the last of a node's children to finish merges
// them all, in an order that does not depend on which one that was.
#pragma once

#include "box.cuh"
#include "combiners.cuh"

// Whether this block is the last of `members` to get here. If so, it sees what they all wrote, and
// the ticket is back at 0 for the next launch.
DEVICE bool arrives_last(u32* ticket, u32 members) {
  __shared__ bool last;
  __syncthreads();
  if (threadIdx.x == 0) {
    __threadfence();
    last = atomicInc(ticket, members - 1) == members - 1;
    __threadfence();
  }
  __syncthreads();
  return last;
}

// Leaves the state of each of the first `plane` slots in `folded`.
template <class State, int LANES, int PACKETS, class Terms>
DEVICE void sweep_box(const Partition& partition, const Box& box, u32 rows, i64 position,
                      Terms terms, State* folded) {
  const u32 plane = rows * box.width;
  Walk<LANES, PACKETS> walk(Window(box.first, plane, box.width, box.gap), partition.packed);
  const bool packed = walk.packed;
  walk.packet_step = plane;
  if (walk.first_slot >= plane) return;

  State states[LANES];
#pragma unroll
  for (int lane = 0; lane < LANES; ++lane) states[lane] = State::empty();

#pragma unroll 1
  for (u32 row = 0; row < box.height; row += rows * PACKETS) {
    walk.window.first = box.first + row * partition.inner;
    walk.window.size = min(rows * PACKETS, box.height - row) * box.width;
    walk.packed = packed && walk.window.size % LANES == 0;
    const auto term = terms(walk);
    const auto take_lanes = [&](bool ragged) {
#pragma unroll
      for (int lane = 0; lane < LANES; ++lane) {
        decltype(term(0)) chunk[PACKETS];
        u32 valid = 0;
#pragma unroll
        for (int p = 0; p < PACKETS; ++p) {
          chunk[p] = term(p * LANES + lane);
          valid += !ragged || walk.slot(p, lane) < walk.window.size;
        }
        const u32 own_row = row + walk.window.rows.into(walk.slot(0, lane));
        if (valid) take(states[lane], chunk, valid, position + own_row, rows);
      }
    };
    if (walk.window.size == plane * PACKETS) {
      take_lanes(false);
    } else {
      take_lanes(true);
    }
  }

#pragma unroll
  for (int lane = 0; lane < LANES; ++lane) folded[walk.slot(0, lane)] = states[lane];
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
    for (int lane = 0; lane < LANES; ++lane) others[lane] = partials[min(first + lane * THREADS, size - 1)];
#pragma unroll
    for (int lane = 0; lane < LANES; ++lane) {
      if (first + lane * THREADS < size) states[lane].merge(others[lane]);
    }
  }
#pragma unroll
  for (int lane = 0; lane < LANES; ++lane) folded[threadIdx.x + lane * THREADS] = states[lane];
}

// `terms(walk)` loads a walk's cells and returns a function from cell to term.
template <class State, int LANES, int PACKETS, class Terms, class Emit>
DEVICE void reduce_sweep(const Partition& partition, u32 sweep_rows, const Chain& chain,
                         void* scratch, void* all_tickets, Terms terms, Emit emit) {
  __shared__ State folded[THREADS * LANES];
  const Box box(partition);
  sweep_box<State, LANES, PACKETS>(partition, box, sweep_rows, chain.first_row + box.row, terms,
                                   folded);

  State* level = static_cast<State*>(scratch) + u64(box.sheet) * chain.nodes * partition.width;
  u32* tickets = static_cast<u32*>(all_tickets) + box.sheet * (chain.nodes - chain.bands);
  u32 node = chain.first_band + box.band, nodes = chain.bands, rows = sweep_rows;
#pragma unroll 1
  while (true) {
    fold_rows(folded, rows, box.width);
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
  for (u32 i = threadIdx.x; i < box.width; i += THREADS) emit(box.first_line + i, folded[i]);
}
