// Which outputs of a model feed which inputs of its next run, and how those inputs start.
#pragma once

#include <optional>
#include <span>
#include <tandem/context.hpp>
#include <vector>

#include "graph/source.hpp"

namespace tandem {

struct Pair {
  /// An open axis that takes its first size from one of the inputs that the caller gives.
  struct Follower {
    std::size_t axis;
    std::size_t input;  ///< Among the model's inputs, and never a paired one.
    std::size_t input_axis;
  };

  std::size_t input;
  std::size_t output;
  Shape first_shape;  ///< With 0 for each open axis.
  std::vector<Follower> followers;
  /// The axis along which a key-value cache grows.
  std::optional<std::size_t> growing_axis;
  /// Open axes of a cache whose sizes the first run gives, such as the size of a head.
  std::vector<std::size_t> later_axes;
  /// The keys or values of an encoder's output, which do not change with the decoder's position.
  bool is_cross_attention = false;

  bool is_cache() const { return growing_axis && !is_cross_attention; }
};

/// In the order of their inputs. `ports` has the model's inputs and outputs as its file declares
/// them.
std::vector<Pair> find_pairs(const graph::Source& ports, const ContextOptions& options);

}  // namespace tandem
