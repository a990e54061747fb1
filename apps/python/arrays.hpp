// From Python's arrays to tensors, and back.
#pragma once

#include <pybind11/pybind11.h>

#include <tandem/tensor.hpp>
#include <vector>

#include "native_calls.hpp"

namespace tandem::app {

/// NumPy has no bfloat16, so Python sees float32 in its place.
inline DataType python_type(DataType type) {
  return type == DataType::kBfloat16 ? DataType::kFloat32 : type;
}

inline Tensor with_type(const Tensor& tensor, DataType type) {
  return tensor.type() == type ? tensor : tensor.converted(type);
}

inline std::vector<Tensor> for_python(std::vector<Tensor> tensors) {
  for (Tensor& tensor : tensors) tensor = with_type(tensor, python_type(tensor.type()));
  return tensors;
}

/// Tensors over dense arrays of the ports' types, which they keep alive.
class Inputs {
 public:
  Inputs(const std::vector<TensorInfo>& ports, const std::vector<pybind11::buffer>& arrays) {
    tensors_.reserve(arrays.size());
    for (const pybind11::buffer& array : arrays) {
      const DataType type = ports.at(tensors_.size()).type;
      pybind11::buffer_info view = array.request();
      const std::span memory(static_cast<std::byte*>(view.ptr), view.size * view.itemsize);
      const Shape shape(view.shape.begin(), view.shape.end());
      tensors_.push_back(
          with_type(Tensor(python_type(type), shape, memory, share_view(std::move(view))), type));
    }
  }
  Inputs(const Inputs&) = delete;
  Inputs& operator=(const Inputs&) = delete;
  ~Inputs() {
    tensors_.clear();
    release_dropped_views();
  }

  const std::vector<Tensor>& tensors() const { return tensors_; }

 private:
  std::vector<Tensor> tensors_;
};

}  // namespace tandem::app
