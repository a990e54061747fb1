// Views of the graph that the host passes to `query`, `compile` and `reshape`. They and all that
// they return by view are valid only during that call.
#pragma once

#include <tandem/plugin.h>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <tandem/sdk/failure.hpp>
#include <vector>

namespace tandem::sdk {

/// Bytes an element; 0 for a type newer than this header.
constexpr std::size_t element_size(std::int32_t type) {
  switch (type) {
    case TANDEM_UINT8:
    case TANDEM_INT8:
    case TANDEM_BOOL: return 1;
    case TANDEM_UINT16:
    case TANDEM_INT16:
    case TANDEM_FLOAT16:
    case TANDEM_BFLOAT16: return 2;
    case TANDEM_FLOAT32:
    case TANDEM_INT32:
    case TANDEM_UINT32: return 4;
    case TANDEM_FLOAT64:
    case TANDEM_INT64:
    case TANDEM_UINT64: return 8;
    default: return 0;
  }
}

class Value {
 public:
  Value(const TandemGraph& graph, std::uint32_t index) : graph_(&graph), index_(index) {}

  std::uint32_t index() const { return index_; }
  std::string_view name() const { return raw().name; }
  std::int32_t type() const { return raw().type; }
  std::size_t rank() const { return raw().rank; }
  std::span<const std::int64_t> dims() const { return {raw().dims, raw().rank}; }
  std::int64_t dim(std::size_t axis) const { return raw().dims[axis]; }
  bool channels_last() const { return raw().layout == TANDEM_LAYOUT_CHANNELS_LAST; }
  bool is_constant() const { return raw().constant_id != 0; }
  std::uint64_t constant_id() const { return raw().constant_id; }

  bool operator==(const Value&) const = default;

  std::size_t elements() const {
    std::size_t count = 1;
    for (const std::int64_t extent : dims()) count *= static_cast<std::size_t>(extent);
    return count;
  }
  std::size_t bytes() const { return elements() * element_size(type()); }

  /// Copies a constant's bytes() bytes.
  void read_into(void* destination) const {
    TandemText error{};
    const TandemStatus status = graph_->read_constant(graph_, index_, destination, &error);
    if (status != TANDEM_OK) throw Failure(status, error.text);
  }

  template <class T>
  std::vector<T> read() const {
    if (sizeof(T) != element_size(type())) {
      throw Unsupported("constant '" + std::string(name()) + "' has another element type");
    }
    std::vector<T> content(elements());
    read_into(content.data());
    return content;
  }

 private:
  const TandemValue& raw() const { return *graph_->values[index_]; }

  const TandemGraph* graph_;
  std::uint32_t index_;
};

/// During `query`, the wrapper notes which attributes were read through the node that it passed
/// (or a copy), and declines the node if one was not.
class Node {
 public:
  Node(const TandemGraph& graph, std::uint32_t index, std::vector<bool>* attributes_read = nullptr)
      : graph_(&graph), index_(index), attributes_read_(attributes_read) {}

  std::uint32_t index() const { return index_; }
  std::string_view name() const { return raw().name; }
  std::string_view domain() const { return raw().domain; }
  std::string_view op() const { return raw().op; }
  /// Whether this is the named core operator.
  bool is(std::string_view core_op) const { return domain().empty() && op() == core_op; }
  double work() const { return raw().work; }

  std::size_t input_count() const { return raw().input_count; }
  std::size_t output_count() const { return raw().output_count; }
  bool has_input(std::size_t i) const {
    return i < input_count() && raw().inputs[i] != TANDEM_NO_VALUE;
  }
  Value input(std::size_t i) const {
    if (!has_input(i)) throw Unsupported("input " + std::to_string(i) + " is missing");
    return {*graph_, raw().inputs[i]};
  }
  Value output(std::size_t i = 0) const {
    if (i >= output_count()) throw Unsupported("output " + std::to_string(i) + " is missing");
    return {*graph_, raw().outputs[i]};
  }

  /// Declines the node unless all its inputs and outputs have this element type.
  void require_type(std::int32_t type, std::string_view type_name) const {
    bool all = true;
    for (std::size_t i = 0; i < input_count(); ++i) all &= !has_input(i) || input(i).type() == type;
    for (std::size_t i = 0; i < output_count(); ++i) all &= output(i).type() == type;
    if (!all) throw Unsupported("takes only " + std::string(type_name) + " tensors");
  }

  /// Core operators have all their attributes written out. Asking counts as reading.
  bool has_attribute(std::string_view name) const { return find(name) != nullptr; }
  std::int64_t integer(std::string_view name) const {
    return items<std::int64_t>(name, TANDEM_ATTRIBUTE_INT)[0];
  }
  float real(std::string_view name) const { return items<float>(name, TANDEM_ATTRIBUTE_FLOAT)[0]; }
  std::string_view text(std::string_view name) const {
    const auto characters = items<char>(name, TANDEM_ATTRIBUTE_STRING);
    return {characters.data(), characters.size()};
  }
  std::span<const std::int64_t> integers(std::string_view name) const {
    return items<std::int64_t>(name, TANDEM_ATTRIBUTE_INTS);
  }
  std::span<const float> reals(std::string_view name) const {
    return items<float>(name, TANDEM_ATTRIBUTE_FLOATS);
  }
  /// Marks as known an attribute whose effect the output's shape already shows.
  void acknowledge(std::string_view name) const { find(name); }

  std::optional<std::string_view> hint(std::string_view name) const {
    for (const TandemOption* hint : std::span(raw().hints, raw().hint_count)) {
      if (name == hint->name) return hint->value;
    }
    return std::nullopt;
  }

 private:
  const TandemNode& raw() const { return *graph_->nodes[index_]; }

  const TandemAttribute* find(std::string_view name) const {
    for (std::uint32_t i = 0; i < raw().attribute_count; ++i) {
      if (name != raw().attributes[i]->name) continue;
      if (attributes_read_ != nullptr) (*attributes_read_)[i] = true;
      return raw().attributes[i];
    }
    return nullptr;
  }

  template <class T>
  std::span<const T> items(std::string_view name, std::int32_t type) const {
    const TandemAttribute* attribute = find(name);
    if (attribute == nullptr || attribute->type != type) {
      throw Unsupported("attribute '" + std::string(name) + "' is missing or has another type");
    }
    return {static_cast<const T*>(attribute->data), static_cast<std::size_t>(attribute->count)};
  }

  const TandemGraph* graph_;
  std::uint32_t index_;
  std::vector<bool>* attributes_read_;
};

class Graph {
 public:
  explicit Graph(const TandemGraph& graph) : graph_(&graph) {}

  const TandemGraph& abi() const { return *graph_; }
  std::uint32_t value_count() const { return graph_->value_count; }
  std::uint32_t node_count() const { return graph_->node_count; }
  Value value(std::uint32_t index) const { return {*graph_, index}; }
  Node node(std::uint32_t index) const { return {*graph_, index}; }
  /// Value indices, in the order of a run's buffers.
  std::span<const std::uint32_t> inputs() const { return {graph_->inputs, graph_->input_count}; }
  std::span<const std::uint32_t> outputs() const { return {graph_->outputs, graph_->output_count}; }

 private:
  const TandemGraph* graph_;
};

}  // namespace tandem::sdk
