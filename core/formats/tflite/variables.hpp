// Turns the tensors that a file keeps between runs into ordinary ones, which are written once.
#pragma once

#include <functional>
#include <vector>

#include "formats/tflite/model.hpp"

namespace tandem::tflite {

/// The tensors that hold a variable before and after a run.
struct VariableEnds {
  TensorId first;
  TensorId last;
};

/// Computes the outputs of a subgraph that has no inputs.
using Evaluator = std::function<std::vector<graph::Constant>(const Model&)>;

/// Afterwards each variable starts as a constant, so the model is that of a first run. A recurrent
/// operator gives its new states as further outputs.
std::vector<VariableEnds> unfold_variables(Model& model, const Evaluator& evaluate);
/// The model of any run, in which the variables follow the inputs and the outputs.
Model with_variable_ports(Model model, const std::vector<VariableEnds>& variables);

/// The operands in which a recurrent operator keeps its states. Empty for any other.
std::vector<std::size_t> state_operands(const Operator& op);

}  // namespace tandem::tflite
