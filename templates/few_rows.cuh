// A few vectors times a large matrix, on tensor cores. Each of its cells is used once, so it goes
// straight from the cache to the registers that the instruction takes.
//
// A block has a strip of outputs, one tile of vectors, and one stretch of the depth, along which
// its warps take turns. The matrix is compact, and its rows are whole packets.
#pragma once

#include "tile_product.cuh"

// Tensor cores would round float32, so it is multiplied as float64.
template <class T> struct Multiplied {
  using Type = T;
};
template <> struct Multiplied<float> {
  using Type = double;
};

// What a thread reads for one step of its warp. If TURNED, the matrix's rows run along the depth,
// and the thread takes a packet from two of them. Otherwise they run along the outputs, and it
// takes one from each row that the instruction asks it for.
template <class T, bool TURNED> struct FewRowsStep {
  using F = typename Multiplied<T>::Type;
  static constexpr int LANES = PACKET_BYTES / sizeof(T), PER_WORD = sizeof(Word<F>) / sizeof(F);
  // The thread's packets, its cells along the depth, and its tiles along the outputs.
  static constexpr int PACKETS = TURNED ? 2 : 2 * PER_WORD, TERMS = TURNED ? LANES : PACKETS;
  static constexpr int TILES = TURNED ? 1 : LANES / 2;
  Fragment<T, LANES> weights[PACKETS] = {};
  Fragment<T, TURNED ? LANES : 1> inputs[TURNED ? 1 : TERMS] = {};

  // `w` and `x` are at the thread's first term, of which `count` exist. Packets lie `apart`.
  DEVICE void read(const T* w, i64 apart, const T* x, int count) {
#pragma unroll
    for (int i = 0; i < PACKETS; ++i) {
      if ((TURNED ? 0 : i) >= count) continue;
      weights[i].template read_packet<LANES>(0, u64(w + i * apart));
      if (i == 0 || !TURNED) inputs[i].template read_packet<(TURNED ? LANES : 1)>(0, u64(x + i));
    }
  }

  template <class Cell> static DEVICE Word<F> word(int first, Cell cell) {
    Word<F> word;
#pragma unroll
    for (int i = 0; i < PER_WORD; ++i) word.cells[i] = cell(first + i);
    return word;
  }

  DEVICE Word<F> of_output(int output, int first) const {
    return word(first, [&](int term) {
      return TURNED ? weights[output].stored(term) : weights[term].stored(output);
    });
  }

  DEVICE Word<F> of_vector(int first) const {
    return word(first, [&](int i) { return inputs[TURNED ? 0 : i].stored(TURNED ? i : 0); });
  }

  DEVICE void add(Compute<F> (&sums)[TILES][4]) const {
#pragma unroll
    for (int i = 0; i < TILES * TERMS; i += 2 * PER_WORD) {
      const int low = i / TERMS * 2, first = i % TERMS, second = first + PER_WORD;
      add_tile<F>(sums[i / TERMS],
                  {of_output(low, first), of_output(low + 1, first), of_output(low, second),
                   of_output(low + 1, second)},
                  {of_vector(first), of_vector(second)});
    }
  }
};

// sums[part][row] = x[row] times w, over that part of the depth. If TURNED, w is transposed, and
// x's rows and the stretches are whole packets too.
template <bool TURNED, class T>
DEVICE void multiply_few_rows(u32 rows, u32 depth, u32 outputs, u32 stretch, i64 x_pitch,
                              const T* x, const T* w, T* sums) {
  using Step = FewRowsStep<T, TURNED>;
  using Sum = Compute<typename Step::F>;
  constexpr u32 WARPS = THREADS / WARP, STEP = WARPS * 4 * Step::TERMS;
  // Converting float32 takes some of the registers.
  constexpr u32 BATCH = (sizeof(T) != 4 ? 8 : TURNED ? 6 : 4) / Step::PACKETS;
  constexpr u32 WIDTH = Step::TILES * TILE_OUTPUTS, OWN = 2 * Step::TILES;
  const u32 groups = (rows + TILE_VECTORS - 1) / TILE_VECTORS;
  const u32 strips = (outputs + WIDTH - 1) / WIDTH;
  const u32 strip = blockIdx.x / groups % strips, part = blockIdx.x / groups / strips;
  const u32 first_row = blockIdx.x % groups * TILE_VECTORS, end = min((part + 1) * stretch, depth);
  const u32 warp = threadIdx.x / WARP, lane = threadIdx.x % WARP;
  const u32 first_output = strip * WIDTH + lane / 4 * OWN;
  // Threads with no outputs or no row read those of others.
  const u32 read_output = first_output < outputs ? first_output : 0;
  const i64 by_term = TURNED ? 1 : outputs;
  const i64 apart = TURNED ? i64(depth) * (read_output + 1 < outputs) : by_term;
  const u32 start = part * stretch + warp * 4 * Step::TERMS, own_term = lane % 4 * Step::TERMS;
  w += read_output * i64(TURNED ? depth : 1) + (start + own_term) * by_term;
  x += min(first_row + lane / 4, rows - 1) * x_pitch + start + own_term;

  Sum own[Step::TILES][4] = {};
#pragma unroll 1
  for (int left = int(end - start); left > 0; left -= BATCH * STEP) {
    Step steps[BATCH];
#pragma unroll
    for (u32 i = 0; i < BATCH; ++i, w += STEP * by_term, x += STEP)
      steps[i].read(w, apart, x, left - int(i * STEP + own_term));
#pragma unroll
    for (const Step& step : steps) step.add(own);
  }

  __shared__ Sum shown[WARPS][2 * OWN][WARP];
#pragma unroll
  for (u32 i = 0; i < 2 * OWN; ++i) shown[warp][i][lane] = own[i / 4][i % 4];
  __syncthreads();
#pragma unroll 1
  for (u32 i = warp; i < 2 * OWN; i += WARPS) {
    const u32 row = first_row + lane % 4 * 2 + i % 2, output = first_output + i / 2;
    Sum sum = 0;
#pragma unroll
    for (u32 other = 0; other < WARPS; ++other) sum += shown[other][i][lane];
    if (row < rows && output < outputs) sums[u64(part * rows + row) * outputs + output] = T(sum);
  }
}
