// Operands in any layout, and the one way in which kernels read and write them.
#pragma once

#include "global_memory.cuh"
#include "walks.cuh"

DEVICE u32 quotient(const Divisor& divisor, u32 dividend) {
  return __umulhi(dividend, divisor.multiplier) >> divisor.shift;
}

DEVICE u32 divided(const AnyDivisor& divisor, u32 dividend) {
  return __umulhi(2 * dividend, divisor.multiplier) >> divisor.shift;
}

DEVICE u64 stepped(u64 origin, int steps, int stride) {
#ifdef PRECAST_SIMULATOR
  return origin + i64(steps) * stride;
#else
  // The compiler would widen both factors first, and take five instructions for this one.
  u64 address;
  asm("mad.wide.s32 %0, %1, %2, %3;" : "=l"(address) : "r"(steps), "r"(stride), "l"(origin));
  return address;
#endif
}

// The same for any stride. It is volatile, or the compiler would put each behind its own branch.
DEVICE u64 leapt(u64 origin, u32 steps, i64 stride) {
#ifdef PRECAST_SIMULATOR
  return origin + steps * stride;
#else
  u64 address;
  asm volatile(
      "{ .reg .u32 low, high; .reg .u64 near; mad.wide.u32 near, %1, %2, %4;"
      " mov.b64 {low, high}, near; mad.lo.u32 high, %1, %3, high; mov.b64 %0, {low, high}; }"
      : "=l"(address)
      : "r"(steps), "r"(u32(stride)), "r"(u32(stride >> 32)), "l"(origin));
  return address;
#endif
}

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
      for (int i = 0; i < N; ++i) addresses[i] += u64(quotient(step.cells, indices[i])) * step.jump;
    }
  }

  DEVICE u64 locate_linear(u32 index) const { return stepped(source, index, int(map.stride)); }

  // Whether the cells form rows whose addresses `locate_in_rows` can find.
  DEVICE bool has_rows() const {
    const i64 jump = map.steps[0].jump;
    return map.step_count == 1 && int(map.stride) == map.stride && int(jump) == jump;
  }

  DEVICE u64 locate_in_rows(u32 index) const {
    const Step& step = map.steps[0];
    return stepped(locate_linear(index), quotient(step.cells, index), int(step.jump));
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

// For an operand that is one matrix.
template <class T> DEVICE T& cell_of(const Operand<T>& x, const Strides& strides, i64 i, i64 j) {
  return *reinterpret_cast<T*>(x.source + i * strides.row + j * strides.column);
}

template <class T, class Value> DEVICE void put(const Operand<T>& out, u32 index, Value value) {
  write_cell(out.locate(index), T(value));
}

// A result that a launch is not asked for is a number.
template <class T> DEVICE bool is_wanted(const Operand<T>& out) {
  return out.map.access != ACCESS_NUMBER;
}

// Calls `visit(packet, address)` for each packet. Addresses are found a few at a time, so that they
// share registers with the cells.
template <class T, class Path, class Visit>
DEVICE void visit_packets(const Operand<T>& x, const Path& walk, Visit visit) {
  constexpr int GROUP = Path::PACKETS % 4 ? Path::PACKETS : 4;
#pragma unroll
  for (int first = 0; first < Path::PACKETS; first += GROUP) {
    u32 indices[GROUP];
    u64 addresses[GROUP];
#pragma unroll
    for (int i = 0; i < GROUP; ++i) indices[i] = walk.index(first + i, 0, Path::LANES);
    x.locate(indices, addresses);
#pragma unroll
    for (int i = 0; i < GROUP; ++i) visit(first + i, addresses[i]);
  }
}

// Scattered cells go a few at a time through one copy of the code, with the fragment's words moving
// along. All their 64-bit addresses at once would cost every kernel half its occupancy.
template <class T, class Path> struct Scattering {
  static constexpr int GROUP = Path::LANES == 4 ? 4 : 2;
  static constexpr int WORDS = Fragment<T, GROUP>::WORDS, PER_PACKET = Path::LANES / GROUP;

  // Calls `visit(packet, first lane, addresses)` for each group.
  template <class Visit>
  static DEVICE void run(const Operand<T>& x, const Path& walk, Visit visit) {
#pragma unroll 1
    for (u32 group = 0; group < Path::CELLS / GROUP; ++group) {
      const u32 packet = group / PER_PACKET, lane = group % PER_PACKET * GROUP;
      u32 indices[GROUP];
      u64 addresses[GROUP];
#pragma unroll
      for (int i = 0; i < GROUP; ++i) indices[i] = walk.index(packet, lane + i);
      x.locate(indices, addresses);
      visit(packet, lane, addresses);
    }
  }
};

struct NoDetour {
  DEVICE i64 operator()(int) const { return 0; }
};

// `detour(lane)` moves a cell's address by some bytes; a packet goes where its first cell does.
// REPEATS adds the code for several packets that each hold one cell, as a broadcast column does.
template <bool REPEATS = false, class T, class Path, class Detour = NoDetour>
DEVICE Fragment<T, Path::CELLS> load(const Operand<T>& x, const Path& walk, Detour detour = {}) {
  constexpr int LANES = Path::LANES, CELLS = Path::CELLS;
  Fragment<T, CELLS> cells{};
  if (walk.packed && x.map.access == ACCESS_PACKETS) {
    visit_packets(x, walk, [&](int packet, u64 address) {
      cells.template read_packet<LANES>(packet, address + detour(0));
    });
  } else if ((Path::PACKETS == 1 || REPEATS) && walk.packed && x.map.access == ACCESS_REPEAT) {
    T values[Path::PACKETS];
    visit_packets(x, walk, [&](int packet, u64 address) {
      values[packet] = read_cell<T>(address + detour(0));
    });
#pragma unroll
    for (int i = 0; i < CELLS; ++i) cells.set(i, values[i / LANES]);
  } else if (Path::PACKETS > 1 && x.map.linear) {
    T values[CELLS];
#pragma unroll
    for (int i = 0; i < CELLS; ++i) {
      values[i] = read_cell<T>(x.locate_linear(walk.index(i / LANES, i % LANES)));
    }
#pragma unroll
    for (int i = 0; i < CELLS; ++i) cells.set(i, values[i]);
  } else if (x.map.access == ACCESS_NUMBER) {
    const T value = x.number();
#pragma unroll
    for (int i = 0; i < CELLS; ++i) cells.set(i, value);
  } else if (Path::PACKETS % 4 == 0 && x.has_rows()) {
    // Half of the cells at a time, since all their addresses would spill.
    constexpr int HALF = (CELLS + 1) / 2;
#pragma unroll 1
    for (u32 packet = 0; packet < Path::PACKETS; packet += Path::PACKETS / 2) {
      T values[HALF];
#pragma unroll
      for (int i = 0; i < HALF; ++i) {
        values[i] = read_cell<T>(x.locate_in_rows(walk.index(packet + i / LANES, i % LANES)));
      }
      cells.advance(cells.WORDS / 2);
#pragma unroll
      for (int i = 0; i < HALF; ++i) cells.set(HALF + i, values[i]);
    }
  } else {
    using Groups = Scattering<T, Path>;
    Groups::run(x, walk, [&](u32, u32 lane, const u64* addresses) {
      cells.advance(Groups::WORDS);
#pragma unroll
      for (int i = 0; i < Groups::GROUP; ++i) {
        cells.set(CELLS - Groups::GROUP + i, read_cell<T>(addresses[i] + detour(lane + i)));
      }
    });
  }
  return cells;
}

template <class T, class Path>
DEVICE void store(const Operand<T>& out, const Path& walk, Fragment<T, Path::CELLS> cells) {
  if (walk.packed && out.map.access == ACCESS_PACKETS) {
    visit_packets(out, walk, [&](int packet, u64 address) {
      if (walk.holds(packet, 0)) cells.template write_packet<Path::LANES>(packet, address);
    });
  } else if (Path::PACKETS > 1 && out.map.linear) {
#pragma unroll
    for (int i = 0; i < Path::CELLS; ++i) {
      const int packet = i / Path::LANES, lane = i % Path::LANES;
      const u64 address = out.locate_linear(walk.index(packet, lane));
      if (walk.holds(packet, lane)) write_cell(address, cells.stored(i));
    }
  } else {
    using Groups = Scattering<T, Path>;
    Groups::run(out, walk, [&](u32 packet, u32 lane, const u64* addresses) {
#pragma unroll
      for (int i = 0; i < Groups::GROUP; ++i) {
        if (walk.holds(packet, lane + i)) write_cell(addresses[i], cells.stored(i));
      }
      cells.advance(Groups::WORDS);
    });
  }
}

template <class T, class Path>
DEVICE Fragment<T, Path::CELLS> blank_cells(const Operand<T>&, const Path&) {
  return {};
}

// Stores `value(cell)`, rounded to the output's type, for each of the thread's cells.
template <class T, class Path, class Value>
DEVICE void store_each(const Operand<T>& out, const Path& walk, Value value) {
  Fragment<T, Path::CELLS> cells;
#pragma unroll
  for (int i = 0; i < Path::CELLS; ++i) cells.set(i, T(value(i)));
  store(out, walk, cells);
}
