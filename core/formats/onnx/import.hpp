// From an ONNX model to the graph: what is done once for a file, and once for each set of shapes.
#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <tandem/network.hpp>

#include "formats/cut.hpp"
#include "formats/onnx/model.hpp"
#include "graph/source.hpp"

namespace tandem::onnx {

/// `shapes` gives a rank to the inputs that the file leaves without one.
graph::Source open(const std::filesystem::path& file, const InputShapes& shapes,
                   const Cut& cut = {});
/// Works where `open` would need shapes.
std::vector<std::string> input_names(const std::filesystem::path& file, const Cut& cut);

/// An input or output that the file does not declare has only its name.
Model cut_model(Model model, const Cut& cut);

/// Replaces each call of one of the model's own functions by that function's nodes.
void inline_functions(Model& model);

/// The model's nodes have unique names and known operators, and each follows those that it reads.
/// In a stage, an output without a type keeps the one that it has in the file, even a 16-bit float.
graph::Graph build_graph(const Model& model, const std::vector<graph::GivenInput>& inputs,
                         bool is_a_stage = false);

/// "<batch>x3x?x?"
std::string shape_text(const std::vector<Dimension>& shape);

/// The sizes of the dimensions that a file names.
class NamedSizes {
 public:
  /// Keeps the first size that it learns for a name.
  void learn(const ValueInfo& value, const graph::Dims& shape);
  /// With graph::kOpen where a size is not known.
  graph::Dims resolve(const std::vector<Dimension>& dimensions) const;

 private:
  std::map<std::string, graph::Dim> sizes_;
};

/// The outputs and inner values whose type and shape the file gives, by name.
using Declarations = std::map<std::string_view, const ValueInfo*>;
Declarations find_declarations(const Model& model);

}  // namespace tandem::onnx
