// Functions of e^x without branches, so that several of them interleave. In double, those of the
// math library have branches, and their coefficients take registers.
#pragma once

#include "combiners.cuh"

// 1 / n! from n = 13 down to 2.
__constant__ double INVERSE_FACTORIALS[] = {
    1. / 6227020800, 1. / 479001600, 1. / 39916800, 1. / 3628800, 1. / 362880, 1. / 40320,
    1. / 5040,       1. / 720,       1. / 120,      1. / 24,      1. / 6,      1. / 2};

// e^x as (1 + excess) * 2^power, for x up to a few thousand from 0.
struct Exponential {
  double excess;
  int power;

  DEVICE explicit Exponential(double x) {
    constexpr double LOG2_E = 0x1.71547652b82fep0, ROUNDER = 0x1.8p52;
    constexpr double LN_2 = 0x1.62e42fefa39efp-1, LN_2_REST = 0x1.abc9e3b39803fp-56;
    const double rounded = fma(x, LOG2_E, ROUNDER), whole = rounded - ROUNDER;
    const double rest = fma(whole, -LN_2_REST, fma(whole, -LN_2, x));
    double series = INVERSE_FACTORIALS[0];
#pragma unroll
    for (int i = 1; i < sizeof(INVERSE_FACTORIALS) / sizeof(double); ++i) {
      series = fma(series, rest, INVERSE_FACTORIALS[i]);
    }
    excess = fma(series * rest, rest, rest), power = int(bit_cast<u64>(rounded));
  }

  static DEVICE double two_to(int power) { return bit_cast<double>(u64(power + 1023u) << 52); }
};

// For x up to 0, or NaN.
DEVICE float decayed(float x) { return exp(x); }
DEVICE double decayed(double x) {
  const Exponential e(x < -750 ? -750 : x);
  // In two steps, since the result may be subnormal.
  const double scale = Exponential::two_to(e.power + 100);
  return fma(e.excess, scale, scale) * 0x1p-100;
}

template <class T> DEVICE T logistic(T x) {
  const T power = decayed(-fabs(x)), inverse = reciprocal(1 + power);
  return x < 0 ? power * inverse : inverse;
}

DEVICE float squashed(float x) { return tanh(x); }
DEVICE double squashed(double x) {
  const Exponential e(fabs(x) > 20 ? -40 : -2 * fabs(x));
  const double scale = Exponential::two_to(e.power), shortfall = fma(-e.excess, scale, 1 - scale);
  return copysign(shortfall * reciprocal(2 - shortfall), x);
}
