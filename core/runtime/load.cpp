// A Network from and to a file. The formats are told apart by content.
#include <tandem/network.hpp>

#include "base/fail.hpp"
#include "formats/onnx/export.hpp"
#include "formats/onnx/import.hpp"
#include "formats/tflite/import.hpp"
#include "runtime/dimensions.hpp"
#include "runtime/internals.hpp"

namespace tandem {

std::vector<std::string> Network::input_names(const std::filesystem::path& file,
                                              const LoadOptions& options) {
  const Cut cut{options.inputs, options.outputs};
  if (!tflite::is_model(file)) return onnx::input_names(file, cut);
  std::vector<std::string> names;
  for (const TensorInfo& input : tflite::open(file, cut, options.signature).inputs)
    names.push_back(input.name);
  return names;
}

Network Network::load(const std::filesystem::path& file, const InputShapes& shapes) {
  return load(file, shapes, {});
}

Network Network::load(const std::filesystem::path& file, const InputShapes& shapes,
                      const LoadOptions& options) {
  const Cut cut{options.inputs, options.outputs};
  if (!options.signature.empty() && !tflite::is_model(file))
    fail("{}: only a TFLite file has signatures", file.string());
  graph::Source source = tflite::is_model(file) ? tflite::open(file, cut, options.signature)
                                                : onnx::open(file, shapes, cut);
  in_context(file.string(), [&] {
    limit_dimensions(source, options.dimensions);
    check_shapes(source, shapes);
  });
  return Internals::network(std::move(source), shapes);
}

void Network::save(const std::filesystem::path& onnx_file) const {
  onnx::save(Internals::graph(*this), onnx_file);
}

}  // namespace tandem
