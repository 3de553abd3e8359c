// The stepwise LSTM: a thread for each unit of each sample, between two products.
//
// In 16 bits, `carried` takes c or its gradient from step to step without rounding it.
#pragma once

#include "lstm_cell.cuh"

template <class Visit>
DEVICE void for_own_unit(const Sequences& sizes, const i64* lengths, void* fault, Visit visit) {
  const u32 index = blockIdx.x * THREADS + threadIdx.x, sample = index / sizes.units;
  if (sample < sizes.samples)
    visit(Unit(sizes, sample, index - sample * sizes.units, lengths, fault));
}

// A unit's cells in the two sides of the recurrent product, which have N blocks of units each.
// `padded` is null where the product can read the factor from the arrays that have it anyway.
template <class T> struct StepProduct {
  using C = Compute<T>;
  const Stepping& stepping;
  const Unit& unit;

  template <int N> DEVICE u32 place() const {
    return unit.sample * N * stepping.pitch + unit.number;
  }

  template <int N> DEVICE void add(const T* sums, C* totals) const {
    sums += place<N>();
#pragma unroll(8 / N)
    for (u32 part = 0; part < stepping.parts; ++part) {
#pragma unroll
      for (int i = 0; i < N; ++i) totals[i] += C(sums[i * stepping.pitch]);
      sums += unit.sizes.samples * N * stepping.pitch;
    }
  }

  template <int N> DEVICE void share(const C* cells, T* padded) const {
    if (!padded) return;
#pragma unroll
    for (int i = 0; i < N; ++i) padded[place<N>() + i * stepping.pitch] = T(cells[i]);
  }
};

template <class T, class C = Compute<T>>
DEVICE void lstm_step(const Stepping& stepping, const T* sums, T* padded, C* carried,
                      const Sequences& sizes, const i64* lengths, void* fault, T* z, const T* bias,
                      const T* h0, const T* c0, T* out, T* states, T* h, T* c) {
  for_own_unit(sizes, lengths, fault, [&](const Unit& unit) {
    const ForwardArrays<T> arrays{z, bias, out, states};
    const StepProduct<T> product{stepping, unit};
    const u32 step = unit.step(stepping.done);
    ForwardCell<T> cell;
    cell.start(unit, arrays, h0, c0);
    if (carried && stepping.done) cell.c = carried[unit.state()];
    const auto fetched = cell.fetch(unit, arrays, step);
    product.template add<GATES>(sums, cell.biases);
    cell.advance(unit, arrays, step, cell.inputs(fetched),
                 [&](C value) { product.template share<1>(&value, padded); });
    cell.finish(unit, h, c);
    if (carried) carried[unit.state()] = cell.c;
  });
}

// When all steps are done, it only adds the last product to dh.
template <class T, class C = Compute<T>>
DEVICE void lstm_step_backward(const Stepping& stepping, const T* sums, T* padded, C* carried,
                               const Sequences& sizes, const i64* lengths, void* fault,
                               const T* gates, const T* states, const T* dout, const T* dlast,
                               const T* dh, const T* dc, T* dz, T* dh0, T* dc0) {
  for_own_unit(sizes, lengths, fault, [&](const Unit& unit) {
    const BackwardArrays<T> arrays{gates, states, dout, dz};
    const StepProduct<T> product{stepping, unit};
    const u32 step = unit.step(sizes.steps - min(stepping.done + 1, sizes.steps));
    BackwardCell<T> cell;
    cell.start(unit, dh, dlast, dc);
    if (carried && stepping.done) cell.dc = carried[unit.state()];
    const auto fetched = cell.fetch(unit, arrays, step);
    product.template add<1>(sums, &cell.dh);
    if (stepping.done < sizes.steps) {
      cell.retreat(unit, arrays, step, cell.slopes(fetched), [&](const Run<C, GATES>& gradients) {
        product.template share<GATES>(gradients.cells, padded);
      });
    }
    cell.finish(unit, dh0, dc0);
    if (carried) carried[unit.state()] = cell.dc;
  });
}

// Zeroes what lies past each sequence's end, which may be anything, even NaN.
template <class T>
DEVICE void clear_padding(const Sequences& sizes, const i64* lengths, u32 width, T* x) {
  for (u64 row = blockIdx.x; row < u64(sizes.samples) * sizes.steps; row += gridDim.x) {
    if (i64(row % sizes.steps) + sizes.first_step < lengths[row / sizes.steps]) continue;
    for (u32 i = threadIdx.x; i < width; i += THREADS) x[row * width + i] = T(Compute<T>(0));
  }
}
