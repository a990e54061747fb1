// Changes to a subgraph as it is read, which leave the lowerings only plain tensors to deal with.
#pragma once

#include <map>

#include "formats/tflite/model.hpp"

namespace tandem::tflite {

/// An operator that the format lacks: each output is the input at the same place.
constexpr const char* kCopy = "copy";

/// Gives the id of the added tensor.
TensorId add_tensor(Model& model, TensorRecord record);

/// Copies operators from one subgraph to another, with each tensor that they use.
class TensorCopier {
 public:
  TensorCopier(const Model& from, Model& to) : from_(from), to_(to) {}

  /// For a tensor that the other subgraph has already.
  void identify(TensorId id, TensorId copy) { copies_[id] = copy; }
  TensorId copy_of(TensorId id);
  void append(Operator op);

 private:
  const Model& from_;
  Model& to_;
  std::map<TensorId, TensorId> copies_{{kNoTensor, kNoTensor}};
};

/// Replaces each STABLEHLO_COMPOSITE by the operators of its decomposition.
void inline_composites(Model& model);

/// Replaces each complex tensor by two of floats. An operator that makes or takes apart complex
/// numbers gets both, and one that treats the parts alike is repeated.
void split_complex_tensors(Model& model);

}  // namespace tandem::tflite
