// The check that a driver's chains need no acquire fence; see shaders/counters.glsl.
#pragma once

#include <tandem/sdk/host.hpp>

#include "gpu/workbench.hpp"

namespace tandem::vulkan {

/// A chained copy, which no plan has.
constexpr gpu::Kernel kLitmusKernel{.threads = 128, .lanes = 128, .chained = true};

/// Passes millions of messages between work-groups without the fence, unless the verdict is cached.
/// True if none arrived stale.
bool passes_litmus_test(gpu::Workbench& workbench, const sdk::Host& host, bool use_cache);

}  // namespace tandem::vulkan
