#include "formats/tflite/rewrites.hpp"

#include <algorithm>
#include <array>
#include <map>
#include <set>

#include "base/fail.hpp"

namespace tandem::tflite {
namespace {

void append_decomposition(Model& model, const Operator& call) {
  const Model& body = *call.bodies[0];
  if (body.inputs.size() != call.inputs.size() || body.outputs.size() != call.outputs.size())
    fail("a STABLEHLO_COMPOSITE and its decomposition differ in their inputs or outputs");
  TensorCopier copier(body, model);
  for (std::size_t i = 0; i < body.inputs.size(); ++i)
    copier.identify(body.inputs[i], call.inputs[i]);
  for (const Operator& op : body.operators) copier.append(op);
  Operator results{.name = kCopy, .outputs = call.outputs};
  for (const TensorId id : body.outputs) results.inputs.push_back(copier.copy_of(id));
  model.operators.push_back(std::move(results));
  graph::check_layer_count(model.operators.size());
}

class ComplexSplitter {
 public:
  explicit ComplexSplitter(Model& model) : model_(model) {}

  void add(Operator op) {
    static const std::set<std::string_view> kAlike{
        "ADD",     "CONCATENATION", "EXPAND_DIMS", "GATHER",  "PACK",    "PAD",
        "RESHAPE", "SLICE",         "SPLIT",       "SPLIT_V", "SQUEEZE", "STRIDED_SLICE",
        "SUB",     "TRANSPOSE",     "UNPACK",      kCopy};
    const auto is_complex = [&](TensorId id) {
      return id != kNoTensor && model_.tensors[id].is_complex;
    };
    const bool reads_parts = !op.inputs.empty() && parts_.contains(op.inputs[0]);
    if (op.name == "RFFT2D" && op.outputs.size() == 1 && is_complex(op.outputs[0])) {
      const auto [real, imaginary] = split(op.outputs[0]);
      op.outputs = {real, imaginary};
    } else if (reads_parts && (op.name == "COMPLEX_ABS" || op.name == "REAL" || op.name == "IMAG" ||
                               op.name == "SHAPE")) {
      const auto [real, imaginary] = parts_.at(op.inputs[0]);
      op.inputs = {real, imaginary};
    } else if (kAlike.contains(op.name) && std::ranges::all_of(op.outputs, is_complex)) {
      for (const TensorId id : op.outputs) split(id);
      model_.operators.push_back(on_part(op, 0));
      op = on_part(std::move(op), 1);
    }
    model_.operators.push_back(std::move(op));
  }

 private:
  std::array<TensorId, 2> split(TensorId id) {
    const auto part = [&](const char* suffix) {
      const TensorRecord& whole = model_.tensors[id];
      return add_tensor(
          model_,
          {.name = whole.name + suffix, .shape = whole.shape, .signature = whole.signature});
    };
    return parts_[id] = {part("/real"), part("/imaginary")};
  }

  Operator on_part(Operator op, std::size_t part) const {
    for (auto* ids : {&op.inputs, &op.outputs}) {
      for (TensorId& id : *ids)
        if (parts_.contains(id)) id = parts_.at(id)[part];
    }
    return op;
  }

  Model& model_;
  std::map<TensorId, std::array<TensorId, 2>> parts_;
};

}  // namespace

TensorId add_tensor(Model& model, TensorRecord record) {
  model.tensors.push_back(std::move(record));
  return static_cast<TensorId>(model.tensors.size() - 1);
}

TensorId TensorCopier::copy_of(TensorId id) {
  if (!copies_.contains(id)) identify(id, add_tensor(to_, from_.tensors[id]));
  return copies_.at(id);
}

void TensorCopier::append(Operator op) {
  for (auto* ids : {&op.inputs, &op.outputs, &op.intermediates})
    for (TensorId& id : *ids) id = copy_of(id);
  to_.operators.push_back(std::move(op));
}

void inline_composites(Model& model) {
  for (Operator& op : std::exchange(model.operators, {})) {
    if (op.name == "STABLEHLO_COMPOSITE" && op.bodies.size() == 1) {
      append_decomposition(model, op);
    } else {
      model.operators.push_back(std::move(op));
    }
  }
}

void split_complex_tensors(Model& model) {
  if (std::ranges::none_of(model.tensors, &TensorRecord::is_complex)) return;
  ComplexSplitter splitter(model);
  for (Operator& op : std::exchange(model.operators, {})) splitter.add(std::move(op));
}

}  // namespace tandem::tflite
