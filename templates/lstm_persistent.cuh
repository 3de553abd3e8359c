// The persistent LSTM: all steps in one launch, with the recurrent weights in registers.
//
// A crew of blocks takes a few samples. Each block owns some units and the weights of their gates.
// Forward, it sends its h to all. Backward, it multiplies its own gates' gradients by the same
// weights, and sends each block its part of dh.
#pragma once

#include "lstm_cell.cuh"
#include "relay.cuh"
#include "resident_tiles.cuh"

// A thread's place among the block's cells: a row for each sample, and a column for each unit.
struct Seat {
  u32 row, column, unit, first_unit;

  DEVICE Seat(const Crews& crews, u32 rank) {
    row = threadIdx.x >> crews.unit_bits, column = threadIdx.x - (row << crews.unit_bits);
    first_unit = rank << crews.unit_bits, unit = first_unit + column;
  }
};

// Calls `visit(shape, first sample, rows)` for each batch that the block's crew takes.
template <bool FORWARD, class Matrix, class Visit>
DEVICE void for_own_samples(const Sequences& sizes, const Crews& crews, const Matrix& matrix,
                            Visit visit) {
  matrix.template with_shape<FORWARD>([&](auto shape) {
#pragma unroll 1
    for (u32 first = blockIdx.x / crews.blocks * crews.rows; first < sizes.samples;
         first += crews.abreast * crews.rows) {
      visit(shape, first, min(sizes.samples - first, crews.rows));
    }
  });
}

template <class Layout, class T, class C = Compute<T>>
DEVICE void lstm_persistent(const Crews& crews, const Layout& layout, C* far, const Operand<T>& w,
                            const Strides& w_strides, const Sequences& sizes, const i64* lengths,
                            void* fault, T* z, const T* bias, const T* h0, const T* c0, T* out,
                            T* states, T* h, T* c) {
  C* const trays = launch_memory<C>();
  Relay<C> relay(crews, trays, far, 1);
  // For each part and sample, the block's units gate after gate. A cluster's relay has no barrier,
  // so there two sets take turns.
  C* const all_sums = trays + (relay.is_far() ? 1 : 2) * crews.tray_cells;
  const Seat seat(crews, relay.rank);
  const ResidentMatrix<Layout, T> matrix(layout, [&](u32 input, u32 output) {
    const u32 gate = output >> crews.unit_bits;
    const u32 unit = seat.first_unit + output - (gate << crews.unit_bits);
    const bool exists = input < sizes.units && unit < sizes.units && gate < GATES;
    return exists ? cell_of(w, w_strides, input, gate * sizes.units + unit) : T(C(0));
  });
  const ForwardArrays<T> arrays{z, bias, out, states};
  const u32 part_cells = crews.rows * crews.sum_pitch;
  const u32 set_cells = crews.link == LINK_CLUSTER ? matrix.parts() * part_cells : 0;

  for_own_samples<true>(sizes, crews, matrix, [&](auto shape, u32 first, u32 rows) {
    const bool is_seated = seat.row < rows && seat.unit < sizes.units;
    const Unit unit(sizes, first + seat.row, seat.unit, is_seated ? lengths : nullptr, fault);
    const auto share = [&](C value) {
      relay.sending(
          [&](auto send) { send(0, crews.blocks, seat.row * layout.pitch + seat.unit, value); });
    };
    ForwardCell<T> cell{};
    typename ForwardCell<T>::Fetched fetched{};
    if (is_seated) {
      cell.start(unit, arrays, h0, c0);
      fetched = cell.fetch(unit, arrays, unit.step(0));
    }
    // Units past the last fill up the packets.
    if (seat.row < rows) share(cell.h);
#pragma unroll 1
    for (u32 turn = 0; turn < sizes.steps; ++turn) {
      const bool goes_on = turn + 1 < sizes.steps;
      C* const sums = all_sums + relay.round % 2 * set_cells;
      const C* const previous =
          relay.receive({rows, crews.blocks << crews.unit_bits, layout.pitch}, 0);
      Run<C, GATES> inputs = cell.inputs(fetched);
      if (is_seated && goes_on) fetched = cell.fetch(unit, arrays, unit.step(turn + 1));
      matrix.multiply(shape, previous, rows, [&](auto each) {
        each([&](u32 part, u32 row, u32 output, C sum) {
          sums[part * part_cells + row * crews.sum_pitch + output] = sum;
        });
      });
      __syncthreads();
      if (!is_seated) {
        if (seat.row < rows && goes_on) share(0);
        continue;
      }
      const C* own = sums + seat.row * crews.sum_pitch + seat.column;
#pragma unroll 1
      for (u32 part = 0; part < matrix.parts(); ++part, own += part_cells) {
#pragma unroll
        for (int gate = 0; gate < GATES; ++gate) inputs.cells[gate] += own[gate << crews.unit_bits];
      }
      cell.advance(unit, arrays, unit.step(turn), inputs, [&](C value) {
        if (goes_on) share(value);
      });
    }
    if (is_seated) cell.finish(unit, h, c);
  });
}

template <class Layout, class T, class C = Compute<T>>
DEVICE void lstm_persistent_backward(const Crews& crews, const Layout& layout, C* far,
                                     const Operand<T>& w, const Strides& w_strides,
                                     const Sequences& sizes, const i64* lengths, void* fault,
                                     const T* gates, const T* states, const T* dout, const T* dlast,
                                     const T* dh, const T* dc, T* dz, T* dh0, T* dc0) {
  // Two sets of the gates' gradients take turns, as the relay's trays do.
  C* const inputs = launch_memory<C>();
  const u32 input_cells = crews.rows * layout.pitch, seats = crews.rows << crews.unit_bits;
#pragma unroll 1
  for (u32 i = threadIdx.x; i < 2 * input_cells; i += THREADS) inputs[i] = 0;
  Relay<C> relay(crews, inputs + 2 * input_cells, far, crews.blocks);
  const Seat seat(crews, relay.rank);
  const ResidentMatrix<Layout, T> matrix(layout, [&](u32 input, u32 output) {
    const u32 unit = seat.first_unit + input / GATES;
    const bool exists =
        output < sizes.units && unit < sizes.units && input / GATES >> crews.unit_bits == 0;
    return exists ? cell_of(w, w_strides, output, input % GATES * sizes.units + unit) : T(C(0));
  });
  const BackwardArrays<T> arrays{gates, states, dout, dz};

  for_own_samples<false>(sizes, crews, matrix, [&](auto shape, u32 first, u32 rows) {
    const bool is_seated = seat.row < rows && seat.unit < sizes.units;
    const Unit unit(sizes, first + seat.row, seat.unit, is_seated ? lengths : nullptr, fault);
    BackwardCell<T> cell;
    typename BackwardCell<T>::Fetched fetched;
    typename BackwardCell<T>::Slopes slopes;
    if (is_seated) {
      cell.start(unit, dh, dlast, dc);
      fetched = cell.fetch(unit, arrays, unit.step(sizes.steps - 1));
      slopes = cell.slopes(fetched);
    }
#pragma unroll 1
    for (u32 turn = sizes.steps; turn--;) {
      C* const own = inputs + relay.round % 2 * input_cells;
      if (is_seated) {
        cell.retreat(unit, arrays, unit.step(turn), slopes, [&](const Run<C, GATES>& gradients) {
          reinterpret_cast<Run<C, GATES>*>(own + seat.row * layout.pitch)[seat.column] = gradients;
        });
        if (turn) fetched = cell.fetch(unit, arrays, unit.step(turn - 1));
      }
      __syncthreads();
      matrix.multiply(shape, own, rows, [&](auto each) {
        relay.sending([&](auto send) {
          each([&](u32, u32 row, u32 target, C sum) {
            const u32 block = target >> crews.unit_bits,
                      column = target - (block << crews.unit_bits);
            send(block, 1, relay.rank * seats + (row << crews.unit_bits) + column, sum);
          });
        });
      });
      if (is_seated) slopes = cell.slopes(fetched);
      const C* parts =
          relay.receive({crews.blocks, rows << crews.unit_bits, seats}, relay.rank) + threadIdx.x;
      if (!is_seated) continue;
#pragma unroll 8
      for (u32 block = 0; block < crews.blocks; ++block) cell.dh += parts[block * seats];
    }
    if (is_seated) cell.finish(unit, dh0, dc0);
  });
}
