// Checks indices on the device.
#pragma once

#include "global_memory.cuh"

// Counts a negative index from the end. One out of range gives -1 and is written, with the limit,
// to `fault`, host memory that the runtime looks at whenever it has waited for the device.
DEVICE i64 checked_index(i64 index, i64 limit, void* fault) {
  const i64 wrapped = index < 0 ? index + limit : index;
  if (u64(wrapped) < u64(limit)) return wrapped;
  Fragment<i64, 2> report;
  report.set(0, index);
  report.set(1, limit);
  report.write_packet<2>(0, u64(fault));
  return -1;
}
