// A program in the child, and its instances.
#pragma once

#include <optional>
#include <vector>

#include "isolation/remote_queue.hpp"

namespace tandem::isolation {

/// Where a run's arguments lie in an instance's shared block, when the child cannot see the host's.
struct StagingLayout {
  explicit StagingLayout(const TandemGraph& graph);

  struct Argument {
    std::size_t offset;
    std::size_t bytes;
  };

  std::vector<Argument> arguments;  ///< Inputs, then outputs.
  std::size_t bytes = 0;
};

class RemoteProgram {
 public:
  /// With `open`, a program for all shapes.
  RemoteProgram(RemoteDevice& device, const TandemGraph& graph,
                const TandemOpenShapes* open = nullptr);

 private:
  friend class RemoteInstance;

  const bool has_host_memory_;
  const OpenDevice device_;
  const Remote<TandemProgram> program_;
  const StagingLayout first_layout_;
};

class RemoteInstance {
 public:
  explicit RemoteInstance(const RemoteProgram& program);

  void reshape(const TandemGraph& graph);
  void run(const TandemArguments& arguments);
  /// Gives each step's nodes, method and time.
  Message profile(const TandemArguments& arguments);

 private:
  void grow_staging();
  Message command(Call call, TandemQueue* queue, const TandemArguments& arguments,
                  const std::vector<void*>& buffers) const;
  Message on_buffers(Call call, const TandemArguments& arguments) const;
  Message run_on_host_memory(Call call, const TandemArguments& arguments);

  const RemoteProgram& program_;
  StagingLayout layout_;
  std::size_t staging_bytes_ = 0;
  // Destroyed from the bottom up: the queue goes before what it uses.
  std::shared_ptr<std::byte> staging_;
  const Remote<TandemInstance> instance_;
  std::optional<Remote<TandemQueue>> own_queue_;  ///< On host memory, where the host gives none.
};

}  // namespace tandem::isolation
