// How a block's threads share out cells.
//
// A launch numbers its cells with a flat index. A block takes a Window of them, and a walk deals
// the window's slots out, PACKETS times LANES to each thread. A thread's lanes are neighbours, for
// wide accesses, or far enough apart that narrow accesses coalesce. Slots past the window's end
// repeat its last cells, so that loads need no predicates.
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

// The lanes of a team of threads, laid over whole rows of a matrix that has `pitch` cells to a row.
template <int LANES> struct Plane {
  Window window;
  u32 rows, pitch;
  bool packed;
  u32 first_slot, lane_step;

  DEVICE Plane(u32 first, u32 width, u32 pitch, bool prefer_packets, u32 rows, u32 team)
      : window(first, rows * width, width, pitch - width),
        rows(rows),
        pitch(pitch),
        packed(prefer_packets && window.splits_into_packets(LANES)),
        first_slot((threadIdx.x & team - 1) * (packed ? LANES : 1)),
        lane_step(packed ? 1 : team) {}

  // As many rows as the whole block has lanes for. Rows with no gaps come in whole packets.
  DEVICE Plane(u32 first, u32 width, u32 pitch, bool prefer_packets)
      : Plane(first, width, pitch, prefer_packets, fitting_rows(width, pitch), THREADS) {}

  DEVICE u32 slot(int lane) const { return first_slot + lane * lane_step; }
  DEVICE bool holds(int lane) const { return slot(lane) < window.size; }
  DEVICE u32 row(int lane) const { return window.rows.into(slot(lane)); }
  DEVICE u32 column(int lane) const { return slot(lane) - row(lane) * window.width; }

  static DEVICE u32 fitting_rows(u32 width, u32 pitch) {
    const u32 rows = SmallDivisor(width).into(THREADS * LANES);
    return width == pitch && rows >= LANES ? rows / LANES * LANES : rows;
  }
};

// Moves a plane down a matrix. Packets are a plane apart, so each lane stays in its column.
template <int LANES_, int PACKETS_> struct Descent {
  static constexpr int LANES = LANES_, PACKETS = PACKETS_, CELLS = LANES * PACKETS;
  static_assert(LANES <= 4, "scattered cells must be able to pick their lane by a constant");
  bool packed;
  u32 starts[LANES], packet_step, end;

  Descent() = default;

  DEVICE Descent(const Plane<LANES>& plane, u32 rows)
      : packet_step(min(plane.rows, rows) * plane.pitch),
        end(plane.window.first + (rows - 1) * plane.pitch + plane.window.width) {
    packed = plane.packed && end % LANES == 0;
#pragma unroll
    for (int lane = 0; lane < LANES; ++lane) {
      const bool live = plane.holds(lane) && plane.row(lane) < rows;
      starts[lane] = live ? plane.window.index(plane.slot(lane)) : end;
    }
  }

  DEVICE bool holds(int packet, int lane) const {
    return starts[lane] + packet * packet_step < end;
  }

  DEVICE u32 index(int packet, int lane, u32 cells = 1) const {
    return min(starts[lane] + packet * packet_step, end - cells);
  }

  DEVICE void descend() {
#pragma unroll
    for (int lane = 0; lane < LANES; ++lane) starts[lane] += PACKETS * packet_step;
  }
};
