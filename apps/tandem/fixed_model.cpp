#include "fixed_model.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "formats/npy_constant.hpp"
#include "runtime/internals.hpp"
#include "tensor_files.hpp"

namespace tandem::app {
namespace {

void close_batch(Shape& shape) {
  if (!shape.empty() && shape[0] == graph::kOpen) shape[0] = 1;
}

void add_array_shapes(ModelRequest& request, const std::vector<std::string>& files) {
  if (std::ranges::none_of(files, is_array)) return;
  const std::vector<std::string> names = model_input_names(request);
  for (std::size_t index = 0; index < std::min(files.size(), names.size()); ++index) {
    if (!is_array(files[index])) continue;
    const Shape shape = io::npy_constant(files[index]).shape();
    Shape& given = request.shapes.try_emplace(names[index], shape).first->second;
    if (!graph::fits(shape, given)) {
      fail("{} has the shape {}, but --shape gives input '{}' the shape {}", files[index],
           to_string(shape), names[index], to_string(given));
    }
    given = shape;
  }
}

Network build_for_files(const graph::Source& source, const InputShapes& shapes,
                        const std::vector<std::string>& files) {
  std::vector<graph::GivenInput> given;
  for (std::size_t index = 0; index < source.inputs.size(); ++index) {
    TensorInfo input = source.inputs[index];
    if (shapes.contains(input.name)) input.shape = shapes.at(input.name);
    close_batch(input.shape);
    given.push_back({input.shape});
    if (source.decides_a_shape[index]) {
      if (files.empty() || !is_array(files[index])) {
        fail(
            "the value of input '{}' decides a shape, so it needs a .npy file; run, plan, bench "
            "and "
            "verify take a file for each input",
            input.name);
      }
      given.back().value = read_array(files[index], input);
    } else if (std::ranges::count(input.shape, graph::kOpen) != 0) {
      fail("the model has open dimensions; give them with --shape: {}={}", input.name,
           to_string(input.shape));
    }
  }
  return Internals::network(source.build(given));
}

}  // namespace

ModelSource open_fixed_model(ModelRequest request, const std::vector<std::string>& files) {
  add_array_shapes(request, files);
  for (auto& [name, shape] : request.shapes) close_batch(shape);
  ModelSource model = open_model(request);
  if (!files.empty()) require_file_for_each(model.network.inputs(), files);
  if (Internals::is_open(model.network))
    model.network = build_for_files(*Internals::source(model.network), request.shapes, files);
  return model;
}

}  // namespace tandem::app
