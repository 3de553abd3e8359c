// One unit of an LSTM at one step, forward and backward. Every route does its arithmetic here.
//
// Arrays are contiguous, and a null one counts as zeros. Gates come in the order i, f, o, g.
#pragma once

#include "exponentials.cuh"
#include "indices.cuh"

constexpr int GATES = 4;

template <class T> DEVICE T or_zero(const T* cells, u32 index) { return cells ? cells[index] : 0; }

// Where a unit of a sample finds its cells.
struct Unit {
  const Sequences& sizes;
  u32 sample, number, length;

  DEVICE Unit(const Sequences& sizes, u32 sample, u32 number, const i64* lengths, void* fault)
      : sizes(sizes), sample(sample), number(number), length(sizes.steps) {
    if (!lengths) return;
    const i64 whole = lengths[sample];
    if (number == 0 && u64(whole) > sizes.all_steps)
      report_index(whole, sizes.all_steps + 1, fault);
    length = u32(min(max(whole - sizes.first_step, i64(0)), i64(sizes.steps)));
  }

  // The step that the forward pass takes at a turn.
  DEVICE u32 step(u32 turn) const { return sizes.reverse ? sizes.steps - 1 - turn : turn; }
  DEVICE u32 state() const { return sample * sizes.units + number; }
  // In an array with `blocks` of units at each step.
  DEVICE u32 at(u32 step, u32 blocks) const {
    return step * (blocks * sizes.units) + (sample * sizes.steps * blocks * sizes.units + number);
  }
};

// `z` holds the gates' inputs. With `states`, the step leaves its gates there, and the h and c that
// it started from in `states`.
template <class T> struct ForwardArrays {
  T* z;
  const T* bias;
  T *out, *states;
};

template <class T> struct ForwardCell {
  T h, c, biases[GATES], fetched[GATES], inputs[GATES];

  DEVICE void start(const Unit& unit, const ForwardArrays<T>& arrays, const T* h0, const T* c0) {
    h = or_zero(h0, unit.state()), c = or_zero(c0, unit.state());
#pragma unroll
    for (int i = 0; i < GATES; ++i)
      biases[i] = or_zero(arrays.bias, i * unit.sizes.units + unit.number);
  }

  DEVICE void fetch(const Unit& unit, const ForwardArrays<T>& arrays, u32 step) {
    const T* cells = arrays.z + unit.at(step, GATES);
#pragma unroll
    for (int i = 0; i < GATES; ++i) fetched[i] = cells[i * unit.sizes.units];
  }

  // Turns to the step that was fetched, after which the next may be.
  DEVICE void begin_step() {
#pragma unroll
    for (int i = 0; i < GATES; ++i) inputs[i] = fetched[i] + biases[i];
  }

  // Calls `share(h)` as soon as it is known. `recurrent` is what the inputs still lack.
  template <class Share>
  DEVICE void advance(const Unit& unit, const ForwardArrays<T>& arrays, u32 step,
                      const T* recurrent, Share share) {
    const T old_h = h, old_c = c;
    T gates[GATES];
#pragma unroll
    for (int i = 0; i < GATES; ++i) {
      const T z = inputs[i] + recurrent[i];
      gates[i] = i < GATES - 1 ? logistic(z) : squashed(z);
    }
    const T new_c = fma(gates[1], c, gates[0] * gates[3]), new_h = gates[2] * squashed(new_c);
    if (step < unit.length) h = new_h, c = new_c;
    share(h);
    if (arrays.out) arrays.out[unit.at(step, 1)] = step < unit.length ? h : 0;
    if (!arrays.states) return;
    T* const kept = arrays.z + unit.at(step, GATES);
    T* const state = arrays.states + unit.at(step, 2);
#pragma unroll
    for (int i = 0; i < GATES; ++i) kept[i * unit.sizes.units] = gates[i];
    state[0] = old_h, state[unit.sizes.units] = old_c;
  }
};

template <class T> struct BackwardArrays {
  const T *gates, *states, *dout;
  T* dz;
};

// `dh` and `dc` are the gradients of the state after a step, and then before it. That of h still
// lacks what passes through the recurrent weights.
template <class T> struct BackwardCell {
  T dh, dc, gates[GATES], old_c, dout;

  DEVICE void start(const Unit& unit, const T* dh_end, const T* dlast, const T* dc_end) {
    dh = or_zero(dh_end, unit.state()) + or_zero(dlast, unit.state());
    dc = or_zero(dc_end, unit.state());
  }

  DEVICE void fetch(const Unit& unit, const BackwardArrays<T>& arrays, u32 step) {
    const T* cells = arrays.gates + unit.at(step, GATES);
#pragma unroll
    for (int i = 0; i < GATES; ++i) gates[i] = cells[i * unit.sizes.units];
    old_c = arrays.states[unit.at(step, 2) + unit.sizes.units];
    dout = or_zero(arrays.dout, unit.at(step, 1));
  }

  // The part that does not depend on later steps: what dh and dc are multiplied by.
  struct Slopes {
    T through_c, forget, by_gate[GATES], dout;
  };

  DEVICE Slopes slopes() const {
    const T i = gates[0], f = gates[1], o = gates[2], g = gates[3];
    const T shown = squashed(fma(f, old_c, i * g));
    return {o * (1 - shown * shown),
            f,
            {g * i * (1 - i), old_c * f * (1 - f), shown * o * (1 - o), i * (1 - g * g)},
            dout};
  }

  DEVICE void retreat(const Unit& unit, const BackwardArrays<T>& arrays, u32 step,
                      const Slopes& slopes, T (&dz)[GATES]) {
    const bool counts = step < unit.length;
    const T of_h = dh + slopes.dout, of_c = fma(of_h, slopes.through_c, dc);
    if (counts) dh = 0, dc = of_c * slopes.forget;
    T* const cells = arrays.dz + unit.at(step, GATES);
#pragma unroll
    for (int i = 0; i < GATES; ++i) {
      cells[i * unit.sizes.units] = dz[i] = counts ? (i == 2 ? of_h : of_c) * slopes.by_gate[i] : 0;
    }
  }
};
