// Tensors in NumPy's .npy files.
#pragma once

#include <filesystem>
#include <tandem/error.hpp>
#include <tandem/tensor.hpp>

namespace tandem {

/// Keeps the file's element type and shape, whatever its version, byte order and axis order.
TANDEM_API Tensor load_npy(const std::filesystem::path& file);

/// NumPy has no bfloat16, so such a tensor is written as float32, which holds it exactly.
TANDEM_API void save_npy(const std::filesystem::path& file, const Tensor& tensor);

}  // namespace tandem
