// A deep product whose result is at most one patch. Each cell has one reader, so none goes through
// shared memory.
#pragma once

#include "job.cuh"

constexpr u32 SLIM_WARPS = THREADS / WARP;

// Where the result is small enough, a patch holds `count` of them along its diagonal, each over
// rows of its own.
struct Folds {
  u32 side, count;
  DEVICE Folds(const Tiling& tiling)
      : side(max(tiling.height, tiling.width)), count(PATCH / side) {}
};

// A thread's cells of one factor, for a few steps at a time.
template <class T, class F> struct SlimFactors {
  static constexpr u32 BATCH = sizeof(T) == 2 ? 4 : 2, ROWS = BATCH * Patch<T>::STEP;
  u64 columns[F::NEIGHBOURS];
  int rows_left;
  Fragment<T, 1> held[BATCH * F::DEPTH][F::NEIGHBOURS];

  // `place` is the thread's in a panel of PATCH columns.
  DEVICE SlimFactors(const Job& job, const Operand<T>& x, const Strides& strides, u32 width,
                     const Folds& folds, u32 place) {
    const u32 fold = min(place % PATCH / folds.side, folds.count - 1);
    const u32 row = (threadIdx.x / WARP * folds.count + fold) * ROWS + place / PATCH;
    rows_left = job.depth - row;
#pragma unroll
    for (int i = 0; i < F::NEIGHBOURS; ++i) {
      // Columns past the last repeat it, and their sums are dropped.
      const u32 column = min(place % PATCH - fold * folds.side + i, width - 1);
      columns[i] = x.locate(job.layer) + (job.first + row) * strides.row + column * strides.column;
    }
  }

  // Then moves on by the `round` of rows that the block takes at a time.
  DEVICE void load(i64 stride, u32 round) {
    constexpr int GAP = Patch<T>::STEP / F::DEPTH;
#pragma unroll
    for (int k = 0; k < BATCH * F::DEPTH; ++k) {
#pragma unroll
      for (int i = 0; i < F::NEIGHBOURS; ++i) {
        held[k][i] = {};
        if (k * GAP < rows_left) held[k][i].template read_packet<1>(0, columns[i]);
        columns[i] += GAP * stride;
      }
    }
#pragma unroll
    for (u64& column : columns) column += (round - ROWS) * stride;
    rows_left -= round;
  }

  DEVICE F operator[](u32 step) const {
    F factor;
#pragma unroll
    for (int cell = 0; cell < F::DEPTH * F::NEIGHBOURS; ++cell) {
      const int layer = cell / F::NEIGHBOURS, i = cell % F::NEIGHBOURS;
      factor.layers[layer].cells[i] = held[step * F::DEPTH + layer][i].stored(0);
    }
    return factor;
  }
};

// Adds up the patches of all warps, and their folds, as the job's part.
template <class P, class C>
DEVICE void keep_folded(const Tiling& tiling, const Job& job, const P& patch, C* parts) {
  static_assert(THREADS == PATCH * PATCH);
  __shared__ typename P::Sum sums[SLIM_WARPS][PATCH][PATCH];
  __syncthreads();
#pragma unroll
  for (int cell = 0; cell < P::ROWS * P::COLUMNS; ++cell) {
    const int r = cell / P::COLUMNS, c = cell % P::COLUMNS;
    sums[threadIdx.x / WARP][P::row() + r][P::column() + c] = patch.sums[r][c];
  }
  __syncthreads();
  const u32 i = threadIdx.x / PATCH, j = threadIdx.x % PATCH, side = Folds(tiling).side;
  if (i >= tiling.height || j >= tiling.width) return;
  typename P::Sum total = 0;
#pragma unroll 1
  for (u32 corner = 0; corner + side <= PATCH; corner += side) {
#pragma unroll
    for (u32 warp = 0; warp < SLIM_WARPS; ++warp) total += sums[warp][corner + i][corner + j];
  }
  *job.part_cell(tiling, parts, job.stretch, i, j) = C(total);
}

template <class T>
DEVICE void multiply_slim(const Tiling& tiling, const Operand<T>& left, const Strides& left_strides,
                          const Operand<T>& right, const Strides& right_strides,
                          Compute<T>* parts) {
  using P = Patch<T>;
  const Folds folds(tiling);
#pragma unroll 1
  for (u64 number = blockIdx.x; number < tiling.jobs; number += gridDim.x) {
    const Job job(tiling, number);
    SlimFactors<T, typename P::Left> x(job, left, left_strides, tiling.rows, folds,
                                       P::left_place(PATCH));
    SlimFactors<T, typename P::Right> y(job, right, right_strides, tiling.columns, folds,
                                        P::right_place(PATCH));
    const u32 round = SLIM_WARPS * folds.count * x.ROWS;
    P patch;
#pragma unroll 1
    for (u32 done = 0; done < job.depth; done += round) {
      x.load(left_strides.row, round);
#ifdef FLOAT64_TENSOR_CORES
      // There, a thread's cells of both factors of x^T x are the same.
      if (tiling.cover == COVER_DIAGONAL) {
#pragma unroll
        for (u32 step = 0; step < x.BATCH; ++step) patch.add(x[step], x[step]);
        continue;
      }
#endif
      y.load(right_strides.row, round);
#pragma unroll
      for (u32 step = 0; step < x.BATCH; ++step) patch.add(x[step], y[step]);
    }
    keep_folded(tiling, job, patch, parts);
  }
}
