#include "execute/task_graph.hpp"

#include <tbb/flow_graph.h>

#include <deque>

#include "base/handover.hpp"
#include "execute/waiter.hpp"

namespace tandem::execute {

namespace flow = tbb::flow;

struct TaskGraph::Flow {
  using Signal = flow::continue_msg;
  using WaitNode = flow::async_node<Signal, Signal, flow::lightweight>;

  explicit Flow(std::vector<Task> given) : tasks(std::move(given)) {
    std::vector<flow::sender<Signal>*> ends;
    ends.reserve(tasks.size());
    for (Task& task : tasks) {
      auto& node = starts.emplace_back(graph, [this, &task](Signal) { start(task); });
      if (task.after.empty()) flow::make_edge(begin, node);
      for (const std::size_t earlier : task.after) flow::make_edge(*ends[earlier], node);
      ends.push_back(task.wait ? &add_wait(task, node) : &node);
    }
  }

  void start(Task& task) {
    take_over(&begin);
    for (const std::size_t earlier : task.after) take_over(&tasks[earlier]);
    task.start();
    hand_over(&task);
  }

  flow::sender<Signal>& add_wait(Task& task, flow::sender<Signal>& started) {
    const auto post = [&task](Signal, WaitNode::gateway_type& gateway) noexcept {
      take_over(&task);
      gateway.reserve_wait();
      task.waiter->post([&task, &gateway] {
        task.wait();
        hand_over(&task);
        gateway.try_put({});
        gateway.release_wait();
      });
    };
    WaitNode& node = waits.emplace_back(graph, flow::unlimited, post);
    flow::make_edge(started, node);
    return flow::output_port<0>(node);
  }

  std::vector<Task> tasks;
  // Isolated, so that cancelling whatever made the request cannot reach its later runs.
  tbb::task_group_context context{tbb::task_group_context::isolated};
  flow::graph graph{context};
  flow::broadcast_node<Signal> begin{graph};
  std::deque<flow::continue_node<Signal>> starts;
  std::deque<WaitNode> waits;
};

TaskGraph::TaskGraph(std::vector<Task> tasks, backends::ThreadPool& threads) : threads_(threads) {
  // A flow graph stays with the arena in which it was made.
  threads.execute([&] { flow_ = std::make_unique<Flow>(std::move(tasks)); });
}

TaskGraph::~TaskGraph() = default;

void TaskGraph::run() {
  threads_.execute([&] {
    hand_over(&flow_->begin);
    flow_->begin.try_put({});
    flow_->graph.wait_for_all();
    for (Task& task : flow_->tasks) take_over(&task);
  });
}

}  // namespace tandem::execute
