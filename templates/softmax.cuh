// Softmax, its logarithm, their gradients and cross-entropy, as programs of line_program.cuh.
#pragma once

#include "exponentials.cuh"
#include "indices.cuh"
#include "line_program.cuh"

// The sum of exp(x - shift), where the shift is the largest x.
template <class C> struct Exponentials {
  C largest, sum;

  static DEVICE Exponentials empty() { return {-infinity<C>(), 0}; }
  // A stretch that is all masked must add 0, not NaN.
  DEVICE C shift() const { return largest == -infinity<C>() ? 0 : largest; }
  DEVICE C sum_under(const Exponentials& whole) const {
    return sum * decayed(largest - whole.shift());
  }

  DEVICE void merge(const Exponentials& other) {
    const Exponentials whole{fmax(largest, other.largest)};
    *this = {whole.largest, sum_under(whole) + other.sum_under(whole)};
  }
};

// Leaves each x as exp(x - shift), or with `logarithm` as x - shift.
template <class C> struct Exponentiating {
  static constexpr int INPUTS = 1;
  static constexpr bool RUNS = false;
  using State = Exponentials<C>;
  bool logarithm;

  DEVICE bool reduces() const { return true; }
  DEVICE u32 glance(u32 line, const Teams&) const { return line; }

  template <int N> DEVICE State reduce(u32, C (&x)[N], C (&)[N], const Team& team) const {
    State state = State::empty();
    for_live_cells(x, team.valid, [&](int i) {
      x[i] = i < team.valid ? x[i] : -infinity<C>();
      state.largest = fmax(state.largest, x[i]);
    });
    state.largest = team.largest(state.largest);
    const C shift = state.shift();
    if (logarithm) {
      for_live_cells(x, team.valid, [&](int i) { state.sum += decayed(x[i] -= shift); });
    } else {
      for_live_cells(x, team.valid, [&](int i) { state.sum += x[i] = decayed(x[i] - shift); });
    }
    return {state.largest, team.sum(state.sum)};
  }

  DEVICE void recall(C& x, const State& state) const {
    x = logarithm ? x - state.shift() : decayed(x - state.shift());
  }

  DEVICE State join(const State& state, const Team& team) const {
    const State whole{team.largest(state.largest)};
    return {whole.largest, team.sum(state.sum_under(whole))};
  }
};

template <class C> struct Softmax : Exponentiating<C> {
  DEVICE auto conclude(u32, const Exponentials<C>& state, bool) const {
    const C scale = this->logarithm ? 1 : reciprocal(state.sum);
    const C offset = this->logarithm ? -log(state.sum) : 0;
    return [=](C x, C, u32) { return fma(x, scale, offset); };
  }
};

template <int LANES, int PACKETS, class T>
DEVICE void softmax(const Teams& teams, void* ledger, void* tickets, u32 logarithm,
                    const Operand<T>& x, const Strides& x_strides, const Operand<T>& out,
                    const Strides& out_strides) {
  const LineArray<T> lines{x, x_strides};
  run_lines<LANES, PACKETS>(Softmax<Compute<T>>{{logarithm != 0}}, teams, ledger, tickets, lines,
                            lines, LineArray<T>{out, out_strides});
}

template <class C> struct SoftmaxGradient : Summing<C, 1> {
  static constexpr int INPUTS = 2;
  static constexpr bool RUNS = false;
  using State = typename Summing<C, 1>::State;
  bool logarithm;

  template <int N> DEVICE State reduce(u32, C (&dy)[N], C (&y)[N], const Team& team) const {
    C sum = 0;
#pragma unroll
    for (int i = 0; i < N; ++i) sum += logarithm ? dy[i] : dy[i] * y[i];
    return {team.sum(sum)};
  }

  DEVICE auto conclude(u32, const State& state, bool) const {
    return [=, sum = state.sums[0], logarithm = logarithm](C dy, C y, u32) {
      return logarithm ? dy - exp(y) * sum : y * (dy - sum);
    };
  }
};

template <int LANES, int PACKETS, class T>
DEVICE void softmax_backward(const Teams& teams, void* ledger, void* tickets, u32 logarithm,
                             const Operand<T>& dy, const Strides& dy_strides, const Operand<T>& y,
                             const Strides& y_strides, const Operand<T>& out,
                             const Strides& out_strides) {
  run_lines<LANES, PACKETS>(SoftmaxGradient<Compute<T>>{{}, logarithm != 0}, teams, ledger, tickets,
                            LineArray<T>{dy, dy_strides}, LineArray<T>{y, y_strides},
                            LineArray<T>{out, out_strides});
}

// Each block counts some of the labels that are not ignored.
DEVICE void count_labels(u32 lines, const i64* labels, i64 ignored, int* counts) {
  __shared__ int total;
  if (threadIdx.x == 0) total = 0;
  __syncthreads();
  int own = 0;
#pragma unroll 4
  for (u32 i = blockIdx.x * THREADS + threadIdx.x; i < lines; i += gridDim.x * THREADS) {
    own += labels[i] != ignored;
  }
  atomicAdd(&total, own);
  __syncthreads();
  if (threadIdx.x == 0) counts[blockIdx.x] = total;
}

// Gives the gradient of the mean loss, and writes each line's share of that loss.
template <class T> struct CrossEntropy : Exponentiating<Compute<T>> {
  using C = Compute<T>;
  LineArray<T> logits;
  const i64* labels;
  i64 ignored;
  const Teams& teams;
  u32 count;
  void* fault;
  C* losses;

  DEVICE auto conclude(u32 line, const Exponentials<C>& state, bool once) const {
    const i64 label = labels[line];
    const bool counts = u64(label) < teams.length && label != ignored;
    if (once) {
      C loss = 0;
      if (counts) {
        const C logit = logits.cell(teams, line, label);
        loss = log(state.sum) - (logit - state.shift());
      } else if (label != ignored) {
        report_index(label, teams.length, fault);
      }
      losses[line] = loss * reciprocal(C(count));
    }
    const C share = reciprocal(C(count)), scale = share * reciprocal(state.sum);
    return [=, own = u32(label)](C power, C, u32 cell) {
      return counts ? fma(power, scale, cell == own ? -share : C(0)) : C(0);
    };
  }
};

template <int LANES, int PACKETS, class T>
DEVICE void cross_entropy(const Teams& teams, void* ledger, void* tickets, const i64* labels,
                          i64 ignored, const int* counts, u32 counters, void* fault,
                          Compute<T>* losses, const Operand<T>& x, const Strides& x_strides,
                          const Operand<T>& out, const Strides& out_strides) {
  u32 count = 0;
  for (u32 i = 0; i < counters; ++i) count += counts[i];
  const LineArray<T> logits{x, x_strides};
  const CrossEntropy<T> program{{false}, logits, labels, ignored, teams, count, fault, losses};
  run_lines<LANES, PACKETS>(program, teams, ledger, tickets, logits, logits,
                            LineArray<T>{out, out_strides});
}
