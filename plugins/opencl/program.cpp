#include "opencl/program.hpp"

#include <algorithm>
#include <limits>
#include <utility>

#include "opencl/index_check.hpp"
#include "opencl/queue.hpp"

namespace tandem::opencl {
namespace {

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
  kRuns
};

void set(cl_kernel kernel, Parameter parameter, cl_mem memory) {
  check(clSetKernelArg(kernel, parameter, sizeof(cl_mem), &memory), "clSetKernelArg");
}

void set_first_groups(cl_kernel kernel, const gpu::Launch& launch) {
  static_assert(gpu::kMaxJobsPerLevel == 8);
  cl_int8 firsts;
  std::ranges::fill(firsts.s, std::numeric_limits<cl_int>::max());
  if (!launch.kernel.chained) std::ranges::transform(launch.jobs, firsts.s, &gpu::Job::first_group);
  firsts.s[0] = static_cast<cl_int>(launch.jobs.size());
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

}  // namespace

/// Arguments are set here, once; a run sets only the partition's inputs and outputs.
class Program::Instance : public sdk::Instance {
 public:
  explicit Instance(const Program& program)
      : program_(program),
        launches_(program.plan_.launches),
        arena_(program.context_.allocate(program.plan_.arena_bytes)),
        counters_(program.context_.upload(
            std::vector<std::byte>(program.plan_.counters * sizeof(cl_int)), CL_MEM_READ_WRITE)),
        runs_(launches_.size()) {
    for (std::size_t i = 0; i < launches_.size(); ++i) {
      kernels_.push_back(program.library_.instantiate(launches_[i].kernel));
      cl_kernel kernel = kernels_.back().get();
      set(kernel, kSourceArena, arena_.get());
      set(kernel, kTargetArena, arena_.get());
      set(kernel, kConstantBlock, program.constants_[i].get());
      set(kernel, kJobs, program.job_tables_[i].get());
      set_first_groups(kernel, launches_[i]);
      set(kernel, kCounters, counters_.get());
      set(kernel, kInputBuffer, nullptr);
      set(kernel, kOutputBuffer, nullptr);
      set_runs(kernel, 0);
    }
  }

  cl_mem arena() const { return arena_.get(); }

  void run(const sdk::Arguments& arguments) override {
    bind(arguments);
    enqueue_all(arguments.queue<Queue>().handle());
  }

  void enqueue_all(cl_command_queue queue) {
    for (std::size_t i = 0; i < launches_.size(); ++i) {
      enqueue(queue, i, nullptr);
      check_indices(queue, counters_.get(), launches_[i]);
    }
  }

  std::vector<sdk::StepTime> profile(const sdk::Arguments& arguments) override {
    bind(arguments);
    check(clFinish(arguments.queue<Queue>().handle()), "clFinish");
    const OwnedQueue queue = program_.context_.create_queue(CL_QUEUE_PROFILING_ENABLE);
    std::vector<OwnedEvent> events(launches_.size());
    for (std::size_t i = 0; i < events.size(); ++i) {
      events[i] = enqueue_timed(queue.get(), i);
      check_indices(queue.get(), counters_.get(), launches_[i]);
    }
    check(clFinish(queue.get()), "clFinish");
    std::vector<sdk::StepTime> steps;
    steps.reserve(launches_.size());
    for (std::size_t i = 0; i < launches_.size(); ++i) {
      steps.push_back({launches_[i].nodes, launches_[i].method,
                       nanoseconds(events[i], CL_PROFILING_COMMAND_START, events[i])});
    }
    return steps;
  }

  template <class Input, class Output>
  void bind(const Input& input, const Output& output) {
    for (std::size_t i = 0; i < launches_.size(); ++i) {
      const gpu::Launch& launch = launches_[i];
      if (launch.input >= 0) set(kernels_[i].get(), kInputBuffer, input(launch.input));
      if (launch.output >= 0) set(kernels_[i].get(), kOutputBuffer, output(launch.output));
    }
  }

  /// The time from each launch's end to its next, when it is repeated. Events cost microseconds
  /// each, so only the ends of a series have one.
  std::vector<double> time_series(cl_command_queue queue, int repeats) {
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
  void bind(const sdk::Arguments& arguments) {
    bind([&](int i) { return arguments.input_buffer<Buffer>(i).memory.get(); },
         [&](int i) { return arguments.output_buffer<Buffer>(i).memory.get(); });
  }

  OwnedEvent enqueue_timed(cl_command_queue queue, std::size_t i) {
    cl_event event = nullptr;
    enqueue(queue, i, &event);
    return OwnedEvent(event);
  }

  void enqueue(cl_command_queue queue, std::size_t i, cl_event* event) {
    if (launches_[i].kernel.chained) set_runs(kernels_[i].get(), runs_[i] + 1);
    const std::size_t local = launches_[i].kernel.threads;
    const std::size_t global = local * launches_[i].groups;
    check(clEnqueueNDRangeKernel(queue, kernels_[i].get(), 1, nullptr, &global, &local, 0, nullptr,
                                 event),
          "clEnqueueNDRangeKernel");
    ++runs_[i];
  }

  const Program& program_;
  const std::vector<gpu::Launch>& launches_;
  OwnedMemory arena_;
  OwnedMemory counters_;
  std::vector<cl_uint> runs_;
  std::vector<OwnedKernel> kernels_;
};

Program::Program(const Context& context, const KernelLibrary& library, gpu::Plan plan,
                 std::vector<SharedMemory> constants)
    : context_(context),
      library_(library),
      plan_(std::move(plan)),
      constants_(std::move(constants)) {
  for (gpu::Launch& launch : plan_.launches) {
    job_tables_.push_back(context.upload(launch.job_table(), CL_MEM_READ_ONLY));
    launch.constants = {};
  }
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
