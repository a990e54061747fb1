#include <algorithm>
#include <array>
#include <atomic>
#include <functional>
#include <tandem/builder.hpp>

#include "base/fail.hpp"
#include "formats/builder/lowering.hpp"

namespace tandem {
namespace {

using graph::ValueId;

constexpr std::array kMethodNames{"", "gemm", "direct", "winograd"};
constexpr std::array kOperators{"Add", "Sub", "Mul"};

void require_free(const std::vector<graph::Port>& ports, const std::string& name) {
  if (name.empty()) fail("an input or output needs a name");
  if (std::ranges::count(ports, name, &graph::Port::name) != 0)
    fail("the network already has an input or output named '{}'", name);
}

}  // namespace

struct [[gnu::visibility("hidden")]] Builder::State {
  ValueId add_layer(const std::string& name, const layers::Hints& hints,
                    const std::function<ValueId(WeightedLayerWriter&)>& write) {
    const std::size_t first = graph.nodes.size();
    WeightedLayerWriter writer(graph, names,
                               names.claim(name.empty() ? fmt::format("layer_{}", first) : name));
    ValueId result = 0;
    try {
      result = write(writer);
    } catch (...) {
      graph.nodes.resize(first);
      throw;
    }
    writer.finish();
    for (graph::Node& node : std::span(graph.nodes).subspan(first)) node.device_hint = hints.device;
    return result;
  }

  static inline std::atomic<std::uint64_t> next_identity = 1;

  std::uint64_t identity = next_identity++;
  graph::Graph graph;
  UniqueNames names;
};

Builder::Builder() : state_(std::make_unique<State>()) {}

Builder::~Builder() = default;

Builder::Value Builder::wrap(ValueId id) const {
  Value value;
  value.builder_ = state_->identity;
  value.id_ = id;
  value.shape_ = state_->graph.values[id].shape;
  return value;
}

ValueId Builder::unwrap(const Value& value) const {
  if (value.builder_ != state_->identity)
    fail("a value or branch of one network was given to another");
  return value.id_;
}

Builder::Value Builder::input(const layers::Input& input) {
  require_free(state_->graph.inputs, input.name);
  return wrap(state_->graph.add_input(input.name, DataType::kFloat32, input.shape));
}

Builder::Value Builder::constant(const layers::Constant& constant) {
  return wrap(state_->add_layer(constant.name, {}, [&](WeightedLayerWriter& writer) {
    return writer.weight("values", constant.values, constant.shape);
  }));
}

Builder::Value Builder::add(const Value& input, const layers::Layer& layer,
                            const layers::Hints& hints) {
  const std::string& name = std::visit([](auto& held) -> auto& { return held.name; }, layer);
  const ValueId result = state_->add_layer(name, hints, [&](WeightedLayerWriter& writer) {
    return lower_layer(writer, unwrap(input), layer);
  });
  if (std::holds_alternative<layers::Convolution>(layer) &&
      hints.method != layers::Method::kDefault)
    state_->graph.nodes.back().hints["method"] = kMethodNames.at(static_cast<int>(hints.method));
  return wrap(result);
}

Builder::Value Builder::concat(const std::string& name, const std::vector<Value>& inputs,
                               std::int64_t axis, const layers::Hints& hints) {
  std::vector<ValueId> ids(inputs.size());
  std::ranges::transform(inputs, ids.begin(), [&](const Value& input) { return unwrap(input); });
  return wrap(state_->add_layer(name, hints, [&](WeightedLayerWriter& writer) {
    return writer.add("Concat", ids, {{"axis", axis}});
  }));
}

Builder::Value Builder::elementwise(const std::string& name, layers::Operation operation,
                                    const Value& left, const Value& right,
                                    const layers::Hints& hints) {
  return wrap(state_->add_layer(name, hints, [&](WeightedLayerWriter& writer) {
    return writer.add(kOperators.at(static_cast<int>(operation)), {unwrap(left), unwrap(right)});
  }));
}

void Builder::output(const Value& value, const layers::Output& output) {
  require_free(state_->graph.outputs, output.name);
  state_->graph.add_output(output.name, unwrap(value));
}

Network Builder::network() const {
  if (state_->graph.outputs.empty()) fail("the network has no Output");
  return {std::make_shared<const graph::Graph>(state_->graph), nullptr};
}

}  // namespace tandem
