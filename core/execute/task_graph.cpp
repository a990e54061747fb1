#include "execute/task_graph.hpp"

#include <tbb/flow_graph.h>

#include <algorithm>
#include <deque>
#include <map>

#include "base/handover.hpp"
#include "base/job_thread.hpp"

namespace tandem::execute {

namespace flow = tbb::flow;

struct TaskGraph::Flow {
  using Signal = flow::continue_msg;
  using FinishNode = flow::async_node<Signal, Signal, flow::lightweight>;

  explicit Flow(std::vector<Task> given)
      : tasks(std::move(given)), uses_pool(std::ranges::any_of(tasks, &Task::computes)) {
    for (const Task& task : tasks) last_task_of[task.finisher] = &task;
    for (Task& task : tasks) uses_pool ? add(task, pooled_starts) : add(task, inline_starts);
  }

  template <class Nodes>
  void add(Task& task, Nodes& starts) {
    auto& node = starts.emplace_back(graph, [this, &task](Signal) noexcept {
      take_over(&begin);
      for (const std::size_t earlier : task.after) take_over(&tasks[earlier]);
      if (task.start) task.start();
      hand_over(&task);
    });
    if (task.after.empty()) flow::make_edge(begin, node);
    for (const std::size_t earlier : task.after) flow::make_edge(*ends[earlier], node);
    ends.push_back(task.finish ? &add_finish(task, node) : &node);
  }

  flow::sender<Signal>& add_finish(Task& task, flow::sender<Signal>& started) {
    const bool more_follows = last_task_of.at(task.finisher) != &task;
    const auto post = [this, &task, more_follows](Signal,
                                                  FinishNode::gateway_type& gateway) noexcept {
      take_over(&task);
      gateway.reserve_wait();
      ++threads_inside;
      const auto finish = [this, &task, &gateway] {
        task.finish();
        hand_over(&task);
        gateway.try_put({});
        gateway.release_wait();
        leave();
      };
      task.finisher->post(finish, more_follows);
      hand_over(this);
    };
    FinishNode& node = finishes.emplace_back(graph, flow::unlimited, post);
    flow::make_edge(started, node);
    return flow::output_port<0>(node);
  }

  void start() {
    hand_over(&begin);
    threads_inside = 1;
    is_over = false;
    begin.try_put({});
    if (uses_pool) graph.wait_for_all();
    leave();
  }

  void leave() {
    hand_over(this);
    if (--threads_inside != 0) return;
    const std::lock_guard lock(mutex);
    is_over = true;
    over.notify_one();
  }

  /// Afterwards no finisher touches the graph, so it can be destroyed.
  void wait_until_all_left() {
    std::unique_lock lock(mutex);
    over.wait(lock, [&] { return is_over; });
    take_over(this);
    for (Task& task : tasks) take_over(&task);
  }

  std::vector<Task> tasks;
  const bool uses_pool;
  std::map<const JobThread*, const Task*> last_task_of;
  std::atomic<std::size_t> threads_inside = 0;
  bool is_over = false;
  std::mutex mutex;
  std::condition_variable over;
  // Isolated, so that cancelling whatever made the request cannot reach its later runs.
  tbb::task_group_context context{tbb::task_group_context::isolated};
  flow::graph graph{context};
  flow::broadcast_node<Signal> begin{graph};
  std::deque<flow::continue_node<Signal>> pooled_starts;
  std::deque<flow::continue_node<Signal, flow::lightweight>> inline_starts;
  std::deque<FinishNode> finishes;
  std::vector<flow::sender<Signal>*> ends;
};

TaskGraph::TaskGraph(std::vector<Task> tasks, backends::ThreadPool& threads) : threads_(threads) {
  // A flow graph stays with the arena in which it was made.
  threads.execute([&] { flow_ = std::make_unique<Flow>(std::move(tasks)); });
}

TaskGraph::~TaskGraph() = default;

void TaskGraph::run() {
  flow_->uses_pool ? threads_.execute([&] { flow_->start(); }) : flow_->start();
  flow_->wait_until_all_left();
}

}  // namespace tandem::execute
