// A copy between layouts whose fastest axes differ, coalesced on both sides.
#pragma once

#include "box.cuh"

// Boxes that share cache lines should run together, so blocks count along the side with fewer.
DEVICE u32 shorter_side_first(const Partition& all) {
  if (all.bands == 1 || all.bands > all.strips) return blockIdx.x;
  const u32 rest = quotient(all.by_bands, blockIdx.x), layer = quotient(all.by_strips, rest);
  const u32 band = blockIdx.x - rest * all.bands, strip = rest - layer * all.strips;
  return (layer * all.bands + band) * all.strips + strip;
}

// Moves each row of a box back by up to `halo` cells, to where a sector of `out` begins. Neighbours
// along the row move alike, so every cell is still written once.
template <class Path, class T>
DEVICE void align_rows(Path& walk, const Plane<Path::LANES>& plane, const Box& box, u32 halo,
                       const Operand<T>& out, u32 (&places)[Path::LANES]) {
  const u32 origin = out.locate(plane.window.first - box.row) / sizeof(T);
#pragma unroll
  for (int lane = 0; lane < Path::LANES; ++lane) {
    const u32 shift = (origin + plane.row(lane) * plane.pitch) & halo;
    const u32 position = box.row + plane.column(lane) - shift;
    const bool live = walk.holds(0, lane) && position < plane.pitch;
    walk.starts[lane] = live ? walk.starts[lane] - shift : walk.end;
    places[lane] = live ? position - (max(box.row, halo) - halo) : 0;
  }
}

// `x` is indexed as (outer, length, inner) and `out` as (outer, inner, length). Each side of a box
// must fit in PACKETS planes of whole rows.
//
// Writing part of a sector is slow. Where the rows of `out` are misaligned, `halo` is one less than
// the cells of a sector, and a box reads that many more rows so that it can write whole ones.
template <int LANES, int PACKETS, class T>
DEVICE void copy_transposed(const Partition& partition, u32 halo, const Operand<T>& x,
                            const Operand<T>& out) {
  using Path = Descent<LANES, PACKETS>;
  constexpr u32 SLOTS = THREADS * LANES;
  __shared__ Bits<T> cells[SLOTS * (PACKETS + 1)];
  const Box box(partition, shorter_side_first(partition));
  // An odd number of words to a row spreads a column over the banks.
  const u32 pitch = sizeof(T) == 2 && box.width > 16 ? (box.width + 1) / 4 * 4 + 2 : box.width | 1;

  const u32 above = min(box.row, halo);
  const Plane<LANES> across(box.first - above * partition.inner, box.width, partition.inner,
                            x.map.access == ACCESS_PACKETS);
  const Path reading(across, min(partition.height + above, partition.length + above - box.row));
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
  const u32 height = halo ? partition.height : box.height;
  const u32 rows = Plane<LANES>::fitting_rows(height, partition.length) & ~halo;
  const bool packed = !halo && out.map.access == ACCESS_PACKETS;
  const Plane<LANES> down(corner, height, partition.length, packed, rows, THREADS);
  Path writing(down, box.width);
  u32 places[LANES];
#pragma unroll
  for (int lane = 0; lane < LANES; ++lane) places[lane] = down.column(lane);
  if (halo) align_rows(writing, down, box, halo, out, places);
  store_each(out, writing, [&](int cell) {
    const int p = cell / LANES, lane = cell % LANES;
    const u32 column = min(down.row(lane) + p * down.rows, box.width - 1);
    return bit_cast<T>(cells[places[lane] * pitch + column]);
  });
}
