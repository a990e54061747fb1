// A graph in the structs of the plugin ABI.
#pragma once

#include <tandem/plugin.h>

#include <vector>

#include "graph/graph.hpp"

namespace tandem::backends {

/// Points into the graph, which must outlive it unchanged.
class AbiGraph {
 public:
  explicit AbiGraph(const graph::Graph& graph,
                    const std::vector<graph::ValueId>& channels_last = {});
  AbiGraph(const AbiGraph&) = delete;
  AbiGraph& operator=(const AbiGraph&) = delete;

  const TandemGraph& abi() const { return abi_; }
  const graph::Graph& source() const { return *static_cast<const graph::Graph*>(abi_.host_data); }

 private:
  /// The ABI takes arrays of pointers, so that structs can grow.
  template <class T>
  struct Table {
    std::vector<T> items;
    std::vector<const T*> pointers;

    const T* const* link() {
      for (const T& item : items) pointers.push_back(&item);
      return pointers.data();
    }
  };

  Table<TandemValue> values_;
  Table<TandemNode> nodes_;
  std::vector<Table<TandemAttribute>> attributes_;
  std::vector<Table<TandemOption>> hints_;
  std::vector<std::uint32_t> inputs_;
  std::vector<std::uint32_t> outputs_;
  TandemGraph abi_{};
};

}  // namespace tandem::backends
