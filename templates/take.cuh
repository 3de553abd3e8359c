// A gather: a cellwise copy in which the index moves each cell's source.
#pragma once

#include "cellwise.cuh"
#include "indices.cuh"

template <int LANES, int PACKETS, class T>
DEVICE void take(const Cells& cells, const Operand<T>& x, i64 stride, const Operand<i64>& indices,
                 i64 limit, void* fault, const Operand<T>& out) {
  using Path = Walk<LANES, 1>;
  const Window window = walk_cells<LANES, PACKETS>(cells).window;
  const auto walk = [&](int p) { return Path(window, cells.packed, p * THREADS * LANES); };
  Fragment<i64, LANES> chosen[PACKETS];
  Fragment<T, LANES> taken[PACKETS];
#pragma unroll
  for (int p = 0; p < PACKETS; ++p) chosen[p] = load(indices, walk(p));
#pragma unroll
  for (int p = 0; p < PACKETS; ++p) {
    taken[p] = load(x, walk(p), [&](int lane) {
      return max(checked_index(chosen[p][lane], limit, fault), i64(0)) * stride;
    });
  }
#pragma unroll
  for (int p = 0; p < PACKETS; ++p) store(out, walk(p), taken[p]);
}
