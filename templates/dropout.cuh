// Dropout. The mask is not stored: the backward pass draws it again.
#pragma once

#include "sequences.cuh"
#include "staging.cuh"

// Takes one draw from a generator. `draw` gets the generator's state and the bits of p.
DEVICE void start_dropout(const Operand<double>& p, i64* state, i64* draw) {
  if (threadIdx.x) return;
  draw[0] = state[0], draw[1] = state[1]++, draw[2] = bit_cast<i64>(scalar(p));
}

// A cell takes one word of the stream, so the mask is the same in every precision.
template <int LANES, int, class T>
DEVICE void drop(u64 total, const i64* draw, const T* x, T* out) {
  using C = Compute<T>;
  const double p = bit_cast<double>(draw[2]);
  const bool is_chance = p >= 0 && p <= 1;
  const u64 least = is_chance ? u64(p * 0x1p32) : 0;
  const C scale = is_chance ? C(1 / (1 - p)) : bit_cast<float>(0x7fffffffu);
  fill_packets<LANES>(total, out, [&](u64 packet, Fragment<T, LANES>& cells) {
    Run<T, LANES> given;
    if ((packet + 1) * LANES <= total) {
      given = reinterpret_cast<const Run<T, LANES>*>(x)[packet];
    } else {
#pragma unroll
      for (int i = 0; i < LANES; ++i) given.cells[i] = x[min(packet * LANES + i, total - 1)];
    }
    const RandomBlock random(draw, packet);
#pragma unroll
    for (int i = 0; i < LANES; ++i) {
      cells.set(i, T(C(given.cells[i]) * (random.words[i] >= least ? scale : 0)));
    }
  });
}
