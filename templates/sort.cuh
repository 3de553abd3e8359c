// A stable radix sort of indices, by which index_add adds in a fixed order and with no atomics.
#pragma once

#include "indices.cuh"
#include "spans.cuh"

constexpr u32 DIGITS = 1 << DIGIT_BITS;
static_assert(DIGITS == THREADS, "each thread looks after one digit");

// An entry is a destination in the high word and a position in the low one.
DEVICE i64 make_entry(u32 destination, u32 position) { return i64(destination) << 32 | position; }
DEVICE u32 destination_of(i64 entry) { return u32(entry >> 32); }
DEVICE u32 position_of(i64 entry) { return u32(entry); }
DEVICE u32 digit_of(i64 entry, u32 shift) { return (destination_of(entry) >> shift) % DIGITS; }

// An index that is out of range gets `limit` as its destination, and so sorts last.
DEVICE void make_entries(const Spans& spans, const Operand<i64>& indices, i64 limit, void* fault,
                         i64* entries) {
  for_each_index(spans, indices, [&](u32 position, i64 index) {
    const i64 row = checked_index(index, limit, fault);
    entries[position] = make_entry(row < 0 ? limit : row, position);
  });
}

DEVICE void count_digits(const Spans& spans, u32 shift, const i64* entries, int* counts) {
  __shared__ u32 own[DIGITS];
  own[threadIdx.x] = 0;
  __syncthreads();
  const Span span(spans);
#pragma unroll 4
  for (u32 i = span.first + threadIdx.x; i < span.end; i += THREADS) {
    atomicAdd(&own[digit_of(entries[i], shift)], 1u);
  }
  __syncthreads();
  counts[blockIdx.x * DIGITS + threadIdx.x] = own[threadIdx.x];
}

// Where this block's first entry with the calling thread's digit belongs.
DEVICE u32 first_place(const int* counts) {
  __shared__ u32 warp_totals[THREADS / WARP];
  u32 total = 0, place = 0;
#pragma unroll 8
  for (u32 block = 0; block < gridDim.x; ++block) {
    const u32 count = counts[block * DIGITS + threadIdx.x];
    total += count;
    if (block < blockIdx.x) place += count;
  }
  u32 up_to_here = total;
  for (u32 distance = 1; distance < WARP; distance *= 2) {
    const u32 earlier = __shfl_up_sync(~0u, up_to_here, distance);
    if (threadIdx.x % WARP >= distance) up_to_here += earlier;
  }
  if (threadIdx.x % WARP == WARP - 1) warp_totals[threadIdx.x / WARP] = up_to_here;
  __syncthreads();
  for (u32 warp = 0; warp < threadIdx.x / WARP; ++warp) place += warp_totals[warp];
  return place + up_to_here - total;
}

DEVICE void scatter_digits(const Spans& spans, u32 shift, const i64* entries, const int* counts,
                           i64* sorted) {
  constexpr u32 WARPS = THREADS / WARP;
  // For each warp and digit: first how many entries it has in this round, then where they go.
  __shared__ u32 held[WARPS][DIGITS], places[WARPS][DIGITS];
  const u32 warp = threadIdx.x / WARP, lane = threadIdx.x % WARP;
  const Span span(spans);
  for (u32 w = 0; w < WARPS; ++w) held[w][threadIdx.x] = 0;
  u32 place = first_place(counts);

  i64 next = entries[min(span.first + threadIdx.x, span.end - 1)];
  for (u32 first = span.first; first < span.end; first += THREADS) {
    const i64 entry = next;
    next = entries[min(first + THREADS + threadIdx.x, span.end - 1)];
    const bool live = first + threadIdx.x < span.end;
    const u32 digit = live ? digit_of(entry, shift) : DIGITS;
    const u32 peers = __match_any_sync(~0u, digit), rank = __popc(peers & ((1u << lane) - 1));
    if (live && rank == 0) held[warp][digit] = __popc(peers);
    __syncthreads();
    for (u32 w = 0; w < WARPS; ++w) {
      places[w][threadIdx.x] = place;
      place += held[w][threadIdx.x];
      held[w][threadIdx.x] = 0;
    }
    __syncthreads();
    if (live) sorted[places[warp][digit] + rank] = entry;
  }
}
