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
  u32 band, bands, width, pitch;

  DEVICE LookBack(void* scratch, const Chain& chain, const Box& box)
      : ledger(static_cast<Entry*>(scratch) + u64(box.sheet) * chain.nodes * chain.pitch),
        band(chain.first_band + box.band),
        bands(chain.bands),
        width(box.width),
        pitch(chain.pitch) {}

  // Posts a column's total, and that of each group which this box completes.
  DEVICE void post(u32 column, State total) const {
    volatile Entry* level = ledger + column;
#pragma unroll 1
    for (u32 node = band, nodes = bands;; node /= FAN_IN, nodes /= FAN_IN) {
      Entry::post(level + u64(node) * pitch, total);
      if (node % FAN_IN != FAN_IN - 1) return;
      State group = total_of(level, node - (FAN_IN - 1), FAN_IN - 1);
      group.merge(total);
      total = group;
      level += u64(nodes) * pitch;
    }
  }

  // Leaves in `found` the totals of some stretches of each column, the nearest stretch first.
  // Together they are all that precedes the box.
  DEVICE void search(State* found) const {
    if (threadIdx.x >= stretches() * width) return;
    const u32 stretch = SmallDivisor(width).into(threadIdx.x);
    const bool far = has_far_part() && stretch >= 2;
    const u32 height = stretch - far, node = (band - far * NEAR_BANDS) >> height * LOOK_BACK_BITS;
    volatile Entry* level = ledger + (threadIdx.x - stretch * width);
#pragma unroll 1
    for (u32 below = 0; below < height; ++below)
      level += u64(bands >> below * LOOK_BACK_BITS) * pitch;
    const u32 siblings = node % FAN_IN;
    found[threadIdx.x] = total_of(level, node - siblings, far && height == 1 ? FAN_IN : siblings);
  }

  DEVICE State before(const State* found, u32 column) const {
    State state = State::empty();
#pragma unroll 1
    for (u32 stretch = stretches(); stretch-- > 0;) state.merge(found[stretch * width + column]);
    return state;
  }

 private:
  // Each level costs a total one more trip through memory. So the newest node of level 2 is read as
  // its children, and the upper levels are used only for what is at least this old.
  static constexpr u32 NEAR_BANDS = FAN_IN * FAN_IN;

  DEVICE bool has_far_part() const { return band >= NEAR_BANDS; }

  DEVICE u32 stretches() const {
    return (32 - __clz(band) + LOOK_BACK_BITS - 1) / LOOK_BACK_BITS + has_far_part();
  }

  DEVICE State total_of(const volatile Entry* level, u32 first, u32 nodes) const {
    const volatile Entry* eldest = level + u64(first) * pitch;
    State total = State::empty();
#pragma unroll 1
    for (u32 done = 0; done < nodes; done += BATCH) {
      Entry entries[BATCH];
      while (!read_batch(entries, eldest + done * pitch, nodes - done)) __nanosleep(100);
#pragma unroll
      for (u32 i = 0; i < BATCH; ++i) {
        if (done + i < nodes) total.merge(bit_cast<State>(entries[i]));
      }
    }
    return total;
  }

  DEVICE bool read_batch(Entry (&entries)[BATCH], const volatile Entry* first, u32 wanted) const {
    bool ready = true;
#pragma unroll
    for (u32 i = 0; i < BATCH; ++i) entries[i].read(first + min(i, wanted - 1) * pitch);
#pragma unroll
    for (u32 i = 0; i < BATCH; ++i) ready &= !entries[i].blank();
    return ready;
  }
};
