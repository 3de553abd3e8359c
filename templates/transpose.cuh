// A copy between layouts whose fastest axes differ, coalesced on both sides.
#pragma once

#include "box.cuh"

// `x` is indexed as (outer, length, inner) and `out` as (outer, inner, length).
template <int LANES, int PACKETS, class T>
DEVICE void copy_transposed(const Partition& partition, const Operand<T>& x, const Operand<T>& out) {
  __shared__ Bits<T> cells[THREADS * LANES * PACKETS];
  // Two folds spread every power-of-two stride over the banks.
  const auto cell = [&](u32 slot) -> Bits<T>& {
    constexpr u32 FOLD = sizeof(T) == 8 ? 4 : 5, WORD = sizeof(T) == 2;
    const u32 word = slot >> WORD;
    return cells[slot ^ ((word >> FOLD ^ word >> 2 * FOLD) & (1 << FOLD) - 1) << WORD];
  };
  const Box box(partition);

  const Walk<LANES, PACKETS> reading(box.window(), x.map.access == ACCESS_PACKETS);
  const auto loaded = load(x, reading);
#pragma unroll
  for (int i = 0; i < LANES * PACKETS; ++i) {
    cell(reading.slot(i / LANES, i % LANES)) = bit_cast<Bits<T>>(loaded.stored(i));
  }
  __syncthreads();

  const u32 first = (box.outer * partition.inner + box.column) * partition.length + box.row;
  const Window turned(first, box.height * box.width, box.height, partition.length - box.height);
  cover<Walk<LANES, 1>>(turned, out.map.access == ACCESS_PACKETS, [&](const auto& writing) {
    store_each(out, writing, [&](int i) {
      const u32 slot = min(writing.slot(0, i), turned.size - 1);
      const u32 column = turned.rows.into(slot), row = slot - column * box.height;
      return bit_cast<T>(cell(row * box.width + column));
    });
  });
}
