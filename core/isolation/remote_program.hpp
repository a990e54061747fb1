// A program in the child, and its instances.
#pragma once

#include <optional>
#include <vector>

#include "isolation/remote_queue.hpp"

namespace tandem::isolation {

class RemoteProgram {
 public:
  RemoteProgram(RemoteDevice& device, const TandemGraph& graph);

 private:
  friend class RemoteInstance;

  /// Where an argument lies in an instance's shared block, when the child cannot see the host's.
  struct Argument {
    std::size_t offset;
    std::size_t bytes;
  };

  const bool has_host_memory_;
  const OpenDevice device_;
  const Remote<TandemProgram> program_;
  std::vector<Argument> arguments_;  ///< Inputs, then outputs.
  std::size_t staging_bytes_ = 0;
};

class RemoteInstance {
 public:
  explicit RemoteInstance(const RemoteProgram& program);

  void run(const TandemArguments& arguments);
  /// Gives each step's nodes, method and time.
  Message profile(const TandemArguments& arguments);

 private:
  Message command(Call call, TandemQueue* queue, const TandemArguments& arguments,
                  const std::vector<void*>& buffers) const;
  Message on_buffers(Call call, const TandemArguments& arguments) const;
  Message run_on_host_memory(Call call, const TandemArguments& arguments);

  const RemoteProgram& program_;
  // Destroyed from the bottom up: the queue goes before what it uses.
  std::shared_ptr<std::byte> staging_;
  const Remote<TandemInstance> instance_;
  std::optional<Remote<TandemQueue>> own_queue_;  ///< On host memory, where the host gives none.
};

}  // namespace tandem::isolation
