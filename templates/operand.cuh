// Operands in any layout, and the one way in which kernels read and write them.
//
// A launch numbers its cells with a flat index. A block takes a Window of them, a Walk deals the
// window's slots out to the block's threads, and each operand's IndexMap says where a cell lies.
#pragma once

#include "global_memory.cuh"

template <class T> struct Operand {
  u64 source;  // the address of cell 0, or with ACCESS_NUMBER the bits of a double or an i64
  IndexMap map;

  DEVICE T number() const {
    if constexpr (Element<T>::floating) {
      return T(bit_cast<double>(source));
    } else {
      return T(i64(source));
    }
  }

  template <int N> DEVICE void locate(const u32 (&indices)[N], u64 (&addresses)[N]) const {
#pragma unroll
    for (int i = 0; i < N; ++i) addresses[i] = source + u64(indices[i]) * map.stride;
#pragma unroll 1
    for (u32 axis = 0; axis < map.step_count; ++axis) {
      const Step step = map.steps[axis];
#pragma unroll
      for (int i = 0; i < N; ++i) {
        addresses[i] += u64(__umulhi(indices[i], step.multiplier) >> step.shift) * step.jump;
      }
    }
  }

  DEVICE u64 locate(u32 index) const {
    const u32 indices[1] = {index};
    u64 addresses[1];
    locate(indices, addresses);
    return addresses[0];
  }
};

// The value of an operand that is a number or a 0-d array.
template <class T> DEVICE T scalar(const Operand<T>& x) {
  return x.map.access == ACCESS_NUMBER ? x.number() : read_cell<T>(x.source);
}

template <class T, class Value> DEVICE void put(const Operand<T>& out, u32 index, Value value) {
  write_cell(out.locate(index), T(value));
}

// `size` cells from index `first` on, in rows of `width` that are `gap` cells apart.
struct Window {
  u32 first, size, width, gap;
  SmallDivisor rows;

  DEVICE Window(u32 first, u32 size, u32 width = 1, u32 gap = 0)
      : first(first), size(size), width(width), gap(gap), rows(width) {}

  DEVICE u32 index(u32 slot) const { return first + slot + rows.into(slot) * gap; }

  // Whether each run of LANES slots is a run of indices that starts at a multiple of LANES.
  template <int LANES> DEVICE bool splits_into_packets() const {
    return (first | size | (gap ? width | gap : 0)) % LANES == 0;
  }
};

// A thread's share of a window. Its lanes are neighbours, for wide accesses, or THREADS apart, so
// that narrow accesses still coalesce.
template <int LANES, int PACKETS> struct Walk {
  static constexpr int LANE_COUNT = LANES, CELLS = LANES * PACKETS;
  // How many outer axes `load` has unrolled code for, on top of the window's own rows.
  static constexpr u32 SIMPLE_STEPS = 0;
  Window window;
  u32 first_slot, packet_step, lane_step;
  bool packed;  // every packet is whole and aligned in index space

  DEVICE Walk(const Window& window, bool prefer_packets, u32 slots_done = 0)
      : window(window), packet_step(THREADS * LANES) {
    packed = prefer_packets && window.splits_into_packets<LANES>();
    first_slot = slots_done + threadIdx.x * (packed ? LANES : 1);
    lane_step = packed ? 1 : THREADS;
  }

  DEVICE u32 slot(int packet, int lane) const {
    return first_slot + packet * packet_step + lane * lane_step;
  }
  DEVICE u32 slot(int cell) const { return slot(cell / LANES, cell % LANES); }

  // Slots past the window's end repeat its last cells, so loads need no predicates.
  DEVICE u32 index(u32 slot, u32 cells = 1) const { return window.index(min(slot, window.size - cells)); }

  template <class T> DEVICE void locate_packets(const Operand<T>& x, u64 (&addresses)[PACKETS]) const {
    u32 indices[PACKETS];
#pragma unroll
    for (int p = 0; p < PACKETS; ++p) indices[p] = index(slot(p, 0), LANES);
    x.locate(indices, addresses);
  }

  template <class T>
  DEVICE void locate_lanes(const Operand<T>& x, int packet, u64 (&addresses)[LANES]) const {
    u32 indices[LANES];
#pragma unroll
    for (int i = 0; i < LANES; ++i) indices[i] = index(slot(packet, i));
    x.locate(indices, addresses);
  }
};

// Calls `visit(walk)` as often as the block needs to cover the window.
template <int LANES, int PACKETS, class Visit>
DEVICE void cover(const Window& window, bool prefer_packets, Visit visit) {
#pragma unroll 1
  for (u32 done = 0; done < window.size; done += THREADS * LANES * PACKETS) {
    visit(Walk<LANES, PACKETS>(window, prefer_packets, done));
  }
}

struct NoDetour {
  DEVICE i64 operator()(int) const { return 0; }
};

// One cell at a time from an operand with at most STEPS outer axes, all of them in flight at once.
template <u32 STEPS, class T, int LANES, int PACKETS>
DEVICE Fragment<T, LANES * PACKETS> load_simple(const Operand<T>& x, const Walk<LANES, PACKETS>& walk) {
  const Step step = x.map.steps[0];
  T values[LANES * PACKETS];
#pragma unroll
  for (int i = 0; i < LANES * PACKETS; ++i) {
    const u32 index = walk.index(walk.slot(i));
    u64 address = x.source + i64(int(index)) * int(x.map.stride);
    if constexpr (STEPS) address += i64(int(__umulhi(index, step.multiplier) >> step.shift)) * int(step.jump);
    values[i] = read_cell<T>(address);
  }
  Fragment<T, LANES * PACKETS> cells;
#pragma unroll
  for (int i = 0; i < LANES * PACKETS; ++i) cells.set(i, values[i]);
  return cells;
}

// One cell at a time from any operand. The packets move down through one copy of the code, since
// all their 64-bit addresses at once would cost every kernel half its occupancy.
template <class T, int LANES, int PACKETS, class Detour>
DEVICE Fragment<T, LANES * PACKETS> load_scattered(const Operand<T>& x, const Walk<LANES, PACKETS>& walk,
                                                   Detour detour) {
  constexpr int STEP = Fragment<T, LANES>::WORDS;
  Fragment<T, LANES * PACKETS> cells{};
#pragma unroll 1
  for (int p = 0; p < PACKETS; ++p) {
#pragma unroll
    for (int i = STEP; i < cells.WORDS; ++i) cells.words[i - STEP] = cells.words[i];
    u64 addresses[LANES];
    walk.locate_lanes(x, p, addresses);
#pragma unroll
    for (int i = 0; i < LANES; ++i) {
      cells.set((PACKETS - 1) * LANES + i, read_cell<T>(addresses[i] + detour(i)));
    }
  }
  return cells;
}

// `detour(lane)` moves a cell's address by some bytes; a packet goes where its first cell does.
template <class T, class Path, class Detour = NoDetour>
DEVICE Fragment<T, Path::CELLS> load(const Operand<T>& x, const Path& walk, Detour detour = {}) {
  constexpr int LANES = Path::LANE_COUNT, PACKETS = Path::CELLS / LANES;
  Fragment<T, Path::CELLS> cells;
  if (walk.packed && x.map.access == ACCESS_PACKETS) {
    u64 addresses[PACKETS];
    walk.locate_packets(x, addresses);
#pragma unroll
    for (int p = 0; p < PACKETS; ++p) cells.template read_packet<LANES>(p, addresses[p] + detour(0));
  } else if (x.map.access == ACCESS_NUMBER) {
    const T value = x.number();
#pragma unroll
    for (int i = 0; i < Path::CELLS; ++i) cells.set(i, value);
  } else if (PACKETS > 1 && x.map.simple_steps <= Path::SIMPLE_STEPS) {
    cells = load_simple<Path::SIMPLE_STEPS>(x, walk);
  } else {
    cells = load_scattered(x, walk, detour);
  }
  return cells;
}

template <class T, int LANES, int PACKETS>
DEVICE void store(const Operand<T>& out, const Walk<LANES, PACKETS>& walk,
                  const Fragment<T, LANES * PACKETS>& cells) {
  if (walk.packed && out.map.access == ACCESS_PACKETS) {
    u64 addresses[PACKETS];
    walk.locate_packets(out, addresses);
#pragma unroll
    for (int p = 0; p < PACKETS; ++p) {
      if (walk.slot(p, 0) < walk.window.size) cells.template write_packet<LANES>(p, addresses[p]);
    }
  } else {
    // Stores do not wait, so one copy of the code serves as the packets move up through it.
    constexpr int STEP = LANES * sizeof(T) / 4;
    Fragment<T, LANES * PACKETS> rest = cells;
#pragma unroll 1
    for (int p = 0; p < PACKETS; ++p) {
      u64 addresses[LANES];
      walk.locate_lanes(out, p, addresses);
#pragma unroll
      for (int i = 0; i < LANES; ++i) {
        if (walk.slot(p, i) < walk.window.size) write_cell(addresses[i], rest.stored(i));
      }
#pragma unroll
      for (int i = STEP; i < rest.WORDS; ++i) rest.words[i - STEP] = rest.words[i];
    }
  }
}

// Stores `value(cell)`, rounded to the output's type, for each of the thread's cells.
template <class T, int LANES, int PACKETS, class Value>
DEVICE void store_each(const Operand<T>& out, const Walk<LANES, PACKETS>& walk, Value value) {
  Fragment<T, LANES * PACKETS> cells;
#pragma unroll
  for (int i = 0; i < LANES * PACKETS; ++i) cells.set(i, T(value(i)));
  store(out, walk, cells);
}
