// The part of a TFLite model between named tensors.
#include <algorithm>

#include "base/fail.hpp"
#include "formats/tflite/import.hpp"
#include "formats/tflite/rewrites.hpp"
#include "formats/tflite/tensor_names.hpp"

namespace tandem::tflite {

void cut_model(Model& model, const Cut& cut) {
  if (cut.empty()) return;
  const TensorNames tensors(model);
  Wiring wiring{{tensors.names(model.inputs), tensors.names(model.outputs)}};
  for (TensorId id = 0; id < std::ssize(model.tensors); ++id) {
    // A cut would drop the assignments, which no output needs.
    if (model.tensors[id].is_resource) fail("a model with resource variables cannot be cut");
    if (model.tensors[id].constant || model.tensors[id].is_variable)
      wiring.constants.push_back(tensors.names({id})[0]);
  }
  for (const Operator& op : model.operators)
    wiring.layers.push_back({tensors.names(op.inputs), tensors.names(op.outputs)});
  const Remainder rest = what_remains(wiring, cut);

  model.inputs = tensors.ids(rest.ports.inputs);
  model.outputs = tensors.ids(rest.ports.outputs);
  for (const TensorId id : model.inputs) model.tensors[id].constant.reset();
  std::vector<Operator> kept;
  for (std::size_t i = 0; i < model.operators.size(); ++i) {
    if (!rest.keeps_layer[i]) continue;
    // A layer stays for the sake of its other results, and must not write over the input.
    for (TensorId& result : model.operators[i].outputs) {
      if (std::ranges::count(model.inputs, result) == 0) continue;
      result = add_tensor(model, model.tensors[result]);
    }
    kept.push_back(std::move(model.operators[i]));
  }
  model.operators = std::move(kept);
}

}  // namespace tandem::tflite
