// Pooling, on contiguous planes. Two axes are the first and last of three. A row
// is all that lies within the first spatial axis. A block takes consecutive rows of the result, so
// what it reads is one stretch of memory, which it stages if that fits. A thread keeps to one
// column, and works out its windows once.
#pragma once

#include "combiners.cuh"
#include "constants.cuh"
#include "sliding.cuh"
#include "staging.cuh"

// Rows are counted through all planes.
struct RowRange {
  u32 first, end;

  DEVICE u32 count() const { return end - first; }
};

DEVICE RowRange own_band(const RowBands& bands) {
  const u32 first = blockIdx.x * bands.per_block;
  return {first, min(first + bands.per_block, bands.rows)};
}

// The input's rows under some of the output's.
DEVICE RowRange reached(const Axis& a, RowRange outputs) {
  u32 plane = outputs.first, last_plane = outputs.end - 1;
  const Reach top(a, peel_output(a, plane)), bottom(a, peel_output(a, last_plane));
  return {plane * a.size + top.first, last_plane * a.size + bottom.end};
}

// The output's rows over some of the input's.
DEVICE RowRange covering(const Axis& a, RowRange inputs) {
  u32 plane = inputs.first, last_plane = inputs.end - 1;
  const Cover top(a, peel_input(a, plane)), bottom(a, peel_input(a, last_plane));
  return {plane * a.outputs + top.first, last_plane * a.outputs + bottom.end};
}

// A thread's share of a block's rows.
struct RowShare {
  u32 end, abreast, own_row, row_step, own_column;

  DEVICE RowShare(RowRange rows, u32 abreast) : end(rows.end), abreast(abreast) {
    const SmallDivisor by_abreast(abreast);
    const u32 turn = by_abreast.into(threadIdx.x);
    row_step = by_abreast.into(THREADS), own_column = threadIdx.x - turn * abreast;
    own_row = turn < row_step ? rows.first + turn : end;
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
  static constexpr bool IGNORES_REPEATS = true;
  C best;
  int place;

  DEVICE explicit Winner(int first) : best(-infinity<C>()), place(first) {}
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
  static constexpr bool IGNORES_REPEATS = false;
  C total = 0;

  DEVICE explicit Average(int) {}
  DEVICE void take(C cell, int) { total += cell; }
  DEVICE C result(u32 count) const { return total / C(count); }
};

DEVICE u32 nearest(const Axis& axis, int cell) { return min(max(cell, 0), int(axis.size) - 1); }

// Calls `emit(row, column, result)`. `x` starts at source row `base`. SIDE, if not 0, is that of a
// square window over two axes, and x is then staged.
template <class Pool, int SIDE, class T, class Emit>
DEVICE void pool_rows(const Sliding& sliding, const RowShare& share, u32 divisor, const T* x,
                      u32 base, Emit emit) {
  const Axis &a = sliding.axes[0], &b = sliding.axes[1], &c = sliding.axes[2];
  const u32 width = b.outputs * c.outputs, pitch = b.size * c.size;
#pragma unroll 1
  for (u32 column = share.own_column; column < width; column += share.abreast) {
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
        // Padding repeats the nearest cell, which leaves a maximum as it is.
        const int corner_a = int(at_a * a.stride) - a.before;
#pragma unroll
        for (int down = 0; down < SIDE; ++down) {
          const u32 i = corner_a + down, line = nearest(a, i) * pitch;
          const T* const own = opaque_shared(cells + line);
#pragma unroll
          for (int across = 0; across < SIDE; ++across) {
            const u32 j = corner_c + across;
            const Compute<T> value = own[nearest(c, j)];
            if (Pool::IGNORES_REPEATS || (i < a.size && j < c.size))
              pool.take(value, line + nearest(c, j));
          }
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
      emit(row, column, pool.result(divisor ? divisor : area * (along_a.end - along_a.first)));
    }
  }
}

// A `divisor` of 0 stands for the cells that a window has inside the input.
template <class Pool, class T, class Result>
DEVICE void pool(const Sliding& sliding, const RowBands& bands, u32 divisor, const T* x,
                 Result* out) {
  const Axis &b = sliding.axes[1], &c = sliding.axes[2];
  const RowRange band = own_band(bands), rows = reached(sliding.axes[0], band);
  const RowShare share(band, bands.abreast);
  const u32 pitch = b.size * c.size, width = b.outputs * c.outputs;
  const auto emit = [&](u32 row, u32 column, auto result) {
    out[row * width + column] = Result(result);
  };
  const T* source = x + rows.first * pitch;
  if (bands.staged_bytes) {
    const T* copy = source = staged(launch_memory<char>(), source, rows.count() * pitch);
    await_copies();
    if (bands.unrolled) {
      return as_constant<2, 3>(bands.unrolled, [&](auto side) {
        pool_rows<Pool, side.VALUE>(sliding, share, divisor, copy, rows.first, emit);
      });
    }
  }
  pool_rows<typename Pool::ForLongWindows, 0>(sliding, share, divisor, source, rows.first, emit);
}
