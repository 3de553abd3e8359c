// A gather: a cellwise copy in which the index moves each cell's source.
#pragma once

#include "cellwise.cuh"
#include "indices.cuh"

template <int LANES, int PACKETS, class T>
DEVICE void take(const Cells& cells, const Operand<T>& x, i64 stride, const Operand<i64>& indices,
                 i64 limit, void* fault, const Operand<T>& out) {
  static_assert(PACKETS == 1 && LANES <= 4, "a lane's index must be picked by a constant");
  const auto walk = walk_cells<LANES, PACKETS>(cells);
  const auto chosen = load(indices, walk);
  store(out, walk, load(x, walk, [&](int lane) {
          return max(checked_index(chosen[lane], limit, fault), i64(0)) * stride;
        }));
}
