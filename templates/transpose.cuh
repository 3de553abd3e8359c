// A copy between layouts whose fastest axes differ, coalesced on both sides.
#pragma once

#include "box.cuh"

// `x` is indexed as (outer, length, inner) and `out` as (outer, inner, length). Each side of a box
// must fit in PACKETS planes of whole rows.
template <int LANES, int PACKETS, class T>
DEVICE void copy_transposed(const Partition& partition, const Operand<T>& x,
                            const Operand<T>& out) {
  using Path = Descent<LANES, PACKETS>;
  constexpr u32 SLOTS = THREADS * LANES;
  __shared__ Bits<T> cells[SLOTS * (PACKETS + 1)];
  const Box box(partition);
  // An odd number of words to a row spreads a column over the banks.
  const u32 pitch = sizeof(T) == 2 && box.width > 16 ? (box.width + 1) / 4 * 4 + 2 : box.width | 1;

  const Plane<LANES> across(box.first, box.width, partition.inner, x.map.access == ACCESS_PACKETS);
  const Path reading(across, box.height);
  const auto loaded = load(x, reading);
#pragma unroll
  for (int lane = 0; lane < LANES; ++lane) {
    Bits<T>* first = cells + across.row(lane) * pitch + across.column(lane);
#pragma unroll
    for (int p = 0; p < PACKETS; ++p) {
      const auto bits = bit_cast<Bits<T>>(loaded.stored(p * LANES + lane));
      if (reading.holds(p, lane)) first[p * across.rows * pitch] = bits;
    }
  }
  __syncthreads();

  const u32 corner = (box.outer * partition.inner + box.column) * partition.length + box.row;
  const Plane<LANES> down(corner, box.height, partition.length, out.map.access == ACCESS_PACKETS);
  const Path writing(down, box.width);
  store_each(out, writing, [&](int cell) {
    const int p = cell / LANES, lane = cell % LANES;
    const u32 column = min(down.row(lane) + p * down.rows, box.width - 1);
    return bit_cast<T>(cells[down.column(lane) * pitch + column]);
  });
}
