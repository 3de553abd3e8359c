// A ResidentMatrix for tensor cores, in float64 or 16 bits. It multiplies eight vectors at a time.
#pragma once

#include "resident_matrix.cuh"
#include "tile_product.cuh"

template <class T> struct ResidentMatrix<TileGrid, T> {
  using C = Compute<T>;
  static constexpr int LANES = PACKET_BYTES / sizeof(C), PER_WORD = LANES / 2;
  static constexpr int HEIGHT = TILE_OUTPUTS, DEPTH = 4 * LANES, ROWS = TILE_VECTORS;
  static constexpr int TILES = RESIDENT_BYTES / sizeof(Word<T>[4]);
  const TileGrid& grid;
  u32 part, first_output, first_input;
  // Step after step, and in each the warp's tiles along the outputs.
  Word<T> tiles[TILES][4];

  template <class Weight> DEVICE ResidentMatrix(const TileGrid& grid, Weight weight) : grid(grid) {
    const u32 warp = threadIdx.x / WARP, down = warp >> grid.part_bits;
    part = warp - (down << grid.part_bits);
    first_output = (down * HEIGHT << grid.tile_bits) + threadIdx.x % WARP / 4;
    first_input = part * grid.steps * DEPTH + threadIdx.x % 4 * LANES;
#pragma unroll
    for (u32 tile = 0; tile < TILES; ++tile) {
      const u32 step = tile >> grid.tile_bits, own = tile - (step << grid.tile_bits);
      if (tile % TILE_STRIDE == 0 && step >= grid.steps) break;
#pragma unroll
      for (int i = 0; i < 4 * PER_WORD; ++i) {
        const int word = i / PER_WORD, cell = i % PER_WORD;
        tiles[tile][word].cells[cell] =
            weight(first_input + step * DEPTH + word / 2 * PER_WORD + cell,
                   first_output + own * HEIGHT + word % 2 * (HEIGHT / 2));
      }
    }
  }

  template <bool NARROW, class Visit> DEVICE void with_shape(Visit visit) const {
    as_constant<0, (NARROW ? 0 : 2) + (sizeof(T) == 2)>(grid.tile_bits, visit);
  }

  DEVICE u32 parts() const { return 1 << grid.part_bits; }

  template <class Bits, class Deliver>
  DEVICE void multiply(Bits, const C* inputs, u32 rows, Deliver deliver) const {
    // A lone tile's steps go to two sums by turns, so that none waits for the one before.
    constexpr int DOWN = 1 << Bits::VALUE, SUMS = DOWN > 1 ? DOWN : 2;
    if (first_output >= grid.outputs) return;
#pragma unroll 1
    for (u32 first = 0; first < rows; first += ROWS) {
      const C* own = inputs + min(first + threadIdx.x % WARP / 4, rows - 1) * grid.pitch;
      C sums[SUMS][4] = {};
#pragma unroll
      for (int step = 0; step < TILES / DOWN; ++step) {
        if (step && step % TILE_STRIDE == 0 && step >= grid.steps) break;
        const auto packet =
            *reinterpret_cast<const Run<C, LANES>*>(own + first_input + step * DEPTH);
        Word<T> vector[2];
#pragma unroll
        for (int i = 0; i < LANES; ++i)
          vector[i / PER_WORD].cells[i % PER_WORD] = T(packet.cells[i]);
#pragma unroll
        for (int tile = step * DOWN; tile < (step + 1) * DOWN; ++tile) {
          add_tile<T>(sums[tile % SUMS], tiles[tile], vector);
        }
      }
      deliver([&](auto emit) {
#pragma unroll
        for (int odd = 0; odd < 2; ++odd) {
          const u32 row = first + threadIdx.x % 4 * 2 + odd;
          if (row >= rows) return;
#pragma unroll
          for (int i = 0; i < 2 * DOWN; ++i) {
            const u32 output = first_output + i * (HEIGHT / 2), own = i % 2 * 2 + odd;
            const C sum = DOWN > 1 ? sums[i / 2][own] : sums[0][own] + sums[1][own];
            if (output < grid.outputs) emit(part, row, output, sum);
          }
        }
      });
    }
  }
};
