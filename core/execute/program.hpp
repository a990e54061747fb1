// A partition's program and its instances, for all the shapes that requests bring. A plugin with
// the shapes extension has one program, and any other is compiled for each shape.
#pragma once

#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <stop_token>
#include <string>
#include <vector>

#include "backends/device.hpp"
#include "graph/sizes.hpp"
#include "partition/schedule.hpp"

namespace tandem::execute {

/// A device declines its layers at these sizes, so they need another placement. Nothing has run.
class ShapeRefused : public Error {
 public:
  using Error::Error;
};

/// Safe from several threads.
class Program {
 public:
  /// Compiles for the graph's sample shape. It keeps nothing of a partition whose shapes are fixed.
  Program(const graph::Graph& graph, const partition::Partitioning& schedule,
          const partition::Partition& partition);

  /// The plugin's reason for compiling each shape anew, or empty if it need not.
  const std::string& why_one_shape() const { return why_one_shape_; }
  /// What the device compiled, which may have layers in parts. Empty if its shapes are fixed.
  const graph::Graph& part() const { return part_; }

 private:
  friend class Instance;

  /// A program for one shape, or the device's refusal of that shape.
  struct Specialised {
    graph::Ints key;
    std::string refusal;
    backends::Owned<TandemProgram> program;
    std::mutex lending;
    std::vector<backends::Owned<TandemInstance>> idle;
  };
  using SpecialisedPtr = std::shared_ptr<Specialised>;

  SpecialisedPtr find(const graph::Ints& key);
  /// `resized` is the partition at the sizes of `key`.
  SpecialisedPtr specialise(const graph::Ints& key, const graph::Graph& resized);
  void note_declined_shape(const std::string& reason);

  partition::DevicePtr device_;
  graph::Graph part_;
  /// For each node that the device compiled, the partition's layer that it is, or is a part of.
  std::vector<graph::NodeId> origins_;
  std::vector<graph::ValueId> channels_last_;
  graph::Dims variables_;  ///< Their sizes are the key of a shape.
  graph::Ints first_key_;
  /// For all shapes. Null if each needs its own.
  backends::Owned<TandemProgram> general_;
  std::string why_one_shape_;
  std::once_flag declined_a_shape_;
  std::mutex compiling_;
  std::mutex looking_up_;
  std::list<SpecialisedPtr> specialised_;  ///< Last used first.
};

/// One request's instance of a program, at first for the shape that was compiled.
class Instance {
 public:
  explicit Instance(Program& program);
  Instance(const Instance&) = delete;
  Instance& operator=(const Instance&) = delete;

  /// Not while a run is in flight. After it has thrown, `get` needs another that succeeds.
  void resize(const graph::Sizes& sizes, const std::stop_token& stop);
  TandemInstance* get() const { return borrowed_ ? borrowed_.get() : own_.get(); }
  /// Checks a plugin's profile, and puts the partition's layers in place of the compiled nodes.
  void attribute_to_layers(std::vector<backends::StepTime>& steps) const;

 private:
  void copy_partition();
  void borrow(Program::SpecialisedPtr lender);
  void give_back();

  Program& program_;
  graph::Ints key_;  ///< Empty while it has no shape.
  graph::Ints next_key_;
  /// This request's copy of the partition, which is made for its second shape and then resized.
  graph::Graph part_;
  std::vector<std::pair<std::int64_t*, graph::Dim>> open_numbers_;  ///< In `part_`.
  std::optional<backends::AbiGraph> abi_;
  backends::Owned<TandemInstance> own_;  ///< Of the general program.
  Program::SpecialisedPtr lender_;
  backends::Owned<TandemInstance> borrowed_;
};

}  // namespace tandem::execute
