#include "formats/onnx/stages.hpp"

#include <algorithm>
#include <set>

#include "base/fail.hpp"
#include "formats/onnx/control_flow.hpp"
#include "formats/onnx/import.hpp"
#include "formats/onnx/layer.hpp"
#include "formats/onnx/subgraphs.hpp"

namespace tandem::onnx {
namespace {

using Role = Outline::Role;

Role role_of(const Node& node) {
  static const std::set<std::string_view> kArithmetic{"Add",     "Identity", "Mul",      "Reshape",
                                                      "Squeeze", "Sub",      "Unsqueeze"};
  for (const auto& [attribute, subgraph] : node.subgraphs)
    if (std::ranges::count(subgraph->nodes, Role::kHost, role_of) != 0) return Role::kHost;
  if (const HostOperator* hosted = find_host_operator(node)) return hosted->role;
  if (!node.domain.empty()) return Role::kOrdinary;
  if (node.op == "Shape" || node.op == "Size") return Role::kReadsShape;
  return kArithmetic.contains(node.op) ? Role::kArithmetic : Role::kOrdinary;
}

Outline::Layer outline_of(const Node& node);

/// The values whose content the model's layers need to be built, or only its branches, and all that
/// those are computed from.
std::set<std::string> needed_contents(const Model& model, bool by_branches_alone) {
  std::set<std::string> needed;
  const auto is_needed = [&](const std::string& name) {
    return !name.empty() && needed.contains(name);
  };
  for (auto node = model.nodes.rbegin(); node != model.nodes.rend(); ++node) {
    const Outline::Layer layer = outline_of(*node);
    if (!by_branches_alone || node->op == "If")
      needed.insert(layer.deciding.begin(), layer.deciding.end());
    if (layer.role == Role::kReadsShape || std::ranges::none_of(node->outputs, is_needed)) continue;
    for (std::string& name : reads(*node)) needed.insert(std::move(name));
  }
  return needed;
}

Outline::Layer outline_of(const Node& node) {
  Outline::Layer layer{node.inputs, node.outputs, role_of(node), {}, node.captures};
  if (const Operator* known = find_operator(node)) {
    for (const std::size_t index : known->deciding_inputs)
      if (index < node.inputs.size()) layer.deciding.push_back(node.inputs[index]);
  }
  if (layer.role == Role::kHost) return layer;
  for (const auto& [attribute, branch] : node.subgraphs)
    std::ranges::set_intersection(node.captures, needed_contents(*branch, false),
                                  std::back_inserter(layer.deciding));
  return layer;
}

Outline outline_of(const Model& model) {
  Outline outline;
  for (const ValueInfo& input : model.inputs) outline.inputs.push_back(input.name);
  for (const ValueInfo& output : model.outputs) outline.outputs.push_back(output.name);
  for (const Node& node : model.nodes) outline.layers.push_back(outline_of(node));
  return outline;
}

/// Copies parts out of a model.
class Excerpts {
 public:
  explicit Excerpts(const Model& model) : model_(model), declarations_(find_declarations(model)) {
    for (const ValueInfo& input : model.inputs)
      if (input.shape) declarations_.emplace(input.name, &input);
    for (const Initializer& weight : model.initializers) weights_.emplace(weight.name, &weight);
    for (std::size_t id = 0; id < model.nodes.size(); ++id)
      for (const std::string& result : model.nodes[id].outputs) writers_.emplace(result, id);
    writers_.erase("");
  }

  /// Its inputs have no types yet.
  Model of(const StagePart& part) const {
    Model excerpt{.opsets = model_.opsets, .result_rule = model_.result_rule};
    std::set<std::string> read(part.outputs.begin(), part.outputs.end());
    for (const std::size_t id : part.layers) {
      const Node& node = excerpt.nodes.emplace_back(model_.nodes[id]);
      read.insert(node.inputs.begin(), node.inputs.end());
      read.insert(node.captures.begin(), node.captures.end());
      for (const std::string& result : node.outputs)
        if (declarations_.contains(result)) excerpt.intermediates.push_back(declared(result));
    }
    for (const std::string& name : read)
      if (weights_.contains(name)) excerpt.initializers.push_back(*weights_.at(name));
    for (const std::string& name : part.inputs) excerpt.inputs.push_back(declared(name));
    for (const std::string& name : part.outputs) {
      const auto output = std::ranges::find(model_.outputs, name, &ValueInfo::name);
      excerpt.outputs.push_back(
          {name, output == model_.outputs.end() ? std::nullopt : output->type});
    }
    return excerpt;
  }

  /// The layers and weights that these constants are computed from.
  Model of_constants(const std::vector<std::string>& names) const {
    std::set<std::size_t> layers;
    for (std::vector<std::string> open = names; !open.empty();) {
      const auto writer = writers_.find(open.back());
      open.pop_back();
      if (writer == writers_.end() || !layers.insert(writer->second).second) continue;
      std::ranges::copy(model_.nodes[writer->second].inputs, std::back_inserter(open));
      std::ranges::copy(model_.nodes[writer->second].captures, std::back_inserter(open));
    }
    return of({{layers.begin(), layers.end()}, {}, names});
  }

 private:
  ValueInfo declared(const std::string& name) const {
    return declarations_.contains(name) ? *declarations_.at(name) : ValueInfo{name};
  }

  const Model& model_;
  Declarations declarations_;
  std::map<std::string_view, const Initializer*> weights_;
  std::map<std::string_view, std::size_t> writers_;
};

graph::Stage::Build builder_of(Model part, const std::string& context) {
  return [part = std::move(part), context](const std::vector<TensorInfo>& inputs,
                                           const std::vector<graph::GivenInput>& given) {
    Model typed = part;
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      ValueInfo& input = typed.inputs[i];
      input.type = inputs[i].type;
      if (input.shape && input.shape->size() != inputs[i].shape.size()) input.shape.reset();
    }
    return in_context(context, [&] { return build_graph(typed, given, true); });
  };
}

graph::HostLayer make_host_layer(const Model& model, const Excerpts& excerpts, const Node& node,
                                 const std::vector<std::string>& captured,
                                 const std::string& context) {
  const auto cut_body = [&](Model body) {
    std::vector<std::string> constants = node.captures;
    std::erase_if(constants, [&](const auto& name) { return std::ranges::count(captured, name); });
    const Model outer = excerpts.of_constants(constants);
    body.opsets = model.opsets;
    body.result_rule = model.result_rule;
    body.nodes.insert(body.nodes.begin(), outer.nodes.begin(), outer.nodes.end());
    std::ranges::copy(outer.initializers, std::back_inserter(body.initializers));
    std::ranges::copy(outer.intermediates, std::back_inserter(body.intermediates));
    for (const std::string& name : captured) body.inputs.push_back({name});
    return cut_into_stages(body, context);
  };
  graph::HostLayer layer = in_context(fmt::format("layer '{}' ({})", node.name, node.op), [&] {
    return find_host_operator(node)->make({node, model.opsets.at(""), cut_body});
  });
  layer.name = node.name;
  layer.op = node.op;
  return layer;
}

}  // namespace

std::optional<std::int64_t> HostSite::find_int(std::string_view attribute) const {
  const auto found = node.attributes.find(attribute);
  if (found == node.attributes.end()) return {};
  if (const auto* plain = std::get_if<graph::Attribute>(&found->second))
    if (const auto* number = std::get_if<std::int64_t>(plain)) return *number;
  fail("its attribute '{}' has the wrong type", attribute);
}

void HostSite::expect(std::size_t least_inputs, std::size_t most_inputs,
                      std::initializer_list<std::string_view> attributes) const {
  for (std::size_t i = 0; i < least_inputs; ++i)
    if (i >= node.inputs.size() || node.inputs[i].empty()) fail("it lacks input {}", i);
  if (node.inputs.size() > most_inputs) fail("it takes at most {} input(s)", most_inputs);
  for (const auto& attribute : node.attributes)
    if (std::ranges::count(attributes, attribute.first) == 0)
      fail("its attribute '{}' is not supported", attribute.first);
}

const HostOperator* find_host_operator(const Node& node) {
  static const HostOperatorTable table = [] {
    HostOperatorTable all;
    for (const auto& more : {control_operators, selecting_operators, sequence_operators})
      all.merge(more());
    return all;
  }();
  const auto row = table.find(node.op);
  return !node.domain.empty() || row == table.end() ? nullptr : &row->second;
}

bool needs_stages(const Model& model, bool are_branches_chosen) {
  // Shapes, scales and axes are such lists. Anything else is data.
  std::vector<std::string> short_lists;
  for (const ValueInfo& input : model.inputs) {
    const Shape shape =
        input.shape ? NamedSizes().resolve(*input.shape).pin() : Shape{graph::kOpen};
    const auto is_short = [&](std::int64_t length) {
      return length == graph::kOpen ? input.type == DataType::kInt64
                                    : std::cmp_less_equal(length, graph::kMostListedElements);
    };
    if (shape.size() <= 1 && std::ranges::all_of(shape, is_short))
      short_lists.push_back(input.name);
  }
  // The host chooses between branches, where a graph would need a variant for each value.
  const std::set<std::string> choosing = needed_contents(model, true);
  std::erase_if(short_lists, [&](const std::string& name) {
    return choosing.contains(name) != are_branches_chosen;
  });
  // No graph can hold these, even if nothing reads their results.
  if (std::ranges::count(model.nodes, Role::kHost, role_of) != 0) return true;
  return tandem::needs_stages(outline_of(model), short_lists);
}

graph::Procedure cut_into_stages(const Model& model, const std::string& context) {
  const Excerpts excerpts(model);
  return tandem::cut_into_stages(
      outline_of(model),
      {[&](const StagePart& part) { return builder_of(excerpts.of(part), context); },
       [&](std::size_t layer, const std::vector<std::string>& captured) {
         return make_host_layer(model, excerpts, model.nodes[layer], captured, context);
       }});
}

}  // namespace tandem::onnx
