// Takes out of a model the control flow that its own constants decide: branches on a constant,
// short counted loops, and sequences whose tensors can be named. What is left needs the host.
#include <algorithm>
#include <set>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "base/elements.hpp"
#include "base/fail.hpp"
#include "formats/onnx/control_flow.hpp"
#include "formats/onnx/subgraphs.hpp"

namespace tandem::onnx {
namespace {

/// Unrolling lets devices fuse and overlap the turns, but each copy costs time at loading.
constexpr std::int64_t kMostUnrolledTurns = 32;
constexpr std::size_t kMostUnrolledLayers = 512;

using Names = std::vector<std::string>;

/// The names that the values of one graph, or of one turn of it, have in the rewritten model.
struct Frame {
  const std::string& operator[](const std::string& name) const {
    const auto found = names.find(name);
    return found != names.end() ? found->second : outer != nullptr ? (*outer)[name] : name;
  }

  Model& target;
  const Frame* outer = nullptr;
  std::unordered_map<std::string, std::string> names;
};

template <class T>
const T* plain_attribute(const Node& node, std::string_view name) {
  const auto found = node.attributes.find(name);
  if (found == node.attributes.end()) return nullptr;
  return std::get_if<T>(std::get_if<graph::Attribute>(&found->second));
}

std::int64_t integer_attribute(const Node& node, std::string_view name) {
  const auto* number = plain_attribute<std::int64_t>(node, name);
  return number != nullptr ? *number : 0;
}

bool gives_a_sequence(const Node& node) {
  static const std::set<std::string_view> kOperators{
      "SequenceConstruct", "SequenceEmpty", "SequenceErase", "SequenceInsert", "SplitToSequence"};
  return node.domain.empty() && kOperators.contains(node.op);
}

void drop_unread_sequences(Model& graph) {
  std::unordered_set<std::string> read;
  for (const ValueInfo& output : graph.outputs) read.insert(output.name);
  std::vector<Node> kept;
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    const bool needs_the_host = gives_a_sequence(*node) || node->op == "Optional";
    if (needs_the_host && node->domain.empty() && !read.contains(node->outputs[0])) continue;
    read.insert(node->inputs.begin(), node->inputs.end());
    read.insert(node->captures.begin(), node->captures.end());
    kept.push_back(std::move(*node));
  }
  graph.nodes.assign(std::move_iterator(kept.rbegin()), std::move_iterator(kept.rend()));
}

/// Every value that it writes has a name of its own in the whole model, so what it knows of one
/// holds in all subgraphs.
class Unroller {
 public:
  void run(Model& model) && {
    for (const ValueInfo& input : model.inputs) {
      values_.claim(input.name);
      if (input.shape) input_shapes_[input.name] = *input.shape;
    }
    for (const Initializer& weight : model.initializers) {
      values_.claim(weight.name);
      learn_number(weight.name, std::get_if<graph::Constant>(&weight.content));
    }
    for (const Node& node : model.nodes)
      for (const std::string& output : node.outputs) values_.claim(output);

    Frame frame{model};
    for (Node& node : std::exchange(model.nodes, {})) add(std::move(node), frame);
    for (const ValueInfo& output : model.outputs) {
      if (const auto alias = frame.names.extract(output.name))
        model.nodes.push_back({output.name, "Identity", {alias.mapped()}, {output.name}});
    }
    drop_unread_sequences(model);
  }

 private:
  // ---- Copying ----

  /// The model's own graph keeps its names.
  std::string define(const std::string& name, Frame& frame) {
    if (name.empty() || frame.outer == nullptr) return name;
    return frame.names[name] = values_.claim(name);
  }

  /// Adds the graph's weights and nodes to the frame's target, and gives the names of its results.
  Names copy_graph(const Model& graph, Frame& frame) {
    for (const auto& [name, content] : graph.initializers) {
      frame.target.initializers.push_back({define(name, frame), content});
      learn_number(frame[name], std::get_if<graph::Constant>(&content));
    }
    for (const Node& node : graph.nodes) add(node, frame);
    for (const auto* values : {&graph.intermediates, &graph.outputs}) {
      for (const ValueInfo& value : *values)
        frame.target.intermediates.push_back({frame[value.name], value.type, value.shape});
    }
    Names results;
    for (const ValueInfo& output : graph.outputs) results.push_back(frame[output.name]);
    return results;
  }

  /// `learn` notes what is known of the inputs, under their new names.
  Model rewritten(const Model& graph, const Frame& outer,
                  const std::function<void(const Model&)>& learn = {}) {
    Model copy{.inputs = graph.inputs, .outputs = graph.outputs};
    Frame frame{copy, &outer};
    for (ValueInfo& input : copy.inputs) input.name = define(input.name, frame);
    if (learn) learn(copy);
    const Names results = copy_graph(graph, frame);
    for (std::size_t i = 0; i < results.size(); ++i) copy.outputs[i].name = results[i];
    drop_unread_sequences(copy);
    return copy;
  }

  void add(Node node, Frame& frame) {
    graph::check_layer_count(++visited_);
    for (std::string& input : node.inputs) input = std::string(frame[input]);
    if (node.domain.empty()) {
      give_turns_to_random(node);
      const bool is_gone = in_context(fmt::format("layer '{}' ({})", node.name, node.op), [&] {
        check_control_node(node);
        if (node.op == "If") return add_branch(node, frame);
        if (node.op == "Loop") return add_loop(node, frame);
        return replace_sequence_operator(node, frame) || replace_wrapper(node, frame);
      });
      if (is_gone) return;
    }
    if (!node.subgraphs.empty() && !is_control_operator(node))
      fail("layer '{}' ({}): it cannot have a subgraph", node.name, node.op);
    for (std::string& output : node.outputs) output = define(output, frame);
    if (node.domain.empty() && !node.outputs.empty()) learn(node);
    frame.target.nodes.push_back(std::move(node));
  }

  /// So that it draws other numbers in each turn.
  void give_turns_to_random(Node& node) const {
    static const OperatorTable kRandom = random_operators();
    if (turns_.empty() || !kRandom.contains(node.op) || node.attributes.contains(kEnclosingLoops))
      return;
    node.inputs.resize(1);
    node.inputs.insert(node.inputs.end(), turns_.begin(), turns_.end());
    node.attributes[kEnclosingLoops] = graph::Attribute(std::int64_t{std::ssize(turns_)});
  }

  std::string add_step(const Node& layer, Frame& frame, const std::string& op, Names inputs,
                       const graph::Attributes& attributes) {
    const std::string name = layer.name + "/" + op;
    std::string result = values_.claim(name);
    frame.target.nodes.push_back(
        {name, op, std::move(inputs), {result}, {attributes.begin(), attributes.end()}});
    return result;
  }

  template <class T>
  std::string add_number(const Node& layer, Frame& frame, T number) {
    std::string name = values_.claim(layer.name + "/constant");
    frame.target.initializers.push_back({name, constant_of<T>({number}, {})});
    numbers_[name] = number;
    return name;
  }

  std::string add_join(const Node& layer, Frame& frame, Names parts, std::int64_t axis,
                       bool on_new_axis) {
    for (std::string& part : parts)
      if (on_new_axis)
        part = add_step(layer, frame, "Unsqueeze", {part}, {{"axes", graph::Ints{axis}}});
    return add_step(layer, frame, "Concat", std::move(parts), {{"axis", axis}});
  }

  /// The node's results are these values. Always true.
  static bool replace(const Node& node, const Names& results, Frame& frame) {
    for (std::size_t i = 0; i < node.outputs.size(); ++i)
      if (!node.outputs[i].empty()) frame.names[node.outputs[i]] = results[i];
    return true;
  }

  // ---- What is known ----

  std::optional<std::int64_t> number(const std::string& name) const {
    const auto found = numbers_.find(name);
    return name.empty() || found == numbers_.end() ? std::nullopt : std::optional(found->second);
  }

  void learn_number(const std::string& name, const graph::Constant* constant) {
    if (constant == nullptr || element_count(constant->shape()) != 1) return;
    const DataType type = constant->type();
    if (type == DataType::kInt64 || type == DataType::kInt32 || type == DataType::kBool)
      numbers_[name] = constant->converted(DataType::kInt64).read().values<std::int64_t>()[0];
  }

  void learn(const Node& node) {
    const std::string& op = node.op;
    const std::string& result = node.outputs[0];
    if (op == "Constant") {
      if (const auto value = node.attributes.find("value"); value != node.attributes.end())
        learn_number(result, std::get_if<graph::Constant>(&value->second));
      if (const auto* value = plain_attribute<std::int64_t>(node, "value_int"))
        numbers_[result] = *value;
    } else if (op == kScanLength) {
      learn_scan_length(node);
    } else if (gives_a_sequence(node)) {
      learn_sequence(node);
    } else if (op == "Optional") {
      non_tensors_.insert(result);
    } else if (op == "If") {
      for (const auto& [attribute, branch] : node.subgraphs) learn_kinds(node, branch->outputs);
    } else if (op == "Loop") {
      const Model& body = *node.subgraphs.at("body");
      learn_kinds(node, std::span(body.inputs).subspan(2));
      learn_kinds(node, std::span(body.outputs).subspan(1));
    } else if (const auto known = node.inputs.empty() ? std::nullopt : number(node.inputs[0])) {
      const auto casts_to = [&](DataType type) {
        return op == "Cast" && data_type(integer_attribute(node, "to")) == type;
      };
      if (op == "Identity" || op == "Squeeze" || op == "Unsqueeze" || casts_to(DataType::kInt64))
        numbers_[result] = *known;
      if (casts_to(DataType::kBool)) numbers_[result] = *known != 0 ? 1 : 0;
    }
  }

  /// Each of the node's results may be the value at its place in `sources`.
  void learn_kinds(const Node& node, std::span<const ValueInfo> sources) {
    for (std::size_t i = 0; i < std::min(sources.size(), node.outputs.size()); ++i)
      if (non_tensors_.contains(sources[i].name) && !node.outputs[i].empty())
        non_tensors_.insert(node.outputs[i]);
  }

  void learn_scan_length(const Node& node) {
    const auto* axes = plain_attribute<graph::Ints>(node, "axes");
    if (axes == nullptr || axes->empty() || node.inputs.empty()) return;
    const auto shape = input_shapes_.find(node.inputs[0]);
    if (shape == input_shapes_.end()) return;
    const std::int64_t rank = std::ssize(shape->second);
    const std::int64_t axis = (*axes)[0] < 0 ? (*axes)[0] + rank : (*axes)[0];
    if (axis >= 0 && axis < rank && shape->second[axis].size)
      numbers_[node.outputs[0]] = *shape->second[axis].size;
  }

  /// Unset unless input `index` is known and in range. `end` is the first position out of range.
  std::optional<std::int64_t> position(const Node& node, std::size_t index, std::int64_t length,
                                       std::int64_t end) const {
    const bool is_given = index < node.inputs.size() && !node.inputs[index].empty();
    auto place = is_given ? number(node.inputs[index]) : end - 1;
    if (place && *place < 0) *place += length;
    return place && *place >= 0 && *place < end ? place : std::nullopt;
  }

  void learn_sequence(const Node& node) {
    const std::string& result = node.outputs[0];
    non_tensors_.insert(result);
    if (node.op == "SplitToSequence") {
      splits_[result] = node;
    } else if (node.op == "SequenceEmpty" || node.op == "SequenceConstruct") {
      lists_[result] = node.inputs;
    } else if (lists_.contains(node.inputs[0])) {
      Names items = lists_.at(node.inputs[0]);
      const std::int64_t length = std::ssize(items);
      const bool inserts = node.op == "SequenceInsert";
      const auto place = position(node, inserts ? 2 : 1, length, inserts ? length + 1 : length);
      if (!place || items.size() > kMostUnrolledLayers) return;
      if (inserts)
        items.insert(items.begin() + *place, node.inputs[1]);
      else
        items.erase(items.begin() + *place);
      lists_[result] = std::move(items);
    }
  }

  // ---- Replacing. Each function says whether the node is gone, and may edit one that stays. ----

  bool add_branch(Node& node, Frame& frame) {
    if (const auto truth = number(node.inputs[0])) {
      Frame inner{frame.target, &frame};
      const Model& taken = *node.subgraphs.at(*truth != 0 ? "then_branch" : "else_branch");
      return replace(node, copy_graph(taken, inner), frame);
    }
    edit_subgraphs(node, [&](Model& branch) {
      branch = rewritten(branch, frame);
      // A layer that only the host runs keeps such a branch out of the graphs.
      Frame inner{branch};
      for (ValueInfo& output : branch.outputs) {
        if (!non_tensors_.contains(output.name)) continue;
        output.name = add_step(node, inner, "Optional", {output.name}, {});
        non_tensors_.insert(output.name);
      }
    });
    return false;
  }

  bool add_loop(Node& node, Frame& frame) {
    edit_subgraphs(node, [&](Model& body) {
      body = rewritten(body, frame, [&](const Model& copy) {
        turns_.push_back(copy.inputs[0].name);
        numbers_[copy.inputs[1].name] = 1;  // Otherwise the turn would not run.
        for (std::size_t i = 2; i < node.inputs.size(); ++i)
          if (non_tensors_.contains(node.inputs[i])) non_tensors_.insert(copy.inputs[i].name);
      });
      turns_.pop_back();
      if (number(body.outputs[0].name) == 1) body.outputs[0].name = body.inputs[1].name;
    });
    const Model& body = *node.subgraphs.at("body");
    const std::int64_t turns = number(node.inputs[0]).value_or(0);
    std::size_t layers = 0;
    for_each_node(body, [&](const Node& inner) { layers += inner.op != "Constant" ? 1 : 0; });
    return turns >= 1 && turns <= kMostUnrolledTurns && layers * turns <= kMostUnrolledLayers &&
           is_counted(body) && (node.inputs[1].empty() || number(node.inputs[1]) == 1) &&
           unroll(node, body, turns, frame);
  }

  bool unroll(const Node& node, const Model& body, std::int64_t turns, Frame& frame) {
    Names carried(node.inputs.begin() + 2, node.inputs.end());
    std::vector<Names> stacks(body.outputs.size() - 1 - carried.size());
    const std::string truth = add_number(node, frame, true);
    const Frame unchanged{frame.target};  // The body reads its captures by their new names.
    for (std::int64_t turn = 0; turn < turns; ++turn) {
      Frame inner{frame.target, &unchanged};
      inner.names[body.inputs[0].name] = add_number(node, frame, turn);
      inner.names[body.inputs[1].name] = truth;
      for (std::size_t i = 0; i < carried.size(); ++i)
        inner.names[body.inputs[2 + i].name] = carried[i];
      const Names results = copy_graph(body, inner);
      std::copy_n(results.begin() + 1, carried.size(), carried.begin());
      for (std::size_t i = 0; i < stacks.size(); ++i)
        stacks[i].push_back(results[1 + carried.size() + i]);
    }
    for (const Names& stack : stacks) carried.push_back(add_join(node, frame, stack, 0, true));
    return replace(node, carried, frame);
  }

  bool replace_sequence_operator(Node& node, Frame& frame) {
    if (node.inputs.empty()) return false;
    const std::string& sequence = node.inputs[0];
    if (node.op == kMappedItem) {
      if (!non_tensors_.contains(sequence)) return replace(node, {sequence}, frame);
      node.op = "SequenceAt";
    }
    if (node.op == "SequenceAt" && splits_.contains(sequence) && number(node.inputs[1])) {
      const Node& split = splits_.at(sequence);
      node.op = kSplitPart;
      node.attributes = split.attributes;
      node.attributes["index"] = graph::Attribute(*number(node.inputs[1]));
      node.inputs = split.inputs;
      return false;
    }
    if (!lists_.contains(sequence)) return false;
    const Names& items = lists_.at(sequence);
    const std::int64_t length = std::ssize(items);
    if (node.op == "SequenceLength") return replace(node, {add_number(node, frame, length)}, frame);
    if (node.op == "SequenceAt") {
      const auto place = position(node, 1, length, length);
      return place && replace(node, {items[*place]}, frame);
    }
    const auto* axis = plain_attribute<std::int64_t>(node, "axis");
    if (node.op != "ConcatFromSequence" || items.empty() || axis == nullptr) return false;
    const bool stacks = integer_attribute(node, "new_axis") != 0;
    return replace(node, {add_join(node, frame, items, *axis, stacks)}, frame);
  }

  /// An optional that holds a value is that value.
  bool replace_wrapper(const Node& node, Frame& frame) {
    const std::string input = node.inputs.empty() ? "" : node.inputs[0];
    const bool is_non_tensor = non_tensors_.contains(input);
    if (node.op == "OptionalHasElement")
      return !is_non_tensor && replace(node, {add_number(node, frame, !input.empty())}, frame);
    if (input.empty() || node.outputs.size() != 1) return false;
    const bool vanishes = node.op == "Optional" || node.op == "OptionalGetElement" ||
                          (node.op == "Identity" && (is_non_tensor || frame.outer != nullptr));
    return vanishes && replace(node, {input}, frame);
  }

  UniqueNames values_;
  std::size_t visited_ = 0;
  Names turns_;  ///< Of the loops around the node that is being added.
  std::unordered_map<std::string, std::vector<Dimension>> input_shapes_;
  std::unordered_map<std::string, std::int64_t>
      numbers_;                                   ///< Of constants of one integer or truth.
  std::unordered_map<std::string, Names> lists_;  ///< The tensors of sequences.
  std::unordered_map<std::string, Node> splits_;
  /// The values that may be a sequence, or an optional that holds nothing.
  std::unordered_set<std::string> non_tensors_;
};

}  // namespace

void unroll_control_flow(Model& model) { Unroller().run(model); }

}  // namespace tandem::onnx
