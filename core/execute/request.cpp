#include "execute/request.hpp"

#include <algorithm>
#include <chrono>
#include <numeric>

namespace tandem::execute {
namespace {

bool can_overlap(const std::vector<plan::Partition>& partitions) {
  for (std::size_t i = 1; i < partitions.size(); ++i) {
    if (std::ranges::count(partitions[i].after, i - 1) == 0) return true;
  }
  return false;
}

}  // namespace

Request::Request(const plan::Schedule& schedule,
                 std::span<const backends::Owned<TandemProgram>> programs,
                 backends::ThreadPool& threads, std::atomic<std::uint64_t>& bytes_copied)
    : schedule_(schedule), storage_(schedule, bytes_copied) {
  for (std::size_t i = 0; i < programs.size(); ++i) {
    const plan::DevicePtr& device = schedule.partitions[i].device;
    running_.push_back({device->instantiate(programs[i].get())});
    if (!lanes_.contains(device)) open_lane(device);
  }
  // A chain has nothing to overlap, and the calling thread spares it every change of threads.
  const bool overlapping = can_overlap(schedule.partitions);
  tasks_ = make_tasks(overlapping);
  if (overlapping) flow_.emplace(tasks_, threads);
}

void Request::open_lane(const plan::DevicePtr& device) {
  TandemQueue* queue = (lanes_[device].queue = device->create_queue()).get();
  if (device->info().memory != TANDEM_MEMORY_SHARED) return;
  storage_.map_uploads(device, queue);
  device->wait(queue, device->signal(queue));
}

std::vector<Task> Request::make_tasks(bool overlapping) {
  std::vector<Task> tasks;
  std::vector<std::size_t> task_of;
  std::vector<std::vector<std::size_t>> uploads_for(running_.size());

  // An upload is queued as soon as its value exists, and proceeds while others compute.
  const auto add_uploads = [&](graph::ValueId id, const plan::Crossing& crossing) {
    for (std::size_t index = 0; index < crossing.residences.size(); ++index) {
      const plan::Residence& residence = crossing.residences[index];
      if (!schedule_.is_upload(crossing, residence)) continue;
      for (const std::size_t reader : residence.readers)
        uploads_for[reader].push_back(tasks.size());
      Task& task = tasks.emplace_back();
      if (crossing.producer != plan::kNone) task.after = {task_of[crossing.producer]};
      const bool reader_is_next = !overlapping && residence.readers[0] == task_of.size();
      task.start = unless_failed(
          [=, this, device = residence.device.get(), &lane = lanes_.at(residence.device)] {
            const std::lock_guard lock(lane.enqueueing);
            storage_.upload(id, index, lane.queue.get());
            if (!reader_is_next) device->signal(lane.queue.get());
          });
    }
  };

  for (const auto& [id, crossing] : schedule_.crossings) {
    if (crossing.producer == plan::kNone) add_uploads(id, crossing);
  }
  for (std::size_t index = 0; index < running_.size(); ++index) {
    const plan::Partition& partition = schedule_.partitions[index];
    task_of.push_back(tasks.size());
    Task& task = tasks.emplace_back(Task{uploads_for[index]});
    for (const std::size_t earlier : partition.after) task.after.push_back(task_of[earlier]);
    task.start = unless_failed([this, index] { start_partition(index); });
    if (Lane& lane = lanes_.at(partition.device); lane.queue) {
      task.wait = unless_failed([this, index, &partition, &lane] {
        partition.device->wait(lane.queue.get(), running_[index].ticket);
      });
      if (overlapping) task.waiter = lane.waiter ? &*lane.waiter : &lane.waiter.emplace();
    }
    for (const graph::ValueId id : partition.edge.outputs) {
      add_uploads(id, schedule_.crossings.at(id));
    }
  }
  return tasks;
}

std::function<void()> Request::unless_failed(std::function<void()> step) {
  return [this, step = std::move(step)] {
    try {
      if (!failed_.test()) step();
    } catch (...) {
      if (!failed_.test_and_set()) first_failure_ = std::current_exception();
    }
  };
}

void Request::start_partition(std::size_t index) {
  const plan::Partition& partition = schedule_.partitions[index];
  Running& running = running_[index];
  Lane& lane = lanes_.at(partition.device);
  TandemQueue* queue = lane.queue.get();
  std::unique_lock lock(lane.enqueueing, std::defer_lock);
  if (queue != nullptr) lock.lock();

  storage_.before_run(partition, queue, running.inputs, running.outputs);
  if (times_ != nullptr) {
    time_partition(index, queue);
  } else {
    partition.device->run(running.instance.get(), queue, running.inputs, running.outputs);
  }
  storage_.after_run(partition, queue);
  if (queue != nullptr) running.ticket = partition.device->signal(queue);
}

void Request::time_partition(std::size_t index, TandemQueue* queue) {
  const backends::Device& device = *schedule_.partitions[index].device;
  const Running& running = running_[index];
  const auto finish = [&] {
    if (queue != nullptr) device.wait(queue, device.signal(queue));
    return std::chrono::steady_clock::now();
  };
  const auto start = finish();
  if (auto steps = device.profile(running.instance.get(), queue, running.inputs, running.outputs)) {
    times_->push_back(*std::move(steps));
    return;
  }
  device.run(running.instance.get(), queue, running.inputs, running.outputs);
  const std::chrono::duration<double, std::nano> taken = finish() - start;
  std::vector<std::uint32_t> nodes(schedule_.partitions[index].nodes.size());
  std::iota(nodes.begin(), nodes.end(), 0);
  times_->push_back({{std::move(nodes), "whole partition", taken.count()}});
}

void Request::run(std::span<const Binding> bindings, StepTimes* times) {
  times_ = times;
  for (const Binding& binding : bindings)
    storage_.use_callers_memory(binding.value, binding.address);
  if (flow_ && times == nullptr) {
    flow_->run();
  } else {
    for (const Task& task : tasks_) {
      task.start();
      if (task.wait) task.wait();
    }
  }
  if (first_failure_) std::rethrow_exception(first_failure_);
  storage_.release_imports();
}

}  // namespace tandem::execute
