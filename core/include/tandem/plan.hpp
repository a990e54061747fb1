// Where each layer of a model runs, and why.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

namespace tandem {

struct Plan {
  struct Layer {
    std::string name;
    std::string op;
    std::string device;
    std::string reason;
    std::size_t partition = 0;
    /// Layers that were folded into this one, such as its batch norm.
    std::vector<std::string> merged;
    /// What was asked for and not done: a hint that was not followed, or a fall to `reference`.
    std::vector<std::string> warnings;
  };

  /// Layers that one device runs as a unit.
  struct Partition {
    std::string device;
    std::vector<std::size_t> layers;
    /// The partitions whose results it reads. Others may run at the same time.
    std::vector<std::size_t> after;
  };

  /// One end is "host", the memory of the CPU devices and of the caller.
  struct Transfer {
    std::string value;
    std::string from;
    std::string to;
    std::size_t bytes = 0;
    /// "copy", or "map" where the device shares the host's memory.
    std::string method;
  };

  std::vector<Layer> layers;
  std::vector<Partition> partitions;
  std::vector<Transfer> transfers;
};

}  // namespace tandem
