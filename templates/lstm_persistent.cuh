// The persistent LSTM: all steps in one launch, with the recurrent weights in registers.
//
// A crew of blocks takes a few samples. Each block owns some units and the weights of their gates.
// Forward, it sends its h to all. Backward, it multiplies its own gates' gradients by the same
// weights, and sends each block its part of dh.
#pragma once

#include "lstm_cell.cuh"
#include "relay.cuh"
#include "resident_matrix.cuh"

// A thread's place among the block's cells: a row for each sample, and a column for each unit.
struct Seat {
  u32 row, column, unit, first_unit;

  DEVICE Seat(const Crews& crews, u32 rank) {
    row = threadIdx.x >> crews.unit_bits, column = threadIdx.x - (row << crews.unit_bits);
    first_unit = rank << crews.unit_bits, unit = first_unit + column;
  }
};

// Calls `visit(slices, first sample, rows)` for each batch that the block's crew takes.
template <class Visit>
DEVICE void for_own_samples(const Sequences& sizes, const Crews& crews, const Slicing& slicing,
                            Visit visit) {
  with_slices(slicing, [&](auto slices) {
#pragma unroll 1
    for (u32 first = blockIdx.x / crews.blocks * crews.rows; first < sizes.samples;
         first += crews.abreast * crews.rows) {
      visit(slices, first, min(sizes.samples - first, crews.rows));
    }
  });
}

template <class T>
DEVICE void lstm_persistent(const Crews& crews, const Slicing& slicing, T* far, int* counters,
                            const Operand<T>& w, const Strides& w_strides, const Sequences& sizes,
                            const i64* lengths, void* fault, T* z, const T* bias, const T* h0,
                            const T* c0, T* out, T* states, T* h, T* c) {
  T* const products = launch_memory<T>();
  const u32 width = GATES << crews.unit_bits;
  Relay<T> relay(crews, products + crews.rows * width, far, counters, 1);
  const Seat seat(crews, relay.rank);
  const ResidentMatrix<T> matrix(slicing, [&](u32 input, u32 column, int gate) {
    const u32 unit = seat.first_unit + column;
    const bool exists = input < sizes.units && unit < sizes.units && column < slicing.quads;
    return exists ? cell_of(w, w_strides, input, gate * sizes.units + unit) : 0;
  });
  const ForwardArrays<T> arrays{z, bias, out, states};

  for_own_samples(sizes, crews, slicing, [&](auto slices, u32 first, u32 rows) {
    const bool is_seated = seat.row < rows && seat.unit < sizes.units;
    const Unit unit(sizes, first + seat.row, seat.unit, is_seated ? lengths : nullptr, fault);
    const auto share = [&](T value) {
      relay.send(0, crews.blocks, seat.row * slicing.pitch + seat.unit, value);
    };
    ForwardCell<T> cell{};
    if (is_seated) {
      cell.start(unit, arrays, h0, c0);
      cell.fetch(unit, arrays, unit.step(0));
      share(cell.h);
    }
#pragma unroll 1
    for (u32 turn = 0; turn < sizes.steps; ++turn) {
      const T* const previous = relay.receive(rows * sizes.units, 0);
      // Not before the relay, whose fence would wait for these reads.
      cell.begin_step();
      if (is_seated && turn + 1 < sizes.steps) cell.fetch(unit, arrays, unit.step(turn + 1));
      matrix.multiply(slices, previous, rows,
                      [&](u32 row, u32 column, T sum) { products[row * width + column] = sum; });
      __syncthreads();
      if (!is_seated) continue;
      const auto recurrent = reinterpret_cast<const Run<T, GATES>*>(products)[threadIdx.x];
      cell.advance(unit, arrays, unit.step(turn), recurrent.cells, [&](T value) {
        if (turn + 1 < sizes.steps) share(value);
      });
    }
    if (is_seated) h[unit.state()] = cell.h, c[unit.state()] = cell.c;
  });
}

template <class T>
DEVICE void lstm_persistent_backward(const Crews& crews, const Slicing& slicing, T* far,
                                     int* counters, const Operand<T>& w, const Strides& w_strides,
                                     const Sequences& sizes, const i64* lengths, void* fault,
                                     const T* gates, const T* states, const T* dout, const T* dlast,
                                     const T* dh, const T* dc, T* dz, T* dh0, T* dc0) {
  // Two sets of the gates' gradients take turns, as the relay's trays do.
  T* const inputs = launch_memory<T>();
  const u32 input_cells = crews.rows * slicing.pitch, seats = crews.rows << crews.unit_bits;
#pragma unroll 1
  for (u32 i = threadIdx.x; i < 2 * input_cells; i += THREADS) inputs[i] = 0;
  Relay<T> relay(crews, inputs + 2 * input_cells, far, counters, crews.blocks);
  const Seat seat(crews, relay.rank);
  const ResidentMatrix<T> matrix(slicing, [&](u32 input, u32 quad, int output) {
    const u32 unit = seat.first_unit + input / GATES, row = quad * 4 + output;
    const bool exists =
        row < sizes.units && unit < sizes.units && input / GATES >> crews.unit_bits == 0;
    return exists ? cell_of(w, w_strides, row, input % GATES * sizes.units + unit) : 0;
  });
  const BackwardArrays<T> arrays{gates, states, dout, dz};

  for_own_samples(sizes, crews, slicing, [&](auto slices, u32 first, u32 rows) {
    const bool is_seated = seat.row < rows && seat.unit < sizes.units;
    const Unit unit(sizes, first + seat.row, seat.unit, is_seated ? lengths : nullptr, fault);
    BackwardCell<T> cell;
    typename BackwardCell<T>::Slopes slopes;
    if (is_seated) {
      cell.start(unit, dh, dlast, dc);
      cell.fetch(unit, arrays, unit.step(sizes.steps - 1));
      slopes = cell.slopes();
    }
#pragma unroll 1
    for (u32 turn = sizes.steps; turn--;) {
      T* const own = inputs + relay.round % 2 * input_cells;
      if (is_seated) {
        Run<T, GATES> gradients;
        cell.retreat(unit, arrays, unit.step(turn), slopes, gradients.cells);
        reinterpret_cast<Run<T, GATES>*>(own + seat.row * slicing.pitch)[seat.column] = gradients;
        if (turn) cell.fetch(unit, arrays, unit.step(turn - 1));
      }
      __syncthreads();
      matrix.multiply(slices, own, rows, [&](u32 row, u32 target, T sum) {
        const u32 block = target >> crews.unit_bits, column = target - (block << crews.unit_bits);
        relay.send(block, 1, relay.rank * seats + (row << crews.unit_bits) + column, sum);
      });
      if (is_seated) slopes = cell.slopes();
      const T* parts =
          relay.receive(crews.blocks * rows << crews.unit_bits, relay.rank) + threadIdx.x;
      if (!is_seated) continue;
#pragma unroll 4
      for (u32 block = 0; block < crews.blocks; ++block) cell.dh += parts[block * seats];
    }
    if (is_seated) dh0[unit.state()] = cell.dh, dc0[unit.state()] = cell.dc;
  });
}
