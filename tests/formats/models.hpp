// Writing small ONNX files for the tests.
#pragma once

#include <string>
#include <tandem/tandem.hpp>
#include <vector>

#include "formats/onnx/model.hpp"
#include "support/networks.hpp"
#include "support/paths.hpp"

namespace tandem::test {

inline onnx::ValueInfo float_value(const std::string& name, const Shape& shape) {
  return onnx::describe({name, DataType::kFloat32, shape});
}

/// A model from the input "x" to the output "y".
class OnnxFile {
 public:
  OnnxFile(std::int64_t opset, const Shape& input, std::vector<onnx::Node> nodes)
      : model{.opsets = {{"", opset}},
              .inputs = {float_value("x", input)},
              .outputs = {{.name = "y"}},
              .nodes = std::move(nodes)} {}

  OnnxFile& weight(const std::string& name, const Tensor& content) {
    model.initializers.push_back({name, graph::Constant(content)});
    return *this;
  }

  std::filesystem::path write() const {
    onnx::write_model(model, folder / "model.onnx");
    return folder / "model.onnx";
  }

  Network load(const InputShapes& shapes = {}) const { return Network::load(write(), shapes); }

  Tensor run(const Tensor& input, const std::string& device = "reference") const {
    return test::run(load(), on_devices({device}), {input}).at(0);
  }

  onnx::Model model;
  TemporaryFolder folder;
};

inline graph::Attribute integer(std::int64_t value) { return value; }
inline graph::Attribute integers(const graph::Ints& values) { return values; }
inline graph::Attribute text(const std::string& value) { return value; }

}  // namespace tandem::test
