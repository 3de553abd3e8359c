// A list that blocks share out in consecutive spans.
#pragma once

#include "operand.cuh"

struct Span {
  u32 first, end;

  DEVICE explicit Span(const Spans& spans)
      : first(blockIdx.x * spans.per_block), end(min(first + spans.per_block, spans.total)) {}
};

// Calls `visit(position, index)` for the calling thread's share of the block's span.
template <class Visit>
DEVICE void for_each_index(const Spans& spans, const Operand<i64>& indices, Visit visit) {
  using Path = Walk<2, 4>;
  const Span span(spans);
  cover<Path>(Window(span.first, span.end - span.first), true, [&](const Path& walk) {
    const auto chosen = load(indices, walk);
#pragma unroll
    for (int i = 0; i < Path::CELLS; ++i) {
      const int packet = i / Path::LANES, lane = i % Path::LANES;
      if (walk.holds(packet, lane)) visit(span.first + walk.slot(packet, lane), chosen[i]);
    }
  });
}
