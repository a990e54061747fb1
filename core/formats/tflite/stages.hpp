// A TFLite subgraph that no one graph can hold, and the operators that the host runs in it.
#pragma once

#include <map>

#include "formats/staging.hpp"
#include "formats/tflite/model.hpp"

namespace tandem::tflite {

/// An operator that the host is to run. Its quantised tensors arrive as their integers.
struct HostSite {
  /// Throws unless the operator has all of so many inputs, and so many outputs.
  void expect(std::size_t inputs, std::size_t outputs) const;
  const TensorRecord& input(std::size_t index) const { return model.tensors[op.inputs[index]]; }
  const TensorRecord& output(std::size_t index) const { return model.tensors[op.outputs[index]]; }

  const Model& model;
  const Operator& op;
  const std::function<graph::Procedure(const Model&)> cut_body;
};

/// By the operator's name in the format.
using HostOperators = std::map<std::string_view, graph::HostLayer (*)(const HostSite&)>;
void add_control_operators(HostOperators& table);
void add_detection_operators(HostOperators& table);
void add_selection_operators(HostOperators& table);

bool is_run_by_the_host(const Operator& op);
bool needs_stages(const Model& model);
/// The errors of the stages' graphs begin with `context`.
graph::Procedure cut_into_stages(const Model& model, const std::string& context,
                                 const graph::Offer& offer = {});

/// Files record no shapes for the results of TFLite_Detection_PostProcess. This adds them.
void declare_detections(Model& model);

}  // namespace tandem::tflite
