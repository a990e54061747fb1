// Edge cases of the recurrences of LSTM, GRU and RNN layers.
#include <utility>

#include "check_plugin/cases/adder.hpp"
#include "graph/decomposition.hpp"
#include "graph/recurrent_operators.hpp"

namespace tandem::check {
namespace {

struct SequenceSizes {
  std::int64_t steps;
  std::int64_t batch;
  std::int64_t units;
  std::size_t optional_inputs = 0;
};

Case& add_recurrence(Cases& cases, const graph::RecurrentCell& cell, const std::string& name,
                     const SequenceSizes& sizes, const Attributes& attributes = {}) {
  const auto [steps, batch, units, optional_inputs] = sizes;
  const auto direction = attributes.find("direction");
  const std::int64_t directions =
      direction != attributes.end() && std::get<std::string>(direction->second) != "reverse" ? 2
                                                                                             : 1;
  const float bound = units > 50 ? 0.1F : 0.3F;
  const CaseInput state = in({batch, directions, units});
  std::vector operands{in({steps, batch, directions, cell.gates * units}, {-2, 2}),
                       fixed({directions, cell.gates * units, units}, {-bound, bound}), state,
                       cell.name == "GRU" ? fixed({directions, units}) : state};
  operands.resize(cell.mask_input);
  operands.insert(operands.end(),
                  {in({steps, batch}, one_of({0, 1, 1})), fixed({directions, 3 * units})});
  operands.resize(cell.mask_input + optional_inputs);
  Case& c = Adder{cases, cell.op, Accuracy::kSummed}(name, operands, attributes);
  return cell.name == "LSTM" ? c.output(c.graph.nodes[0].outputs[1]) : c;
}

Attributes with_functions(std::initializer_list<std::string_view> names) {
  std::vector<graph::GateFunction> functions;
  for (const std::string_view name : names) {
    functions.push_back({name, 0, 0.4F, 0.7F});
  }
  return graph::gate_attributes(functions);
}

}  // namespace

void add_recurrent_cases(Cases& cases) {
  const auto& [lstm, gru, rnn] = graph::kRecurrentCells;
  const Attributes both{{"direction", std::string("bidirectional")}};
  const std::size_t first = cases.size();
  add_recurrence(
      cases, lstm, "peepholes", {2, 3, 5, 2},
      {{"direction", std::string("bidirectional")}, {"clip", 1.5F}, {"cell_clip", 0.7F}});
  Attributes coupled = with_functions({"HardSigmoid", "ScaledTanh", "Softsign"});
  coupled["input_forget"] = 1;
  add_recurrence(cases, lstm, "coupled", {2, 2, 7}, coupled);
  // In a second step, a last bit of difference could round the other way.
  for (const std::string rounding : {"symmetric", "asymmetric"})
    add_recurrence(cases, lstm, rounding, {1, 3, 21}, {{"hidden_rounding", rounding}});
  add_recurrence(cases, gru, "masked", {2, 3, 5, 1}, with_functions({"Softplus", "Affine"}));
  add_recurrence(cases, gru, "linear", {2, 2, 19},
                 {{"direction", std::string("reverse")}, {"linear_before_reset", 1}});
  add_recurrence(cases, rnn, "thresholded", {2, 2, 5, 1}, with_functions({"ThresholdedRelu"}));
  for (std::size_t i = first, end = cases.size(); i < end; ++i) {
    Case& c = cases.emplace_back(cases[i]);
    c.name = "decomposed-" + std::exchange(c.group, kGraphs) + "-" + c.name;
    graph::decompose_all(c.graph);
  }

  for (const graph::RecurrentCell& cell : graph::kRecurrentCells) {
    add_recurrence(cases, cell, "plain", {5, 2, 20}).thorough = true;
    add_recurrence(cases, cell, "bidirectional", {3, 1, 83}, both);
    add_recurrence(cases, cell, "many-sequences", {2, 101, 3, 1});
  }
  // Threads share each step of these.
  add_recurrence(cases, lstm, "wide", {3, 2, 210});
  add_recurrence(cases, gru, "wide", {3, 1, 230, 1});
  add_recurrence(cases, lstm, "long", {70, 1, 4});
  for (const char* function : {"Relu", "LeakyRelu", "Elu"})
    add_recurrence(cases, rnn, function, {2, 1, 17}, with_functions({function}));
}

}  // namespace tandem::check
