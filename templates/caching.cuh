// Accesses of a packet, which may tell the second-level cache whether it will be needed again.
#pragma once

#include "global_memory.cuh"

struct Unadvised {
  template <int BYTES> DEVICE void read(u64 address, u32* words) const {
    read_words<BYTES>(address, words);
  }
  template <int BYTES> DEVICE void write(u64 address, const u32* words) const {
    write_words<BYTES>(address, words);
  }
};

enum class Need { UNKNOWN, SOON, NEVER };

#if __CUDA_ARCH__ >= 800
// A packet that is needed SOON outstays all others, until it is read with NEVER.
struct Advised {
  u64 policy;

  DEVICE explicit Advised(Need need) {
    if (need == Need::NEVER) {
      asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy));
    } else if (need == Need::SOON) {
      asm("createpolicy.fractional.L2::evict_last.b64 %0;" : "=l"(policy));
    } else {
      asm("createpolicy.fractional.L2::evict_normal.b64 %0;" : "=l"(policy));
    }
  }

  template <int BYTES> DEVICE void read(u64 address, u32* words) const {
    static_assert(BYTES == PACKET_BYTES);
    asm volatile("ld.global.L2::cache_hint.v4.u32 {%0, %1, %2, %3}, [%4], %5;"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "l"(address), "l"(policy));
  }

  template <int BYTES> DEVICE void write(u64 address, const u32* words) const {
    static_assert(BYTES == PACKET_BYTES);
    asm volatile("st.global.L2::cache_hint.v4.u32 [%0], {%1, %2, %3, %4}, %5;" ::"l"(address),
                 "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3]), "l"(policy));
  }
};
#else
struct Advised : Unadvised {
  DEVICE explicit Advised(Need) {}
};
#endif
