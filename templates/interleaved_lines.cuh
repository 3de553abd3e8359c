// Programs of line_program.cuh, for long lines that take turns cell by cell in compact arrays.
//
// The arrays are streams of packets. Threads stride through them by a whole number of turns, so
// each lane of a thread stays on one line. There are three launches: blocks reduce their shares,
// others join those and conclude, and threads like the first apply the results.
//
// A program's `conclude` must return its `Result`.
#pragma once

#include "box.cuh"
#include "constants.cuh"
#include "line_program.cuh"

// The team of a thread that has a line's cells to itself.
template <u32 N> struct Solo {
  static constexpr u32 cells = N, valid = N;
  template <class C> DEVICE C sum(C value) const { return value; }
};

template <int LANES, int PACKETS, class Program, class T> struct InterleavedLines {
  using C = Compute<T>;
  using State = typename Program::State;
  static constexpr u32 BLOCK_LANES = THREADS * LANES;
  struct Conclusion {
    State state;
    typename Program::Result result;
  };
  static_assert(sizeof(Conclusion) <= 2 * 4 * sizeof(C), "the runtime gives it two states' room");

  const Program& program;
  const Teams& teams;
  const Interleaving& turns;
  // Where the arrays start. A program with one input gives it as both x and y.
  u64 x, y, out;
  // A conclusion for each line, and then what each block knows of the lines that it meets.
  Conclusion* conclusions;

  DEVICE u32 met() const { return min(teams.lines, BLOCK_LANES); }
  DEVICE State* shares(u32 block) const {
    return reinterpret_cast<State*>(conclusions + teams.lines) + u64(block) * met();
  }
  DEVICE u32 line_at(u32 lane) const { return (blockIdx.x * BLOCK_LANES + lane) % teams.lines; }

  template <int N> struct Batch {
    Fragment<T, N * LANES> xs, ys;

    DEVICE Batch(const InterleavedLines& lines, u64 cell) {
#pragma unroll
      for (int i = 0; i < N; ++i, cell += lines.turns.stride) {
        xs.template read_packet<LANES>(i, lines.x + cell * sizeof(T));
        if (Program::INPUTS == 2) ys.template read_packet<LANES>(i, lines.y + cell * sizeof(T));
      }
    }
  };

  // Calls `visit(batch, its packets, first cell, lanes that exist)` for all of the thread's cells.
  // Backwards, it starts with what the cache still holds of a pass that went forwards.
  template <bool BACKWARDS, class Visit> DEVICE void each(Visit visit) const {
    const u32 own = blockIdx.x * BLOCK_LANES + threadIdx.x * LANES;
    if (own >= turns.stride) return;
    const u64 leap = u64(turns.stride) * PACKETS;
    const auto whole_batches = [&] {
#pragma unroll 1
      for (u32 i = 0; i < turns.batches; ++i) {
        const u64 cell = own + (BACKWARDS ? turns.batches - 1 - i : i) * leap;
        visit(Batch<PACKETS>(*this, cell), Constant<PACKETS>(), cell, LANES);
      }
    };
    if (!BACKWARDS) whole_batches();
#pragma unroll 1
    for (u64 cell = own + turns.batches * leap; cell < turns.cells; cell += turns.stride) {
      visit(Batch<1>(*this, cell), Constant<1>(), cell, u32(min(turns.cells - cell, u64(LANES))));
    }
    if (BACKWARDS) whole_batches();
  }

  DEVICE void reduce(State* shared) const {
    using Seen = decltype(program.glance(0, teams));
    static_assert(sizeof(Seen) <= sizeof(State), "they take turns in shared memory");
    Seen *const sights = reinterpret_cast<Seen*>(shared), seen[LANES];
#pragma unroll 1
    for (u32 i = threadIdx.x; i < met(); i += THREADS)
      sights[i] = program.glance(line_at(i), teams);
    __syncthreads();
    State states[LANES];
#pragma unroll
    for (u32 lane = 0; lane < LANES; ++lane) {
      seen[lane] = sights[(threadIdx.x * LANES + lane) % met()], states[lane] = State::empty();
    }
    each<false>([&](const auto& batch, auto count, u64, u32 lanes) {
      constexpr int N = decltype(count)::VALUE;
#pragma unroll
      for (u32 lane = 0; lane < LANES; ++lane) {
        if (lane >= lanes) break;
        C xs[N], ys[N];
#pragma unroll
        for (int i = 0; i < N; ++i) {
          xs[i] = batch.xs[i * LANES + lane];
          ys[i] = Program::INPUTS == 2 ? batch.ys[i * LANES + lane] : 0;
        }
        states[lane].merge(program.reduce(seen[lane], xs, ys, Solo<N>()));
      }
    });
    __syncthreads();
#pragma unroll
    for (u32 lane = 0; lane < LANES; ++lane) shared[threadIdx.x * LANES + lane] = states[lane];
    fold_states(shared, (BLOCK_LANES - 1) / met() + 1, met(), BLOCK_LANES);
#pragma unroll 1
    for (u32 i = threadIdx.x; i < met(); i += THREADS) shares(blockIdx.x)[i] = shared[i];
  }

  DEVICE void conclude(State* shared) const {
    const u32 line = blockIdx.x * turns.abreast + threadIdx.x % turns.abreast;
    const u32 reducers = line < teams.lines ? turns.reducers : 0;
    State state = State::empty();
#pragma unroll 4
    for (u32 block = threadIdx.x / turns.abreast; block < reducers;
         block += THREADS / turns.abreast) {
      const u32 place = (line + teams.lines - block * BLOCK_LANES % teams.lines) % teams.lines;
      state.merge(place < met() ? shares(block)[place] : State::empty());
    }
    shared[threadIdx.x] = state;
    fold_states(shared, (THREADS - 1) / turns.abreast + 1, turns.abreast, THREADS);
    if (threadIdx.x >= turns.abreast || line >= teams.lines) return;
    conclusions[line] = {shared[threadIdx.x], program.conclude(line, shared[threadIdx.x], true)};
  }

  DEVICE void apply() const {
    Conclusion own[LANES];
#pragma unroll
    for (u32 lane = 0; lane < LANES; ++lane)
      own[lane] = conclusions[line_at(threadIdx.x * LANES + lane)];
    each<true>([&](const auto& batch, auto count, u64 cell, u32 lanes) {
#pragma unroll
      for (int i = 0; i < decltype(count)::VALUE; ++i, cell += turns.stride) {
        Fragment<T, LANES> packet;
#pragma unroll
        for (u32 lane = 0; lane < LANES; ++lane) {
          C first = batch.xs[i * LANES + lane];
          const C second = Program::INPUTS == 2 ? batch.ys[i * LANES + lane] : 0;
          program.recall(first, own[lane].state);
          packet.set(lane, T(own[lane].result(first, second, 0)));
        }
        if (lanes == LANES) {
          packet.template write_packet<LANES>(0, out + cell * sizeof(T));
          continue;
        }
#pragma unroll
        for (u32 lane = 0; lane < LANES; ++lane) {
          if (lane < lanes) write_cell(out + (cell + lane) * sizeof(T), packet.stored(lane));
        }
      }
    });
  }
};

template <int LANES, int PACKETS, class Program, class T>
DEVICE void run_lines(const Program& program, const Teams& teams, void* ledger,
                      const Interleaving& turns, LineArray<T> x, LineArray<T> y, LineArray<T> out) {
  using Lines = InterleavedLines<LANES, PACKETS, Program, T>;
  __shared__ typename Program::State shared[Lines::BLOCK_LANES];
  const Lines lines{program,
                    teams,
                    turns,
                    x.operand.source,
                    y.operand.source,
                    out.operand.source,
                    static_cast<typename Lines::Conclusion*>(ledger)};
  if (turns.phase == PHASE_REDUCE) lines.reduce(shared);
  if (turns.phase == PHASE_CONCLUDE) lines.conclude(shared);
  if (turns.phase == PHASE_APPLY) lines.apply();
}
