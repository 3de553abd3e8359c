// Turns a number that all of a warp's threads share into a constant, so that registers can be
// indexed by it and unrolled code has no branches.
#pragma once

#include "prelude.cuh"

template <int N> struct Constant {
  static constexpr int VALUE = N;
};

// Calls `visit(Constant<value>())` if the value lies from FIRST to LAST.
template <int FIRST, int LAST, class Visit> DEVICE void as_constant(u32 value, Visit visit) {
  if (value == LAST) {
    visit(Constant<LAST>());
  } else if constexpr (FIRST < LAST) {
    as_constant<FIRST, LAST - 1>(value, visit);
  }
}
