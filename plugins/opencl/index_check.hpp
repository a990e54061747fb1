// Fails a run in which a kernel met an index out of range.
#pragma once

#include <cstdint>
#include <string>

#include "gpu/plan.hpp"
#include "opencl/api.hpp"

namespace tandem::opencl {

/// Waits for the launch, which is the queue's last, if it looks up indices that may be wrong.
inline void check_indices(cl_command_queue queue, cl_mem counters, const gpu::Launch& launch) {
  // As pick.cl writes it.
  struct Fault {
    std::int64_t raised;
    std::int64_t index;
  };
  std::string message;
  for (const gpu::IndexCheck& look_up : launch.checks) {
    const std::size_t offset = look_up.counter * sizeof(cl_int);
    Fault fault{};
    check(clEnqueueReadBuffer(queue, counters, CL_TRUE, offset, sizeof fault, &fault, 0, nullptr,
                              nullptr),
          "clEnqueueReadBuffer");
    if (fault.raised == 0) continue;
    message = "layer '" + look_up.layer + "': index " + std::to_string(fault.index) +
              " is out of range for " + std::to_string(look_up.extent) + " elements";
    fault = {};
    check(clEnqueueWriteBuffer(queue, counters, CL_TRUE, offset, sizeof fault, &fault, 0, nullptr,
                               nullptr),
          "clEnqueueWriteBuffer");
  }
  if (!message.empty()) throw sdk::Failure(TANDEM_INVALID_ARGUMENT, message);
}

}  // namespace tandem::opencl
