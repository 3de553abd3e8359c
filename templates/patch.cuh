// A warp's PATCH x PATCH piece of a product, whose factors lie in shared memory with one row for
// each step along the depth.
//
// Cards with fast float64 tensor cores use them for every precision. They match the float32 units
// in speed, need fewer loads, and lose no digit. Others, and the simulator, use plain arithmetic.
#pragma once

#include "staging.cuh"

#if __CUDA_ARCH__ == 800 || __CUDA_ARCH__ == 900 || __CUDA_ARCH__ == 1000
#define FLOAT64_TENSOR_CORES
#endif

// Cells from one row of a panel to the next. The odd number of sectors avoids bank conflicts.
template <class T> DEVICE constexpr u32 panel_pitch(u32 width) {
  return (width * sizeof(T) / 32 | 1) * 32 / sizeof(T);
}

// The same for a panel whose rows run along the depth, for a multiple of 8 steps.
template <class T> DEVICE constexpr u32 turned_pitch(u32 depth) {
  return depth + PACKET_BYTES / sizeof(T);
}

// A thread's N neighbours from each of LAYERS rows of a panel, which lie 4 rows apart.
template <class T, int N, int LAYERS> struct Factor {
  static constexpr int NEIGHBOURS = N, DEPTH = LAYERS;
  Run<T, N> layers[LAYERS];

  DEVICE void load(const T* place, u32 pitch) {
#pragma unroll
    for (int i = 0; i < LAYERS; ++i)
      layers[i] = *reinterpret_cast<const Run<T, N>*>(place + 4 * i * pitch);
  }

  // Along a turned panel, a thread's layers are neighbours, so that one load takes both. Not so in
  // float64, where they would then have to be moved to the registers that the instruction needs.
  static constexpr u32 TURNED_LAYER = sizeof(T) == 8 ? 4 : 1;
  static DEVICE u32 turned_depth() {
    return LAYERS == 1 ? 0 : threadIdx.x % 4 * (sizeof(T) == 8 ? 1 : LAYERS);
  }

  DEVICE void load_turned(const T* place, u32 pitch) {
    constexpr int RUN = TURNED_LAYER == 1 ? LAYERS : 1;
#pragma unroll
    for (int i = 0; i < N * LAYERS; i += RUN) {
      const int row = i / LAYERS, layer = i % LAYERS;
      const auto run =
          *reinterpret_cast<const Run<T, RUN>*>(place + row * pitch + layer * TURNED_LAYER);
#pragma unroll
      for (int j = 0; j < RUN; ++j) layers[layer + j].cells[row] = run.cells[j];
    }
  }

  DEVICE Compute<T> operator()(int layer, int i) const { return layers[layer].cells[i]; }
};

// Its sums are at least as wide as `Least`.
template <class T, class Least = Compute<T>> struct Patch {
  // A thread holds this many neighbouring rows and columns.
  static constexpr int ROWS = 2, COLUMNS = 4;
  static DEVICE u32 row() { return threadIdx.x % WARP / 4 * ROWS; }
  static DEVICE u32 column() { return threadIdx.x % 4 * COLUMNS; }

#ifdef FLOAT64_TENSOR_CORES
  using Sum = double;
  // Rows of the panels that one `add` takes.
  static constexpr u32 STEP = 8;
  using Left = Factor<T, 2, STEP / 4>;
  using Right = Left;
  static DEVICE u32 left_place(u32 pitch) { return threadIdx.x % 4 * pitch + row(); }
  static DEVICE u32 right_place(u32 pitch) { return left_place(pitch); }

  // The instruction's rows g and g + 8 stand for 2g and 2g + 1, and its two calls take the even and
  // the odd columns. So one load serves each factor.
  DEVICE void add(const Left& x, const Right& y) {
#pragma unroll
    for (int odd = 0; odd < 2; ++odd) {
#if __CUDA_ARCH__ >= 900
      asm volatile(
          "mma.sync.aligned.m16n8k8.row.col.f64.f64.f64.f64"
          " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
          : "+d"(sums[0][odd]), "+d"(sums[0][2 + odd]), "+d"(sums[1][odd]), "+d"(sums[1][2 + odd])
          : "d"(Sum(x(0, 0))), "d"(Sum(x(0, 1))), "d"(Sum(x(1, 0))), "d"(Sum(x(1, 1))),
            "d"(Sum(y(0, odd))), "d"(Sum(y(1, odd))));
#else
#pragma unroll
      for (int turn = 0; turn < STEP / 4 * ROWS; ++turn) {
        const int layer = turn / ROWS, i = turn % ROWS;
        asm volatile(
            "mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0, %1}, {%2}, {%3}, {%0, %1};"
            : "+d"(sums[i][odd]), "+d"(sums[i][2 + odd])
            : "d"(Sum(x(layer, i))), "d"(Sum(y(layer, odd))));
      }
#endif
    }
  }
#else
  using Sum = Least;
  using Left = Factor<T, ROWS, 1>;
  using Right = Factor<T, COLUMNS, 1>;
  static constexpr u32 STEP = 1;
  static DEVICE u32 left_place(u32) { return row(); }
  static DEVICE u32 right_place(u32) { return column(); }

  DEVICE void add(const Left& x, const Right& y) {
#pragma unroll
    for (int i = 0; i < ROWS; ++i) {
#pragma unroll
      for (int j = 0; j < COLUMNS; ++j) sums[i][j] += Sum(x(0, i)) * y(0, j);
    }
  }
#endif

  Sum sums[ROWS][COLUMNS] = {};
};

// Calls `visit(i, patch)` for the first `count`, through one copy of its code.
template <class P, int N, class Visit> DEVICE void drain(P (&patches)[N], u32 count, Visit visit) {
#pragma unroll 1
  for (u32 i = 0; i < count; ++i) {
    visit(i, patches[0]);
#pragma unroll
    for (int j = 1; j < N; ++j) patches[j - 1] = patches[j];
  }
}
