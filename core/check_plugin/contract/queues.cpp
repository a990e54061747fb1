// Queues: order, tickets, and the end of a queue that still has work.
#include <algorithm>
#include <chrono>
#include <future>
#include <thread>

#include "base/fail.hpp"
#include "check_plugin/checks.hpp"
#include "check_plugin/compare.hpp"
#include "check_plugin/execution.hpp"
#include "check_plugin/session.hpp"

namespace tandem::check {
namespace {

void skip_without_queues(const Session& session) {
  session.step("creating a queue");
  skip_unless(session.device().create_queue() != nullptr, "the device has no queues");
}

/// Several samples that go through one set of buffers on one queue, with no wait between them.
class Pipeline {
 public:
  explicit Pipeline(const Session& session) : device_(session.device()), trial_(session.probe()) {
    for (std::uint32_t round = 0; round < 6; ++round) {
      samples_.push_back(session.sample(trial_, round));
    }
    session.step("running several samples through one queue");
    program_ = compile(device_, trial_);
    for (const Sample& sample : samples_) {
      instances_.push_back(device_.instantiate(program_.get()));
      std::vector<Tensor>& results = results_.emplace_back();
      for (const Tensor& output : sample.expected)
        results.emplace_back(output.type(), output.shape());
    }
    queue_ = device_.create_queue();
    if (device_.has_host_memory()) return;
    for (const Tensor& input : samples_[0].inputs) inputs_.push_back(allocate(input));
    for (const Tensor& output : results_[0]) outputs_.push_back(allocate(output));
  }

  /// Gives the ticket that follows each sample.
  std::vector<std::uint64_t> enqueue() {
    std::vector<std::uint64_t> tickets;
    for (std::size_t round = 0; round < samples_.size(); ++round) {
      device_.has_host_memory() ? enqueue_in_place(round) : enqueue_with_copies(round);
      tickets.push_back(device_.signal(queue()));
    }
    return tickets;
  }

  void verify(std::size_t round) const {
    in_context(fmt::format("run {} of {} in one queue", round + 1, samples_.size()), [&] {
      for (std::size_t i = 0; i < results_[round].size(); ++i) {
        compare(trial_, results_[round][i], samples_[round].expected[i]);
      }
    });
  }

  TandemQueue* queue() const { return queue_.get(); }
  void destroy_queue() { queue_.reset(); }
  std::vector<std::vector<Tensor>>& results() { return results_; }

 private:
  TandemBuffer* allocate(const Tensor& like) {
    return buffers_.emplace_back(device_.allocate(like.bytes().size())).get();
  }

  void enqueue_in_place(std::size_t round) {
    device_.run(instances_[round].get(), queue(), addresses_of(samples_[round].inputs),
                addresses_of(results_[round]));
  }

  void enqueue_with_copies(std::size_t round) {
    for (std::size_t i = 0; i < inputs_.size(); ++i) {
      const auto bytes = samples_[round].inputs[i].bytes();
      device_.write(queue(), inputs_[i], bytes.data(), bytes.size());
    }
    device_.run(instances_[round].get(), queue(), inputs_, outputs_);
    for (std::size_t i = 0; i < outputs_.size(); ++i) {
      const auto bytes = results_[round][i].bytes();
      device_.read(queue(), outputs_[i], bytes.data(), bytes.size());
    }
  }

  backends::Device& device_;
  Trial trial_;
  std::vector<Sample> samples_;
  std::vector<std::vector<Tensor>> results_;
  backends::Owned<TandemProgram> program_;
  std::vector<backends::Owned<TandemInstance>> instances_;
  std::vector<backends::Owned<TandemBuffer>> buffers_;
  std::vector<TandemBuffer*> inputs_;
  std::vector<TandemBuffer*> outputs_;
  backends::Owned<TandemQueue> queue_;
};

void check_order(Session& session) {
  skip_without_queues(session);
  Pipeline pipeline(session);
  const std::size_t rounds = pipeline.enqueue().size();
  finish(session.device(), pipeline.queue());
  for (std::size_t round = 0; round < rounds; ++round) pipeline.verify(round);
}

void check_tickets(Session& session) {
  skip_without_queues(session);
  Pipeline pipeline(session);
  const backends::Device& device = session.device();
  finish(device, pipeline.queue());  // An empty queue has a ticket too.
  const std::vector<std::uint64_t> tickets = pipeline.enqueue();
  session.step("waiting for tickets with a short time limit, from another thread");
  auto waiter = std::async(std::launch::async, [&] {
    for (std::size_t round = 0; round < tickets.size(); ++round) {
      for (std::uint64_t limit_ns = 0; !device.wait(pipeline.queue(), tickets[round], limit_ns);) {
        limit_ns = 100'000;
      }
      pipeline.verify(round);
    }
  });
  const std::uint64_t last = device.signal(pipeline.queue());
  waiter.get();
  device.wait(pipeline.queue(), last);
}

void check_abandoned_work(Session& session) {
  skip_without_queues(session);
  Pipeline pipeline(session);
  pipeline.enqueue();
  session.step("destroying a queue that has work");
  pipeline.destroy_queue();
  constexpr std::byte kMark{0x5A};
  for (std::vector<Tensor>& results : pipeline.results()) {
    for (Tensor& result : results) std::ranges::fill(result.bytes(), kMark);
  }
  // Nothing can be waited for any more, so late work is given some time to show itself.
  std::this_thread::sleep_for(std::chrono::milliseconds(100));
  for (const std::vector<Tensor>& results : pipeline.results()) {
    for (const Tensor& result : results) {
      if (std::ranges::count(result.bytes(), kMark) == std::ssize(result.bytes())) continue;
      fail("a queue wrote to the host's memory after it was destroyed");
    }
  }
}

}  // namespace

void add_queue_checks(Checks& checks) {
  checks.push_back(contract("queues", "order", check_order));
  checks.push_back(contract("queues", "tickets", check_tickets));
  checks.push_back(contract("queues", "abandoned-work", check_abandoned_work));
}

}  // namespace tandem::check
