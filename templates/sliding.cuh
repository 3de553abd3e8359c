// Windows that slide over up to three axes, as in convolution and pooling.
#pragma once

#include "operand.cuh"

// The window's cells that lie inside the input, counted along the input.
struct Reach {
  int first, end;

  DEVICE Reach(const Axis& axis, u32 output) {
    const int corner = int(output * axis.stride) - axis.before;
    first = max(corner, 0), end = min(corner + int(axis.window), int(axis.size));
  }
};

// The outputs whose windows cover an input cell.
struct Cover {
  int first, end;

  DEVICE Cover(const Axis& axis, u32 cell) : Cover(axis, cell, axis.window) {}

  // `reach` is the cells from a window's first to its last.
  DEVICE Cover(const Axis& axis, u32 cell, u32 reach) {
    const u32 padded = cell + axis.before;
    first = divided(axis.by_stride, max(int(padded + axis.stride - reach), 0));
    end = min(divided(axis.by_stride, padded) + 1, axis.outputs);
    first = min(first, end);
  }
};

// Each takes the fastest coordinate off a flat index.
DEVICE u32 peel(u32 size, const AnyDivisor& by_size, u32& index) {
  const u32 whole = index;
  index = divided(by_size, whole);
  return whole - index * size;
}

DEVICE u32 peel_output(const Axis& axis, u32& index) {
  return peel(axis.outputs, axis.by_outputs, index);
}
DEVICE u32 peel_input(const Axis& axis, u32& index) { return peel(axis.size, axis.by_size, index); }
