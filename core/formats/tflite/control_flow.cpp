#include "formats/tflite/control_flow.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "formats/control_flow.hpp"
#include "formats/layer_writer.hpp"
#include "formats/tflite/build.hpp"
#include "formats/tflite/stages.hpp"

namespace tandem::tflite {
namespace {

bool controls_flow(const Operator& op) {
  return !op.is_custom && (op.name == "IF" || op.name == "WHILE");
}

std::vector<DataType> types_of(const Model& model, std::span<const TensorId> ids) {
  std::vector<DataType> types;
  for (const TensorId id : ids) {
    if (id == kNoTensor) fail("it leaves out an input");
    types.push_back(model.tensors[id].type);
  }
  return types;
}

void check_call(const Model& caller, const Operator& op) {
  if (op.bodies.size() != 2 || op.inputs.empty()) fail("it needs inputs and two subgraphs");
  const bool loops = op.name == "WHILE";
  std::vector<DataType> given = types_of(caller, op.inputs);
  if (!loops) given.erase(given.begin());
  const std::vector<DataType> results = types_of(caller, op.outputs);
  if (loops && results != given) fail("its outputs must have the types of its inputs");
  for (std::size_t i = 0; i < 2; ++i) {
    const Model& body = *op.bodies[i];
    if (types_of(body, body.inputs) != given ||
        types_of(body, body.outputs) != (loops && i == 0 ? std::vector{DataType::kBool} : results))
      fail("the inputs and outputs of its subgraphs do not fit its own");
  }
}

void bind_weights(Model& caller, Operator& op, std::vector<Model>& bodies) {
  const bool loops = op.name == "WHILE";
  const std::size_t first = loops ? 0 : 1;
  for (std::size_t i = bodies[0].inputs.size(); i-- > 0;) {
    const auto weight = caller.tensors[op.inputs[first + i]].constant;
    const auto bind = [&](Model& model, std::vector<TensorId>& ports) {
      TensorRecord& record = model.tensors[ports[i]];
      record.constant = weight;
      record.shape = record.signature = weight->shape();
      ports.erase(ports.begin() + i);
    };
    if (!weight || caller.tensors[op.inputs[first + i]].is_variable) continue;
    if (loops) {
      if (bodies[1].outputs[i] != bodies[1].inputs[i] || op.outputs.size() == 1) continue;
      bodies[1].outputs.erase(bodies[1].outputs.begin() + i);
      bind(caller, op.outputs);
    }
    for (Model& body : bodies) bind(body, body.inputs);
    op.inputs.erase(op.inputs.begin() + first + i);
  }
}

class BodyBinder {
 public:
  void bind(Model& model) {
    // Subgraphs that call one subgraph twice would otherwise multiply without end.
    graph::check_layer_count(copied_ += 1 + model.operators.size() + model.tensors.size() / 4);
    if (std::ranges::any_of(model.operators, &std::vector<TensorId>::empty, &Operator::outputs))
      fail("it has an operator without outputs");
    const std::vector<std::string> names = layer_names(model);
    for (std::size_t i = 0; i < names.size(); ++i) {
      // A layer is named after its first result.
      if (std::string name = taken_.claim(names[i]); name != names[i])
        model.tensors[model.operators[i].outputs[0]].name = std::move(name);
    }
    for (std::size_t i = 0; i < names.size(); ++i) {
      Operator& op = model.operators[i];
      if (!controls_flow(op)) continue;
      in_context(fmt::format("layer '{}' ({})", names[i], op.name), [&] { check_call(model, op); });
      std::vector<Model> bodies{*op.bodies[0], *op.bodies[1]};
      bind_weights(model, op, bodies);
      for (std::size_t body = 0; body < bodies.size(); ++body) {
        bind(bodies[body]);
        op.bodies[body] = std::make_shared<const Model>(std::move(bodies[body]));
      }
    }
  }

 private:
  UniqueNames taken_;
  std::size_t copied_ = 0;
};

template <graph::HostLayer (*kMake)(graph::Procedure, graph::Procedure)>
graph::HostLayer make_caller(const HostSite& site) {
  return kMake(site.cut_body(*site.op.bodies[0]), site.cut_body(*site.op.bodies[1]));
}

}  // namespace

void bind_bodies(Model& model) {
  if (std::ranges::any_of(model.operators, controls_flow)) BodyBinder().bind(model);
}

void for_each_subgraph(const Model& model, const std::function<void(const Model&)>& visit) {
  visit(model);
  for (const Operator& op : model.operators) {
    if (!controls_flow(op)) continue;
    for (const auto& body : op.bodies) for_each_subgraph(*body, visit);
  }
}

void add_control_operators(HostOperators& table) {
  table["IF"] = make_caller<branch_layer>;
  table["WHILE"] = make_caller<while_layer>;
}

}  // namespace tandem::tflite
