// Gradients of pooling, in which each input cell gathers from the outputs that cover it.
#pragma once

#include "pooling.cuh"

// For an even share, over two axes. SIDE is the most outputs that cover a cell along each. `memory`
// starts with a zero, and has dy at byte `start`, from its row `base` on. A thread takes several
// columns, which share the work on each row.
template <int SIDE, class T>
DEVICE void spread_squares(const Sliding& sliding, const RowShare& share, u32 divisor,
                           const char* memory, u32 start, u32 base, u32 accumulate, T* dx) {
  using C = Compute<T>;
  const Axis &a = sliding.axes[0], &c = sliding.axes[2];
  const C scale = reciprocal(C(divisor));
#pragma unroll 1
  for (u32 first = share.own_column; first < c.size; first += SPREAD_COLUMNS * share.abreast) {
    // An output that does not cover the column is that zero in every row, so no term has a branch.
    const char* terms[SPREAD_COLUMNS][SIDE];
    u32 pitches[SPREAD_COLUMNS][SIDE];
#pragma unroll
    for (u32 k = 0; k < SPREAD_COLUMNS; ++k) {
      const Cover along_c(c, first + k * share.abreast);
#pragma unroll
      for (int j = 0; j < SIDE; ++j) {
        const bool covers = along_c.first + j < along_c.end;
        terms[k][j] =
            opaque_shared(memory + (covers ? start + (along_c.first + j) * u32(sizeof(T)) : 0));
        pitches[k][j] = opaque(covers ? c.outputs * u32(sizeof(T)) : 0);
      }
    }
#pragma unroll 1
    for (u32 row = share.own_row; row < share.end; row += share.row_step) {
      u32 plane = row;
      const Cover along_a(a, peel_input(a, plane));
      C sums[SPREAD_COLUMNS] = {};
#pragma unroll
      for (int i = 0; i < SIDE; ++i) {
        if (along_a.first + i >= along_a.end) break;
        const u32 source = plane * a.outputs - base + along_a.first + i;
#pragma unroll
        for (int turn = 0; turn < SPREAD_COLUMNS * SIDE; ++turn) {
          const int k = turn / SIDE, j = turn % SIDE;
          sums[k] += C(*reinterpret_cast<const T*>(terms[k][j] + source * pitches[k][j]));
        }
      }
      T* const cells = dx + (row * c.size + first);
#pragma unroll
      for (u32 k = 0; k < SPREAD_COLUMNS; ++k) {
        if (k && first + k * share.abreast >= c.size) continue;
        T& cell = cells[k * share.abreast];
        cell = T(fma(sums[k], scale, accumulate ? C(cell) : C(0)));
      }
    }
  }
}

// For any windows. `dy` and `winners` start at their row `base`.
template <bool WON, class T>
DEVICE void spread_rows(const Sliding& sliding, const RowShare& share, u32 divisor, const T* dy,
                        const int* winners, u32 base, u32 accumulate, T* dx) {
  using C = Compute<T>;
  const Axis &a = sliding.axes[0], &b = sliding.axes[1], &c = sliding.axes[2];
  const u32 width = b.size * c.size, pitch = b.outputs * c.outputs;
  const C scale = WON || !divisor ? 1 : reciprocal(C(divisor));
#pragma unroll 1
  for (u32 column = share.own_column; column < width; column += share.abreast) {
    u32 at_b = column;
    const Cover along_c(c, peel_input(c, at_b)), along_b(b, at_b);
#pragma unroll 1
    for (u32 row = share.own_row; row < share.end; row += share.row_step) {
      u32 plane = row;
      const u32 at_a = peel_input(a, plane);
      const Cover along_a(a, at_a);
      const int origin = (plane * a.outputs - base) * pitch, own = at_a * width + column;
      C sum = 0;
#pragma unroll 1
      for (int i = along_a.first; i < along_a.end; ++i) {
#pragma unroll 1
        for (int j = along_b.first; j < along_b.end; ++j) {
#pragma unroll 1
          for (int k = along_c.first; k < along_c.end; ++k) {
            const int at = origin + i * pitch + j * c.outputs + k;
            if (WON && winners[at] != own) continue;
            const Reach x(a, i), y(b, j), z(c, k);
            const u32 count = (x.end - x.first) * (y.end - y.first) * (z.end - z.first);
            sum += WON || divisor ? C(dy[at]) : C(dy[at]) / C(count);
          }
        }
      }
      T& cell = dx[row * width + column];
      cell = T(fma(sum, scale, accumulate ? C(cell) : C(0)));
    }
  }
}

// With WON, an output's gradient goes to the cell that `winners` names within its plane. That
// serves rows which are too long for routing.cuh, so nothing is staged.
template <bool WON, class T>
DEVICE void spread(const Sliding& sliding, const RowBands& bands, u32 divisor, const T* dy,
                   const int* winners, u32 accumulate, T* dx) {
  const RowRange band = own_band(bands), rows = covering(sliding.axes[0], band);
  const RowShare share(band, bands.abreast);
  const u32 pitch = sliding.axes[1].outputs * sliding.axes[2].outputs;
  dy += rows.first * pitch, winners += rows.first * pitch;
  if (!WON && bands.staged_bytes) {
    char* const memory = launch_memory<char>();
    if (threadIdx.x == 0) *reinterpret_cast<u64*>(memory) = 0;
    const u32 start = PACKET_BYTES + stream_shift<T>(u64(dy)) * sizeof(T);
    dy = staged(memory + PACKET_BYTES, dy, rows.count() * pitch);
    await_copies();
    if (bands.unrolled) {
      return as_constant<1, 3>(bands.unrolled, [&](auto side) {
        spread_squares<side.VALUE>(sliding, share, divisor, memory, start, rows.first, accumulate,
                                   dx);
      });
    }
  }
  spread_rows<WON>(sliding, share, divisor, dy, winners, rows.first, accumulate, dx);
}
