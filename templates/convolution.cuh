// Convolutions as tiled products with the images' windows, which exist only in shared memory.
#pragma once

#include "functions.cuh"
#include "job.cuh"
#include "tile_sums.cuh"
#include "unfolding.cuh"

// Finishes the sums of a convolution. `out` locates a position, and its rows are the channels.
template <class T> struct Channels {
  const T* bias;
  u32 activation;

  template <class Sum> DEVICE Sum operator()(u32 channel, Sum sum) const {
    if (bias) sum += Compute<T>(bias[channel]);
    return activation == ACTIVATION_NONE ? sum : activated(Compute<T>(sum), activation);
  }
};

// Filters by positions, with the taps as the depth and the groups as the stack. `filters` has a
// row for each tap. The taps are padded to whole steps with some that lie outside.
template <u32 HEIGHT, u32 WIDTH, class T>
DEVICE void convolve(const Tiling& tiling, const Operand<T>& filters, const Strides& filter_strides,
                     const Operand<T>& x, const Unfolding& unfolding, const int* taps,
                     Compute<T>* parts, const T* bias, u32 activation,
                     const Operand<Compute<T>>& alpha, u32 accumulate, const Operand<T>& out,
                     const Strides& out_strides) {
  constexpr u32 LEFT_PITCH = panel_pitch<T>(HEIGHT), RIGHT_PITCH = panel_pitch<T>(WIDTH);
  constexpr u32 STEP = Patch<T>::STEP;
  T* const panels = launch_memory<T>();
  const auto left = [&](u32 stage) {
    return panels + stage * tiling.stage_rows * (LEFT_PITCH + RIGHT_PITCH);
  };
  const auto right = [&](u32 stage) { return left(stage) + tiling.stage_rows * LEFT_PITCH; };

  const Job job(tiling, blockIdx.x);
  const TilePlace place(tiling, job.tile);
  const auto copy_filters =
      job.copy_of(filters, filter_strides, place.row, place.height, LEFT_PITCH);
  const u32 cell = threadIdx.x << Unfolder<T>::lane_bits(unfolding), column = cell % WIDTH;
  const u32 rows_abreast = (THREADS / WIDTH) << Unfolder<T>::lane_bits(unfolding);
  const Unfolder<T> unfold(unfolding, x, job.layer, place.column + column, column < place.width);
  const Tap* const own_taps = reinterpret_cast<const Tap*>(taps) + job.first;
  TileSums<T, HEIGHT, WIDTH> sums;
  pipeline<true>(
      job.steps(tiling),
      [&](int step, u32 stage) {
        job.fetch(tiling, step, copy_filters, left(stage));
        unfold(right(stage) + column, RIGHT_PITCH, own_taps + step * tiling.stage_rows,
               cell / WIDTH, rows_abreast, (job.rows(tiling, step) + STEP - 1) / STEP * STEP);
      },
      [&](int step, u32 stage) {
        sums.add(Panel<T, LEFT_PITCH>{left(stage)}, Panel<T, RIGHT_PITCH>{right(stage)},
                 job.rows(tiling, step), place.height, place.width);
      });

  const Channels<T> finished{bias, activation};
  sums.for_each_patch(place.height, place.width, [&](u32 i, u32 j, Patch<T> patch) {
    if (parts) return job.keep(tiling, parts, job.stretch, i, j, patch);
    i += patch.row(), j += patch.column();
    if (i >= place.height) return;
    const u32 channel = job.layer * tiling.rows + place.row + i;
    const bool has_second = i + 1 < place.height;
#pragma unroll
    for (int cell = 0; cell < patch.ROWS * patch.COLUMNS; ++cell) {
      auto& sum = patch.sums[cell / patch.COLUMNS][cell % patch.COLUMNS];
      sum = finished(channel + (cell >= patch.COLUMNS && has_second), sum);
    }
    const auto at = [&](u32 j) {
      return Outcome<T>(out.locate(place.column + j), out_strides, alpha, accumulate);
    };
    if (out_strides.access == ACCESS_PACKETS && j < place.width) {
      const auto outcome = at(j);
      outcome.put_packet(channel, 0, patch.sums[0]);
      if (has_second) outcome.put_packet(channel + 1, 0, patch.sums[1]);
      return;
    }
#pragma unroll
    for (int c = 0; c < patch.COLUMNS; ++c) {
      if (j + c >= place.width) break;
      const auto outcome = at(j + c);
      outcome.put(channel, 0, patch.sums[0][c]);
      if (has_second) outcome.put(channel + 1, 0, patch.sums[1][c]);
    }
  });
}

template <class T>
DEVICE void finish_convolution(const Tiling& tiling, u32 ways, const Compute<T>* parts,
                               const T* bias, u32 activation, const Operand<Compute<T>>& alpha,
                               u32 accumulate, const Operand<T>& out, const Strides& out_strides) {
  sum_parts(tiling, ways, parts, [&](u32 group, const TilePlace& place, u32 i, u32 j, auto sum) {
    const u32 channel = group * tiling.rows + place.row + i;
    const Outcome<T> outcome(out.locate(place.column + j), out_strides, alpha, accumulate);
    outcome.put(channel, 0, Channels<T>{bias, activation}(channel, sum));
  });
}

// Parts of the filters' gradient: filters by taps, with the positions as the depth. `dy` is
// unfolded too, by windows of one cell. A stage's length is a power of two.
template <u32 HEIGHT, u32 WIDTH, class T>
DEVICE void correlate(const Tiling& tiling, const Operand<T>& dy, const Unfolding& dy_unfolding,
                      const int* dy_taps, const Operand<T>& x, const Unfolding& unfolding,
                      const int* taps, Compute<T>* parts) {
  const u32 pitch = turned_pitch<T>(tiling.stage_rows), stage_bits = __popc(tiling.stage_rows - 1);
  const u32 left_rows = (tiling.height + PATCH - 1) / PATCH * PATCH;
  const u32 stage_cells = (left_rows + (tiling.width + PATCH - 1) / PATCH * PATCH) * pitch;
  T* const panels = launch_memory<T>();
  const auto left = [&](u32 stage) { return panels + stage * stage_cells; };
  const auto right = [&](u32 stage) { return left(stage) + left_rows * pitch; };

  const Job job(tiling, blockIdx.x);
  const TilePlace place(tiling, job.tile);
  const auto fetch = [&](int step, T* panel, const Operand<T>& images, const Unfolding& how,
                         const int* taps, u32 first_tap, u32 rows) {
    const u32 lane_bits = Unfolder<T>::lane_bits(how), cell = threadIdx.x << lane_bits;
    const u32 column = cell & (tiling.stage_rows - 1), along = step * tiling.stage_rows + column;
    const Unfolder<T> unfold(how, images, job.layer, job.first + along, along < job.depth);
    unfold(panel + column, pitch, reinterpret_cast<const Tap*>(taps) + first_tap,
           cell >> stage_bits, THREADS << lane_bits >> stage_bits, rows);
  };
  TileSums<T, HEIGHT, WIDTH> sums;
  pipeline<true>(
      job.steps(tiling),
      [&](int step, u32 stage) {
        fetch(step, left(stage), dy, dy_unfolding, dy_taps, place.row, place.height);
        fetch(step, right(stage), x, unfolding, taps, place.column, place.width);
      },
      [&](int step, u32 stage) {
        sums.add(TurnedPanel<T>{left(stage), pitch}, TurnedPanel<T>{right(stage), pitch},
                 job.rows(tiling, step), place.height, place.width);
      });
  sums.for_each_patch(place.height, place.width, [&](u32 i, u32 j, const Patch<T>& patch) {
    job.keep(tiling, parts, job.stretch, i, j, patch);
  });
}

// The taps along one axis by which some output reads a cell.
struct Readers {
  const Axis& axis;
  u32 padded, first, step;

  DEVICE Readers(const Axis& axis, u32 cell) : axis(axis), padded(cell + axis.before) {
    step = axis.dilation == 1 ? axis.stride : 1;
    first = axis.dilation == 1 ? padded - divided(axis.by_stride, padded) * axis.stride : 0;
  }

  // Whether there is one for this tap, and which.
  DEVICE bool has(u32 tap, u32& output) const {
    const int corner = padded - tap * axis.dilation;
    output = divided(axis.by_stride, max(corner, 0));
    return tap < axis.window && int(output * axis.stride) == corner && output < axis.outputs;
  }
};

// The adjoint of unfolding. `windows` is (plane, tap, output), and `out` locates (plane, input).
template <class T>
DEVICE void fold(u32 count, const Sliding& sliding, const Compute<T>* windows, u32 accumulate,
                 const Operand<T>& out) {
  constexpr u32 BATCH = 6;
  const u32 index = blockIdx.x * THREADS + threadIdx.x;
  if (index >= count) return;
  const Axis &a = sliding.axes[0], &b = sliding.axes[1], &c = sliding.axes[2];
  u32 plane = index;
  const Readers along_c(c, peel_input(c, plane));
  const Readers along_b(b, peel_input(b, plane));
  const Readers along_a(a, peel_input(a, plane));
  const u32 outputs = a.outputs * b.outputs * c.outputs;
  Compute<T> sum = 0;
  for (u32 i = along_a.first, at_a; i < a.window; i += along_a.step) {
    if (!along_a.has(i, at_a)) continue;
    for (u32 j = along_b.first, at_b; j < b.window; j += along_b.step) {
      if (!along_b.has(j, at_b)) continue;
      const auto* row = windows +
                        ((u64(plane) * a.window + i) * b.window + j) * c.window * outputs +
                        (at_a * b.outputs + at_b) * c.outputs;
#pragma unroll 1
      for (u32 first = along_c.first; first < c.window; first += BATCH * along_c.step) {
        Compute<T> terms[BATCH];
#pragma unroll
        for (u32 turn = 0, at_c; turn < BATCH; ++turn) {
          const u32 k = first + turn * along_c.step;
          terms[turn] = along_c.has(k, at_c) ? row[u64(k) * outputs + at_c] : 0;
        }
#pragma unroll
        for (u32 turn = 0; turn < BATCH; ++turn) sum += terms[turn];
      }
    }
  }
  T* const target = reinterpret_cast<T*>(out.locate(index));
  *target = T(accumulate ? Compute<T>(*target) + sum : sum);
}
