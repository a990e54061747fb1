#include "opencl/program.hpp"

#include <algorithm>
#include <limits>
#include <map>
#include <utility>

#include "gpu/submissions.hpp"
#include "opencl/job_tables.hpp"
#include "opencl/queue.hpp"

namespace tandem::opencl {
namespace {

/// Half of what the full profile promises, as a driver may keep some for itself.
constexpr std::size_t kLargestPageOfJobs = std::size_t{32} << 10;

/// The parameters of the kernel in entry.cl.
enum Parameter : cl_uint {
  kSourceArena,
  kTargetArena,
  kConstantBlock,
  kJobs,
  kFirstGroups,
  kCounters,
  kInputBuffer,
  kOutputBuffer,
  kRuns,
  kTexels
};

void set(cl_kernel kernel, Parameter parameter, cl_mem memory) {
  check(clSetKernelArg(kernel, parameter, sizeof(cl_mem), &memory), "clSetKernelArg");
}

void set_first_groups(cl_kernel kernel, const gpu::Launch& launch, cl_int first_job) {
  static_assert(gpu::kMaxJobsPerLevel == 8);
  cl_int8 firsts;
  std::ranges::fill(firsts.s, std::numeric_limits<cl_int>::max());
  if (!launch.kernel.chained) std::ranges::transform(launch.jobs, firsts.s, &gpu::Job::first_group);
  firsts.s[0] = first_job;
  if (launch.kernel.chained) firsts.s[1] = static_cast<cl_int>(launch.jobs.size());
  check(clSetKernelArg(kernel, kFirstGroups, sizeof firsts, &firsts), "clSetKernelArg");
}

void set_runs(cl_kernel kernel, cl_uint runs) {
  check(clSetKernelArg(kernel, kRuns, sizeof runs, &runs), "clSetKernelArg");
}

double nanoseconds(const OwnedEvent& from, cl_profiling_info moment, const OwnedEvent& to) {
  return static_cast<double>(
      info<cl_ulong>(clGetEventProfilingInfo, to.get(), CL_PROFILING_COMMAND_END) -
      info<cl_ulong>(clGetEventProfilingInfo, from.get(), moment));
}

/// Calls `use` while the run's buffers are the device's.
template <class Use>
void with_buffers(const sdk::Arguments& arguments, const Use& use) {
  auto& queue = arguments.queue<Queue>();
  const auto for_each = [&](void (Queue::*hand_over)(const Buffer&)) {
    for (std::size_t i = 0; i < arguments.input_count(); ++i)
      (queue.*hand_over)(arguments.input_buffer<Buffer>(i));
    for (std::size_t i = 0; i < arguments.output_count(); ++i)
      (queue.*hand_over)(arguments.output_buffer<Buffer>(i));
  };
  for_each(&Queue::take_from_host);
  try {
    use(queue.handle());
  } catch (...) {
    for_each(&Queue::return_to_host);
    clFinish(queue.handle());
    throw;
  }
  for_each(&Queue::return_to_host);
}

}  // namespace

/// Arguments are set once for a shape; a run sets only the partition's inputs and outputs.
class Program::Instance : public sdk::Instance {
 public:
  /// With open shapes, the typical one may never be run, and so gets no memory yet.
  explicit Instance(const Program& program) : program_(program), backlog_(limits()) {
    if (!program.open_) load(program.plan_);
  }

  cl_mem arena() const { return arena_.get(); }

  void reshape(const sdk::Graph& graph) override {
    if (!program_.open_) return sdk::Instance::reshape(graph);
    if (std::exchange(has_reshaped_, false) &&
        program_.open_->follow_cache(graph, workspace_, reshaped_)) {
      is_head_uploaded_ = false;
    } else {
      reshaped_ = program_.open_->plan(graph, workspace_);
      load(reshaped_);
    }
    has_reshaped_ = true;
  }

  /// Gives the device what the launches need besides their arguments, if it lacks that.
  void upload(cl_command_queue queue) {
    if (!is_uploaded_) {
      job_tables_.upload(queue);
      runs_.assign(launches_.size(), 0);
    }
    // Most shapes have the same head, and no launch writes there.
    if (!is_head_uploaded_ && arena_head_ != plan_->arena_head) {
      enqueue_write(queue, arena_.get(), plan_->arena_head);
      arena_head_ = plan_->arena_head;
    }
    is_uploaded_ = is_head_uploaded_ = true;
  }

  void run(const sdk::Arguments& arguments) override {
    bind(arguments);
    with_buffers(arguments, [&](cl_command_queue queue) { enqueue_all(queue); });
  }

  void enqueue_all(cl_command_queue queue) {
    const bool is_new = !is_uploaded_;
    backlog_ = gpu::Backlog(limits());
    upload(queue);
    for (std::size_t i = 0; i < plan_->checked_launches; ++i) enqueue(queue, i, nullptr);
    const OwnedEvent checked = read_checks(queue);
    // The device goes on with the rest while the host waits for that.
    for (std::size_t i = plan_->checked_launches; i < launches_.size(); ++i)
      enqueue(queue, i, nullptr);
    if (checked || is_new) check(clFlush(queue), "clFlush");
    workspace_.tidy();
    check_indices(queue, checked);
  }

  std::vector<sdk::StepTime> profile(const sdk::Arguments& arguments) override {
    bind(arguments);
    std::vector<double> times;
    with_buffers(arguments, [&](cl_command_queue queue) { times = time_once(queue); });
    check(clFinish(arguments.queue<Queue>().handle()), "clFinish");
    std::vector<sdk::StepTime> steps(times.size());
    for (std::size_t i = 0; i < steps.size(); ++i)
      steps[i] = {launches_[i].nodes, launches_[i].method(), times[i]};
    return steps;
  }

  template <class Input, class Output>
  void bind(const Input& input, const Output& output) {
    for (std::size_t i = 0; i < launches_.size(); ++i) {
      const gpu::Launch& launch = launches_[i];
      if (launch.input >= 0) set(kernels_[i], kInputBuffer, input(launch.input));
      if (launch.output >= 0) set(kernels_[i], kOutputBuffer, output(launch.output));
    }
  }

  /// The time from each launch's end to its next, when it is repeated. Events cost microseconds
  /// each, so only the ends of a series have one.
  std::vector<double> time_series(cl_command_queue queue, int repeats) {
    upload(queue);
    if (!can_use_clock()) return time_without_clock(queue, repeats);
    std::vector<std::pair<OwnedEvent, OwnedEvent>> series(launches_.size());
    for (std::size_t i = 0; i < launches_.size(); ++i) {
      series[i].first = enqueue_timed(queue, i);
      for (int repeat = 1; repeat < repeats; ++repeat) enqueue(queue, i, nullptr);
      series[i].second = enqueue_timed(queue, i);
    }
    check(clFinish(queue), "clFinish");
    std::vector<double> times;
    times.reserve(series.size());
    for (const auto& [first, last] : series) {
      times.push_back(nanoseconds(first, CL_PROFILING_COMMAND_END, last) / repeats);
    }
    return times;
  }

 private:
  /// The kernel objects of one kernel. Each launch needs its own, for its arguments.
  struct KernelObjects {
    std::vector<OwnedKernel> all;
    std::size_t used = 0;
  };

  const gpu::Limits& limits() const { return program_.library_.limits(); }

  /// An event times only one part of a launch.
  bool can_use_clock() const {
    return program_.context_.hardware().has_clock && parts_.size() == launches_.size();
  }

  std::vector<double> time_without_clock(cl_command_queue queue, int repeats) {
    return gpu::time_on_host(
        launches_.size(), repeats, [&](std::size_t i) { enqueue(queue, i, nullptr); },
        [&] { check(clFinish(queue), "clFinish"); });
  }

  std::vector<double> time_once(cl_command_queue request) {
    upload(request);
    check(clFinish(request), "clFinish");
    if (!can_use_clock()) {
      std::vector<double> times = time_without_clock(request, 1);
      check_indices(request, read_checks(request));
      return times;
    }
    const OwnedQueue queue = program_.context_.create_queue(CL_QUEUE_PROFILING_ENABLE);
    std::vector<OwnedEvent> events(launches_.size());
    for (std::size_t i = 0; i < events.size(); ++i) events[i] = enqueue_timed(queue.get(), i);
    check_indices(queue.get(), read_checks(queue.get()));
    check(clFinish(queue.get()), "clFinish");
    std::vector<double> times(events.size());
    for (std::size_t i = 0; i < events.size(); ++i)
      times[i] = nanoseconds(events[i], CL_PROFILING_COMMAND_START, events[i]);
    return times;
  }

  void load(const gpu::LaunchPlan& plan) {
    Context& context = program_.context_;
    plan_ = &plan;
    launches_ = plan.launches;
    parts_ = gpu::cut_launches(launches_, limits());
    is_uploaded_ = is_head_uploaded_ = false;
    // The kernel objects name these buffers, and a failure must not leave them a freed one.
    auto objects = std::exchange(objects_, {});
    const bool has_new_arena = arena_.reserve(context, plan.arena_bytes);
    if (has_new_arena && program_.open_) gpu::report_arena(context.host(), plan);
    if (has_new_arena) arena_head_.clear();
    if (!plan.checks.empty()) counted_.reserve(context, plan.checked_bytes());
    const std::size_t page_bytes = std::min(kLargestPageOfJobs, context.hardware().constant_bytes);
    const bool has_new_counters =
        job_tables_.lay_out(context, plan, program_.open_ ? page_bytes : 0);

    kernels_.clear();
    for (auto& [kernel, list] : objects) {
      list.used = 0;
      if (!has_new_arena && !has_new_counters) continue;
      for (const OwnedKernel& object : list.all) set_buffers(object.get());
    }
    const std::vector<SharedMemory>& constants = program_.constants_;
    for (std::size_t i = 0; i < launches_.size(); ++i) {
      KernelObjects& list = objects[launches_[i].kernel];
      if (list.used == list.all.size()) {
        list.all.push_back(program_.library_.instantiate(launches_[i].kernel));
        set_buffers(list.all.back().get());
      }
      cl_kernel kernel = kernels_.emplace_back(list.all[list.used++].get());
      cl_mem block = constants[constants.size() > 1 ? i : 0].get();
      set(kernel, kConstantBlock, block);
      if (launches_[i].kernel.weight_image)
        set(kernel, kTexels, image_over(block, launches_[i].kernel));
      set(kernel, kJobs, job_tables_.memory(i));
      set_first_groups(kernel, launches_[i], job_tables_.place(i).first_job);
      // Those of an earlier shape may be gone.
      set(kernel, kInputBuffer, nullptr);
      set(kernel, kOutputBuffer, nullptr);
    }
    objects_ = std::move(objects);
  }

  /// With a quad of the kernel's weights in each texel.
  cl_mem image_over(cl_mem block, const gpu::Kernel& kernel) {
    const cl_channel_type type = kernel.bytes  ? CL_UNSIGNED_INT32
                                 : kernel.half ? CL_HALF_FLOAT
                                               : CL_FLOAT;
    OwnedMemory& image = images_[{block, type}];
    if (image) return image.get();
    const cl_image_format format{CL_RGBA, type};
    cl_image_desc shape{};
    shape.image_type = CL_MEM_OBJECT_IMAGE1D_BUFFER;
    shape.image_width =
        info<std::size_t>(clGetMemObjectInfo, block, CL_MEM_SIZE) / (kernel.half ? 8 : 16);
    shape.buffer = block;
    image.reset(create("clCreateImage", clCreateImage, program_.context_.handle(), CL_MEM_READ_ONLY,
                       &format, &shape, nullptr));
    return image.get();
  }

  void set_buffers(cl_kernel kernel) const {
    set(kernel, kSourceArena, arena_.get());
    set(kernel, kTargetArena, arena_.get());
    set(kernel, kCounters, job_tables_.counters());
    set_runs(kernel, 0);
  }

  /// Null if the plan checks no indices.
  OwnedEvent read_checks(cl_command_queue queue) const {
    if (plan_->checks.empty()) return nullptr;
    cl_event event = nullptr;
    check(clEnqueueReadBuffer(queue, job_tables_.counters(), CL_FALSE, 0, plan_->checked_bytes(),
                              counted_.get(), 0, nullptr, &event),
          "clEnqueueReadBuffer");
    return OwnedEvent(event);
  }

  /// Waits for that, so that an index out of range can fail this run alone.
  void check_indices(cl_command_queue queue, const OwnedEvent& checked) {
    cl_event event = checked.get();
    if (event == nullptr) return;
    check(clWaitForEvents(1, &event), "clWaitForEvents");
    if (const auto failure = plan_->index_failure(counted_.get())) {
      is_uploaded_ = false;  // Which clears the counters.
      check(clFinish(queue), "clFinish");
      throw sdk::Failure(*failure);
    }
  }

  void bind(const sdk::Arguments& arguments) {
    if (plan_ == nullptr) load(program_.plan_);
    bind([&](int i) { return arguments.input_buffer<Buffer>(i).memory.get(); },
         [&](int i) { return arguments.output_buffer<Buffer>(i).memory.get(); });
  }

  OwnedEvent enqueue_timed(cl_command_queue queue, std::size_t i) {
    cl_event event = nullptr;
    enqueue(queue, i, &event);
    return OwnedEvent(event);
  }

  void enqueue(cl_command_queue queue, std::size_t i, cl_event* event) {
    if (launches_[i].kernel.chained) set_runs(kernels_[i], runs_[i] + 1);
    const std::size_t local = launches_[i].kernel.threads;
    for (const gpu::LaunchPart& part : gpu::parts_of(parts_, i)) {
      if (backlog_.overflows_with(part)) check(clFlush(queue), "clFlush");
      const std::size_t offset = local * part.first_group;
      const bool has_few = program_.context_.hardware().has_few_groups;
      if (has_few) set_runs(kernels_[i], part.groups);
      const std::size_t global =
          local * (has_few ? std::min(part.groups, limits().compute_units) : part.groups);
      check(clEnqueueNDRangeKernel(queue, kernels_[i], 1, offset > 0 ? &offset : nullptr, &global,
                                   &local, 0, nullptr, event),
            "clEnqueueNDRangeKernel");
    }
    ++runs_[i];
  }

  const Program& program_;
  gpu::Backlog backlog_;
  gpu::ShapeWorkspace workspace_;
  gpu::LaunchPlan reshaped_;
  const gpu::LaunchPlan* plan_ = nullptr;  ///< That one, or the program's.
  std::span<const gpu::Launch> launches_;
  std::vector<gpu::LaunchPart> parts_;
  GrowingMemory arena_;
  std::vector<std::byte> arena_head_;  ///< As the device has it.
  GrowingPinned counted_;              ///< The host's copy of the counters that check indices.
  JobTables job_tables_;
  bool is_uploaded_ = false;
  bool is_head_uploaded_ = false;
  bool has_reshaped_ = false;  ///< The last reshape succeeded.
  std::vector<cl_uint> runs_;
  std::map<std::pair<cl_mem, cl_channel_type>, OwnedMemory> images_;
  std::map<gpu::Kernel, KernelObjects> objects_;
  std::vector<cl_kernel> kernels_;  ///< Of each launch.
};

Program::Program(Context& context, const KernelLibrary& library, gpu::LaunchPlan plan,
                 std::vector<SharedMemory> constants, std::unique_ptr<const gpu::OpenPlan> open)
    : context_(context),
      library_(library),
      plan_(std::move(plan)),
      constants_(std::move(constants)),
      open_(std::move(open)) {
  for (gpu::Launch& launch : plan_.launches) launch.constants = {};
}

std::unique_ptr<sdk::Instance> Program::instantiate() const {
  return std::make_unique<Instance>(*this);
}

void Program::run(gpu::Spaces& memory) const {
  Instance instance(*this);
  const OwnedMemory input = context_.upload(memory[gpu::kInput], CL_MEM_READ_ONLY);
  const OwnedMemory output = context_.upload(memory[gpu::kOutput], CL_MEM_READ_WRITE);
  context_.write_now(instance.arena(), 0, memory[gpu::kArena]);
  instance.bind([&](int) { return input.get(); }, [&](int) { return output.get(); });
  const OwnedQueue queue = context_.create_queue();
  instance.enqueue_all(queue.get());
  const auto read = [&](cl_mem from, std::vector<std::byte>& to) {
    if (to.empty()) return;
    check(clEnqueueReadBuffer(queue.get(), from, CL_TRUE, 0, to.size(), to.data(), 0, nullptr,
                              nullptr),
          "clEnqueueReadBuffer");
  };
  read(instance.arena(), memory[gpu::kArena]);
  read(output.get(), memory[gpu::kOutput]);
  check(clFinish(queue.get()), "clFinish");
}

std::vector<double> Program::measure(int repeats) const {
  Instance instance(*this);
  const OwnedMemory input = context_.allocate(plan_.edge_bytes);
  const OwnedMemory output = context_.allocate(plan_.edge_bytes);
  instance.bind([&](int) { return input.get(); }, [&](int) { return output.get(); });

  const cl_uint pattern = gpu::kMadeUpData;
  const OwnedQueue queue = context_.create_queue(CL_QUEUE_PROFILING_ENABLE);
  for (cl_mem memory : {instance.arena(), input.get(), constants_.front().get()}) {
    if (memory == nullptr) continue;
    const auto size = info<std::size_t>(clGetMemObjectInfo, memory, CL_MEM_SIZE);
    const std::size_t bytes = size - size % sizeof pattern;
    if (bytes == 0) continue;
    check(clEnqueueFillBuffer(queue.get(), memory, &pattern, sizeof pattern, 0, bytes, 0, nullptr,
                              nullptr),
          "clEnqueueFillBuffer");
  }
  std::vector<double> best = instance.time_series(queue.get(), repeats);
  std::ranges::transform(best, instance.time_series(queue.get(), repeats), best.begin(),
                         std::ranges::min);
  return best;
}

}  // namespace tandem::opencl
