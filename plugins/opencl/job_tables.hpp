// What a plan's launches need in the device's memory besides tensors: job tables and counters.
#pragma once

#include <cstddef>
#include <vector>

#include "gpu/plan.hpp"
#include "opencl/context.hpp"

namespace tandem::opencl {

class JobTables {
 public:
  struct Place {
    std::size_t page;
    cl_int first_job;
  };

  /// Each upload costs microseconds, so launches share buffers of up to `page_bytes`. Chained
  /// launches, whose tables may be larger than constant memory, share that of the counters.
  /// Returns whether that buffer has been replaced.
  bool lay_out(const Context& context, const gpu::LaunchPlan& plan, std::size_t page_bytes);
  /// Also clears the counters. The tables must stay as they are until the queue has got this far.
  void upload(cl_command_queue queue) const;

  const Place& place(std::size_t launch) const { return places_[launch]; }
  cl_mem memory(std::size_t launch) const { return pages_[places_[launch].page].memory.get(); }
  cl_mem counters() const { return pages_[0].memory.get(); }

 private:
  struct Page {
    std::vector<std::byte> content;
    GrowingMemory memory;
  };

  std::vector<Page> pages_ = std::vector<Page>(2);
  std::vector<Place> places_;
};

/// Does not wait, so `content` must stay as it is until the queue has got this far.
void enqueue_write(cl_command_queue queue, cl_mem memory, std::span<const std::byte> content);

}  // namespace tandem::opencl
