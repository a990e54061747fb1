// One step of an LSTM, a GRU or an RNN: the product of a single sequence, and the gates.
#pragma once

#include "simd/kernels/gate_kernels.hpp"
#include "simd/kernels/gemm.hpp"
#include "simd/kernels/math.hpp"

namespace tandem::simd {

/// With one row, a single panel has too few sums to hide the latency of their additions.
template <class V, size_t kPanels = 4>
void row_times_panels(const float* row, size_t kc, const float* panels, size_t count, float* sums) {
  constexpr size_t kNV = kMaxNV<V>;
  constexpr size_t kNR = kNV * V::kLanes;
  for (; count >= kPanels; count -= kPanels, panels += kPanels * kc * kNR, sums += kPanels * kNR) {
    Floats<V> tile[kPanels * kNV] = {};
    for (size_t k = 0; k < kc; ++k) {
      const Floats<V> x = V::broadcast(row[k]);
      TANDEM_UNROLL for (size_t j = 0; j < kPanels * kNV; ++j) {
        tile[j] =
            V::fma(x, V::load(panels + (j / kNV * kc + k) * kNR + j % kNV * V::kLanes), tile[j]);
      }
    }
    TANDEM_UNROLL for (size_t j = 0; j < kPanels * kNV; ++j)
        V::store(sums + j * V::kLanes, tile[j]);
  }
  if constexpr (kPanels > 1) {
    if (count != 0) row_times_panels<V, kPanels - 1>(row, kc, panels, count, sums);
  }
}

/// e^x as power * (1 + fraction), for x from -87 to 89. That range spares half of exp's work.
template <class V>
struct SplitExp {
  TANDEM_INLINE explicit SplitExp(Floats<V> x) {
    const Floats<V> rounder = V::broadcast(0x1.8p23F);
    const Floats<V> whole = V::fma(x, V::broadcast(1.44269504F), rounder);
    const Floats<V> n = whole - rounder;
    power = from_bits<V>((to_bits<V>(whole) << kMantissaBits) + kBitsOfOne);
    fraction = expm1_near_zero<V>(
        V::fma(n, V::broadcast(-kLn2Low), V::fma(n, V::broadcast(-kLn2High), x)));
  }

  Floats<V> power;
  Floats<V> fraction;
};

template <class V>
TANDEM_INLINE Floats<V> gate_sigmoid(Floats<V> x) {
  const SplitExp<V> e(clamp<V>(-x, -87, 89));
  return 1 / V::fma(e.power, e.fraction + 1, V::broadcast(1));
}

template <class V>
TANDEM_INLINE Floats<V> gate_tanh(Floats<V> x) {
  const SplitExp<V> e(V::min(V::broadcast(20), abs<V>(x) * 2));
  const Floats<V> grown = V::fma(e.power, e.fraction, e.power - 1);
  return with_sign_of<V>(x, grown / (grown + 2));
}

template <class V>
[[gnu::noinline]] Floats<V> any_gate_function(const GateFunction& function, Floats<V> x) {
  const float alpha = function.alpha;
  switch (function.kind) {
    case GateFunction::kSigmoid: return gate_sigmoid<V>(x);
    case GateFunction::kTanh: return gate_tanh<V>(x);
    case GateFunction::kRelu: return V::max(Floats<V>{}, x);
    case GateFunction::kSoftsign: return x / (abs<V>(x) + 1);
    case GateFunction::kSoftplus:
      return V::max(Floats<V>{}, x) + log1p_near_zero<V>(exp<V>(-abs<V>(x)));
    case GateFunction::kLeakyRelu: return x < 0 ? x * alpha : x;
    case GateFunction::kThresholdedRelu: return x <= alpha ? Floats<V>{} : x;
    case GateFunction::kElu: return x < 0 ? expm1<V>(x) * alpha : x;
    case GateFunction::kAffine: return polynomial<V>(x, alpha, function.beta);
    case GateFunction::kScaledTanh: return gate_tanh<V>(x * function.beta) * alpha;
    case GateFunction::kHardSigmoid: return clamp<V>(polynomial<V>(x, alpha, function.beta), 0, 1);
  }
  return x;
}

/// One vector of units of one row. With kUsual, the functions are the defaults, nothing is clipped
/// before them, and there are no peepholes.
template <class V, bool kUsual>
struct GateVector {
  using X = Floats<V>;

  TANDEM_INLINE X load(const float* source) const { return load_up_to<V>(source, count); }
  TANDEM_INLINE X state(const float* states) const { return load(states + place); }
  TANDEM_INLINE void store(float* states, X x) const { store_up_to<V>(states + place, x, count); }
  TANDEM_INLINE X sum(size_t index) const { return V::load(sums + index * V::kLanes); }
  TANDEM_INLINE X input(size_t index) const { return load(projected + index * args.gate_stride); }

  template <size_t kFunction, GateFunction::Kind kDefault>
  TANDEM_INLINE X activated(X x) const {
    if constexpr (!kUsual)
      return any_gate_function<V>(args.functions[kFunction], x);
    else if constexpr (kDefault == GateFunction::kSigmoid)
      return gate_sigmoid<V>(x);
    else
      return gate_tanh<V>(x);
  }
  TANDEM_INLINE X clipped(X x) const { return kUsual ? x : clamp<V>(x, -args.clip, args.clip); }
  TANDEM_INLINE X gate(X x) const { return activated<0, GateFunction::kSigmoid>(clipped(x)); }
  TANDEM_INLINE X candidate(X x) const { return activated<1, GateFunction::kTanh>(clipped(x)); }

  TANDEM_INLINE X peeping_gate(size_t index, X cell) const {
    const X x = sum(index) + input(index);
    if (kUsual || args.peepholes == nullptr) return gate(x);
    return gate(V::fma(load(args.peepholes + index * args.gate_stride + unit), cell, x));
  }

  TANDEM_INLINE void blend(X update, X recurrent) const {
    const X fresh = candidate(input(2) + recurrent);
    store(args.next_hidden, V::fma(update, state(args.hidden) - fresh, fresh));
  }

  /// An LSTM's second half. In a loop of its own, more of these long chains overlap.
  TANDEM_INLINE void show_cell() const {
    const X cell = state(args.next_cell);
    store(args.next_hidden, peeping_gate(1, cell) * activated<2, GateFunction::kTanh>(cell));
  }

  template <GatePass kPass>
  TANDEM_INLINE void compute() const {
    if constexpr (kPass == GatePass::kRnn) {
      store(args.next_hidden, activated<0, GateFunction::kTanh>(clipped(sum(0) + input(0))));
    } else if constexpr (kPass == GatePass::kLstm) {
      const X before = state(args.cell);
      const X admitted = peeping_gate(0, before);
      const X kept = !kUsual && args.couples_gates ? 1 - admitted : peeping_gate(2, before);
      const X cell = clamp<V>(V::fma(kept, before, admitted * candidate(sum(3) + input(3))),
                              -args.cell_clip, args.cell_clip);
      store(args.next_cell, cell);
    } else if constexpr (kPass == GatePass::kGru) {
      blend(gate(sum(0) + input(0)), gate(sum(1) + input(1)) * (sum(2) + load(args.bias + unit)));
    } else if constexpr (kPass == GatePass::kGruReset) {
      store(args.update, gate(sum(0) + input(0)));
      store(args.reset_hidden, gate(sum(1) + input(1)) * state(args.hidden));
    } else {
      blend(state(args.update), sum(0) + load(args.bias + unit));
    }
  }

  const GateArgs& args;
  const float* sums;
  const float* projected;
  size_t unit;
  size_t place;
  size_t count;
};

template <class V, bool kUsual, GatePass kPass, size_t kGates>
void gate_rows(const GateArgs& given) {
  const GateArgs args = given;  // Stores cannot alias a local copy.
  for (size_t row = 0; row < args.rows; ++row) {
    const auto at = [&](size_t unit) __attribute__((always_inline)) {
      return GateVector<V, kUsual>{args,
                                   args.sums + row * args.sums_stride + unit * kGates,
                                   args.projected + row * args.projected_stride + unit,
                                   unit,
                                   row * args.state_stride + unit,
                                   args.units - unit};
    };
    if (args.mask != nullptr && args.mask[row] == 0 && kPass != GatePass::kGruReset) {
      for (size_t unit = 0; unit < args.units; unit += V::kLanes) {
        at(unit).store(args.next_hidden, at(unit).state(args.hidden));
        if (kPass == GatePass::kLstm) at(unit).store(args.next_cell, at(unit).state(args.cell));
      }
      continue;
    }
    for (size_t unit = 0; unit < args.units; unit += V::kLanes) at(unit).template compute<kPass>();
    if constexpr (kPass == GatePass::kLstm) {
      for (size_t unit = 0; unit < args.units; unit += V::kLanes) at(unit).show_cell();
    }
  }
}

template <class V, bool kUsual>
void gate_pass(const GateArgs& args) {
  switch (args.pass) {
    case GatePass::kRnn: return gate_rows<V, false, GatePass::kRnn, 1>(args);
    case GatePass::kLstm: return gate_rows<V, kUsual, GatePass::kLstm, 4>(args);
    case GatePass::kGru: return gate_rows<V, kUsual, GatePass::kGru, 3>(args);
    case GatePass::kGruReset: return gate_rows<V, false, GatePass::kGruReset, 2>(args);
    case GatePass::kGruCandidate: return gate_rows<V, false, GatePass::kGruCandidate, 1>(args);
  }
}

template <class V>
void gates(const GateArgs& args) {
  const bool is_usual =
      args.functions[0].kind == GateFunction::kSigmoid &&
      args.functions[1].kind == GateFunction::kTanh &&
      (args.pass != GatePass::kLstm || args.functions[2].kind == GateFunction::kTanh) &&
      args.clip == kInfinity && args.peepholes == nullptr && !args.couples_gates;
  is_usual ? gate_pass<V, true>(args) : gate_pass<V, false>(args);
}

template <class V>
void round_to_bytes(const Rows& rows, bool is_symmetric) {
  for (size_t i = 0; i < rows.count; ++i) {
    const float* input = rows.input + i * rows.input_stride;
    Floats<V> lows{};
    Floats<V> highs{};
    for (size_t j = 0; j < rows.length; j += V::kLanes) {
      const Floats<V> x = load_up_to<V>(input + j, rows.length - j);
      lows = V::min(x, lows);
      highs = V::max(x, highs);
    }
    float least = 0;
    float most = 0;
    for (size_t lane = 0; lane < V::kLanes; ++lane) {
      least = lows[lane] < least ? lows[lane] : least;
      most = highs[lane] > most ? highs[lane] : most;
    }
    const float exact = is_symmetric ? (most > -least ? most : -least) / 127 : (most - least) / 255;
    const Floats<V> step = V::max(V::broadcast(0x1p-126F), V::broadcast(exact));
    const Floats<V> highest = round<V>(least / step) + 255;
    for (size_t j = 0; j < rows.length; j += V::kLanes) {
      const Floats<V> x = load_up_to<V>(input + j, rows.length - j);
      store_up_to<V>(rows.output + i * rows.output_stride + j,
                     V::min(highest, round<V>(x / step)) * step, rows.length - j);
    }
  }
}

}  // namespace tandem::simd
