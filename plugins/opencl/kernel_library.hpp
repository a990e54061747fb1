// A device's built kernels.
#pragma once

#include <optional>
#include <string>
#include <tandem/sdk/host.hpp>

#include "gpu/once_map.hpp"
#include "gpu/variants.hpp"
#include "opencl/context.hpp"
#include "opencl/kernel_source.hpp"

namespace tandem::opencl {

class KernelLibrary {
 public:
  KernelLibrary(const Context& context, const sdk::Host& host, bool use_cache);

  /// The hardware's, less what the compiler has turned out not to offer.
  const gpu::Limits& limits() const { return limits_; }
  // As gpu::Workbench has them.
  std::string cache_key(const gpu::Kernel& kernel) const;
  std::optional<std::string> build(const gpu::Kernel& kernel,
                                   const std::optional<std::string>& binary);
  bool is_too_large(const gpu::Kernel& kernel) const;
  /// A built kernel with arguments of its own.
  OwnedKernel instantiate(const gpu::Kernel& kernel) const;

 private:
  struct Built {
    OwnedProgram program;
    bool too_large = false;
  };

  OwnedProgram build_probe(const Source& source) const;
  void probe_sm_90a() const;
  Source source_of(const gpu::Kernel& kernel) const;
  std::string cache_key(const Source& source) const;
  bool fits(cl_program program, const gpu::Kernel& kernel) const;
  OwnedProgram load(const std::string& binary, const std::string& options) const;
  OwnedProgram compile(const Source& source) const;

  const Context& context_;
  sdk::Host host_;
  bool use_cache_;
  bool has_fences_ = false;
  gpu::Limits limits_;
  gpu::OnceMap<gpu::Kernel, Built, std::shared_ptr> built_;
};

}  // namespace tandem::opencl
