// How the boxes of a long line learn what came before them, in a single pass over memory.
//
// A ledger in scratch memory holds a tree: each box posts its total on level 0, and the last box of
// each group of FAN_IN nodes posts the group's total one level up. What precedes a box is then the
// earlier siblings of its ancestors. Unlike the usual decoupled look-back, the order of additions
// is fixed, so results repeat bit for bit and long sums do not drift.
//
// A box waits only for boxes with a lower block index, which the hardware has already started.
#pragma once

#include "box.cuh"

// The ledger starts with every bit set, and no posted word has that pattern, which is a NaN. So
// each word vouches for itself and needs neither a flag nor a fence.
template <class State, class C> struct Posting {
  static constexpr int WORDS = sizeof(State) / sizeof(C);
  static constexpr Bits<C> BLANK = ~Bits<C>(0);
  Bits<C> words[WORDS];

  DEVICE void read(const volatile Posting* from) {
#pragma unroll
    for (int i = 0; i < WORDS; ++i) words[i] = from->words[i];
  }

  DEVICE bool blank() const {
    bool any = false;
#pragma unroll
    for (int i = 0; i < WORDS; ++i) any |= words[i] == BLANK;
    return any;
  }

  static DEVICE void post(volatile Posting* to, const State& state) {
    const Posting own = bit_cast<Posting>(state);
#pragma unroll
    for (int i = 0; i < WORDS; ++i) to->words[i] = min(own.words[i], BLANK - 1);
  }
};

template <class State, class C> struct LookBack {
  using Entry = Posting<State, C>;
  static constexpr u32 FAN_IN = 1 << LOOK_BACK_BITS;
  // Entries in flight for each thread; wide states would take too many registers.
  static constexpr u32 BATCH = sizeof(State) <= 8 ? 32 / sizeof(State) : 2;
  volatile Entry* ledger;
  u32 band, bands, width;

  DEVICE LookBack(void* scratch, const Partition& partition, const Chain& chain, const Box& box)
      : ledger(static_cast<Entry*>(scratch) + u64(box.sheet) * chain.nodes * partition.width),
        band(chain.first_band + box.band),
        bands(chain.bands),
        width(box.width) {}

  // Posts a column's total, and that of each group which this box completes.
  DEVICE void post(u32 column, State total) const {
    volatile Entry* level = ledger + column;
#pragma unroll 1
    for (u32 node = band, nodes = bands;; node /= FAN_IN, nodes /= FAN_IN) {
      Entry::post(level + u64(node) * width, total);
      if (node % FAN_IN != FAN_IN - 1) return;
      State group = earlier_siblings(level, node);
      group.merge(total);
      total = group;
      level += u64(nodes) * width;
    }
  }

  // Leaves in `found`, for each level and column, the total of the earlier siblings on that level.
  // It also waits for the box's own total, after which no other block reads the box's input.
  DEVICE void search(State* found) const {
    const SmallDivisor by_width(width);
#pragma unroll 1
    for (u32 task = threadIdx.x; task < levels() * width; task += THREADS) {
      const u32 height = by_width.into(task);
      volatile Entry* level = ledger + (task - height * width);
#pragma unroll 1
      for (u32 below = 0; below < height; ++below) level += u64(bands >> below * LOOK_BACK_BITS) * width;
      found[task] = earlier_siblings(level, band >> height * LOOK_BACK_BITS, height == 0);
    }
  }

  DEVICE State before(const State* found, u32 column) const {
    State state = State::empty();
#pragma unroll 1
    for (u32 level = levels(); level-- > 0;) state.merge(found[level * width + column]);
    return state;
  }

 private:
  DEVICE u32 levels() const { return (32 - __clz(band | 1) + LOOK_BACK_BITS - 1) / LOOK_BACK_BITS; }

  DEVICE State earlier_siblings(const volatile Entry* level, u32 node, bool await_own = false) const {
    const u32 siblings = node % FAN_IN, wanted = siblings + await_own;
    const volatile Entry* eldest = level + u64(node - siblings) * width;
    State total = State::empty();
#pragma unroll 1
    for (u32 done = 0; done < wanted; done += BATCH) {
      Entry entries[BATCH];
      while (!read_batch(entries, eldest + done * width, wanted - done)) __nanosleep(100);
#pragma unroll
      for (u32 i = 0; i < BATCH; ++i) {
        if (done + i < siblings) total.merge(bit_cast<State>(entries[i]));
      }
    }
    return total;
  }

  DEVICE bool read_batch(Entry (&entries)[BATCH], const volatile Entry* first, u32 wanted) const {
    bool ready = true;
#pragma unroll
    for (u32 i = 0; i < BATCH; ++i) entries[i].read(first + min(i, wanted - 1) * width);
#pragma unroll
    for (u32 i = 0; i < BATCH; ++i) ready &= !entries[i].blank();
    return ready;
  }
};
