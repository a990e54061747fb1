// Tensors of any type from lists of numbers, and running a few ONNX nodes on them.
#pragma once

#include <algorithm>
#include <map>
#include <optional>

#include "formats/models.hpp"

namespace tandem::test {

/// A list, unless a shape is given.
template <class T>
Tensor tensor_of(const std::vector<T>& values, const std::optional<Shape>& shape = {}) {
  Tensor tensor(data_type_of<T>(), shape.value_or(Shape{std::ssize(values)}));
  std::ranges::copy(values, tensor.values<T>().begin());
  return tensor;
}

template <class T>
Tensor scalar_of(T value) {
  return tensor_of<T>({value}, Shape());
}

template <class T>
std::vector<T> values_of(const Tensor& tensor) {
  return {tensor.values<T>().begin(), tensor.values<T>().end()};
}

/// From "x" to "y" in opset 19. What the device declines runs on `reference`.
inline Tensor run_nodes(const std::string& device, const Tensor& x, std::vector<onnx::Node> nodes,
                        const std::map<std::string, Tensor>& weights = {}) {
  OnnxFile file(19, x.shape(), std::move(nodes));
  file.model.opsets["com.microsoft"] = 1;
  file.model.inputs[0].type = x.type();
  for (const auto& [name, content] : weights) file.weight(name, content);
  std::vector devices{device};
  if (device != "reference") devices.emplace_back("reference");
  return run(file.load(), on_devices(devices), {x}).at(0);
}

}  // namespace tandem::test
