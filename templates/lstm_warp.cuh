// The persistent LSTM for a few units. A thread keeps a unit's state and weights, so a step needs
// no barrier where a sample fits in a warp. Wider samples have a block each, with one barrier a
// step.
#pragma once

#include "constants.cuh"
#include "lstm_cell.cuh"

// A sample has room for WIDTH units. PARTS neighbouring threads share the weights of each.
template <class C, int UNITS> struct Lineup {
  static constexpr u32 WIDTH = UNITS, BYTES = WIDTH * sizeof(C);
  static constexpr u32 PARTS = BYTES <= WARP_STATE_BYTES       ? 1
                               : BYTES <= 2 * WARP_STATE_BYTES ? 2
                                                               : 4;
  static constexpr u32 SEATS = PARTS > 1 ? WIDTH : WARP;

  static DEVICE u32 seat() { return threadIdx.x / PARTS; }
  static DEVICE u32 part() { return threadIdx.x % PARTS; }
};

// Each unit of a sample has IN inputs and OUT outputs, and the weights of the latter.
template <class C, class L, int IN, int OUT> struct WarpMatrix {
  // The parts take runs of GATES inputs in turn.
  static constexpr int RUNS = L::WIDTH * IN / GATES / L::PARTS;
  C weights[RUNS][GATES * OUT];
  // Two sets of the block's inputs take turns.
  C* trays;

  // `own` is the thread's weight for the first unit and gate. The strides are in bytes.
  template <class T>
  DEVICE WarpMatrix(C* trays, const T& own, u32 units, i64 by_unit, i64 by_gate) : trays(trays) {
    constexpr int PER_RUN = GATES / IN;
    u64 start = leapt(u64(&own), L::part() * PER_RUN, by_unit);
#pragma unroll
    for (int run = 0; run < RUNS; ++run, start += L::PARTS * PER_RUN * by_unit) {
#pragma unroll
      for (int i = 0; i < GATES * OUT; ++i) {
        Fragment<T, 1> cell{};
        const u64 address = leapt(start + i / GATES * by_unit, i % GATES, by_gate);
        if ((run * L::PARTS + L::part()) * PER_RUN + i / GATES < units)
          cell.template read_packet<1>(0, address);
        weights[run][i] = cell[0];
      }
    }
  }

  DEVICE void share(u32 turn, const Run<C, IN>& inputs) const {
    if (L::part() == 0)
      reinterpret_cast<Run<C, IN>*>(trays)[turn % 2 * L::SEATS + L::seat()] = inputs;
  }

  // Adds the product with what was shared for that turn, as GATES sums that go on side by side.
  // Those that count are the first part's.
  DEVICE void add(u32 turn, Run<C, GATES>& sums) const {
    if (L::part()) sums = {};
    if (L::PARTS > 1)
      __syncthreads();
    else
      __syncwarp();
    const auto* runs = reinterpret_cast<const Run<C, GATES>*>(
        trays + (turn % 2 * L::SEATS + L::seat() / L::WIDTH * L::WIDTH) * IN);
#pragma unroll
    for (int run = 0; run < RUNS; ++run) {
      const Run<C, GATES> inputs = runs[run * L::PARTS + L::part()];
#pragma unroll
      for (int i = 0; i < GATES * OUT; ++i)
        sums.cells[i % GATES] = fma(inputs.cells[i / OUT], weights[run][i], sums.cells[i % GATES]);
    }
#pragma unroll
    for (int apart = 1; apart < L::PARTS; apart *= 2) {
#pragma unroll
      for (C& sum : sums.cells) sum += __shfl_xor_sync(~0u, sum, apart);
    }
  }
};

// Calls `use(turn, fetch(turn))` for each. A step takes less time than a fetch, so they come in
// pairs, a pair ahead.
template <class Fetch, class Use> DEVICE void for_turns(u32 count, Fetch fetch, Use use) {
  auto even = fetch(0), odd = fetch(min(1u, count - 1));
#pragma unroll 1
  for (u32 turn = 0; turn < count; turn += 2) {
    const auto first = even, second = odd;
    even = fetch(min(turn + 2, count - 1)), odd = fetch(min(turn + 3, count - 1));
    use(turn, first);
    if (turn + 1 < count) use(turn + 1, second);
  }
}

// Calls `visit(lineup, unit, whether the thread keeps its state)`. A unit that does not exist is
// given the last one's place, to read from. Only the kernel for MOST_WARP_UNITS has several widths.
template <class C, int MOST, class Visit>
DEVICE void for_warp_unit(u32 unit_bits, const Sequences& sizes, const i64* lengths, void* fault,
                          Visit visit) {
  const auto with_width = [&](auto width) {
    using L = Lineup<C, width.VALUE>;
    const u32 sample = (blockIdx.x * L::SEATS + L::seat()) / L::WIDTH,
              number = L::seat() % L::WIDTH;
    visit(L(),
          Unit(sizes, min(sample, sizes.samples - 1), min(number, sizes.units - 1), lengths, fault),
          sample < sizes.samples && number < sizes.units && L::part() == 0);
  };
  if constexpr (MOST == MOST_WARP_UNITS) {
    static_assert(MOST == 1 << 6);
    as_constant<3, 6>(unit_bits, [&](auto bits) { with_width(Constant<1 << bits.VALUE>()); });
  } else {
    with_width(Constant<MOST>());
  }
}

template <int MOST, class T, class C = Compute<T>>
DEVICE void lstm_warp(u32 unit_bits, const Operand<T>& w, const Strides& w_strides,
                      const Sequences& sizes, const i64* lengths, void* fault, T* z, const T* bias,
                      const T* h0, const T* c0, T* out, T* states, T* h, T* c) {
  __shared__ Run<C, 2 * MOST> trays;
  for_warp_unit<C, MOST>(
      unit_bits, sizes, lengths, fault, [&](auto lineup, const Unit& unit, bool exists) {
        const WarpMatrix<C, decltype(lineup), 1, GATES> matrix(
            trays.cells, cell_of(w, w_strides, 0, unit.number), sizes.units, w_strides.row,
            sizes.units * w_strides.column);
        const ForwardArrays<T> arrays{z, bias, out, states};
        ForwardCell<T> cell;
        cell.start(unit, arrays, h0, c0);
        matrix.share(0, {exists ? cell.h : 0});
        matrix.share(1, {0});
        for_turns(
            sizes.steps, [&](u32 turn) { return cell.fetch(unit, arrays, unit.step(turn)); },
            [&](u32 turn, const auto& fetched) {
              Run<C, GATES> sums = cell.inputs(fetched);
              matrix.add(turn, sums);
              if (!exists) return;
              cell.advance(unit, arrays, unit.step(turn), sums,
                           [&](C value) { matrix.share(turn + 1, {value}); });
            });
        if (exists) cell.finish(unit, h, c);
      });
}

template <class T, class C = Compute<T>>
DEVICE void lstm_warp_backward(u32 unit_bits, const Operand<T>& w, const Strides& w_strides,
                               const Sequences& sizes, const i64* lengths, void* fault,
                               const T* gates, const T* states, const T* dout, const T* dlast,
                               const T* dh, const T* dc, T* dz, T* dh0, T* dc0) {
  __shared__ Run<C, 2 * MOST_WARP_UNITS * GATES> trays;
  for_warp_unit<C, MOST_WARP_UNITS>(
      unit_bits, sizes, lengths, fault, [&](auto lineup, const Unit& unit, bool exists) {
        const WarpMatrix<C, decltype(lineup), GATES, 1> matrix(
            trays.cells, cell_of(w, w_strides, unit.number, 0), sizes.units, w_strides.column,
            sizes.units * w_strides.column);
        const BackwardArrays<T> arrays{gates, states, dout, dz};
        const auto step = [&](u32 turn) { return unit.step(sizes.steps - 1 - turn); };
        BackwardCell<T> cell;
        cell.start(unit, dh, dlast, dc);
        matrix.share(0, {}), matrix.share(1, {});
        for_turns(
            sizes.steps, [&](u32 turn) { return cell.fetch(unit, arrays, step(turn)); },
            [&](u32 turn, const auto& fetched) {
              const auto slopes = cell.slopes(fetched);
              if (exists) {
                cell.retreat(unit, arrays, step(turn), slopes, [&](const Run<C, GATES>& gradients) {
                  matrix.share(turn, gradients);
                });
              }
              Run<C, GATES> sums{cell.dh};
              matrix.add(turn, sums);
              cell.dh = (sums.cells[0] + sums.cells[1]) + (sums.cells[2] + sums.cells[3]);
            });
        if (exists) cell.finish(unit, dh0, dc0);
      });
}
