// Turns the runtime's requests into calls of one plugin.
#pragma once

#include <tandem/plugin.h>

#include <atomic>
#include <optional>

#include "backends/host_services.hpp"
#include "isolation/channel.hpp"

namespace tandem::isolation {

class Server {
 public:
  /// Answers until the channel closes. Each channel has a thread.
  void serve(const Channel& channel);

 private:
  struct Exchange {
    const Channel& channel;
    Descriptor attached;
    Message request;
    Message reply;
  };

  void perform(Call call, Exchange& exchange);
  void load(Message& request, Message& reply);
  void create(Message& request, Message& reply);
  void describe_devices(Message& reply) const;
  void query(Exchange& exchange) const;
  void describe_results(Exchange& exchange) const;
  void compile(Call call, Exchange& exchange) const;
  void reshape(Exchange& exchange) const;
  void run(Call call, Message& request, Message& reply) const;

  TandemPluginApi api_{};
  std::optional<backends::HostServices> services_;
  TandemPlugin* plugin_ = nullptr;
  /// The runtime orders the calls of different threads; counting them shows that to this process.
  std::atomic<std::uint64_t> steps_ = 0;
};

}  // namespace tandem::isolation
