// Cholesky's factor of a small symmetric matrix, in the registers of one block.
//
// Threads form a square that is laid over the lower half again and again, so each keeps work until
// the end. The matrix lies in the last corner, which lets a small one skip the first squares.
#pragma once

#include "prelude.cuh"

template <class T> struct DefiniteMatrix {
  static constexpr int SIDE = 16, SQUARES = MOST_DEFINITE / SIDE;
  static_assert(SIDE * SIDE == THREADS && MOST_DEFINITE % SIDE == 0);
  // Of the thread's first cell, which lies outside a matrix that is not the largest.
  int first_row, first_column;
  T cells[SQUARES][SQUARES];

  // `cell(row, column)` reads the lower half.
  template <class Cell> DEVICE DefiniteMatrix(u32 size, Cell cell) : cells{} {
    const int unused = MOST_DEFINITE - size;
    first_row = int(threadIdx.x % SIDE) - unused, first_column = int(threadIdx.x / SIDE) - unused;
    each([&](u32 row, u32 column, T& own) { own = cell(row, column); });
  }

  template <class Visit> DEVICE void each(Visit visit) {
#pragma unroll
    for (int j = 0; j < SQUARES; ++j) {
      if (first_column + j * SIDE < 0) continue;
#pragma unroll
      for (int i = j; i < SQUARES; ++i) {
        const int row = first_row + i * SIDE, column = first_column + j * SIDE;
        if (i > j || row >= column) visit(row, column, cells[i][j]);
      }
    }
  }

  // Factorises the first columns, and returns whether their pivots were positive. That solves the
  // later rows with the factor. The diagonal keeps its squares.
  DEVICE bool factorise(int columns) {
    __shared__ T shown[2][MOST_DEFINITE];
    const int down = threadIdx.x % SIDE, across = threadIdx.x / SIDE, unused = down - first_row;
    bool is_definite = true;
#pragma unroll
    for (int k = 0; k < SQUARES; ++k) {
#pragma unroll 1
      for (int step = max(unused - k * SIDE, 0); step < min(unused + columns - k * SIDE, SIDE);
           ++step) {
        T* const line = shown[step % 2];
#pragma unroll
        for (int i = k; i < SQUARES; ++i) {
          if (across == step) line[i * SIDE + down] = cells[i][k];
        }
        __syncthreads();
        const T pivot = line[k * SIDE + step], scale = rsqrt(pivot);
        is_definite &= pivot > 0;
        T left[SQUARES];
#pragma unroll
        for (int i = k; i < SQUARES; ++i) {
          left[i] = line[i * SIDE + down] * scale;
          if (across == step && (i > k || down > step)) cells[i][k] = left[i];
        }
#pragma unroll
        for (int j = k; j < SQUARES; ++j) {
          const T right = line[j * SIDE + across] * scale;
#pragma unroll
          for (int i = j; i < SQUARES; ++i) {
            if (j > k || across > step) cells[i][j] -= left[i] * right;
          }
        }
      }
    }
    return is_definite;
  }
};
