// The stepwise LSTM: a thread for each unit of each sample, between two products.
#pragma once

#include "lstm_cell.cuh"

template <class Visit>
DEVICE void for_own_unit(const Sequences& sizes, const i64* lengths, void* fault, Visit visit) {
  const u32 index = blockIdx.x * THREADS + threadIdx.x, sample = index / sizes.units;
  if (sample < sizes.samples)
    visit(Unit(sizes, sample, index - sample * sizes.units, lengths, fault));
}

// `z` holds the recurrent product already.
template <class T>
DEVICE void lstm_step(u32 turn, const Sequences& sizes, const i64* lengths, void* fault, T* z,
                      const T* bias, const T* h0, const T* c0, T* out, T* states, T* h, T* c) {
  for_own_unit(sizes, lengths, fault, [&](const Unit& unit) {
    const ForwardArrays<T> arrays{z, bias, out, states};
    const T nothing[GATES] = {};
    ForwardCell<T> cell;
    cell.start(unit, arrays, h0, c0);
    cell.fetch(unit, arrays, unit.step(turn));
    cell.begin_step();
    cell.advance(unit, arrays, unit.step(turn), nothing, [](T) {});
    h[unit.state()] = cell.h, c[unit.state()] = cell.c;
  });
}

// The recurrent product is added to `dh0` afterwards.
template <class T>
DEVICE void lstm_step_backward(u32 turn, const Sequences& sizes, const i64* lengths, void* fault,
                               const T* gates, const T* states, const T* dout, const T* dlast,
                               const T* dh, const T* dc, T* dz, T* dh0, T* dc0) {
  for_own_unit(sizes, lengths, fault, [&](const Unit& unit) {
    const BackwardArrays<T> arrays{gates, states, dout, dz};
    BackwardCell<T> cell;
    T own[GATES];
    cell.start(unit, dh, dlast, dc);
    cell.fetch(unit, arrays, unit.step(turn));
    cell.retreat(unit, arrays, unit.step(turn), cell.slopes(), own);
    dh0[unit.state()] = cell.dh, dc0[unit.state()] = cell.dc;
  });
}

// Zeroes what lies past each sequence's end, which may be anything, even NaN.
template <class T>
DEVICE void clear_padding(const Sequences& sizes, const i64* lengths, u32 width, T* x) {
  for (u64 row = blockIdx.x; row < u64(sizes.samples) * sizes.steps; row += gridDim.x) {
    if (i64(row % sizes.steps) + sizes.first_step < lengths[row / sizes.steps]) continue;
    for (u32 i = threadIdx.x; i < width; i += THREADS) x[row * width + i] = 0;
  }
}
