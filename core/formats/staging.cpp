// Each layer gets the earliest level at which all that it needs is known. A level has graphs, and
// then host layers. Layers that depend on different data-dependent sizes go into different graphs,
// so that the variants of a graph do not multiply.
#include "formats/staging.hpp"

#include <algorithm>
#include <map>
#include <set>
#include <unordered_map>

#include "passes/passes.hpp"

namespace tandem {
namespace {

using Role = Outline::Role;
using TensorNumber = std::size_t;
constexpr std::size_t kNobody = SIZE_MAX;

/// Names for the sizes that depend on data: a host layer's inputs, or a tensor that holds sizes.
using Origins = std::set<std::size_t>;

void unite(Origins& origins, const Origins& more) { origins.insert(more.begin(), more.end()); }

/// Layers that read no data are computed again in each graph that needs them, where they fold.
enum class Dependence { kConstant, kSizes, kData };

/// What each layer and tensor depends on.
class Dataflow {
 public:
  struct Value {
    std::string name;
    std::size_t writer = kNobody;
    Dependence dependence = Dependence::kConstant;
    bool is_live = false;
    bool is_deciding = false;
    Origins of_shape;
    Origins of_content;  ///< Only if that is computed from sizes.
  };
  struct Layer {
    std::vector<TensorNumber> reads;  ///< With the captures.
    std::vector<TensorNumber> writes;
    std::vector<TensorNumber> deciding;
    bool is_live = false;
    bool is_on_host = false;
    Dependence dependence = Dependence::kConstant;
    std::size_t level = 0;
    Origins origins;
  };

  Dataflow(const Outline& model, const std::vector<std::string>& short_lists) : model_(model) {
    for (const TensorNumber input : numbers_of(model.inputs))
      values[input].dependence = Dependence::kData;
    for (const TensorNumber input : numbers_of(short_lists))
      values[input].dependence = Dependence::kSizes;
    for (const Outline::Layer& layer : model.layers) {
      Layer& added = layers.emplace_back(
          Layer{numbers_of(layer.reads), numbers_of(layer.writes), numbers_of(layer.deciding)});
      std::ranges::copy(numbers_of(layer.captures), std::back_inserter(added.reads));
      for (const TensorNumber result : added.writes) values[result].writer = layers.size() - 1;
    }
    for (const TensorNumber output : numbers_of(model.outputs)) values[output].is_live = true;
    for (std::size_t id = layers.size(); id-- > 0;) follow_backwards(id);
    for (std::size_t id = 0; id < layers.size(); ++id)
      if (layers[id].is_live) follow_forwards(id);
  }

  TensorNumber number_of(const std::string& name) const {
    return name.empty() ? graph::kNoSlot : numbers_.at(name);
  }
  bool is_data(TensorNumber id) const { return values[id].dependence == Dependence::kData; }
  bool is_from_a_graph(TensorNumber id) const {
    return values[id].writer != kNobody && !layers[values[id].writer].is_on_host;
  }

  std::vector<Value> values;
  std::vector<Layer> layers;
  bool needs_a_cut = false;

 private:
  std::vector<TensorNumber> numbers_of(const std::vector<std::string>& names) {
    std::vector<TensorNumber> found;
    for (const std::string& name : names) {
      if (name.empty()) continue;
      const auto [entry, is_new] = numbers_.emplace(name, values.size());
      if (is_new) values.push_back({name});
      found.push_back(entry->second);
    }
    return found;
  }

  /// The arithmetic before a deciding input goes with it, so that the graph sees which of its
  /// elements are fixed.
  void follow_backwards(std::size_t id) {
    Layer& layer = layers[id];
    const Role role = model_.layers[id].role;
    const auto writes_one_that = [&](bool Value::* is) {
      return std::ranges::any_of(layer.writes, [&](TensorNumber v) { return values[v].*is; });
    };
    layer.is_live = writes_one_that(&Value::is_live);
    if (!layer.is_live) return;
    for (const TensorNumber read : layer.reads) values[read].is_live = true;
    if (role == Role::kHost || role == Role::kHostForData || role == Role::kHostForSizes) return;
    if ((role == Role::kArithmetic || role == Role::kConcat) &&
        writes_one_that(&Value::is_deciding))
      layer.deciding = layer.reads;
    for (const TensorNumber read : layer.deciding) values[read].is_deciding = true;
  }

  bool belongs_on_host(const Layer& layer, Role role) const {
    if (role == Role::kConcat && layer.deciding.empty()) {
      constexpr std::size_t kMostSizes = 2;
      std::set<Origins> sizes;
      for (const TensorNumber read : layer.reads)
        if (!values[read].of_shape.empty()) sizes.insert(values[read].of_shape);
      return sizes.size() > kMostSizes;
    }
    if (role != Role::kHostForData && role != Role::kHostForSizes) return role == Role::kHost;
    return std::ranges::any_of(layer.deciding, [&](TensorNumber read) {
      return is_data(read) || (role == Role::kHostForSizes && !values[read].of_content.empty());
    });
  }

  std::size_t origin_for(std::vector<TensorNumber> tensors) {
    return origins_.emplace(std::move(tensors), origins_.size()).first->second;
  }

  void follow_forwards(std::size_t id) {
    Layer& layer = layers[id];
    const Role role = model_.layers[id].role;
    layer.is_on_host = belongs_on_host(layer, role);
    if (layer.is_on_host) layer.deciding.clear();
    needs_a_cut |= layer.is_on_host;

    Origins of_shape;
    for (const TensorNumber read : layer.reads) {
      const Value& value = values[read];
      const bool decides = std::ranges::count(layer.deciding, read) != 0;
      const bool is_cut = decides && is_data(read);
      needs_a_cut |= is_cut;
      const bool reads_only_sizes = is_data(read) && (decides || role == Role::kReadsShape);
      layer.dependence =
          std::max(layer.dependence, reads_only_sizes ? Dependence::kSizes : value.dependence);
      if (value.writer != kNobody) {
        const Layer& writer = layers[value.writer];
        layer.level = std::max(layer.level, writer.level + (writer.is_on_host || is_cut ? 1 : 0));
      }
      const Origins of_content = is_cut ? Origins{origin_for({read})} : value.of_content;
      unite(of_shape, value.of_shape);
      if (decides) unite(of_shape, of_content);
      unite(layer.origins, value.of_shape);
      if (role != Role::kReadsShape) unite(layer.origins, of_content);
    }
    if (layer.is_on_host) {
      layer.dependence = Dependence::kData;
      // Exporters repeat a NonZero for each tensor that one mask selects from.
      of_shape = {origin_for(layer.reads)};
    }
    if (role == Role::kReadsShape) of_shape.clear();
    for (const TensorNumber result : layer.writes) {
      values[result].dependence = layer.dependence;
      values[result].of_shape = of_shape;
      if (layer.dependence == Dependence::kSizes) values[result].of_content = layer.origins;
    }
  }

  const Outline& model_;
  std::unordered_map<std::string, TensorNumber> numbers_;
  std::map<std::vector<TensorNumber>, std::size_t> origins_;
};

class StageCutter {
 public:
  StageCutter(const Outline& model, const StageMakers& makers)
      : model_(model), makers_(makers), flow_(model, {}), is_handed_on_(flow_.values.size()) {}

  graph::Procedure cut() && {
    for (const Dataflow::Value& value : flow_.values) procedure_.names.push_back(value.name);
    procedure_.inputs = slots_of(model_.inputs);
    procedure_.outputs = slots_of(model_.outputs);
    hand_on(procedure_.outputs);

    std::map<std::size_t, std::vector<std::size_t>, std::greater<>> levels;
    for (std::size_t id = 0; id < flow_.layers.size(); ++id) {
      const Dataflow::Layer& layer = flow_.layers[id];
      if (layer.is_live && layer.dependence != Dependence::kConstant)
        levels[layer.level].push_back(id);
    }
    // From the end, so that a stage knows which of its results the later ones read.
    for (auto& [level, layers] : levels) {
      for (auto id = layers.rbegin(); id != layers.rend(); ++id)
        if (flow_.layers[*id].is_on_host) add_host_stage(*id);
      std::erase_if(layers, [&](std::size_t id) { return flow_.layers[id].is_on_host; });
      const auto groups = groups_of(layers);
      for (auto group = groups.rbegin(); group != groups.rend(); ++group) add_graph_stage(*group);
    }
    std::ranges::reverse(procedure_.stages);
    add_constants();
    return std::move(procedure_);
  }

 private:
  std::vector<graph::Slot> slots_of(const std::vector<std::string>& names) const {
    std::vector<graph::Slot> slots;
    slots.reserve(names.size());
    for (const std::string& name : names) slots.push_back(flow_.number_of(name));
    return slots;
  }

  std::vector<std::string> names_of(const std::vector<graph::Slot>& slots) const {
    std::vector<std::string> names;
    names.reserve(slots.size());
    for (const graph::Slot slot : slots) names.push_back(flow_.values[slot].name);
    return names;
  }

  void hand_on(const std::vector<graph::Slot>& slots) {
    for (const graph::Slot slot : slots)
      if (slot != graph::kNoSlot) is_handed_on_[slot] = true;
  }

  void add_host_stage(std::size_t id) {
    const Outline::Layer& layer = model_.layers[id];
    graph::Stage stage{.reads = slots_of(layer.reads),
                       .writes = slots_of(layer.writes),
                       .captures = slots_of(layer.captures)};
    std::erase_if(stage.captures, [&](graph::Slot slot) {
      return flow_.values[slot].dependence == Dependence::kConstant;
    });
    stage.host = makers_.host(id, names_of(stage.captures));
    hand_on(stage.reads);
    hand_on(stage.captures);
    procedure_.stages.push_back(std::move(stage));
  }

  /// Connected layers stay together, and join others that depend on all the sizes that they do.
  std::vector<std::set<std::size_t>> groups_of(const std::vector<std::size_t>& layers) const {
    std::unordered_map<std::size_t, std::size_t> parents;
    const auto root_of = [&](std::size_t id) {
      while (parents[id] != id) id = parents[id] = parents[parents[id]];
      return id;
    };
    for (const std::size_t id : layers) {
      parents[id] = id;
      for (const TensorNumber read : flow_.layers[id].reads) {
        const std::size_t writer = flow_.values[read].writer;
        if (parents.contains(writer)) parents[root_of(writer)] = id;
      }
    }
    std::map<std::size_t, Origins> origins;
    for (const std::size_t id : layers) unite(origins[root_of(id)], flow_.layers[id].origins);
    std::set<Origins> kinds;
    for (const auto& component : origins) kinds.insert(component.second);
    for (auto& [root, own] : origins) {
      for (const Origins& kind : kinds)
        if (!own.empty() && std::ranges::includes(kind, own)) own = kind;
    }
    std::map<Origins, std::set<std::size_t>> by_origins;
    for (const std::size_t id : layers) by_origins[origins[root_of(id)]].insert(id);
    std::vector<std::set<std::size_t>> groups;
    groups.reserve(by_origins.size());
    for (auto& group : by_origins) groups.push_back(std::move(group.second));
    return groups;
  }

  /// The layers that give the `open` tensors, back to the tensors for which `is_given` holds. Those
  /// are added to `inputs`.
  template <class IsGiven>
  std::vector<std::size_t> layers_for(std::vector<TensorNumber> open, const IsGiven& is_given,
                                      std::set<TensorNumber>& inputs) const {
    std::set<std::size_t> layers;
    while (!open.empty()) {
      const TensorNumber id = open.back();
      const std::size_t writer = flow_.values[id].writer;
      open.pop_back();
      if (is_given(id))
        inputs.insert(id);
      else if (writer != kNobody && layers.insert(writer).second)
        std::ranges::copy(flow_.layers[writer].reads, std::back_inserter(open));
    }
    return {layers.begin(), layers.end()};
  }

  void add_graph_stage(const std::set<std::size_t>& group) {
    graph::Stage stage;
    std::set<TensorNumber> at_hand;
    for (const std::size_t id : group) {
      const Dataflow::Layer& layer = flow_.layers[id];
      std::ranges::copy_if(layer.writes, std::back_inserter(stage.writes),
                           [&](TensorNumber result) { return is_handed_on_[result]; });
      at_hand.insert(layer.reads.begin(), layer.reads.end());
    }
    if (stage.writes.empty()) return;

    const auto is_given = [&](TensorNumber id) {
      const std::size_t writer = flow_.values[id].writer;
      if (group.contains(writer)) return false;
      if (flow_.is_data(id) || writer == kNobody) return flow_.is_data(id);
      // Only the shape is handed on, where the tensor itself would leave its graph just for that.
      if (model_.layers[writer].role != Role::kReadsShape || flow_.layers[writer].reads.empty())
        return false;
      const TensorNumber measured = flow_.layers[writer].reads[0];
      return flow_.is_data(measured) && flow_.is_from_a_graph(measured) &&
             !at_hand.contains(measured);
    };
    std::set<TensorNumber> inputs;
    const std::vector<std::size_t> layers = layers_for(stage.writes, is_given, inputs);
    std::set<TensorNumber> deciding;
    for (const std::size_t id : layers)
      deciding.insert(flow_.layers[id].deciding.begin(), flow_.layers[id].deciding.end());
    stage.reads.assign(inputs.begin(), inputs.end());
    for (const TensorNumber input : inputs)
      stage.decides_a_shape.push_back(deciding.contains(input) || !flow_.is_data(input));
    stage.build = makers_.graph({layers, names_of(stage.reads), names_of(stage.writes)});
    hand_on(stage.reads);
    procedure_.stages.push_back(std::move(stage));
  }

  void add_constants() {
    std::vector<TensorNumber> constants;
    for (TensorNumber id = 0; id < flow_.values.size(); ++id)
      if (is_handed_on_[id] && flow_.values[id].dependence == Dependence::kConstant)
        constants.push_back(id);
    if (constants.empty()) return;
    std::set<TensorNumber> no_inputs;
    const auto layers = layers_for(constants, [](TensorNumber) { return false; }, no_inputs);
    const graph::Stage::Build build = makers_.graph({layers, {}, names_of(constants)});
    graph::Graph folded = build({}, {});
    passes::fold_constants(folded);
    if (!folded.nodes.empty()) {
      procedure_.stages.insert(procedure_.stages.begin(), {.writes = constants, .build = build});
      return;
    }
    for (std::size_t i = 0; const graph::Port& port : folded.outputs)
      procedure_.constants.emplace_back(
          constants[i++], folded.values[port.value].constant->converted(port.type).read());
  }

  const Outline& model_;
  const StageMakers& makers_;
  const Dataflow flow_;
  std::vector<bool> is_handed_on_;  ///< Whether a tensor is read outside the graph that writes it.
  graph::Procedure procedure_;
};

}  // namespace

bool needs_stages(const Outline& model, const std::vector<std::string>& short_lists) {
  return Dataflow(model, short_lists).needs_a_cut;
}

graph::Procedure cut_into_stages(const Outline& model, const StageMakers& makers) {
  return StageCutter(model, makers).cut();
}

}  // namespace tandem
