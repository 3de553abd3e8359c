// Kernels in which a reduction along each line feeds cellwise work on the same line.
//
// A team of threads holds a line in registers, so it is read once. A longer line is cut into
// pieces. If they are few, a cluster of blocks is one team. Otherwise each gets two blocks: one
// reduces it, and one that starts a little later applies the result, while the piece is still in
// the second-level cache.
//
// A program has a `State` with `empty()` and `merge(other)`, and these members:
//   reduces()                    whether it needs a state at all
//   glance(line, teams)          what `reduce` needs to know, read before the cells are
//   reduce(seen, x, y, team)     the state of the team's cells; it may leave x changed for `result`
//   recall(x, state)             the same change, for a block that has not reduced
//   join(state, team)            the state of all its members' states
//   conclude(line, state, once)  a function of (x, y, cell) that gives the results. With `once` it
//                                also writes what there is for each line.
#pragma once

#include "caching.cuh"
#include "cluster.cuh"
#include "combiners.cuh"
#include "line_stream.cuh"
#include "tickets.cuh"

// What a block's threads show each other, and what other blocks send them, in two turns.
template <class C> struct Exchange {
  C shown[MOST_THREADS];
#ifdef CLUSTERS
  C received[2][WARP][MOST_CLUSTER];
  Mailbox boxes[2];
#endif

  static DEVICE Exchange& of_block() {
    __shared__ Exchange exchange;
    return exchange;
  }
};

// The threads on one line: those whose numbers differ in some neighbouring bits.
struct Team {
  const Teams& teams;
  // Of the team's cells, and of the thread's.
  u32 cells, valid, piece;
  mutable u32 exchanges;

  DEVICE u32 size() const { return 1 << teams.bits; }
  DEVICE u32 member() const { return threadIdx.x >> teams.first_bit & (size() - 1); }
  DEVICE u32 number() const {
    return teams.first_bit ? threadIdx.x & ((1 << teams.first_bit) - 1) : threadIdx.x >> teams.bits;
  }

  DEVICE u32 line(u32 sheaf) const { return sheaf * (blockDim.x >> teams.bits) + number(); }

  // Every thread calls it before anything is `combined`.
  template <class C> DEVICE void open() const {
#ifdef CLUSTERS
    if (teams.clustered) {
      if (threadIdx.x < 2) Exchange<C>::of_block().boxes[threadIdx.x].open();
      Mailbox::announce();
    }
#endif
  }

  // All members get the same bits. Every thread of the block must call it.
  template <class C, class Combine> DEVICE C combined(C value, Combine combine) const {
    value = within_block(value, combine);
#ifdef CLUSTERS
    if (teams.clustered) {
      Mailbox& box = Exchange<C>::of_block().boxes[exchanges % 2];
      C* const parts = Exchange<C>::of_block().received[exchanges % 2][number()];
      if (exchanges == 0) Mailbox::await_others();
      if (member() < teams.pieces) box.send(member(), parts[piece], value);
      box.receive((blockDim.x >> teams.bits) * teams.pieces * sizeof(C), exchanges++ / 2);
      value = parts[0];
#pragma unroll 1
      for (u32 i = 1; i < teams.pieces; ++i) value = combine(value, parts[i]);
    }
#endif
    return value;
  }

  template <class C, class Combine> DEVICE C within_block(C value, Combine combine) const {
    C* const shown = Exchange<C>::of_block().shown;
    const u32 first = 1 << teams.first_bit, end = first << teams.bits;
#pragma unroll
    for (u32 distance = 1; distance < WARP; distance *= 2) {
      if (distance < first || distance >= end) continue;
      value = combine(value, __shfl_xor_sync(~0u, value, distance));
    }
    if (end <= WARP) return value;
    __syncthreads();
    shown[threadIdx.x] = value;
    __syncthreads();
    const u32 step = max(first, WARP);
    const C* others = shown + (threadIdx.x & ~(end - step));
    value = others[0];
#pragma unroll 4
    for (u32 distance = step; distance < end; distance += step) {
      value = combine(value, others[distance]);
    }
    return value;
  }

  template <class C> DEVICE C sum(C value) const {
    return combined(value, [](C x, C y) { return x + y; });
  }
  template <class C> DEVICE C largest(C value) const {
    return combined(value, [](C x, C y) { return fmax(x, y); });
  }
};

template <class T> struct OneLine {
  u64 start;
  const Strides& strides;
};

// An array's lines. The operand locates a line. If RUNS, `strides.row` is the gap between its runs.
template <class T> struct LineArray {
  const Operand<T>& operand;
  const Strides& strides;

  DEVICE OneLine<T> operator[](u32 line) const { return {operand.locate(line), strides}; }

  DEVICE Compute<T> cell(const Teams& teams, u32 line, u32 index) const {
    const i64 gaps = divided(teams.by_run, index) * strides.row;
    return read_cell<T>(operand.locate(line) + index * strides.column + gaps);
  }
};

// A thread's cells of a line. Those that exist come first. PACKED is `teams.packed`, if known.
template <int LANES, int PACKETS, bool RUNS, int PACKED = -1> struct LineWalk {
  static constexpr int CELLS = LANES * PACKETS;
  const Teams& teams;
  u32 line, first, valid;

  DEVICE LineWalk(const Teams& teams, u32 line, u32 piece, u32 member) : teams(teams), line(line) {
    const u32 start = piece * teams.piece_cells, lanes = teams.packed ? LANES : 1;
    const u32 cells = line < teams.lines ? min(teams.length - start, teams.piece_cells) : 0;
    const u32 units = teams.packed ? cells / LANES : cells;
    first = start + member * lanes;
    valid = ((units + (1 << teams.bits) - 1 - member) >> teams.bits) * lanes;
  }

  // The cells of a longer walk from `start` on, which it has.
  template <int MORE>
  DEVICE LineWalk(const LineWalk<LANES, MORE, RUNS>& whole, int start)
      : teams(whole.teams),
        line(whole.line),
        first(whole.first + (start << whole.teams.bits)),
        valid(whole.valid - start) {}

  DEVICE bool is_packed() const { return PACKED < 0 ? teams.packed : PACKED; }

  DEVICE u32 cell(int i, bool packed) const {
    return first + (packed ? (i / LANES * LANES << teams.bits) + i % LANES : i << teams.bits);
  }

  // Calls `visit(i, address)` for every N-th cell that exists.
  template <int N, class T, class Visit> DEVICE void each(OneLine<T> array, Visit visit) const {
    if (RUNS && (N > 1 || array.strides.row)) return each<N, true>(array, visit);
    each<N, false>(array, visit);
  }

  template <int N, bool GAPS, class T, class Visit>
  DEVICE void each(OneLine<T> array, Visit visit) const {
    const Strides& strides = array.strides;
    u64 address = array.start + first * strides.column;
#pragma unroll
    for (int i = 0; i < CELLS; i += N) {
      const u64 at =
          GAPS ? leapt(address, divided(teams.by_run, cell(i, N > 1)), strides.row) : address;
      if (i < valid) visit(i, at);
      address += strides.column * N << teams.bits;
    }
  }

  template <class T, class Access = Unadvised>
  DEVICE void read(OneLine<T> array, Compute<T> (&cells)[CELLS], Access access = {}) const {
    if (is_packed()) {
      Fragment<T, CELLS> packets{};
      each<LANES>(array, [&](int i, u64 at) {
        access.template read<LANES * sizeof(T)>(at, packets.words + i * sizeof(T) / 4);
      });
#pragma unroll
      for (int i = 0; i < CELLS; ++i) cells[i] = packets[i];
    } else {
      Fragment<T, 1> loose[CELLS] = {};
      each<1>(array, [&](int i, u64 at) { loose[i].template read_packet<1>(0, at); });
#pragma unroll
      for (int i = 0; i < CELLS; ++i) cells[i] = loose[i][0];
    }
  }

  template <class T, class Access = Unadvised>
  DEVICE void write(OneLine<T> array, const Compute<T> (&cells)[CELLS], Access access = {}) const {
    if (is_packed()) {
      each<LANES>(array, [&](int i, u64 at) {
        Fragment<T, LANES> packet;
#pragma unroll
        for (int lane = 0; lane < LANES; ++lane) packet.set(lane, T(cells[i + lane]));
        access.template write<LANES * sizeof(T)>(at, packet.words);
      });
    } else {
      each<1>(array, [&](int i, u64 at) { write_cell(at, T(cells[i])); });
    }
  }
};

// Calls `visit(i)` for a thread's cells, a few at a time so that a short line skips the others.
template <class C, int CELLS, class Visit>
DEVICE void for_live_cells(C (&)[CELLS], u32 valid, Visit visit) {
  constexpr int GROUP = PACKET_BYTES / sizeof(C);
#pragma unroll
  for (int first = 0; first < CELLS; first += GROUP) {
    if (first < valid) {
#pragma unroll
      for (int i = first; i < first + GROUP; ++i) visit(i);
    }
  }
}

// What a block does: a sheaf is the lines that lie side by side in it.
struct Turn {
  u32 sheaf, piece;
  bool reduces, applies;

  DEVICE Turn(const Teams& teams, bool has_state, bool in_two_passes)
      : reduces(has_state), applies(true) {
    sheaf = divided(teams.by_pieces, blockIdx.x), piece = blockIdx.x - sheaf * teams.pieces;
    if (!in_two_passes) return;
    // After the first `lead` are reduced, applying and reducing take turns.
    if (sheaf < teams.lead) {
      applies = false;
    } else if (sheaf >= 2 * teams.sheaves - teams.lead) {
      sheaf -= teams.sheaves;
    } else {
      applies = (sheaf - teams.lead) % 2 == 0;
      sheaf = (sheaf - teams.lead) / 2 + (applies ? 0 : teams.lead);
    }
    reduces = !applies;
  }
};

// The pieces' states meet in a tree, where the last of a node's children to arrive merges them all.
// Returns whether this block was the last at the root, and so has the line's state.
template <class Program, class State>
DEVICE bool merges_pieces(const Program& program, const Team& team, State& state, State* level,
                          u32* tickets) {
  // A thread merges up to four states at each node.
  const u32 bits = team.teams.bits + 2;
#pragma unroll 1
  for (u32 node = team.piece, nodes = team.teams.pieces; nodes > 1; node >>= bits) {
    if (team.member() == 0) level[node] = state;
    const u32 eldest = node >> bits << bits, children = min(nodes - eldest, 1u << bits);
    if (!arrives_last(tickets + (node >> bits), children)) return false;
    state = State::empty();
#pragma unroll 1
    for (u32 child = team.member(); child < children; child += team.size()) {
      state.merge(level[eldest + child]);
    }
    state = program.join(state, team);
    level += nodes;
    nodes = ((nodes - 1) >> bits) + 1;
    tickets += nodes;
  }
  return true;
}

// Only lines in runs are commonly so long that they come in two passes. Advice pays where the first
// is just ahead of the second.
template <bool RUNS>
DEVICE auto access_for(const Teams& teams, const Turn& turn, bool in_two_passes) {
  if constexpr (RUNS) {
    const bool is_cached = in_two_passes && teams.lead < teams.sheaves;
    return Advised(!is_cached ? Need::UNKNOWN : turn.reduces ? Need::SOON : Need::NEVER);
  } else {
    return Unadvised();
  }
}

// A program with one input gives it as both x and y. Strides with ACCESS_PACKETS ask for a stream.
template <int LANES, int PACKETS, class Program, class T>
DEVICE void run_lines(const Program& program, const Teams& teams, void* ledger, void* tickets,
                      LineArray<T> x, LineArray<T> y, LineArray<T> out) {
  using State = typename Program::State;
  constexpr int CELLS = LANES * PACKETS;
  // The twin for few cells never takes a line in pieces.
  constexpr bool IS_SHORT = CELLS * sizeof(Compute<T>) <= 2 * PACKET_BYTES;
  const bool in_two_passes = !IS_SHORT && teams.pieces > 1 && !teams.clustered && program.reduces();
  const Turn turn(teams, program.reduces(), in_two_passes);
  const u32 piece_cells = min(teams.length - turn.piece * teams.piece_cells, teams.piece_cells);
  Team team{teams, teams.clustered ? teams.length : piece_cells, 0, turn.piece, 0};
  team.open<Compute<T>>();
  const u32 line = team.line(turn.sheaf);
  const LineWalk<LANES, PACKETS, Program::RUNS> walk(teams, line, turn.piece, team.member());
  // Threads past the last line stay for the barriers.
  const u32 any_line = min(line, teams.lines - 1);
  team.valid = walk.valid;
  const auto seen = program.glance(any_line, teams);
  const auto access = access_for<(Program::RUNS && !IS_SHORT)>(teams, turn, in_two_passes);
  Compute<T> xs[CELLS], ys[CELLS];
  constexpr bool MAY_STREAM = !IS_SHORT && Program::INPUTS == 1 && !Program::RUNS;
  const bool streams = MAY_STREAM && out.strides.access == ACCESS_PACKETS;
  if (streams) {
    LineStream<T>(teams).read(x.operand, walk.valid, xs);
  } else {
    walk.read(x[line], xs, access);
  }
  if constexpr (Program::INPUTS == 2) walk.read(y[line], ys, access);

  State state = State::empty();
  if (turn.reduces) state = program.reduce(seen, xs, ys, team);
  if (in_two_passes) {
    // First come the line's state, and a count of it and of the blocks that have used it.
    State* const states = static_cast<State*>(ledger) + u64(line) * 2 * teams.pieces;
    u32* const ticket = static_cast<u32*>(tickets) + turn.sheaf * teams.pieces;
    if (turn.reduces) {
      if (!merges_pieces(program, team, state, states + 1, ticket + 1)) return;
      if (team.member() == 0) states[0] = state;
      __syncthreads();
      if (threadIdx.x == 0) count_arrival(ticket, teams.pieces + 1);
      return;
    }
    arrive_after_first(ticket, teams.pieces + 1);
    state = states[0];
  }

  const bool once = turn.piece == 0 && team.member() == 0 && line < teams.lines;
  // First, so that what it loads is on its way together with the state.
  const auto result = program.conclude(any_line, state, once);
  if (in_two_passes) for_live_cells(xs, walk.valid, [&](int i) { program.recall(xs[i], state); });
  for_live_cells(xs, walk.valid,
                 [&](int i) { xs[i] = result(xs[i], ys[i], walk.cell(i, teams.packed)); });
  if (streams) return LineStream<T>(teams).write(out.operand, walk.valid, xs);
  walk.write(out[line], xs, access);
}

// The part of a program whose state is N sums.
template <class C, int N> struct Summing {
  struct State {
    C sums[N];

    static DEVICE State empty() { return {}; }
    DEVICE void merge(const State& other) {
#pragma unroll
      for (int i = 0; i < N; ++i) sums[i] += other.sums[i];
    }
  };

  DEVICE bool reduces() const { return true; }
  DEVICE u32 glance(u32 line, const Teams&) const { return line; }
  DEVICE void recall(C&, const State&) const {}
  template <class Members> DEVICE State join(State state, const Members& team) const {
#pragma unroll
    for (int i = 0; i < N; ++i) state.sums[i] = team.sum(state.sums[i]);
    return state;
  }
};
