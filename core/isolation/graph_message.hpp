// A graph of the plugin ABI in a message. Constants stay behind, to be asked for one by one.
#pragma once

#include <tandem/plugin.h>

#include <memory>
#include <vector>

#include "isolation/message.hpp"

namespace tandem::isolation {

void put_graph(Message& message, const TandemGraph& graph);
void put_open_shapes(Message& message, const TandemGraph& graph, const TandemOpenShapes& open);

std::size_t bytes_of(const TandemValue& value);

/// Points into the message, which must outlive it.
class ReceivedGraph {
 public:
  explicit ReceivedGraph(Message& message);

  TandemGraph abi;  ///< Without `read_constant` and `host_data`.

 private:
  /// Reads `count` structs, and lets `link` read what each points to.
  template <class T, class Link>
  const T* const* get_table(Message& message, std::uint32_t count, const Link& link);

  std::vector<std::shared_ptr<void>> tables_;
};

/// Points into the message too.
class ReceivedOpenShapes {
 public:
  ReceivedOpenShapes(Message& message, const TandemGraph& graph);
  ReceivedOpenShapes(const ReceivedOpenShapes&) = delete;
  ReceivedOpenShapes& operator=(const ReceivedOpenShapes&) = delete;

  TandemOpenShapes abi;

 private:
  std::vector<const TandemOpenDimension*> dimensions_;
  std::vector<const std::uint32_t*> axes_;
  std::vector<const std::uint32_t*> attributes_;
};

}  // namespace tandem::isolation
