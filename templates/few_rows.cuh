// A large matrix times a few vectors, on tensor cores. Each of its cells is used once, so it goes
// straight from the cache to the registers that the instruction takes.
//
// A block has one tile of outputs, one tile of vectors, and one part of the depth, along which its
// warps take turns.
#pragma once

#include "tile_product.cuh"

// Tensor cores would round float32, so it is multiplied as float64.
template <class T> struct Multiplied {
  using Type = T;
};
template <> struct Multiplied<float> {
  using Type = double;
};

template <class T, int LANES, class Sum>
DEVICE void add_packets(Sum (&sums)[4], const Fragment<T, LANES> (&rows)[2],
                        const Fragment<T, LANES>& vector) {
  using F = typename Multiplied<T>::Type;
  const auto word = [](const Fragment<T, LANES>& packet, int i) {
    if constexpr (sizeof(T) == 2) {
      return bit_cast<Word<F>>(packet.words[i]);
    } else {
      return Word<F>{packet[i]};
    }
  };
#pragma unroll
  for (int i = 0; i < LANES * sizeof(F) / sizeof(Word<F>); i += 2) {
    add_tile<F>(sums,
                {word(rows[0], i), word(rows[1], i), word(rows[0], i + 1), word(rows[1], i + 1)},
                {word(vector, i), word(vector, i + 1)});
  }
}

// sums[part][row] = w times x[row], over that part of the depth. All rows are whole packets, and
// those of w lie end to end. So does each part's stretch.
template <class T>
DEVICE void multiply_few_rows(u32 rows, u32 depth, u32 outputs, u32 stretch, i64 x_pitch,
                              const T* x, const T* w, T* sums) {
  using Sum = Compute<typename Multiplied<T>::Type>;
  constexpr u32 LANES = PACKET_BYTES / sizeof(T), WARPS = THREADS / WARP, BATCH = 4;
  constexpr u32 STEP = WARPS * 4 * LANES;
  const u32 groups = (rows + TILE_VECTORS - 1) / TILE_VECTORS;
  const u32 tiles = (outputs + TILE_OUTPUTS - 1) / TILE_OUTPUTS;
  const u32 tile = blockIdx.x / groups % tiles, part = blockIdx.x / groups / tiles;
  const u32 first_row = blockIdx.x % groups * TILE_VECTORS;
  const u32 warp = threadIdx.x / WARP, lane = threadIdx.x % WARP;
  const u32 output = tile * TILE_OUTPUTS + lane / 4, end = min((part + 1) * stretch, depth);
  const T* const lines[3] = {w + u64(min(output, outputs - 1)) * depth,
                             w + u64(min(output + TILE_OUTPUTS / 2, outputs - 1)) * depth,
                             x + min(first_row + lane / 4, rows - 1) * x_pitch};
  Sum own[4] = {};
#pragma unroll 1
  for (u32 first = part * stretch + warp * 4 * LANES; first < end; first += BATCH * STEP) {
    const u32 at = first + lane % 4 * LANES;
    Fragment<T, LANES> weights[BATCH][2] = {}, inputs[BATCH] = {};
#pragma unroll
    for (u32 i = 0; i < BATCH; ++i) {
      if (at + i * STEP >= end) continue;
      weights[i][0].template read_packet<LANES>(0, u64(lines[0] + at + i * STEP));
      weights[i][1].template read_packet<LANES>(0, u64(lines[1] + at + i * STEP));
      inputs[i].template read_packet<LANES>(0, u64(lines[2] + at + i * STEP));
    }
#pragma unroll
    for (u32 i = 0; i < BATCH; ++i) add_packets(own, weights[i], inputs[i]);
  }

  __shared__ Sum shown[WARPS][4][WARP];
#pragma unroll
  for (int i = 0; i < 4; ++i) shown[warp][i][lane] = own[i];
  __syncthreads();
  const u32 row = first_row + lane % 4 * 2 + warp % 2,
            column = output + warp / 2 * TILE_OUTPUTS / 2;
  if (warp >= 4 || row >= rows || column >= outputs) return;
  Sum sum = 0;
#pragma unroll
  for (u32 other = 0; other < WARPS; ++other) sum += shown[other][warp][lane];
  sums[u64(part * rows + row) * outputs + column] = T(sum);
}
