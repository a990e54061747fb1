#include "opencl/job_tables.hpp"

namespace tandem::opencl {

bool JobTables::lay_out(const Context& context, const gpu::LaunchPlan& plan,
                        std::size_t page_bytes) {
  for (Page& page : pages_) page.content.clear();
  places_.clear();
  pages_[0].content.resize(plan.counters * sizeof(cl_int));
  std::size_t shared = 1;
  for (const gpu::Launch& launch : plan.launches) {
    const std::size_t used = pages_[shared].content.size();
    if (!launch.kernel.chained && used > 0 &&
        used + launch.jobs.size() * sizeof(gpu::Job) > page_bytes && ++shared == pages_.size()) {
      pages_.emplace_back();
    }
    const std::size_t index = launch.kernel.chained ? 0 : shared;
    std::vector<std::byte>& content = pages_[index].content;
    const std::size_t first_job = (content.size() + sizeof(gpu::Job) - 1) / sizeof(gpu::Job);
    content.resize(first_job * sizeof(gpu::Job));
    places_.push_back({index, static_cast<cl_int>(first_job)});
    launch.write_job_table(content);
  }
  for (Page& page : std::span(pages_).subspan(1))
    page.memory.reserve(context, page.content.size(), CL_MEM_READ_ONLY);
  return pages_[0].memory.reserve(context, pages_[0].content.size());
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
