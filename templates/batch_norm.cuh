// Batch normalisation and its gradient, as programs of line_program.cuh. A line is a channel.
//
// A kernel's `turns` are its tickets, or an Interleaving for interleaved_lines.cuh.
#pragma once

#include "interleaved_lines.cuh"

// One value for each channel, or a number for all.
template <class C> DEVICE C of_channel(const Operand<C>& values, u32 channel) {
  return values.map.access == ACCESS_NUMBER ? values.number()
                                            : read_cell<C>(values.locate(channel));
}

template <class T> struct BatchNorm {
  static constexpr int INPUTS = 1;
  static constexpr bool RUNS = true;
  using C = Compute<T>;
  using State = Variance<C>;
  bool training;
  C momentum, eps;
  LineArray<T> x;
  const Operand<C>&gamma, &beta, &running_mean, &running_var;
  C *means, *inverse_deviations;

  DEVICE bool reduces() const { return training; }
  DEVICE void recall(C& x, const State& state) const { x -= state.pivot; }

  DEVICE Run<C, 4> glance(u32 channel, const Teams& teams) const {
    const auto at = [&](u32 index) { return x.cell(teams, channel, index); };
    return {at(0), at(teams.length / 2), at(teams.length - 1)};
  }

  // Cells count from the median of three, so that neither an offset nor an outlier costs digits.
  template <int N, class Members>
  DEVICE State reduce(const Run<C, 4>& seen, C (&cells)[N], C (&)[N], const Members& team) const {
    const C a = seen.cells[0], b = seen.cells[1];
    const C median = fmax(fmin(a, b), fmin(fmax(a, b), seen.cells[2]));
    const C pivot = median - median == 0 ? median : 0;
    C sum = 0, squares = 0;
#pragma unroll
    for (int i = 0; i < N; ++i) sum += cells[i] = i < team.valid ? cells[i] - pivot : 0;
    const C mean = team.sum(sum) * reciprocal(C(team.cells));
#pragma unroll
    for (int i = 0; i < N; ++i) {
      const C deviation = cells[i] - mean;
      if (i < team.valid) squares += deviation * deviation;
    }
    return {C(team.cells), pivot, mean, team.sum(squares)};
  }

  DEVICE State join(const State& own, const Team& team) const {
    const C count = team.sum(own.count), mean = team.sum(own.count * own.mean) / count;
    const C distance = own.mean - mean;
    return {count, own.pivot, mean, team.sum(own.squares + own.count * distance * distance)};
  }

  DEVICE void update(const Operand<C>& running, u32 channel, C value) const {
    if (running.map.access == ACCESS_NUMBER) return;
    put(running, channel, (1 - momentum) * of_channel(running, channel) + momentum * value);
  }

  struct Result {
    C mean, scale, offset;
    DEVICE C operator()(C x, C, u32) const { return fma(x - mean, scale, offset); }
  };

  DEVICE Result conclude(u32 channel, const State& state, bool once) const {
    const C weight = of_channel(gamma, channel), offset = of_channel(beta, channel);
    const C mean = training ? state.mean : of_channel(running_mean, channel);
    const C variance =
        training ? state.squares * reciprocal(state.count) : of_channel(running_var, channel);
    const C inverse = rsqrt(variance + eps);
    if (once) {
      means[channel] = state.pivot + mean, inverse_deviations[channel] = inverse;
      if (training) {
        update(running_mean, channel, state.pivot + mean);
        update(running_var, channel, state.squares * reciprocal(state.count - 1));
      }
    }
    return {mean, inverse * weight, offset};
  }
};

template <int LANES, int PACKETS, class Turns, class T, class C>
DEVICE void batch_norm(const Teams& teams, void* ledger, const Turns& turns, u32 training,
                       const Operand<C>& momentum, const Operand<C>& eps, const Operand<C>& gamma,
                       const Operand<C>& beta, const Operand<C>& running_mean,
                       const Operand<C>& running_var, C* mean, C* inverse_std, const Operand<T>& x,
                       const Strides& x_strides, const Operand<T>& out,
                       const Strides& out_strides) {
  const LineArray<T> channels{x, x_strides};
  const BatchNorm<T> program{training != 0, scalar(momentum), scalar(eps), channels, gamma,
                             beta,          running_mean,     running_var, mean,     inverse_std};
  run_lines<LANES, PACKETS>(program, teams, ledger, turns, channels, channels,
                            LineArray<T>{out, out_strides});
}

// The sums are those of dy and of dy * (x - mean).
template <class C> struct BatchNormGradient : Summing<C, 2> {
  static constexpr int INPUTS = 2;
  static constexpr bool RUNS = true;
  using State = typename Summing<C, 2>::State;
  // One over a channel's cells, or 0 if the statistics were not the batch's own.
  C share;
  const Operand<C>&gamma, &means, &inverse_deviations;
  C *dgamma, *dbeta;

  DEVICE C glance(u32 channel, const Teams&) const { return of_channel(means, channel); }

  template <int N, class Members>
  DEVICE State reduce(C mean, C (&dy)[N], C (&x)[N], const Members& team) const {
    State state = State::empty();
#pragma unroll
    for (int i = 0; i < N; ++i) state.merge({dy[i], dy[i] * (x[i] - mean)});
    return this->join(state, team);
  }

  struct Result {
    C mean, scale, level, slope;
    bool training;
    DEVICE C operator()(C dy, C x, u32) const {
      return scale * (training ? dy - level - (x - mean) * slope : dy);
    }
  };

  DEVICE Result conclude(u32 channel, const State& state, bool once) const {
    const C mean = of_channel(means, channel), inverse = of_channel(inverse_deviations, channel);
    const C scale = inverse * of_channel(gamma, channel), level = state.sums[0] * share;
    if (once) dgamma[channel] = state.sums[1] * inverse, dbeta[channel] = state.sums[0];
    return {mean, scale, level, state.sums[1] * inverse * share * inverse, share != 0};
  }
};

template <int LANES, int PACKETS, class Turns, class T, class C>
DEVICE void batch_norm_backward(const Teams& teams, void* ledger, const Turns& turns, double share,
                                const Operand<C>& gamma, const Operand<C>& mean,
                                const Operand<C>& inverse_std, C* dgamma, C* dbeta,
                                const Operand<T>& dy, const Strides& dy_strides,
                                const Operand<T>& x, const Strides& x_strides,
                                const Operand<T>& out, const Strides& out_strides) {
  const BatchNormGradient<C> program{{}, C(share), gamma, mean, inverse_std, dgamma, dbeta};
  run_lines<LANES, PACKETS>(program, teams, ledger, turns, LineArray<T>{dy, dy_strides},
                            LineArray<T>{x, x_strides}, LineArray<T>{out, out_strides});
}
