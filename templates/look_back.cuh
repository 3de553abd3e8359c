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
  static constexpr u32 BATCH = sizeof(State) <= 8 ? FAN_IN : 2;
  volatile Entry* ledger;
  u32 band, bands, width;

  DEVICE LookBack(void* scratch, const Partition& partition, const Chain& chain, const Box& box)
      : ledger(static_cast<Entry*>(scratch) + u64(box.sheet) * chain.nodes * partition.width),
        band(chain.first_band + box.band),
        bands(chain.bands),
        width(box.width) {}

  DEVICE void post_total(u32 column, const State& total) const {
    Entry::post(ledger + u64(band) * width + column, total);
  }

  DEVICE u32 levels() const { return (32 - __clz(band) + LOOK_BACK_BITS - 1) / LOOK_BACK_BITS; }

  // Leaves in `found`, for each level and column, the total of the earlier siblings on that level.
  DEVICE void search(State* found) const {
    // A warp stays on one level, since a level may wait for what the one below it posts.
    const u32 pitch = (width + WARP - 1) / WARP * WARP;
#pragma unroll 1
    for (u32 task = threadIdx.x; task < levels() * pitch; task += THREADS) {
      const u32 level = task / pitch, column = task % pitch;
      if (column < width) found[level * width + column] = search_level(level, column);
    }
  }

  DEVICE State before(const State* found, u32 column) const {
    State state = State::empty();
#pragma unroll 1
    for (u32 level = levels(); level-- > 0;) state.merge(found[level * width + column]);
    return state;
  }

 private:
  DEVICE State search_level(u32 level, u32 column) const {
    volatile Entry* row = ledger + column;
#pragma unroll 1
    for (u32 below = 0; below < level; ++below) row += u64(bands >> below * LOOK_BACK_BITS) * width;
    const u32 shift = level * LOOK_BACK_BITS, node = band >> shift, siblings = node % FAN_IN;
    const bool closes_group = (band + 1) % (FAN_IN << shift) == 0;
    const u32 wanted = siblings + closes_group;
    volatile Entry* eldest = row + u64(node - siblings) * width;

    State earlier = State::empty(), group = State::empty();
#pragma unroll 1
    for (u32 done = 0; done < wanted; done += BATCH) {
      Entry entries[BATCH];
      while (!read_batch(entries, eldest + done * width, wanted - done)) __nanosleep(100);
#pragma unroll
      for (u32 i = 0; i < BATCH; ++i) {
        if (done + i < wanted) group.merge(bit_cast<State>(entries[i]));
        if (done + i < siblings) earlier = group;
      }
    }
    if (closes_group) Entry::post(row + u64((bands >> shift) + node / FAN_IN) * width, group);
    return earlier;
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
