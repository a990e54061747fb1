// The recurrences of LSTM, GRU and RNN layers, one sequence and one direction at a time.
#include <algorithm>
#include <cmath>
#include <limits>
#include <string>

#include "kernel.hpp"

namespace tandem::reference {
namespace {

using GateFunction = std::function<double(double)>;

GateFunction gate_function(std::string_view name, double alpha, double beta) {
  if (name == "Sigmoid") return [](double x) { return 1 / (1 + std::exp(-x)); };
  if (name == "Tanh") return [](double x) { return std::tanh(x); };
  if (name == "Relu") return [](double x) { return maximum(x, 0); };
  if (name == "Softsign") return [](double x) { return x / (1 + std::abs(x)); };
  if (name == "Softplus")
    return [](double x) { return maximum(x, 0) + std::log1p(std::exp(-std::abs(x))); };
  if (name == "LeakyRelu") return [=](double x) { return x < 0 ? alpha * x : x; };
  if (name == "ThresholdedRelu") return [=](double x) { return x <= alpha ? 0 : x; };
  if (name == "Elu") return [=](double x) { return x < 0 ? alpha * std::expm1(x) : x; };
  if (name == "Affine") return [=](double x) { return alpha * x + beta; };
  if (name == "ScaledTanh") return [=](double x) { return alpha * std::tanh(beta * x); };
  if (name == "HardSigmoid")
    return [=](double x) { return minimum(maximum(alpha * x + beta, 0), 1); };
  throw sdk::Unsupported("unknown activation '" + std::string(name) + "'");
}

class Recurrence {
 public:
  explicit Recurrence(const sdk::Node& node)
      : is_lstm_(node.is("LSTMRecurrence")),
        is_gru_(node.is("GRURecurrence")),
        steps_(node.output().dim(0)),
        batch_(node.output().dim(1)),
        directions_(node.output().dim(2)),
        units_(node.output().dim(3)),
        columns_(node.input(0).dim(3)),
        is_reversed_(node.text("direction") == "reverse"),
        clip_(node.real("clip")),
        cell_clip_(is_lstm_ ? node.real("cell_clip") : 0),
        couples_gates_(is_lstm_ && node.integer("input_forget") != 0),
        resets_last_(is_gru_ && node.integer("linear_before_reset") != 0),
        rounding_(is_lstm_ ? node.text("hidden_rounding") : "none") {
    node.acknowledge("unrolled_steps");
    std::string_view names = node.text("activations");
    for (std::size_t i = 0; i < node.reals("activation_alpha").size(); ++i) {
      const std::size_t end = names.find(',');
      functions_.push_back(gate_function(names.substr(0, end), node.reals("activation_alpha")[i],
                                         node.reals("activation_beta")[i]));
      names.remove_prefix(end + 1);
    }
  }

  void operator()(const Operands& operands) const {
    operands.host.parallel_for(batch_ * directions_, [&](Index line) { run(operands, line); });
  }

 private:
  using Vector = std::vector<double>;

  /// What one step of one sequence reads.
  struct Step {
    const float* projected;
    const float* weights;
    const float* bias_or_peepholes;
  };

  /// `line` counts sequences, and directions within them.
  void run(const Operands& operands, Index line) const {
    const Index direction = line % directions_;
    const auto state = [&](std::size_t input) {
      const float* first = operands.floats(input) + line * units_;
      return Vector(first, first + units_);
    };
    Vector hidden = state(2);
    Vector cell = is_lstm_ ? state(3) : Vector();
    const float* mask = operands.floats(is_lstm_ || is_gru_ ? 4 : 3);
    Step step{nullptr, operands.floats(1) + direction * columns_ * units_,
              operands.floats(is_gru_ ? 3 : 5)};
    if (step.bias_or_peepholes != nullptr)
      step.bias_or_peepholes += direction * units_ * (is_gru_ ? 1 : 3);
    for (Index turn = 0; turn < steps_; ++turn) {
      const Index time = is_reversed_ || direction == 1 ? steps_ - 1 - turn : turn;
      const Index row = time * batch_ * directions_ + line;
      step.projected = operands.floats(0) + row * columns_;
      if (mask == nullptr || mask[row / directions_] != 0) {
        hidden = is_lstm_  ? lstm(step, rounded(hidden), cell)
                 : is_gru_ ? gru(step, hidden)
                           : rnn(step, hidden);
      }
      std::ranges::copy(hidden, operands.result() + row * units_);
    }
    if (is_lstm_)
      std::ranges::copy(cell,
                        reinterpret_cast<float*>(operands.further_outputs[0]) + line * units_);
  }

  double recurrent(const Step& step, Index column, const Vector& hidden) const {
    double sum = 0;
    for (Index k = 0; k < units_; ++k) sum += hidden[k] * step.weights[column * units_ + k];
    return sum;
  }
  double total(const Step& step, Index column, const Vector& hidden) const {
    return step.projected[column] + recurrent(step, column, hidden);
  }
  static double within(double x, double bound) { return minimum(maximum(x, -bound), bound); }
  double gate(std::size_t function, double x) const {
    return functions_[function](within(x, clip_));
  }

  Vector rnn(const Step& step, const Vector& hidden) const {
    Vector next(units_);
    for (Index j = 0; j < units_; ++j) next[j] = gate(0, total(step, j, hidden));
    return next;
  }

  Vector gru(const Step& step, const Vector& hidden) const {
    Vector reset(units_);
    Vector kept(units_);
    for (Index j = 0; j < units_; ++j) {
      reset[j] = gate(0, total(step, units_ + j, hidden));
      kept[j] = reset[j] * hidden[j];
    }
    Vector next(units_);
    for (Index j = 0; j < units_; ++j) {
      const double update = gate(0, total(step, j, hidden));
      const double past =
          recurrent(step, 2 * units_ + j, resets_last_ ? hidden : kept) + step.bias_or_peepholes[j];
      const double candidate =
          gate(1, step.projected[2 * units_ + j] + (resets_last_ ? reset[j] * past : past));
      next[j] = (1 - update) * candidate + update * hidden[j];
    }
    return next;
  }

  Vector lstm(const Step& step, const Vector& hidden, Vector& cell) const {
    Vector next(units_);
    for (Index j = 0; j < units_; ++j) {
      const auto peeping = [&](Index index) {
        const Index column = index * units_ + j;
        const float* peepholes = step.bias_or_peepholes;
        return gate(0, total(step, column, hidden) +
                           (peepholes != nullptr ? peepholes[column] * cell[j] : 0));
      };
      const double input = peeping(0);
      const double forget = couples_gates_ ? 1 - input : peeping(2);
      const double candidate = gate(1, total(step, 3 * units_ + j, hidden));
      cell[j] = within(forget * cell[j] + input * candidate, cell_clip_);
      next[j] = peeping(1) * functions_[2](cell[j]);
    }
    return next;
  }

  /// In float32, which decides where a number lies between two steps.
  Vector rounded(Vector hidden) const {
    if (rounding_ == "none") return hidden;
    float least = 0;
    float most = 0;
    for (const double x : hidden) {
      least = minimum<float>(least, static_cast<float>(x));
      most = maximum<float>(most, static_cast<float>(x));
    }
    const bool is_symmetric = rounding_ == "symmetric";
    const float step =
        maximum<float>(is_symmetric ? maximum<float>(most, -least) / 127 : (most - least) / 255,
                       std::numeric_limits<float>::min());
    const float highest = std::nearbyint(least / step) + 255;
    for (double& x : hidden)
      x = minimum<float>(std::nearbyint(static_cast<float>(x) / step), highest) * step;
    return hidden;
  }

  bool is_lstm_, is_gru_;
  Index steps_, batch_, directions_, units_, columns_;
  bool is_reversed_;
  double clip_, cell_clip_;
  bool couples_gates_, resets_last_;
  std::string rounding_;
  std::vector<GateFunction> functions_;
};

Kernel recurrence(const sdk::Node& node) { return Recurrence(node); }

}  // namespace

KernelTable recurrence_kernels() {
  return {
      {"LSTMRecurrence", recurrence}, {"GRURecurrence", recurrence}, {"RNNRecurrence", recurrence}};
}

}  // namespace tandem::reference
