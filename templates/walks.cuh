// How a block's threads share out cells.
//
// A launch numbers its cells with a flat index. A block takes a Window of them, and a walk deals the
// window's slots out, PACKETS times LANES to each thread. A thread's lanes are neighbours, for wide
// accesses, or far enough apart that narrow accesses coalesce. Slots past the window's end repeat
// its last cells, so that loads need no predicates.
#pragma once

#include "prelude.cuh"

// `size` cells from index `first` on, in rows of `width` that are `gap` cells apart.
struct Window {
  u32 first, size, width, gap;
  SmallDivisor rows;

  DEVICE Window(u32 first, u32 size, u32 width = 1, u32 gap = 0)
      : first(first), size(size), width(width), gap(gap), rows(width) {}

  DEVICE u32 index(u32 slot) const { return first + slot + rows.into(slot) * gap; }

  // Whether each run of `lanes` slots is a run of indices that starts at a multiple of `lanes`.
  DEVICE bool splits_into_packets(u32 lanes) const {
    return (first | size | (gap ? width | gap : 0)) % lanes == 0;
  }
};

// The next THREADS * CELLS slots of a window.
template <int LANES_, int PACKETS_> struct Walk {
  static constexpr int LANES = LANES_, PACKETS = PACKETS_, CELLS = LANES * PACKETS;
  static constexpr u32 PACKET_STEP = THREADS * LANES;
  Window window;
  bool packed;  // every packet is whole and aligned in index space
  u32 first_slot, lane_step;

  DEVICE Walk(const Window& window, bool prefer_packets, u32 slots_done = 0)
      : window(window),
        packed(prefer_packets && window.splits_into_packets(LANES)),
        first_slot(slots_done + threadIdx.x * (packed ? LANES : 1)),
        lane_step(packed ? 1 : THREADS) {}

  DEVICE u32 slot(int packet, int lane) const {
    return first_slot + packet * PACKET_STEP + lane * lane_step;
  }
  DEVICE bool holds(int packet, int lane) const { return slot(packet, lane) < window.size; }

  // The index from which to load `cells` cells.
  DEVICE u32 index(int packet, int lane, u32 cells = 1) const {
    return window.index(min(slot(packet, lane), window.size - cells));
  }
};

// Calls `visit(walk)` as often as the block needs to cover the window.
template <class Path, class Visit>
DEVICE void cover(const Window& window, bool prefer_packets, Visit visit) {
#pragma unroll 1
  for (u32 done = 0; done < window.size; done += THREADS * Path::CELLS) {
    visit(Path(window, prefer_packets, done));
  }
}

// A team of threads lays its lanes over the first rows of a window, the plane, and moves down.
// Packets are a plane apart, so each lane stays in its column.
template <int LANES_, int PACKETS_> struct Descent {
  static constexpr int LANES = LANES_, PACKETS = PACKETS_, CELLS = LANES * PACKETS;
  bool packed;
  u32 slots[LANES], starts[LANES];
  u32 packet_step, end;

  // `pitch` is the number of indices in a row, and `rows` the number of rows in all.
  DEVICE Descent(const Window& plane, bool prefer_packets, u32 member, u32 team, u32 pitch,
                 u32 plane_rows, u32 rows)
      : packed(prefer_packets && plane.splits_into_packets(LANES)),
        packet_step(plane_rows * pitch),
        end(plane.first + (rows - 1) * pitch + plane.width) {
#pragma unroll
    for (int lane = 0; lane < LANES; ++lane) {
      slots[lane] = packed ? member * LANES + lane : member + lane * team;
      starts[lane] = plane.index(min(slots[lane], plane.size - 1));
    }
  }

  DEVICE bool holds(int packet, int lane) const { return starts[lane] + packet * packet_step < end; }

  DEVICE u32 index(int packet, int lane, u32 cells = 1) const {
    return min(starts[lane] + packet * packet_step, end - cells);
  }

  DEVICE void descend() {
#pragma unroll
    for (int lane = 0; lane < LANES; ++lane) starts[lane] += PACKETS * packet_step;
  }
};
