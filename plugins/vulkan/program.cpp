#include "program.hpp"

#include <algorithm>
#include <span>
#include <utility>

#include "queue.hpp"
#include "shader.hpp"
#include "timer.hpp"

namespace tandem::vulkan {
namespace {

/// Where a partition's inputs and outputs lie.
struct Edges {
  std::vector<Range> inputs;
  std::vector<Range> outputs;
};

Edges edges_of(const sdk::Arguments& arguments) {
  Edges edges{std::vector<Range>(arguments.input_count()),
              std::vector<Range>(arguments.output_count())};
  for (std::size_t i = 0; i < edges.inputs.size(); ++i)
    edges.inputs[i] = *arguments.input_buffer<Buffer>(i).block;
  for (std::size_t i = 0; i < edges.outputs.size(); ++i)
    edges.outputs[i] = *arguments.output_buffer<Buffer>(i).block;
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
    if (std::exchange(has_reshaped_, false) &&
        program_.open_->follow_cache(graph, workspace_, reshaped_)) {
      is_head_uploaded_ = false;
    } else {
      gpu::LaunchPlan plan = program_.open_->plan(graph, workspace_);
      device_.refuse_long_loops(plan);
      reshaped_ = std::move(plan);
      load(reshaped_);
    }
    has_reshaped_ = true;
  }

  void run(const sdk::Arguments& arguments) override {
    run(arguments.queue<Queue>(), edges_of(arguments));
  }

  void run(Queue& queue, const Edges& edges) {
    for (const Range& output : edges.outputs) queue.prepare_to_write(output);
    upload(queue);
    if (plan_->checks.empty()) {
      add_parts(queue, edges, 0, parts_.size());
    } else {
      run_checking_indices(queue, edges);
    }
    for (const auto* side : {&edges.inputs, &edges.outputs}) {
      for (const Range& range : *side) queue.note_use(range);
    }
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
    // The clock's way is one long submission.
    const Hardware& hardware = device_.context().hardware();
    if (hardware.family.timestampValidBits == 0 || hardware.limits.submission_work > 0)
      return time_without_clock(queue, edges, repeats);
    Timer timer(device_.context(), launches_.size());
    queue.add({new_serial()}, [&](Commands& commands) {
      clear_counters(commands);
      timer.start(commands);
      for (std::size_t i = 0; i < launches_.size(); ++i) {
        for (int repeat = 0; repeat < repeats; ++repeat) {
          if (repeat > 0 && launches_[i].kernel.chained) clear_counters(commands);
          dispatch(commands, parts_[i], edges);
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
  const gpu::Limits& limits() const { return device_.context().hardware().limits; }

  void run_checking_indices(Queue& queue, const Edges& edges) {
    std::size_t checked = 0;
    while (checked < parts_.size() &&
           (parts_[checked].launch < plan_->checked_launches || !waits(parts_[checked])))
      ++checked;
    add_parts(queue, edges, 0, checked);
    const std::uint64_t ticket = queue.signal();
    if (checked < parts_.size()) {
      // The device goes on with the rest while the host waits for that.
      add_parts(queue, edges, checked, parts_.size());
      queue.signal();
    }
    workspace_.tidy();
    queue.wait(ticket, TANDEM_WAIT_FOREVER);
    check_indices(queue);
  }

  std::vector<double> time_without_clock(Queue& queue, const Edges& edges, int repeats) {
    const auto add = [&](Queue::Recorder record) { queue.add({new_serial()}, std::move(record)); };
    add([&](Commands& commands) { clear_counters(commands); });
    gpu::Backlog backlog(limits());
    const auto enqueue = [&](std::size_t launch) {
      if (launches_[launch].kernel.chained)
        add([&](Commands& commands) { clear_counters(commands); });
      for (const gpu::LaunchPart& part : gpu::parts_of(parts_, launch)) {
        if (backlog.overflows_with(part)) queue.submit_part();
        add([this, &edges, part](Commands& commands) { dispatch(commands, part, edges); });
      }
    };
    std::vector<double> times =
        gpu::time_on_host(launches_.size(), repeats, enqueue, [&] { queue.finish(); });
    add([&](Commands& commands) { copy_faults(commands); });
    queue.finish();
    return times;
  }

  void load(const gpu::LaunchPlan& plan) {
    plan_ = &plan;
    launches_ = plan.launches;
    parts_ = gpu::cut_launches(launches_, limits());
    serial_ = new_serial();
    is_uploaded_ = is_head_uploaded_ = false;
    tables_.clear();
    table_offsets_.clear();
    for (const gpu::Launch& launch : launches_) {
      // A descriptor's range must start at the driver's alignment.
      if (device_.context().hardware().is_basic)
        tables_.resize(gpu::round_up(std::ssize(tables_), kBlockAlignment));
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
    const auto write = [&](const Block& block, std::span<const std::byte> content) {
      if (!content.empty()) queue.send(*block, content.data(), content.size());
    };
    if (!is_uploaded_) write(job_tables_, tables_);
    if (!is_head_uploaded_) write(arena_, plan_->arena_head);
    is_uploaded_ = is_head_uploaded_ = true;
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

  /// Submits all but the last of the submissions that these parts need.
  void add_parts(Queue& queue, const Edges& edges, std::size_t begin, std::size_t end) const {
    gpu::Backlog backlog(limits());
    std::size_t first = begin;
    for (std::size_t i = begin; i < end; ++i) {
      if (!backlog.overflows_with(parts_[i])) continue;
      add_submission(queue, edges, first, i, false);
      queue.submit_part();
      first = i;
    }
    add_submission(queue, edges, first, end, begin == 0);
  }

  void add_submission(Queue& queue, const Edges& edges, std::size_t begin, std::size_t end,
                      bool ends_checks) const {
    Queue::Key key{serial_, begin};
    for (const auto* side : {&edges.inputs, &edges.outputs}) {
      for (const Range& range : *side)
        key.insert(key.end(), {range.slab, range.offset, range.bytes});
    }
    queue.add(key, [this, edges, begin, end, ends_checks](Commands& commands) {
      record_launches(commands, edges, begin, end);
      if (ends_checks) copy_faults(commands);
    });
  }

  bool waits(const gpu::LaunchPart& part) const {
    return part.first_group == 0 && launches_[part.launch].waits;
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
      while (last + 1 < end && !waits(parts_[last + 1])) ++last;
      // The first launches mostly change the input's layout, and need no counters.
      if (first > 0 || std::ranges::any_of(launches_.first(parts_[last].launch + 1), counts))
        commands.barrier();
      for (std::size_t i = last + 1; i-- > first;) dispatch(commands, parts_[i], edges);
    }
  }

  void dispatch(Commands& commands, const gpu::LaunchPart& part, const Edges& edges) const {
    const gpu::Launch& launch = launches_[part.launch];
    commands.launch(
        launch, part,
        {.arena = *arena_,
         .constants = *program_.constants_[program_.constants_.size() > 1 ? part.launch : 0],
         .input = launch.input < 0 ? Range{} : edges.inputs[launch.input],
         .output = launch.output < 0 ? Range{} : edges.outputs[launch.output],
         .jobs = job_tables_->from(table_offsets_[part.launch]),
         .counters = *counters_});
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
  std::vector<gpu::LaunchPart> parts_;
  std::vector<std::byte> tables_;  ///< The job tables, end to end.
  std::vector<std::size_t> table_offsets_;
  bool is_uploaded_ = false;
  bool is_head_uploaded_ = false;
  bool has_reshaped_ = false;  ///< The last reshape succeeded.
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
  instance.run(queue, {{*input.block}, {*output.block}});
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
    edges.inputs.resize(std::max<std::size_t>(edges.inputs.size(), launch.input + 1), *input);
    edges.outputs.resize(std::max<std::size_t>(edges.outputs.size(), launch.output + 1), *output);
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
