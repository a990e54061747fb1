#include "formats/tflite/variables.hpp"

#include <algorithm>
#include <map>
#include <utility>

#include "base/fail.hpp"
#include "formats/tflite/layer.hpp"

namespace tandem::tflite {
namespace {

/// The names of the resource variables that a subgraph's handles stand for.
class Handles {
 public:
  /// False unless the operator makes a handle.
  bool learn(const Operator& op) {
    if (op.is_custom || op.name != "VAR_HANDLE" || op.outputs.empty()) return false;
    const Options& options = op.options;
    names_[op.outputs[0]] = options.container.empty()
                                ? options.shared_name
                                : options.container + "/" + options.shared_name;
    return true;
  }

  const std::string& name_for(const Operator& op) const {
    const std::size_t operands = op.name == "ASSIGN_VARIABLE" ? 2 : 1;
    if (op.inputs.size() != operands || op.outputs.size() != 2 - operands ||
        !names_.contains(op.inputs[0]) || op.inputs.back() == kNoTensor)
      fail("its {} lacks the handle of a variable, or a value", op.name);
    return names_.at(op.inputs[0]);
  }

 private:
  std::map<TensorId, std::string> names_;
};

graph::Constant filled_with(std::int64_t number, DataType type, const Shape& shape) {
  const Tensor element = constant_of(Ints{number}, {}).converted(type).read();
  return graph::Constant::derived(
      type, shape, fmt::format("{} {} {}", number, to_string(type), to_string(shape)),
      [element](std::span<std::byte> bytes) {
        for (auto next = bytes.begin(); next != bytes.end();)
          next = std::ranges::copy(element.bytes(), next).out;
      });
}

/// The constant that stands for real zeros.
graph::Constant zeros_like(const TensorRecord& record) {
  return filled_with(record.scales ? std::get<Ints>(record.scales->at("zero"))[0] : 0, record.type,
                     record.shape);
}

class Unfolder {
 public:
  Unfolder(Model& model, const Evaluator& evaluate) : model_(model), evaluate_(evaluate) {}

  std::vector<VariableEnds> run() && {
    for (Operator& op : std::exchange(model_.operators, {})) {
      const auto is = [&](std::string_view name) { return !op.is_custom && op.name == name; };
      if (handles_.learn(op)) continue;
      if (is("CALL_ONCE")) {
        if (op.bodies.empty()) fail("its CALL_ONCE names no subgraph");
        initialise(*op.bodies[0]);
        continue;
      }
      if (is("READ_VARIABLE")) read(op);
      if (is("ASSIGN_VARIABLE")) assign(op);
      for (const std::size_t operand : state_operands(op)) add_state(op, operand);
      model_.operators.push_back(std::move(op));
    }
    for (const auto& [name, resource] : resources_) {
      if (resource.is_read_first && resource.ends.first != resource.ends.last)
        variables_.push_back(resource.ends);
    }
    return std::move(variables_);
  }

 private:
  struct Resource {
    VariableEnds ends;
    bool is_read_first = false;  ///< Otherwise no run sees what the one before it left.
  };

  TensorId add_tensor(std::string name, DataType type, const Shape& shape,
                      std::optional<graph::Constant> content = {}) {
    model_.tensors.push_back({std::move(name), type, shape, shape, std::move(content)});
    return static_cast<TensorId>(model_.tensors.size() - 1);
  }

  Resource& start(const std::string& name, const graph::Constant& content) {
    const TensorId id = add_tensor(name, content.type(), content.shape(), content);
    return resources_[name] = {{id, id}};
  }

  void initialise(Model body) {
    if (!model_.operators.empty() && !resources_.empty())
      fail("its CALL_ONCE comes after a use of a variable, which is not supported");
    Handles handles;
    std::vector<std::string> names;
    body.outputs.clear();
    for (Operator& op : std::exchange(body.operators, {})) {
      if (handles.learn(op)) continue;
      if (op.name == "ASSIGN_VARIABLE") {
        names.push_back(handles.name_for(op));
        body.outputs.push_back(op.inputs[1]);
      } else {
        body.operators.push_back(std::move(op));
      }
    }
    const auto contents = in_context("CALL_ONCE", [&] { return evaluate_(body); });
    for (std::size_t i = 0; i < names.size(); ++i) start(names[i], contents[i]);
  }

  void read(Operator& op) {
    const std::string& name = handles_.name_for(op);
    Resource& resource = resources_.contains(name)
                             ? resources_[name]
                             : start(name, zeros_like(model_.tensors[op.outputs[0]]));
    resource.is_read_first |= resource.ends.first == resource.ends.last;
    op.inputs = {resource.ends.last};
  }

  /// The second operand becomes the variable's first tensor, whose shape it must keep.
  void assign(Operator& op) {
    const std::string& name = handles_.name_for(op);
    const TensorRecord value = model_.tensors[op.inputs[1]];
    Resource& resource =
        resources_.contains(name) ? resources_[name] : start(name, zeros_like(value));
    op.inputs = {op.inputs[1], resource.is_read_first ? resource.ends.first : kNoTensor};
    const TensorRecord first = model_.tensors[resource.ends.first];
    resource.ends.last = add_tensor(name + "/assigned", first.type, first.shape);
    op.outputs = {resource.ends.last};
  }

  /// Any other use of the tensor still finds a variable, and is refused.
  void add_state(Operator& op, std::size_t operand) {
    if (operand >= op.inputs.size() || op.inputs[operand] == kNoTensor || op.outputs.empty())
      fail("its {} lacks an output, or the state that is input {}", op.name, operand);
    const TensorId id = op.inputs[operand];
    TensorRecord record = model_.tensors[id];
    if (!record.is_variable)
      fail("tensor '{}' is the state of a {}, but is not a variable", record.name, op.name);
    if (!claimed_.insert(id).second)
      fail("tensor '{}' is the state of two layers, which is not supported", record.name);
    record.is_variable = false;
    record.signature = record.shape;
    // The filter's sums are made in floats, which hold its integers exactly.
    if (op.name == "SVDF") record.type = DataType::kFloat32;
    const auto first = static_cast<TensorId>(model_.tensors.size());
    model_.tensors.push_back(record);
    model_.tensors.back().constant = zeros_like(record);
    record.name += "/next";
    model_.tensors.push_back(record);
    op.inputs[operand] = first;
    op.outputs.push_back(first + 1);
    variables_.push_back({first, first + 1});
  }

  Model& model_;
  const Evaluator& evaluate_;
  Handles handles_;
  std::map<std::string, Resource> resources_;
  std::set<TensorId> claimed_;
  std::vector<VariableEnds> variables_;
};

}  // namespace

std::vector<VariableEnds> unfold_variables(Model& model, const Evaluator& evaluate) {
  return Unfolder(model, evaluate).run();
}

Model with_variable_ports(Model model, const std::vector<VariableEnds>& variables) {
  for (const auto [first, last] : variables) {
    model.tensors[first].constant.reset();
    // Shapes are given by name, and a file's names may repeat or be empty.
    model.tensors[first].name += fmt::format(" #{}", first);
    model.inputs.push_back(first);
    model.outputs.push_back(last);
  }
  return model;
}

std::vector<std::size_t> state_operands(const Operator& op) {
  static const std::map<std::string_view, std::vector<std::size_t>> kOperands{
      {"BIDIRECTIONAL_SEQUENCE_LSTM", {35, 36, 37, 38}},
      {"BIDIRECTIONAL_SEQUENCE_RNN", {4, 8}},
      {"LSTM", {18, 19}},
      {"RNN", {4}},
      {"SVDF", {4}},
      {"UNIDIRECTIONAL_SEQUENCE_LSTM", {18, 19}},
      {"UNIDIRECTIONAL_SEQUENCE_RNN", {4}}};
  const auto found = kOperands.find(op.name);
  if (op.is_custom || op.options.basic_kernel || found == kOperands.end()) return {};
  return found->second;
}

void add_variable_lowerings(Lowerings& table) {
  table["READ_VARIABLE"] = [](TfliteLayer& layer) {
    layer.set_stored_output(layer.stored_input());
  };
  table["ASSIGN_VARIABLE"] = [](TfliteLayer& layer) {
    const Placed value = layer.stored_input();
    if (layer.has_input(1) && value.shape != layer.stored_input(1).shape) {
      layer.refuse(
          fmt::format("it changes a variable's shape from {} to {}, which is not supported",
                      to_string(layer.stored_input(1).shape), to_string(value.shape)));
    }
    layer.set_stored_output(value);
  };
}

}  // namespace tandem::tflite
