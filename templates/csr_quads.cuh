// A CSR matrix's arrays, read four entries at a time.
#pragma once

#include "staging.cuh"

// `position` is a multiple of QUAD.
template <class T> DEVICE Run<T, QUAD> whole_quad(const T* list, u32 position) {
  return *reinterpret_cast<const Run<T, QUAD>*>(list + position);
}

// For a list that is read once, which should not crowd the caches. Cells past its end are 0.
template <class T> DEVICE Run<T, QUAD> read_quad(const T* list, u32 position, u32 length) {
  Run<T, QUAD> quad;
  if (position + QUAD <= length) {
#ifndef PRECAST_SIMULATOR
    if constexpr (sizeof quad >= sizeof(uint4)) {
      const uint4* packets = reinterpret_cast<const uint4*>(list + position);
#pragma unroll
      for (int i = 0; i < sizeof quad / sizeof(uint4); ++i)
        reinterpret_cast<uint4*>(&quad)[i] = __ldcs(packets + i);
      return quad;
    }
#endif
    return whole_quad(list, position);
  }
#pragma unroll
  for (int i = 0; i < QUAD; ++i) {
    quad.cells[i] = position + i < length ? list[position + i] : T(0.0f);
  }
  return quad;
}

template <class T> struct Entries {
  Run<int, QUAD> columns;
  Run<T, QUAD> values;

  Entries() = default;
  DEVICE Entries(const int* indices, const T* stored, u32 position, u32 length)
      : columns(read_quad(indices, position, length)),
        values(read_quad(stored, position, length)) {}
};
