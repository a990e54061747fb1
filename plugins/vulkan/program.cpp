#include "program.hpp"

#include <algorithm>
#include <limits>
#include <span>
#include <utility>

#include "queue.hpp"
#include "shader.hpp"
#include "timer.hpp"

namespace tandem::vulkan {
namespace {

/// Where a partition's inputs and outputs lie.
struct Edges {
  std::vector<VkDeviceAddress> inputs;
  std::vector<VkDeviceAddress> outputs;
};

Edges edges_of(const sdk::Arguments& arguments) {
  Edges edges{std::vector<VkDeviceAddress>(arguments.input_count()),
              std::vector<VkDeviceAddress>(arguments.output_count())};
  for (std::size_t i = 0; i < edges.inputs.size(); ++i)
    edges.inputs[i] = arguments.input_buffer<Buffer>(i).block->address;
  for (std::size_t i = 0; i < edges.outputs.size(); ++i)
    edges.outputs[i] = arguments.output_buffer<Buffer>(i).block->address;
  return edges;
}

/// Replaces a block that is too small, without its content. Returns whether it has.
bool reserve(Block& block, Pool& pool, std::size_t bytes) {
  if (block && block->bytes >= bytes) return false;
  block = nullptr;
  block = pool.allocate(bytes);
  return true;
}

}  // namespace

class Program::Instance : public sdk::Instance {
 public:
  /// With open shapes, the typical one may never be run, and so gets no memory yet.
  explicit Instance(const Program& program) : program_(program), device_(program.device_) {
    if (!program.open_) load(program.plan_);
  }

  void reshape(const sdk::Graph& graph) override {
    if (!program_.open_) return sdk::Instance::reshape(graph);
    gpu::LaunchPlan plan = program_.open_->plan(graph, workspace_);
    device_.refuse_long_loops(plan);
    reshaped_ = std::move(plan);
    load(reshaped_);
  }

  void run(const sdk::Arguments& arguments) override {
    run(arguments.queue<Queue>(), edges_of(arguments));
  }

  void run(Queue& queue, const Edges& edges) {
    upload(queue);
    if (plan_->checks.empty()) return add_launches(queue, edges, 0, launches_.size());
    std::size_t checked = plan_->checked_launches;
    while (checked < launches_.size() && !launches_[checked].waits) ++checked;
    add_launches(queue, edges, 0, checked);
    const std::uint64_t ticket = queue.signal();
    if (checked < launches_.size()) {
      // The device goes on with the rest while the host waits for that.
      add_launches(queue, edges, checked, launches_.size());
      queue.signal();
    }
    workspace_.tidy();
    queue.wait(ticket, TANDEM_WAIT_FOREVER);
    check_indices(queue);
  }

  std::vector<sdk::StepTime> profile(const sdk::Arguments& arguments) override {
    const std::vector<double> times =
        time_launches(arguments.queue<Queue>(), edges_of(arguments), 1);
    check_indices(arguments.queue<Queue>());
    std::vector<sdk::StepTime> steps(times.size());
    for (std::size_t i = 0; i < steps.size(); ++i)
      steps[i] = {launches_[i].nodes, launches_[i].method(), times[i]};
    return steps;
  }

  /// Runs each launch alone, `repeats` times over.
  std::vector<double> time_launches(Queue& queue, const Edges& edges, int repeats) {
    upload(queue);
    Timer timer(device_.context(), launches_.size());
    queue.add({new_serial()}, [&](Commands& commands) {
      clear_counters(commands);
      timer.start(commands);
      for (std::size_t i = 0; i < launches_.size(); ++i) {
        for (int repeat = 0; repeat < repeats; ++repeat) {
          if (repeat > 0 && launches_[i].kernel.chained) clear_counters(commands);
          dispatch(commands, i, edges);
          commands.barrier();
        }
        timer.lap(commands);
      }
      copy_faults(commands);
    });
    queue.finish();
    std::vector<double> times = timer.laps_ns();
    for (double& time : times) time /= repeats;
    return times;
  }

  const Block& arena() const { return arena_; }

 private:
  void load(const gpu::LaunchPlan& plan) {
    plan_ = &plan;
    launches_ = plan.launches;
    serial_ = new_serial();
    is_uploaded_ = false;
    tables_.clear();
    table_offsets_.clear();
    for (const gpu::Launch& launch : launches_) {
      table_offsets_.push_back(tables_.size());
      launch.write_job_table(tables_);
    }
    if (reserve(arena_, device_.memory(), plan.arena_bytes) && program_.open_)
      gpu::report_arena(device_.host(), plan);
    reserve(job_tables_, device_.memory(), tables_.size());
    reserve(counters_, device_.memory(), plan.counters * sizeof(int));
    if (!plan.checks.empty()) reserve(faults_, device_.pinned(), plan.checked_bytes());
  }

  /// Gives the device what the launches need besides their arguments, if it lacks that.
  void upload(Queue& queue) {
    if (plan_ == nullptr) load(program_.plan_);
    if (is_uploaded_) return;
    const auto write = [&](const Block& block, std::span<const std::byte> content) {
      Buffer buffer(block);
      if (!content.empty()) queue.write(buffer, content.data(), content.size());
    };
    write(job_tables_, tables_);
    write(arena_, plan_->arena_head);
    is_uploaded_ = true;
  }

  void clear_counters(Commands& commands) const {
    commands.fill(*counters_, 0);
    commands.barrier();
  }

  void copy_faults(Commands& commands) const {
    if (plan_->checks.empty()) return;
    commands.barrier();
    commands.copy(*counters_, *faults_, plan_->checked_bytes());
  }

  void add_launches(Queue& queue, const Edges& edges, std::size_t begin, std::size_t end) const {
    Queue::Key key{serial_, begin};
    for (const auto* side : {&edges.inputs, &edges.outputs})
      key.insert(key.end(), side->begin(), side->end());
    queue.add(key, [this, edges, begin, end](Commands& commands) {
      record_launches(commands, edges, begin, end);
      if (begin == 0) copy_faults(commands);
    });
  }

  /// The launches between two barriers go in backwards. Their order is free, and this way a missing
  /// barrier shows even on a driver that runs one launch at a time.
  void record_launches(Commands& commands, const Edges& edges, std::size_t begin,
                       std::size_t end) const {
    const auto counts = [](const gpu::Launch& launch) {
      return launch.kernel.with_split || launch.kernel.chained ||
             launch.kernel.kind == gpu::Kind::kPick;
    };
    if (begin == 0 && plan_->counters > 0) commands.fill(*counters_, 0);
    for (std::size_t first = begin, last = begin; first < end; first = ++last) {
      while (last + 1 < end && !launches_[last + 1].waits) ++last;
      // The first launches mostly change the input's layout, and need no counters.
      if (first > 0 || std::ranges::any_of(std::span(launches_).first(last + 1), counts))
        commands.barrier();
      for (std::size_t i = last + 1; i-- > first;) dispatch(commands, i, edges);
    }
  }

  void dispatch(Commands& commands, std::size_t i, const Edges& edges) const {
    const gpu::Launch& launch = launches_[i];
    const VkDeviceAddress jobs = job_tables_->address + table_offsets_[i];
    Arguments arguments{
        .arena = arena_->address,
        .constants = program_.constants_[program_.constants_.size() > 1 ? i : 0]->address,
        .input = launch.input < 0 ? 0 : edges.inputs[launch.input],
        .output = launch.output < 0 ? 0 : edges.outputs[launch.output],
        .jobs = jobs,
        .owners = jobs + launch.jobs.size() * sizeof(gpu::Job),
        .counters = counters_->address};
    arguments.first_groups.fill(std::numeric_limits<std::int32_t>::max());
    if (!launch.kernel.chained) {
      std::ranges::transform(launch.jobs, arguments.first_groups.begin(), &gpu::Job::first_group);
    }
    commands.launch(launch.kernel, arguments, launch.groups);
  }

  /// The queue must have got past copy_faults.
  void check_indices(Queue& queue) const {
    if (plan_->checks.empty()) return;
    if (const auto failure = plan_->index_failure(faults_->mapped)) {
      queue.finish();
      throw sdk::Failure(*failure);
    }
  }

  const Program& program_;
  Device& device_;
  gpu::ShapeWorkspace workspace_;
  gpu::LaunchPlan reshaped_;
  const gpu::LaunchPlan* plan_ = nullptr;  ///< That one, or the program's.
  std::span<const gpu::Launch> launches_;
  std::vector<std::byte> tables_;  ///< The job tables, end to end.
  std::vector<std::size_t> table_offsets_;
  bool is_uploaded_ = false;
  Block job_tables_;
  Block arena_;
  Block counters_;
  Block faults_;              ///< A copy of the counters, if any index is checked.
  std::uint64_t serial_ = 0;  ///< Names this shape's commands.
};

Program::Program(Device& device, gpu::LaunchPlan plan, std::vector<Block> constants,
                 std::unique_ptr<const gpu::OpenPlan> open)
    : device_(device),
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
  Buffer arena(instance.arena());
  Buffer input(device_.memory().allocate(memory[gpu::kInput].size()));
  Buffer output(device_.memory().allocate(memory[gpu::kOutput].size()));
  const std::pair<Buffer&, std::vector<std::byte>&> spaces[] = {
      {arena, memory[gpu::kArena]}, {input, memory[gpu::kInput]}, {output, memory[gpu::kOutput]}};
  Queue queue(device_.context(), device_.pipelines(), device_.pinned());
  for (const auto& [buffer, content] : spaces) {
    if (!content.empty()) queue.write(buffer, content.data(), content.size());
  }
  instance.run(queue, {{input.block->address}, {output.block->address}});
  for (const auto& [buffer, content] : spaces) {
    if (!content.empty()) queue.read(buffer, content.data(), content.size());
  }
  queue.finish();
}

std::vector<double> Program::measure(int repeats) const {
  Instance instance(*this);
  const Block input = device_.memory().allocate(plan_.edge_bytes);
  const Block output = device_.memory().allocate(plan_.edge_bytes);
  Edges edges;
  for (const gpu::Launch& launch : plan_.launches) {
    edges.inputs.resize(std::max<std::size_t>(edges.inputs.size(), launch.input + 1),
                        input->address);
    edges.outputs.resize(std::max<std::size_t>(edges.outputs.size(), launch.output + 1),
                         output->address);
  }
  Queue queue(device_.context(), device_.pipelines(), device_.pinned());
  queue.add({new_serial()}, [&](Commands& commands) {
    for (const Range& range : {*instance.arena(), *input, *constants_.front()})
      commands.fill(range, gpu::kMadeUpData);
  });
  std::vector<double> best = instance.time_launches(queue, edges, repeats);
  std::ranges::transform(best, instance.time_launches(queue, edges, repeats), best.begin(),
                         std::ranges::min);
  return best;
}

}  // namespace tandem::vulkan
