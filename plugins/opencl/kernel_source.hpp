// The text of each kernel, put together from the embedded files.
#pragma once

#include <string>

#include "gpu/variants.hpp"

namespace tandem::opencl {

/// The local memory that a kernel for sm_90a may use.
constexpr std::size_t kSm90aLocalBytes = std::size_t{200} << 10;

struct Source {
  std::string label;  ///< For logs.
  std::string text;
  std::string options;
  /// If not 0, its PTX must pass through for_sm_90a, and gets so much local memory there.
  std::size_t sm_90a_local_bytes = 0;
};

std::string label_of(const gpu::Kernel& kernel);
Source kernel_source(const gpu::Kernel& kernel, bool ptx);
Source probe_source();
Source sm_90a_probe_source();
/// Whether the version and the target of this PTX have a fence that only acquires.
bool has_acquire_fence(const std::string& ptx);

/// NVIDIA's compiler has no option for the target sm_90a, without which it refuses the instructions
/// for warpgroups and more than 48 KiB of local memory. But a program's binary is PTX text, and the
/// driver loads that target. This turns the one into the other. Throws if the text is unexpected.
std::string for_sm_90a(std::string ptx, std::size_t local_bytes);

}  // namespace tandem::opencl
