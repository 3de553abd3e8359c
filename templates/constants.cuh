// Turns a number that all of a warp's threads share into a constant, so that registers can be
// indexed by it and unrolled code has no branches.
#pragma once

#include "prelude.cuh"

template <int N> struct Constant {
  static constexpr int VALUE = N;
};

// The opposite: a value that the compiler keeps in a register, and cannot work out again.
DEVICE u32 opaque(u32 value) {
#ifndef PRECAST_SIMULATOR
  asm("" : "+r"(value));
#endif
  return value;
}

template <class T> DEVICE T* opaque_shared(T* cell) {
#ifdef PRECAST_SIMULATOR
  return cell;
#else
  return static_cast<T*>(__cvta_shared_to_generic(opaque(__cvta_generic_to_shared(cell))));
#endif
}

// Calls `visit(Constant<value>())` if the value lies from FIRST to LAST.
template <int FIRST, int LAST, class Visit> DEVICE void as_constant(u32 value, Visit visit) {
  if (value == LAST) {
    visit(Constant<LAST>());
  } else if constexpr (FIRST < LAST) {
    as_constant<FIRST, LAST - 1>(value, visit);
  }
}
