// Cutting a model at named tensors, before anything asks whether its operators are supported.
#pragma once

#include <string>
#include <vector>

namespace tandem {

/// The names of the tensors. An empty list keeps the file's own.
struct Cut {
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;

  bool empty() const { return inputs.empty() && outputs.empty(); }
};

/// A model's structure by the names of its tensors. An empty name is a tensor left out.
struct Wiring {
  struct Layer {
    std::vector<std::string> reads;
    std::vector<std::string> writes;
  };

  Cut ports;
  std::vector<std::string> constants;
  std::vector<Layer> layers;
};

struct Remainder {
  Cut ports;
  std::vector<bool> keeps_layer;
};

/// Throws if a name is unknown or repeated, or if no output needs one of the named inputs.
Remainder what_remains(const Wiring& model, const Cut& cut);

}  // namespace tandem
