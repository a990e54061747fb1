// A Network from and to a file. The formats are told apart by content.
#include <tandem/network.hpp>

#include "formats/input_names.hpp"
#include "formats/onnx/export.hpp"
#include "formats/onnx/import.hpp"
#include "formats/tflite/import.hpp"
#include "runtime/internals.hpp"

namespace tandem {

std::vector<std::string> input_names(const std::filesystem::path& file) {
  std::vector<std::string> names;
  if (tflite::is_model(file))
    for (const TensorInfo& input : tflite::open(file).inputs) names.push_back(input.name);
  else
    for (const onnx::ValueInfo& input : onnx::read_model(file).inputs) names.push_back(input.name);
  return names;
}

Network Network::load(const std::filesystem::path& file, const InputShapes& shapes) {
  if (tflite::is_model(file)) return Internals::network(tflite::open(file), shapes);
  onnx::Opened opened = onnx::open(file, shapes);
  return Internals::network(std::move(opened.source), opened.shapes);
}

void Network::save(const std::filesystem::path& onnx_file) const {
  onnx::save(Internals::graph(*this), onnx_file);
}

}  // namespace tandem
