// One instruction of the tensor cores, in float64 or 16 bits: a tile times eight vectors.
//
// A tile has 16 outputs, and one packet of inputs for each of four neighbouring threads. The
// instruction numbers the inputs otherwise, which does not matter, since both factors agree.
#pragma once

#include "staging.cuh"

template <class T> constexpr bool IS_HALF = false;
template <> constexpr bool IS_HALF<__half> = true;

// What a thread holds of one row of a tile, or of one vector, is two words.
template <class T> using Word = Run<T, sizeof(T) == 2 ? 2 : 1>;

// With g and t as the thread's number over 4 and modulo 4, it has outputs g and g + 8 of vectors
// 2t and 2t + 1 in `sums`, these outputs' words by turns in `tile`, and words of vector g.
template <class T>
DEVICE void add_tile(Compute<T> (&sums)[4], const Word<T> (&tile)[4], const Word<T> (&vector)[2]) {
#if __CUDA_ARCH__ >= 900
#define MULTIPLY(form, sum, word, Bits)                                                           \
  asm("mma.sync.aligned." form " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : sum(sums[0]), sum(sums[1]), sum(sums[2]), sum(sums[3])                                    \
      : word(bit_cast<Bits>(tile[0])), word(bit_cast<Bits>(tile[1])),                             \
        word(bit_cast<Bits>(tile[2])), word(bit_cast<Bits>(tile[3])),                             \
        word(bit_cast<Bits>(vector[0])), word(bit_cast<Bits>(vector[1])))
  if constexpr (sizeof(T) == 8) {
    MULTIPLY("m16n8k8.row.col.f64.f64.f64.f64", "+d", "d", double);
  } else if constexpr (IS_HALF<T>) {
    MULTIPLY("m16n8k16.row.col.f32.f16.f16.f32", "+f", "r", u32);
  } else {
    MULTIPLY("m16n8k16.row.col.f32.bf16.bf16.f32", "+f", "r", u32);
  }
#undef MULTIPLY
#elif defined(PRECAST_SIMULATOR)
  for (u32 turn = 0; turn < 8; ++turn) {
    const u32 t = turn / 2, word = turn % 2;
    Word<T> rows[2], columns[2];
    for (u32 i = 0; i < 2; ++i) {
      rows[i] = __shfl_sync(~0u, tile[2 * word + i], threadIdx.x / 4 * 4 + t);
      columns[i] = __shfl_sync(~0u, vector[word], (threadIdx.x % 4 * 2 + i) * 4 + t);
    }
    for (u32 i = 0; i < 4 * sizeof(Word<T>) / sizeof(T); ++i) {
      const Compute<T> left = rows[i / 2 % 2].cells[i / 4], right = columns[i % 2].cells[i / 4];
      sums[i % 4] += left * right;
    }
  }
#endif
}
