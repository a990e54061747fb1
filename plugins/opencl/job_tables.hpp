// The job tables of a plan's launches, in the device's memory.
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

  /// Launches share buffers of up to `page_bytes`, since each upload costs microseconds. Chained
  /// launches, whose tables may be larger than constant memory, have one each.
  void lay_out(const Context& context, const gpu::LaunchPlan& plan, std::size_t page_bytes);
  /// The tables must stay as they are until the queue has got this far.
  void upload(cl_command_queue queue) const;

  const Place& place(std::size_t launch) const { return places_[launch]; }
  cl_mem memory(std::size_t launch) const { return pages_[places_[launch].page].memory.get(); }

 private:
  struct Page {
    std::vector<std::byte> content;
    GrowingMemory memory;
  };

  std::vector<Page> pages_;
  std::vector<Place> places_;
};

/// Does not wait, so `content` must stay as it is until the queue has got this far.
void enqueue_write(cl_command_queue queue, cl_mem memory, std::span<const std::byte> content);

}  // namespace tandem::opencl
