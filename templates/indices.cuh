// Checks indices on the device.
#pragma once

#include "global_memory.cuh"

// `fault` is host memory that the runtime looks at whenever it has waited for the device.
DEVICE void report_index(i64 index, i64 limit, void* fault) {
  Fragment<i64, 2> report;
  report.set(0, index);
  report.set(1, limit);
  report.write_packet<2>(0, u64(fault));
}

// Counts a negative index from the end. One out of range is reported, and gives -1.
DEVICE i64 checked_index(i64 index, i64 limit, void* fault) {
  const i64 wrapped = index < 0 ? index + limit : index;
  if (u64(wrapped) < u64(limit)) return wrapped;
  report_index(index, limit, fault);
  return -1;
}
