// Sums rows that are sorted by destination, with the work balanced however skewed they are.
//
// A thread takes one column of SEGMENT_CHUNK entries. A run of one destination that lies inside the
// chunk is complete and is added to `out`. The chunk's first and last runs may go on in its
// neighbours, so they become two entries of the next, shorter level. The last level is one chunk.
#pragma once

#include "sort.cuh"

// The first level reads `x`; later ones read the `rows` that the level before them left.
template <class T>
DEVICE void add_segments(const Segments& segments, const i64* entries, const Operand<T>& x,
                         const Compute<T>* rows, i64* next_entries, Compute<T>* next_rows,
                         const Operand<T>& out) {
  using C = Compute<T>;
  constexpr u32 BATCH = 8;
  const u64 thread = u64(blockIdx.x) * THREADS + threadIdx.x;
  const u64 chunk = thread / segments.columns;
  if (chunk * SEGMENT_CHUNK >= segments.entries) return;
  const u32 column = u32(thread - chunk * segments.columns);
  const u32 first = u32(chunk) * SEGMENT_CHUNK,
            last = min(first + SEGMENT_CHUNK, segments.entries) - 1;
  const u64 source = x.locate(column), target = out.locate(column);
  const u32 head = destination_of(entries[first]), tail = destination_of(entries[last]);
  const auto stays = [&](u32 destination) {
    const bool passed_on = next_rows && (destination == head || destination == tail);
    return destination < segments.out_rows && !passed_on;
  };

  C sum = C(-0.0), head_sum = C(-0.0), tail_sum = C(-0.0);
#pragma unroll 1
  for (u32 done = first; done <= last; done += BATCH) {
    i64 batch[BATCH + 1];
#pragma unroll
    for (u32 i = 0; i <= BATCH; ++i) batch[i] = entries[min(done + i, last)];
    const auto ends_run = [&](u32 i) {
      return done + i == last || destination_of(batch[i]) != destination_of(batch[i + 1]);
    };

    C values[BATCH], olds[BATCH];
#pragma unroll
    for (u32 i = 0; i < BATCH; ++i) {
      const u64 position = position_of(batch[i]);
      const u32 destination = destination_of(batch[i]);
      values[i] = rows ? rows[position * segments.columns + column]
                       : C(*reinterpret_cast<const T*>(source + position * segments.x_row_stride));
      const T* old = reinterpret_cast<const T*>(target + destination * segments.out_row_stride);
      olds[i] = ends_run(i) && stays(destination) ? C(*old) : C(0);
    }

#pragma unroll
    for (u32 i = 0; i < BATCH; ++i) {
      if (done + i > last) break;
      sum += values[i];
      if (!ends_run(i)) continue;
      const u32 destination = destination_of(batch[i]);
      if (stays(destination)) {
        *reinterpret_cast<T*>(target + destination * segments.out_row_stride) = T(olds[i] + sum);
      } else if (destination == head) {
        head_sum = sum;
      } else {
        tail_sum = sum;
      }
      sum = C(-0.0);
    }
  }

  if (!next_rows) return;
  const u32 place = 2 * u32(chunk);
  next_rows[u64(place) * segments.columns + column] = head_sum;
  next_rows[u64(place + 1) * segments.columns + column] = tail_sum;
  if (column == 0) {
    next_entries[place] = make_entry(head, place);
    next_entries[place + 1] = make_entry(tail, place + 1);
  }
}
