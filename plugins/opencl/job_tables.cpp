#include "opencl/job_tables.hpp"

#include <utility>

namespace tandem::opencl {

void JobTables::lay_out(const Context& context, const gpu::LaunchPlan& plan,
                        std::size_t page_bytes) {
  for (Page& page : pages_) page.content.clear();
  places_.clear();
  // Chained launches take the odd pages, so that no buffer of an even one outgrows constant memory.
  std::size_t shared = 0;
  std::size_t chained = 1;
  for (const gpu::Launch& launch : plan.launches) {
    const std::size_t used = shared < pages_.size() ? pages_[shared].content.size() : 0;
    if (!launch.kernel.chained && used > 0 &&
        used + launch.jobs.size() * sizeof(gpu::Job) > page_bytes) {
      shared += 2;
    }
    const std::size_t index = launch.kernel.chained ? std::exchange(chained, chained + 2) : shared;
    if (index >= pages_.size()) pages_.resize(index + 1);
    std::vector<std::byte>& content = pages_[index].content;
    places_.push_back({index, static_cast<cl_int>(content.size() / sizeof(gpu::Job))});
    launch.write_job_table(content);
  }
  for (Page& page : pages_) page.memory.reserve(context, page.content.size(), CL_MEM_READ_ONLY);
}

void JobTables::upload(cl_command_queue queue) const {
  for (const Page& page : pages_) enqueue_write(queue, page.memory.get(), page.content);
}

void enqueue_write(cl_command_queue queue, cl_mem memory, std::span<const std::byte> content) {
  if (content.empty()) return;
  check(clEnqueueWriteBuffer(queue, memory, CL_FALSE, 0, content.size(), content.data(), 0, nullptr,
                             nullptr),
        "clEnqueueWriteBuffer");
}

}  // namespace tandem::opencl
