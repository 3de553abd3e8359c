// Philox 4x32-10 (Salmon, Moraes, Dror and Shaw, 2011): 128 random bits from a key and a counter.
#pragma once

#include "prelude.cuh"

struct RandomBlock {
  u32 words[4];

  // `state` holds the generator's key and the number of draws that it has made so far.
  DEVICE RandomBlock(const i64* state, u64 block) {
    const u64 key = state[0], draw = state[1];
    u32 a = u32(block), b = u32(block >> 32), c = u32(draw), d = u32(draw >> 32);
    u32 key_low = u32(key), key_high = u32(key >> 32);
#pragma unroll
    for (int round = 0; round < 10; ++round) {
      const u64 left = u64(a) * 0xD2511F53u, right = u64(c) * 0xCD9E8D57u;
      a = u32(right >> 32) ^ b ^ key_low;
      c = u32(left >> 32) ^ d ^ key_high;
      b = u32(right);
      d = u32(left);
      key_low += 0x9E3779B9u;
      key_high += 0xBB67AE85u;
    }
    words[0] = a, words[1] = b, words[2] = c, words[3] = d;
  }

  DEVICE u64 wide(int i) const { return words[2 * i] | u64(words[2 * i + 1]) << 32; }

  // The block's i-th value in [0, 1), with every bit of C's mantissa.
  template <class C> DEVICE C unit(int i) const {
    if constexpr (sizeof(C) == 8) {
      return C(wide(i) >> 11) * C(0x1p-53);
    } else {
      return C(words[i] >> 8) * C(0x1p-24);
    }
  }
};
