// A matrix that stays in a block's registers, and multiplies a few vectors at a time.
//
// A thread holds four outputs' weights for a slice of the inputs. The 2^bits threads that share the
// outputs are neighbours, and their slices interleave packet by packet.
#pragma once

#include "constants.cuh"
#include "staging.cuh"

template <class T> struct ResidentMatrix {
  static constexpr int OUTPUTS = 4, LANES = PACKET_BYTES / sizeof(T);
  static constexpr int PER_QUARTER = RESIDENT_PACKETS / 4;
  const Slicing& slicing;
  T weights[RESIDENT_PACKETS][LANES][OUTPUTS];

  DEVICE u32 slice() const { return threadIdx.x & ((1 << slicing.bits) - 1); }
  DEVICE u32 quad() const { return threadIdx.x >> slicing.bits; }

  // `weight(input, quad, output)` must be 0 where there is none.
  template <class Weight>
  DEVICE ResidentMatrix(const Slicing& slicing, Weight weight) : slicing(slicing) {
#pragma unroll
    for (int packet = 0; packet < RESIDENT_PACKETS; ++packet) {
      if (packet >= slicing.quarters * PER_QUARTER) break;
#pragma unroll
      for (int i = 0; i < LANES * OUTPUTS; ++i) {
        const u32 input = ((packet << slicing.bits) + slice()) * LANES + i / OUTPUTS;
        weights[packet][i / OUTPUTS][i % OUTPUTS] = weight(input, quad(), i % OUTPUTS);
      }
    }
  }

  // Calls `emit(row, quad * 4 + output, sum)` once for each. Rows lie `slicing.pitch` apart.
  template <class Emit> DEVICE void multiply(const T* inputs, u32 rows, Emit emit) const {
    if ((threadIdx.x & ~(WARP - 1)) >> slicing.bits >= slicing.quads) return;
    as_constant<1, 4>(slicing.quarters, [&](auto quarters) {
      constexpr int PACKETS = quarters.VALUE * PER_QUARTER;
      u32 row = 0;
#pragma unroll 1
      for (; row + 2 <= rows; row += 2) multiply<PACKETS, 2>(inputs, row, emit);
      if (row < rows) multiply<PACKETS, 1>(inputs, row, emit);
    });
  }

  template <int PACKETS, int ROWS, class Emit>
  DEVICE void multiply(const T* inputs, u32 first, Emit emit) const {
    const auto* own =
        reinterpret_cast<const Run<T, LANES>*>(inputs + first * slicing.pitch) + slice();
    T sums[ROWS][OUTPUTS] = {};
#pragma unroll
    for (int turn = 0; turn < PACKETS * ROWS; ++turn) {
      const int packet = turn / ROWS, row = turn % ROWS;
      const Run<T, LANES> cells = own[row * (slicing.pitch / LANES) + (packet << slicing.bits)];
#pragma unroll
      for (int i = 0; i < LANES * OUTPUTS; ++i) {
        T& sum = sums[row][i % OUTPUTS];
        sum = fma(cells.cells[i / OUTPUTS], weights[packet][i / OUTPUTS][i % OUTPUTS], sum);
      }
    }

    // In the first two rounds, each thread gives away half of its outputs and keeps the others.
    const auto halve = [&](int kept, u32 distance) {
#pragma unroll
      for (int i = 0; i < ROWS * kept; ++i) {
        T &low = sums[i / kept][i % kept], high = sums[i / kept][i % kept + kept];
        const bool is_high = threadIdx.x & distance;
        low = (is_high ? high : low) + __shfl_xor_sync(~0u, is_high ? low : high, distance);
      }
    };
    const auto finish = [&](int kept, u32 output) {
      if (slice() >= OUTPUTS || quad() >= slicing.quads) return;
#pragma unroll
      for (int i = 0; i < ROWS * kept; ++i) {
        emit(first + i / kept, quad() * OUTPUTS + output + i % kept, sums[i / kept][i % kept]);
      }
    };
    if (slicing.bits == 0) return finish(4, 0);
    halve(2, 1);
    if (slicing.bits == 1) return finish(2, threadIdx.x % 2 * 2);
    halve(1, 2);
#pragma unroll 1
    for (u32 distance = 4; distance < 1 << slicing.bits; distance *= 2) {
#pragma unroll
      for (int row = 0; row < ROWS; ++row)
        sums[row][0] += __shfl_xor_sync(~0u, sums[row][0], distance);
    }
    finish(1, threadIdx.x % 2 * 2 + threadIdx.x / 2 % 2);
  }
};
