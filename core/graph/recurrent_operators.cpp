#include "graph/recurrent_operators.hpp"

#include <cctype>
#include <limits>
#include <optional>
#include <utility>

#include "base/fail.hpp"
#include "graph/decomposition.hpp"

namespace tandem::graph {
namespace {

/// The fourth input is an LSTM's first cell state, and the recurrent bias of a GRU's last gate.
enum RecurrenceInput : std::size_t {
  kProjected,
  kRecurrentWeights,
  kFirstHidden,
  kCellOrBias,
  kPeepholes = 5
};

constexpr float kNoClip = std::numeric_limits<float>::infinity();
/// Each step becomes about 15 layers, which every device that declines the whole is asked about.
constexpr std::int64_t kMostUnrolledSteps = 64;

void check_recurrence_attributes(const Node& node) {
  const auto require_one_of = [&](const char* name, std::initializer_list<std::string_view> all) {
    if (node.attributes.contains(name) && std::ranges::count(all, node.get<std::string>(name)) == 0)
      fail("its {} is '{}', not one of {}", name, node.get<std::string>(name), join(all));
  };
  require_one_of("direction", {"forward", "reverse", "bidirectional"});
  require_one_of("hidden_rounding", {"none", "symmetric", "asymmetric"});
  for (const char* name : {"clip", "cell_clip"}) {
    if (node.attributes.contains(name) && !(node.get<float>(name) > 0))
      fail("its {} is {}, but must be positive", name, node.get<float>(name));
  }
}

Dims recurrence_shape(Node& node, const rules::InputDims& inputs) {
  check_recurrence_attributes(node);
  for (auto& [name, attribute] : gate_attributes(gate_functions(node)))
    node.attributes[name] = std::move(attribute);
  const RecurrentCell& cell = *find_recurrent_cell(node);
  if (inputs[kProjected].size() != 4 || inputs[kRecurrentWeights].size() != 3)
    fail("its first two inputs must have 4 and 3 dimensions");
  const Dim steps = inputs[kProjected][0];
  const Dim batch = inputs[kProjected][1];
  const Dim directions = node.get<std::string>("direction") == "bidirectional" ? 2 : 1;
  const Dim units = inputs[kRecurrentWeights][2].pin();
  const Dims state{batch, directions, units};
  std::vector<Dims> expected{{steps, batch, directions, units * cell.gates},
                             {directions, units * cell.gates, units},
                             state,
                             cell.name == "GRU" ? Dims{directions, units} : state};
  expected.resize(cell.mask_input);
  expected.insert(expected.end(), {{steps, batch}, {directions, units * 3}});
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i] != expected[i])
      fail("input {} is {}, but must be {}", i, to_string(inputs[i]), to_string(expected[i]));
  }
  const bool unrolls = steps.is_fixed() && steps.sample() <= kMostUnrolledSteps;
  node.attributes["unrolled_steps"] = unrolls ? steps.sample() : 0;
  return {steps, batch, directions, units};
}

std::vector<Value> last_cell_state(const Node& /*node*/, const rules::Operands& inputs) {
  std::vector<Value> outputs(1);
  outputs[0].set_dims(inputs[kCellOrBias]->dims());
  return outputs;
}

double recurrence_work(const Node& /*node*/, const rules::Shapes& inputs) {
  return 2.0 * static_cast<double>(inputs[kRecurrentWeights][1]);
}

/// Writes out each step of each direction. A state is batch x units.
class Unroller {
 public:
  Unroller(Decomposer& parts, const Node& node)
      : parts_(parts),
        node_(node),
        cell_(*find_recurrent_cell(node)),
        functions_(gate_functions(node)),
        steps_(parts.dims(node.inputs[kProjected])[0].pin()),
        batch_(parts.dims(node.inputs[kProjected])[1]),
        units_(parts.dims(node.inputs[kRecurrentWeights])[2]),
        directions_(parts.dims(node.inputs[kRecurrentWeights])[0].pin()) {}

  std::vector<ValueId> run() {
    std::vector<ValueId> sequences;
    std::vector<ValueId> cells;
    for (direction_ = 0; direction_ < directions_; ++direction_) {
      sequences.push_back(run_direction());
      if (cell_state_) cells.push_back(parts_.reshape(*cell_state_, {batch_, 1, units_}));
    }
    if (cells.empty()) return {joined(sequences, 2)};
    return {joined(sequences, 2), joined(cells, 1)};
  }

 private:
  ValueId run_direction() {
    weights_ = own(kRecurrentWeights, 0);
    hidden_ = own(kFirstHidden, 1);
    if (cell_.name == "LSTM") cell_state_ = own(kCellOrBias, 1);
    if (cell_.name == "GRU") bias_ = own(kCellOrBias, 0);
    if (node_.inputs.size() > kPeepholes) peepholes_ = own(kPeepholes, 0);
    const ValueId projected = own(kProjected, 2);
    const bool is_reversed = direction_ == 1 || node_.get<std::string>("direction") == "reverse";
    std::vector<ValueId> states(steps_);
    for (std::int64_t turn = 0; turn < steps_; ++turn) {
      step_ = is_reversed ? steps_ - 1 - turn : turn;
      const ValueId x = at(projected, 0, step_);
      const ValueId next = cell_.name == "LSTM"  ? lstm_step(x)
                           : cell_.name == "GRU" ? gru_step(x)
                                                 : gate(0, sums(hidden_, weights_, x));
      states[step_] = hidden_ = masked(next, hidden_);
    }
    return parts_.reshape(joined(states, 0), {steps_, batch_, 1, units_});
  }

  ValueId lstm_step(ValueId x) {
    const ValueId all = sums(rounded_hidden(), weights_, x);
    const auto peeping = [&](std::int64_t index, ValueId cell) {
      if (!peepholes_) return gate(0, part(all, index));
      return gate(0, add(part(all, index), multiply(part(*peepholes_, index), cell)));
    };
    const ValueId input = peeping(0, *cell_state_);
    const ValueId forget = node_.get<std::int64_t>("input_forget") != 0
                               ? parts_.add("Sub", {parts_.scalar(1), input})
                               : peeping(2, *cell_state_);
    const ValueId cell =
        clipped(add(multiply(forget, *cell_state_), multiply(input, gate(1, part(all, 3)))),
                node_.get<float>("cell_clip"));
    cell_state_ = masked(cell, *cell_state_);
    return multiply(peeping(1, cell), activated(functions_[2], cell));
  }

  ValueId gru_step(ValueId x) {
    const ValueId both =
        gate(0, sums(hidden_, slice(weights_, 0, 0, units_ * 2), slice(x, 1, 0, units_ * 2)));
    const ValueId last_weights = slice(weights_, 0, units_ * 2, units_);
    const ValueId recurrent = node_.get<std::int64_t>("linear_before_reset") != 0
                                  ? multiply(part(both, 1), sums(hidden_, last_weights, bias_))
                                  : sums(multiply(part(both, 1), hidden_), last_weights, bias_);
    const ValueId candidate = gate(1, add(part(x, 2), recurrent));
    return add(candidate, multiply(part(both, 0), parts_.add("Sub", {hidden_, candidate})));
  }

  ValueId rounded_hidden() {
    const auto& rounding = node_.get<std::string>("hidden_rounding");
    if (rounding == "none") return hidden_;
    return rounded_to_bytes(parts_, hidden_, rounding == "symmetric");
  }

  ValueId activated(const GateFunction& function, ValueId x) {
    const std::string op(function.name);
    const auto times = [&](ValueId value, float factor) {
      return multiply(value, parts_.scalar(factor));
    };
    if (op == "Affine") return add(times(x, function.alpha), parts_.scalar(function.beta));
    if (op == "ScaledTanh")
      return times(parts_.add("Tanh", {times(x, function.beta)}), function.alpha);
    if (op == "Softsign")
      return parts_.add("Div", {x, add(parts_.add("Abs", {x}), parts_.scalar(1))});
    if (op == "ThresholdedRelu") {
      const ValueId is_low = parts_.add("LessOrEqual", {x, parts_.scalar(function.alpha)});
      return parts_.add("Where", {is_low, parts_.scalar(0), x});
    }
    Attributes parameters;
    if (function.parameters > 0) parameters["alpha"] = function.alpha;
    if (function.parameters > 1) parameters["beta"] = function.beta;
    return parts_.add(op, {x}, parameters);
  }

  ValueId gate(std::size_t function, ValueId x) {
    return activated(functions_[function], clipped(x, node_.get<float>("clip")));
  }
  ValueId clipped(ValueId x, float bound) {
    return bound == kNoClip ? x : parts_.add("Clip", {x}, {{"min", -bound}, {"max", bound}});
  }
  ValueId masked(ValueId next, ValueId previous) {
    if (node_.inputs.size() <= cell_.mask_input) return next;
    const ValueId row = slice(node_.inputs[cell_.mask_input], 0, step_, 1);
    const ValueId is_idle =
        parts_.add("Equal", {parts_.reshape(row, {batch_, 1}), parts_.scalar(0)});
    return parts_.add("Where", {is_idle, previous, next});
  }
  ValueId sums(ValueId hidden, ValueId weights, ValueId addend) {
    return parts_.add("Gemm", {hidden, weights, addend}, {{"transB", 1}});
  }
  ValueId add(ValueId a, ValueId b) { return parts_.add("Add", {a, b}); }
  ValueId multiply(ValueId a, ValueId b) { return parts_.add("Mul", {a, b}); }

  ValueId joined(const std::vector<ValueId>& values, std::int64_t axis) {
    return values.size() == 1 ? values[0] : parts_.add("Concat", values, {{"axis", axis}});
  }
  ValueId slice(ValueId x, std::size_t axis, const Dim& start, const Dim& count) {
    Dims shape = parts_.dims(x);
    if (surely_equal(shape[axis], count)) return x;
    Dims starts(shape.size());
    starts[axis] = start;
    shape[axis] = count;
    return parts_.add("Slice", {x}, {{"starts", starts}, {"shape", shape}});
  }
  /// One index of the axis, which is dropped.
  ValueId at(ValueId x, std::size_t axis, std::int64_t index) {
    Dims shape = parts_.dims(x);
    shape.erase(shape.begin() + axis);
    return parts_.reshape(slice(x, axis, index, 1), shape);
  }
  /// The present direction's part of an input.
  ValueId own(std::size_t input, std::size_t axis) {
    return at(node_.inputs[input], axis, direction_);
  }
  /// One gate's columns.
  ValueId part(ValueId x, std::int64_t index) {
    return slice(x, parts_.dims(x).size() - 1, units_ * index, units_);
  }

  Decomposer& parts_;
  const Node& node_;
  const RecurrentCell& cell_;
  std::vector<GateFunction> functions_;
  std::int64_t steps_;
  Dim batch_;
  Dim units_;
  std::int64_t directions_;

  std::int64_t direction_ = 0;
  std::int64_t step_ = 0;
  ValueId weights_ = kNoValue;
  ValueId bias_ = kNoValue;
  ValueId hidden_ = kNoValue;
  std::optional<ValueId> cell_state_;
  std::optional<ValueId> peepholes_;
};

}  // namespace

const RecurrentCell* find_recurrent_cell(const Node& node) {
  for (const RecurrentCell& cell : kRecurrentCells) {
    if (node.is(cell.op)) return &cell;
  }
  return nullptr;
}

GateFunction find_gate_function(std::string_view name) {
  constexpr GateFunction kAll[] = {{"Sigmoid"},
                                   {"Tanh"},
                                   {"Relu"},
                                   {"Softsign"},
                                   {"Softplus"},
                                   {"LeakyRelu", 1, 0.01F},
                                   {"ThresholdedRelu", 1, 1},
                                   {"Elu", 1, 1},
                                   {"Affine", 2, 1, 0},
                                   {"ScaledTanh", 2, 1, 1},
                                   {"HardSigmoid", 2, 0.2F, 0.5F}};
  const auto lower = [](unsigned char letter) { return std::tolower(letter); };
  for (const GateFunction& function : kAll) {
    if (std::ranges::equal(function.name, name, {}, lower, lower)) return function;
  }
  fail("its activation '{}' is not supported", name);
}

std::vector<GateFunction> gate_functions(const Node& recurrence) {
  const auto& alphas = recurrence.get<std::vector<float>>("activation_alpha");
  const auto& betas = recurrence.get<std::vector<float>>("activation_beta");
  const auto& names = recurrence.get<std::string>("activations");
  const std::size_t count = find_recurrent_cell(recurrence)->activation_count();
  if (std::cmp_not_equal(std::ranges::count(names, ',') + 1, count) || alphas.size() != count ||
      betas.size() != count)
    fail("it must have {} activations, each with an alpha and a beta", count);
  std::vector<GateFunction> functions;
  for (std::size_t i = 0, begin = 0; i < count; ++i) {
    const std::size_t end = names.find(',', begin);
    functions.push_back(find_gate_function(names.substr(begin, end - begin)));
    functions.back().alpha = alphas[i];
    functions.back().beta = betas[i];
    begin = end + 1;
  }
  return functions;
}

Attributes gate_attributes(const std::vector<GateFunction>& functions) {
  std::string names;
  std::vector<float> alphas;
  std::vector<float> betas;
  for (const GateFunction& function : functions) {
    names.append(names.empty() ? "" : ",").append(function.name);
    alphas.push_back(function.alpha);
    betas.push_back(function.beta);
  }
  return {{"activations", names}, {"activation_alpha", alphas}, {"activation_beta", betas}};
}

Operator describe_recurrence(const RecurrentCell& cell) {
  constexpr std::int64_t kNo = 0;
  const std::vector<float> zeros(cell.activation_count());
  Operator entry{
      .least_inputs = cell.mask_input,
      .most_inputs = cell.mask_input + 1,
      .defaults = {{"direction", std::string("forward")},
                   {"activations", std::string(cell.default_activations)},
                   {"activation_alpha", zeros},
                   {"activation_beta", zeros},
                   {"clip", kNoClip},
                   {"unrolled_steps", kNo}},
      .shape = recurrence_shape,
      .work = recurrence_work,
      .traits = Trait::kModestRange,
      .decomposition = [](Decomposer& parts,
                          const Node& node) { return Unroller(parts, node).run(); },
      .can_decompose =
          [](const Node& node) { return node.get<std::int64_t>("unrolled_steps") != 0; }};
  if (cell.name == "GRU") entry.defaults["linear_before_reset"] = kNo;
  if (cell.name == "LSTM") {
    entry.most_inputs = kPeepholes + 1;
    entry.defaults.insert(
        {{"input_forget", kNo}, {"cell_clip", kNoClip}, {"hidden_rounding", std::string("none")}});
    entry.further_outputs = last_cell_state;
  }
  return entry;
}

}  // namespace tandem::graph
