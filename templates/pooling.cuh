// Pooling and its gradient, on contiguous planes. Two axes are the first and last of three. A row
// is all that lies within the first spatial axis. A block takes consecutive rows of the result, so
// what it reads is one stretch of memory, which it stages if that fits. A thread keeps to one
// column, and works out its windows once.
#pragma once

#include "combiners.cuh"
#include "constants.cuh"
#include "sliding.cuh"
#include "staging.cuh"

// A block's rows of the result, and a thread's share of them.
struct RowShare {
  u32 first, end, own_row, row_step, own_column;

  DEVICE explicit RowShare(const RowBands& bands) {
    first = blockIdx.x * bands.per_block, end = min(first + bands.per_block, bands.rows);
    const SmallDivisor by_abreast(bands.abreast);
    const u32 turn = by_abreast.into(threadIdx.x);
    row_step = by_abreast.into(THREADS), own_column = threadIdx.x - turn * bands.abreast;
    own_row = turn < row_step ? first + turn : end;
  }
};

// Starts the copy of some cells to shared memory, and returns where they will be.
template <class T> DEVICE const T* staged(char* memory, const T* from, u32 cells) {
  copy_stream(reinterpret_cast<T*>(memory), u64(from), cells);
  return reinterpret_cast<T*>(memory) + stream_shift<T>(u64(from));
}

// As in PyTorch, the first of equals wins, and the last NaN.
template <class C> struct Winner {
  using ForLongWindows = Winner;
  C best;
  int place;

  DEVICE explicit Winner(int first) : best(neutral()), place(first) {}
  static DEVICE C neutral() { return -infinity<C>(); }
  DEVICE void take(C cell, int at) {
    if (cell > best || cell != cell) best = cell, place = at;
  }
  DEVICE int result(u32) const { return place; }
};

template <class C> struct Largest : Winner<C> {
  using ForLongWindows = Largest;
  using Winner<C>::Winner;
  DEVICE C result(u32) const { return this->best; }
};

template <class C> struct Average {
  using ForLongWindows = Average<double>;
  C total = 0;

  DEVICE explicit Average(int) {}
  static DEVICE C neutral() { return 0; }
  DEVICE void take(C cell, int) { total += cell; }
  DEVICE C result(u32 count) const { return total / C(count); }
};

// `x` starts at source row `base`. SIDE, if not 0, is that of a square window over two axes.
template <class Pool, int SIDE, class T, class Result>
DEVICE void pool_rows(const Sliding& sliding, const RowBands& bands, const RowShare& share,
                      u32 divisor, const T* x, u32 base, Result* out) {
  const Axis &a = sliding.axes[0], &b = sliding.axes[1], &c = sliding.axes[2];
  const u32 width = b.outputs * c.outputs, pitch = b.size * c.size;
#pragma unroll 1
  for (u32 column = share.own_column; column < width; column += bands.abreast) {
    u32 at_b = column;
    const Reach along_c(c, peel_output(c, at_b)), along_b(b, at_b);
    const int corner_c = int(column * c.stride) - c.before;
#pragma unroll 1
    for (u32 row = share.own_row; row < share.end; row += share.row_step) {
      u32 plane = row;
      const u32 at_a = peel_output(a, plane);
      const Reach along_a(a, at_a);
      const T* cells = x + int((plane * a.size - base) * pitch);
      Pool pool(along_a.first * pitch + along_b.first * c.size + along_c.first);
      if constexpr (SIDE) {
        const int corner_a = int(at_a * a.stride) - a.before;
#pragma unroll
        for (int cell = 0; cell < SIDE * SIDE; ++cell) {
          const int i = corner_a + cell / SIDE, j = corner_c + cell % SIDE, at = i * int(pitch) + j;
          const bool inside = u32(i) < a.size && u32(j) < c.size;
          pool.take(inside ? Compute<T>(cells[at]) : pool.neutral(), at);
        }
      } else {
#pragma unroll 1
        for (int i = along_a.first; i < along_a.end; ++i) {
#pragma unroll 1
          for (int k = along_b.first; k < along_b.end; ++k) {
            const int line = i * pitch + k * c.size;
#pragma unroll 1
            for (int at = line + along_c.first; at < line + along_c.end; ++at) {
              pool.take(Compute<T>(cells[at]), at);
            }
          }
        }
      }
      const u32 area = (along_b.end - along_b.first) * (along_c.end - along_c.first);
      out[row * width + column] =
          Result(pool.result(divisor ? divisor : area * (along_a.end - along_a.first)));
    }
  }
}

// A `divisor` of 0 stands for the cells that a window has inside the input.
template <class Pool, class T, class Result>
DEVICE void pool(const Sliding& sliding, const RowBands& bands, u32 divisor, const T* x,
                 Result* out) {
  const Axis& a = sliding.axes[0];
  const RowShare share(bands);
  const u32 pitch = sliding.axes[1].size * sliding.axes[2].size;
  u32 plane = share.first, last_plane = share.end - 1;
  const Reach top(a, peel_output(a, plane)), bottom(a, peel_output(a, last_plane));
  const u32 base = plane * a.size + top.first;
  const T* source = x + base * pitch;
  if (bands.staged_bytes) {
    const u32 cells = (last_plane * a.size + bottom.end - base) * pitch;
    const T* copy = source = staged(launch_memory<char>(), source, cells);
    await_copies();
    if (bands.unrolled) {
      return as_constant<2, 3>(bands.unrolled, [&](auto side) {
        pool_rows<Pool, side.VALUE>(sliding, bands, share, divisor, copy, base, out);
      });
    }
  }
  pool_rows<typename Pool::ForLongWindows, 0>(sliding, bands, share, divisor, source, base, out);
}

// Each input cell gathers from the outputs that cover it. `dy` and `winners` start at their row
// `base`. SIDE, if not 0, is the most such outputs along each of two axes. A thread then takes
// several columns, which share the work on each row.
template <bool WON, int SIDE, class T>
DEVICE void spread_rows(const Sliding& sliding, const RowBands& bands, const RowShare& share,
                        u32 divisor, const T* dy, const int* winners, u32 base, u32 accumulate,
                        T* dx) {
  using C = Compute<T>;
  constexpr u32 COLUMNS = SIDE ? SPREAD_COLUMNS : 1;
  const Axis &a = sliding.axes[0], &b = sliding.axes[1], &c = sliding.axes[2];
  const u32 width = b.size * c.size, pitch = b.outputs * c.outputs;
  const C scale = WON || !divisor ? 1 : reciprocal(C(divisor));
#pragma unroll 1
  for (u32 first = share.own_column; first < width; first += COLUMNS * bands.abreast) {
    u32 at_b = first;
    int lefts[COLUMNS], counts[COLUMNS];
#pragma unroll
    for (u32 k = 0; k < COLUMNS; ++k) {
      const Cover along_c(c, SIDE ? first + k * bands.abreast : peel_input(c, at_b));
      lefts[k] = along_c.first, counts[k] = along_c.end - along_c.first;
    }
    const Cover along_b(b, SIDE ? 0 : at_b);
#pragma unroll 1
    for (u32 row = share.own_row; row < share.end; row += share.row_step) {
      u32 plane = row;
      const u32 at_a = peel_input(a, plane);
      const Cover along_a(a, at_a);
      const int origin = (plane * a.outputs - base) * pitch, own = at_a * width + first;
      C sums[COLUMNS] = {};
      if constexpr (SIDE) {
#pragma unroll
        for (int i = 0; i < SIDE; ++i) {
          if (along_a.first + i >= along_a.end) break;
#pragma unroll
          for (int turn = 0; turn < COLUMNS * SIDE; ++turn) {
            const int k = turn / SIDE, j = turn % SIDE;
            const int at = origin + (along_a.first + i) * pitch + lefts[k];
            // Reading on is harmless, since the staged copy has room for it.
            const C term = (dy + at)[j];
            const bool won = !WON || (winners + at)[j] == own + k * bands.abreast;
            if (won & (j < counts[k])) sums[k] += term;
          }
        }
      } else {
#pragma unroll 1
        for (int i = along_a.first; i < along_a.end; ++i) {
#pragma unroll 1
          for (int j = along_b.first; j < along_b.end; ++j) {
#pragma unroll 1
            for (int k = lefts[0]; k < lefts[0] + counts[0]; ++k) {
              const int at = origin + i * pitch + j * c.outputs + k;
              if (WON && winners[at] != own) continue;
              const Reach x(a, i), y(b, j), z(c, k);
              const u32 count = (x.end - x.first) * (y.end - y.first) * (z.end - z.first);
              sums[0] += WON || divisor ? C(dy[at]) : C(dy[at]) / C(count);
            }
          }
        }
      }
      T* const cells = dx + (row * width + first);
#pragma unroll
      for (u32 k = 0; k < COLUMNS; ++k) {
        if (k && first + k * bands.abreast >= width) continue;
        T& cell = cells[k * bands.abreast];
        cell = T(fma(sums[k], scale, accumulate ? C(cell) : C(0)));
      }
    }
  }
}

// With WON, an output's gradient goes to the cell that `winners` names within its plane.
template <bool WON, class T>
DEVICE void spread(const Sliding& sliding, const RowBands& bands, u32 divisor, const T* dy,
                   const int* winners, u32 accumulate, T* dx) {
  const Axis& a = sliding.axes[0];
  const RowShare share(bands);
  const u32 pitch = sliding.axes[1].outputs * sliding.axes[2].outputs;
  u32 plane = share.first, last_plane = share.end - 1;
  const Cover top(a, peel_input(a, plane)), bottom(a, peel_input(a, last_plane));
  const u32 base = plane * a.outputs + top.first;
  dy += base * pitch, winners += base * pitch;
  if (bands.staged_bytes) {
    const u32 cells = (last_plane * a.outputs + bottom.end - base) * pitch;
    char* const memory = launch_memory<char>();
    const T* copy = dy = staged(memory, dy, cells);
    const int* places = winners =
        WON ? staged(memory + bands.staged_bytes, winners, cells) : nullptr;
    await_copies();
    if (bands.unrolled) {
      return as_constant<1, 3>(bands.unrolled, [&](auto side) {
        spread_rows<WON, side.VALUE>(sliding, bands, share, divisor, copy, places, base, accumulate,
                                     dx);
      });
    }
  }
  spread_rows<WON, 0>(sliding, bands, share, divisor, dy, winners, base, accumulate, dx);
}
