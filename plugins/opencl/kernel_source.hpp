// The text of each kernel, put together from the embedded files.
#pragma once

#include <string>

#include "gpu/variants.hpp"

namespace tandem::opencl {

struct Source {
  std::string label;  ///< For logs.
  std::string text;
  std::string options;
};

std::string label_of(const gpu::Kernel& kernel);
Source kernel_source(const gpu::Kernel& kernel, bool ptx);
Source probe_source();

}  // namespace tandem::opencl
