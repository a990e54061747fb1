#include "execute/request.hpp"

#include <algorithm>
#include <future>
#include <numeric>

#include "base/clock.hpp"
#include "base/fail.hpp"

namespace tandem::execute {

Request::Request(const partition::Partitioning& schedule, std::deque<Program>& programs,
                 backends::ThreadPool& threads, std::atomic<std::uint64_t>& bytes_copied)
    : schedule_(schedule), threads_(threads), storage_(schedule, bytes_copied) {
  for (std::size_t i = 0; i < programs.size(); ++i) {
    const partition::DevicePtr& device = schedule.partitions[i].device;
    running_.emplace_back(programs[i]);
    if (!lanes_.contains(device)) lanes_[device].queue = device->create_queue();
  }
  map_uploads();
  // A chain has nothing to overlap, and the calling thread spares it every change of threads.
  const bool has_drivers = std::ranges::any_of(
      lanes_, [](const auto& lane) { return lane.first->threads().driver() != nullptr; });
  const bool in_flow_graph = schedule.can_overlap() || has_drivers;
  tasks_ = make_tasks(in_flow_graph);
  if (in_flow_graph) flow_.emplace(tasks_, threads);
}

void Request::map_uploads() {
  for (const auto& [device, lane] : lanes_) {
    TandemQueue* queue = lane.queue.get();
    if (storage_.map_uploads(device, queue)) device->wait(queue, device->signal(queue));
  }
}

bool Request::has(const graph::Sizes& sizes) const {
  return std::ranges::equal(symbols_, sizes.symbols());
}

void Request::resize(const graph::Sizes& sizes, const std::stop_token& stop) {
  symbols_.clear();
  resize_instances(sizes, stop);
  if (storage_.resize(sizes)) map_uploads();
  symbols_.assign(sizes.symbols().begin(), sizes.symbols().end());
}

// A decoder changes its shape for every token, so core groups do their own parts side by side.
void Request::resize_instances(const graph::Sizes& sizes, const std::stop_token& stop) {
  std::vector<std::exception_ptr> failures(running_.size());
  const auto resize_on = [&](const backends::Device* device) {
    for (std::size_t i = 0; i < running_.size(); ++i) {
      try {
        if (schedule_.partitions[i].device.get() == device)
          running_[i].instance.resize(sizes, stop);
      } catch (...) {
        failures[i] = std::current_exception();
        return;
      }
    }
  };
  const auto driver_of = [&](const partition::DevicePtr& device) {
    return lanes_.size() > 1 ? device->threads().driver() : nullptr;
  };
  std::vector<std::future<void>> elsewhere;
  for (const auto& [device, lane] : lanes_) {
    if (JobThread* driver = driver_of(device)) {
      const auto job =
          std::make_shared<std::packaged_task<void()>>(std::bind_front(resize_on, device.get()));
      elsewhere.push_back(job->get_future());
      driver->post([job] { (*job)(); }, true);
    }
  }
  for (const auto& [device, lane] : lanes_) {
    if (driver_of(device) == nullptr) resize_on(device.get());
  }
  for (const std::future<void>& job : elsewhere) job.wait();
  for (const std::exception_ptr& failure : failures) {
    if (failure) std::rethrow_exception(failure);
  }
}

std::vector<Task> Request::make_tasks(bool in_flow_graph) {
  std::vector<Task> tasks;
  std::vector<std::size_t> task_of;
  std::vector<std::vector<std::size_t>> uploads_for(running_.size());

  // An upload is queued as soon as its value exists, and proceeds while others compute.
  const auto add_uploads = [&](graph::ValueId id, const partition::Crossing& crossing) {
    for (std::size_t index = 0; index < crossing.residences.size(); ++index) {
      const partition::Residence& residence = crossing.residences[index];
      if (!schedule_.is_upload(crossing, residence)) continue;
      for (const std::size_t reader : residence.readers)
        uploads_for[reader].push_back(tasks.size());
      Task& task = tasks.emplace_back();
      if (crossing.producer != partition::kNone) task.after = {task_of[crossing.producer]};
      const bool reader_is_next = !in_flow_graph && residence.readers[0] == task_of.size();
      task.start = unless_failed(
          [=, this, device = residence.device.get(), &lane = lanes_.at(residence.device)] {
            const std::lock_guard lock(lane.enqueueing);
            storage_.upload(id, index, lane.queue.get());
            if (!reader_is_next) device->signal(lane.queue.get());
          });
    }
  };

  for (const auto& [id, crossing] : schedule_.crossings) {
    if (crossing.producer == partition::kNone) add_uploads(id, crossing);
  }
  for (std::size_t index = 0; index < running_.size(); ++index) {
    const partition::Partition& partition = schedule_.partitions[index];
    task_of.push_back(tasks.size());
    Task& task = tasks.emplace_back(partition_task(index, in_flow_graph));
    task.after = uploads_for[index];
    for (const std::size_t earlier : partition.after) task.after.push_back(task_of[earlier]);
    for (const graph::ValueId id : partition.edge.outputs) {
      add_uploads(id, schedule_.crossings.at(id));
    }
  }
  return tasks;
}

Task Request::partition_task(std::size_t index, bool in_flow_graph) {
  const partition::DevicePtr& device = schedule_.partitions[index].device;
  Lane& lane = lanes_.at(device);
  Task task;
  if (!lane.queue) {
    task.finisher = device->threads().driver();
    task.computes = task.finisher == nullptr;
    // Waking a device's workers after a meeting takes as long as a layer.
    const bool stays_awake = &device->threads() != &threads_ &&
                             std::ranges::count(std::span(schedule_.partitions).subspan(index + 1),
                                                device, &partition::Partition::device) != 0;
    (task.computes ? task.start : task.finish) = unless_failed([=, this, &device] {
      constexpr double kMostAwakeNs = 500e3;
      timeline_ != nullptr ? time_partition(index) : start_partition(index);
      if (stays_awake) device->threads().keep_awake(kMostAwakeNs);
    });
    return task;
  }
  task.start = unless_failed([this, index] {
    if (timeline_ == nullptr) start_partition(index);
  });
  task.finish = unless_failed([this, index, &device, &lane] {
    if (timeline_ != nullptr) return time_partition(index);
    device->wait(lane.queue.get(), running_[index].ticket);
    running_[index].busy_ns = now_ns() - running_[index].started_ns;
  });
  if (in_flow_graph) task.finisher = lane.waiter ? &*lane.waiter : &lane.waiter.emplace();
  return task;
}

std::function<void()> Request::unless_failed(std::function<void()> step) {
  return [this, step = std::move(step)] {
    try {
      if (stop_.stop_requested()) throw Cancelled();
      if (!failed_.test()) step();
    } catch (...) {
      if (!failed_.test_and_set()) first_failure_ = std::current_exception();
    }
  };
}

void Request::start_partition(std::size_t index) {
  const partition::Partition& partition = schedule_.partitions[index];
  Running& running = running_[index];
  Lane& lane = lanes_.at(partition.device);
  TandemQueue* queue = lane.queue.get();
  std::unique_lock lock(lane.enqueueing, std::defer_lock);
  if (queue != nullptr) lock.lock();

  running.started_ns = now_ns();
  storage_.before_run(partition, queue, running.inputs, running.outputs);
  partition.device->run(running.instance.get(), queue, running.inputs, running.outputs);
  storage_.after_run(partition, queue);
  if (queue != nullptr) running.ticket = partition.device->signal(queue);
  running.busy_ns = now_ns() - running.started_ns;
}

void Request::time_partition(std::size_t index) {
  const partition::Partition& partition = schedule_.partitions[index];
  const backends::Device& device = *partition.device;
  Running& running = running_[index];
  Lane& lane = lanes_.at(partition.device);
  TandemQueue* queue = lane.queue.get();
  std::unique_lock lock(lane.enqueueing, std::defer_lock);
  if (queue != nullptr) lock.lock();
  const auto time_until_done = [&](const auto& enqueue) {
    return time_ns([&] {
      enqueue();
      if (queue != nullptr) device.wait(queue, device.signal(queue));
    });
  };

  PartitionTimes& times = (*timeline_)[index];
  times.start_ns = now_ns();
  const double uploads = time_until_done(
      [&] { storage_.before_run(partition, queue, running.inputs, running.outputs); });
  if (auto steps = device.profile(running.instance.get(), queue, running.inputs, running.outputs)) {
    running.instance.attribute_to_layers(*steps);
    times.steps = *std::move(steps);
  } else {
    std::vector<std::uint32_t> nodes(partition.nodes.size());
    std::iota(nodes.begin(), nodes.end(), 0);
    const double whole = time_until_done(
        [&] { device.run(running.instance.get(), queue, running.inputs, running.outputs); });
    times.steps = {{std::move(nodes), "whole partition", whole}};
  }
  const double downloads = time_until_done([&] { storage_.after_run(partition, queue); });
  times.end_ns = now_ns();
  if (!device.has_host_memory()) {
    times.uploads_ns = uploads;
    times.downloads_ns = downloads;
  }
}

void Request::run(std::span<const Binding> bindings, Timeline* timeline,
                  const std::stop_token& stop) {
  timeline_ = timeline;
  stop_ = stop;
  if (timeline != nullptr) timeline->resize(running_.size());
  storage_.use_callers_memory(bindings);
  if (flow_) {
    flow_->run();
  } else {
    for (const Task& task : tasks_) {
      task.start();
      if (task.finish) task.finish();
    }
  }
  if (first_failure_) std::rethrow_exception(first_failure_);
  storage_.release_imports();
}

}  // namespace tandem::execute
