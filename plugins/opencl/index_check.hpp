// Fails a run in which a kernel met an index out of range.
#pragma once

#include <optional>

#include "gpu/plan.hpp"
#include "opencl/api.hpp"

namespace tandem::opencl {

/// Waits for the launch, which is the queue's last, if it looks up indices that may be wrong.
inline void check_indices(cl_command_queue queue, cl_mem counters, const gpu::Launch& launch) {
  std::optional<sdk::Failure> failure;
  for (const gpu::IndexCheck& look_up : launch.checks) {
    const std::size_t offset = look_up.offset();
    gpu::IndexFault fault{};
    check(clEnqueueReadBuffer(queue, counters, CL_TRUE, offset, sizeof fault, &fault, 0, nullptr,
                              nullptr),
          "clEnqueueReadBuffer");
    if (fault.raised == 0) continue;
    failure = look_up.failure(fault);
    fault = {};
    check(clEnqueueWriteBuffer(queue, counters, CL_TRUE, offset, sizeof fault, &fault, 0, nullptr,
                               nullptr),
          "clEnqueueWriteBuffer");
  }
  if (failure) throw sdk::Failure(*failure);
}

}  // namespace tandem::opencl
