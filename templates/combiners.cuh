// The ways to combine the cells of a line, for reductions and scans.
//
// A combiner is a plain struct with `empty()`, `absorb(cell)` and `merge(later)`. Scans read its
// `value()`. Reductions feed it through `take` and end with `result(finish)`.
#pragma once

#include "functions.cuh"

template <class C> DEVICE C infinity() { return C(bit_cast<float>(0x7f800000u)); }

// For counts, which need none of a full division's care for the ends of the range.
template <class C> DEVICE C reciprocal(C count) {
  C estimate = __fdividef(1, float(count));
#pragma unroll
  for (int i = 0; i < sizeof(C) / 4; ++i)
    estimate = fma(fma(-count, estimate, C(1)), estimate, estimate);
  return estimate;
}

template <class C> struct Sum {
  using Cell = C;
  C total;

  // Only -0 leaves every value as it is, +0 included.
  static DEVICE Sum empty() { return {C(-0.0)}; }
  DEVICE void absorb(C cell) { total += cell; }
  DEVICE void merge(const Sum& later) { total += later.total; }
  DEVICE C value() const { return total; }
  DEVICE C result(const Finish& finish) const {
    return finish.divisor == 1 ? total + C(0) : (total + C(0)) / C(finish.divisor);
  }
};

template <class C> struct Count {
  using Cell = C;
  i64 total;

  static DEVICE Count empty() { return {0}; }
  DEVICE void absorb(C cell) { total += cell != 0; }
  DEVICE void merge(const Count& later) { total += later.total; }
  DEVICE i64 result(const Finish&) const { return total; }
};

// The exponent is kept apart. Otherwise a stretch of the line could overflow on its own and meet a
// zero from another, and the product of 0, 1, 2, ... would be NaN.
template <class C> struct Product {
  using Cell = C;
  C mantissa, exponent;

  static DEVICE Product empty() { return {C(1), C(0)}; }

  DEVICE void absorb(C cell) {
    int power;
    const C fraction = frexp(cell, &power);
    merge({fraction, C(power)});
  }

  DEVICE void merge(const Product& later) {
    mantissa *= later.mantissa;
    exponent += later.exponent;
    if (fabs(mantissa) < C(0x1p-40)) {
      mantissa *= C(0x1p40);
      exponent -= 40;
    }
  }

  DEVICE C times(C factor) const {
    int power;
    const C fraction = frexp(factor, &power);
    return ldexp(mantissa * fraction, whole_exponent() + power);
  }

  DEVICE int whole_exponent() const { return int(fmax(C(-9999), fmin(exponent, C(9999)))); }
  DEVICE C value() const { return ldexp(mantissa, whole_exponent()); }
  DEVICE C result(const Finish&) const { return value(); }
};

template <class C, bool LARGEST> struct Extreme {
  using Cell = C;
  C best;

  static DEVICE Extreme empty() { return {LARGEST ? -infinity<C>() : infinity<C>()}; }
  DEVICE void absorb(C cell) { best = LARGEST ? maximum(best, cell) : minimum(best, cell); }
  DEVICE void merge(const Extreme& later) { absorb(later.best); }
  DEVICE C value() const { return best; }
  DEVICE C result(const Finish&) const { return best; }
};
template <class C> using Minimum = Extreme<C, false>;
template <class C> using Maximum = Extreme<C, true>;

// NaN beats everything, and the first of equals wins.
template <class C, bool LARGEST> struct ArgExtreme {
  using Cell = C;
  C best;
  i64 position;  // negative while empty

  static DEVICE ArgExtreme empty() { return {C(0), -1}; }
  static DEVICE bool beats(C x, C y) { return y == y && !(LARGEST ? x <= y : x >= y); }

  DEVICE void merge(const ArgExtreme& other) {
    const bool earlier = other.position < position && !beats(best, other.best);
    if (other.position >= 0 && (position < 0 || earlier || beats(other.best, best))) *this = other;
  }

  DEVICE i64 result(const Finish&) const { return position; }
};
template <class C> using ArgMinimum = ArgExtreme<C, false>;
template <class C> using ArgMaximum = ArgExtreme<C, true>;

// Running mean and squared deviations, merged by Chan's formula. The mean is held relative to the
// first cell, so that a large common offset costs no digits.
template <class C> struct Variance {
  using Cell = C;
  C count, pivot, mean, squares;

  static DEVICE Variance empty() { return {C(0), C(0), C(0), C(0)}; }

  DEVICE void merge(const Variance& other) {
    if (count == 0) {
      *this = other;
    } else if (other.count != 0) {
      join(other.count, (other.pivot - pivot) + (other.mean - mean), other.squares);
    }
  }

  // Takes in `more` cells whose mean lies `distance` from this one.
  DEVICE void join(C more, C distance, C their_squares) {
    const C share = count == 0 ? 1 : more * reciprocal(count + more);
    squares += their_squares + distance * (distance * (count * share));
    mean += distance * share;
    count += more;
  }

  DEVICE C result(const Finish& finish) const {
    // NaN beside a finite mean comes from overflow, not from the cells.
    const bool overflowed = squares != squares && mean - mean == 0;
    const C variance = (overflowed ? infinity<C>() : squares) / C(finish.divisor);
    return finish.root ? sqrt(variance) : variance;
  }
};

// The map y -> offset + gain * y that a stretch of y[i] = a[i] + b[i] * y[i - 1] amounts to.
template <class C> struct Recurrence {
  C offset;
  Product<C> gain;

  // Marked by an exponent that no product has: the first b must be ignored, even if it is NaN.
  static DEVICE Recurrence empty() { return {C(0), {C(1), infinity<C>()}}; }
  DEVICE bool is_empty() const { return gain.exponent == infinity<C>(); }

  DEVICE void absorb(C a, C b) {
    offset = is_empty() ? a : a + b * offset;
    if (is_empty()) gain.exponent = 0;
    gain.absorb(b);
  }

  DEVICE void merge(const Recurrence& later) {
    if (is_empty()) {
      *this = later;
    } else if (!later.is_empty()) {
      offset = later.offset + later.gain.times(offset);
      gain.merge(later.gain);
    }
  }

  DEVICE C value() const { return offset; }
};

// Feeds a state the first `valid` cells, at least one, which stand at `position`, `position + step`
// and so on. They are combined among themselves first, which shortens the chain of roundings.
template <class State, class C, int N>
DEVICE void take(State& state, const C (&cells)[N], u32 valid, i64, u32) {
  State part = State::empty();
#pragma unroll
  for (int i = 0; i < N; ++i) {
    if (i == 0 || i < valid) part.absorb(cells[i]);
  }
  state.merge(part);
}

// Cells whose running product stays far from the ends of the range need no exponents of their own.
template <class C, int N>
DEVICE void take(Product<C>& state, const C (&cells)[N], u32 valid, i64, u32) {
  C product = cells[0], least = 1;
#pragma unroll
  for (int i = 1; i < N; ++i) {
    if (i < valid) product *= cells[i];
    least = fmin(least, fabs(product));
  }
  // An overflow, unlike an underflow, still shows at the end.
  if (least > C(0x1p-100) && fabs(product) < infinity<C>()) return state.absorb(product);
#pragma unroll
  for (int i = 0; i < N; ++i) {
    if (i == 0 || i < valid) state.absorb(cells[i]);
  }
}

template <class C, bool LARGEST, int N>
DEVICE void take(ArgExtreme<C, LARGEST>& state, const C (&cells)[N], u32 valid, i64 position,
                 u32 step) {
  C best = cells[0];
  u32 winner = 0;
#pragma unroll
  for (int i = 1; i < N; ++i) {
    if (i < valid && state.beats(cells[i], best)) {
      best = cells[i];
      winner = i;
    }
  }
  if (state.position < 0 || state.beats(best, state.best)) state = {best, position + winner * step};
}

template <class C, int N>
DEVICE void take(Variance<C>& state, const C (&cells)[N], u32 valid, i64, u32) {
  if (state.count == 0) state.pivot = cells[0];
  C offsets[N], sum = 0, squares = 0;
#pragma unroll
  for (int i = 0; i < N; ++i) {
    offsets[i] = cells[i] - state.pivot;
    if (i == 0 || i < valid) sum += offsets[i];
  }
  const C mean = valid == N ? sum * (C(1) / N) : sum * reciprocal(C(valid));
#pragma unroll
  for (int i = 0; i < N; ++i) {
    if (i == 0 || i < valid) squares += (offsets[i] - mean) * (offsets[i] - mean);
  }
  state.join(C(valid), mean - state.mean, squares);
}
