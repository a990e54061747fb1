#include "formats/onnx/layer.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "passes/passes.hpp"

namespace tandem::onnx {

using graph::Constant;
using graph::ValueId;

void Scope::define(const std::string& name, Meaning meaning, DataType declared) {
  if (auto* constant = std::get_if<Constant>(&meaning)) {
    declared = constant->type();
    *constant = constant->converted(computed_type(declared));
  } else if (const auto* value = std::get_if<ValueId>(&meaning)) {
    if (const DataType type = graph_.values[*value].type; type != computed_type(declared))
      declared = type;
  }
  insert(name, std::make_shared<Entry>(Entry{std::move(meaning), declared}));
}

void Scope::define_alias(const std::string& name, const std::string& original) {
  insert(name, find(original));
}

void Scope::insert(const std::string& name, std::shared_ptr<Entry> entry) {
  if (!entries_.emplace(name, std::move(entry)).second)
    fail("the value '{}' is defined twice", name);
}

const std::shared_ptr<Scope::Entry>& Scope::find(const std::string& name) const {
  const auto entry = entries_.find(name);
  if (entry == entries_.end()) fail("nothing defines the value '{}'", name);
  if (const auto* unusable = std::get_if<Unusable>(&entry->second->meaning))
    fail("cannot use '{}': {}", name, unusable->reason);
  return entry->second;
}

ValueId Scope::value(const std::string& name) {
  Meaning& meaning = find(name)->meaning;
  if (const auto* constant = std::get_if<Constant>(&meaning))
    meaning = graph_.add_constant(name, *constant);
  return std::get<ValueId>(meaning);
}

std::optional<Constant> Scope::constant(const std::string& name) const {
  const Meaning& meaning = find(name)->meaning;
  if (const auto* constant = std::get_if<Constant>(&meaning)) return *constant;
  return graph_.values[std::get<ValueId>(meaning)].constant;
}

const PackedIntegers* Scope::nibbles(const std::string& name) const {
  const auto entry = entries_.find(name);
  if (entry == entries_.end()) return nullptr;
  const auto* unusable = std::get_if<Unusable>(&entry->second->meaning);
  return unusable != nullptr ? unusable->nibbles.get() : nullptr;
}

std::optional<ValueId> Scope::existing_value(const std::string& name) const {
  const auto* value = std::get_if<ValueId>(&find(name)->meaning);
  return value != nullptr ? std::optional(*value) : std::nullopt;
}

OnnxLayer::OnnxLayer(Node node, std::int64_t opset, Scope& scope, graph::Graph& graph,
                     UniqueNames& names)
    : FileLayer(graph, names, node.name, node.op),
      node_(std::move(node)),
      opset_(opset),
      scope_(scope),
      first_value_(graph.values.size()),
      output_is_set_(node_.outputs.size()) {
  while (!node_.inputs.empty() && node_.inputs.back().empty()) node_.inputs.pop_back();
}

bool OnnxLayer::has_input(std::size_t index) const {
  return index < node_.inputs.size() && !node_.inputs[index].empty();
}

bool OnnxLayer::has_output(std::size_t index) const {
  return index < node_.outputs.size() && !node_.outputs[index].empty();
}

const std::string& OnnxLayer::input_name(std::size_t index) const {
  if (!has_input(index)) refuse(fmt::format("it lacks input {}", index));
  return node_.inputs[index];
}

ValueId OnnxLayer::input(std::size_t index) {
  const std::string& value = input_name(index);
  return in_context(context(), [&] { return scope_.value(value); });
}

std::vector<ValueId> OnnxLayer::inputs() {
  std::vector<ValueId> values(input_count(), graph::kNoValue);
  for (std::size_t i = 0; i < values.size(); ++i)
    if (has_input(i) || node_.domain.empty()) values[i] = input(i);
  return values;
}

DataType OnnxLayer::declared_input_type(std::size_t index) const {
  const std::string& value = input_name(index);
  return in_context(context(), [&] { return scope_.declared_type(value); });
}

DataType OnnxLayer::declared_float_type() const {
  for (std::size_t i = 0; i < input_count(); ++i)
    if (has_input(i) && computed_type(declared_input_type(i)) == DataType::kFloat32)
      return declared_input_type(i);
  return DataType::kFloat32;
}

std::optional<Constant> OnnxLayer::constant_input(std::size_t index) const {
  const std::string& value = input_name(index);
  return in_context(context(), [&] { return scope_.constant(value); });
}

std::optional<Dims> OnnxLayer::open_input(std::size_t index) const {
  const std::string& input = input_name(index);
  const auto value = in_context(context(), [&] { return scope_.existing_value(input); });
  return value ? open_elements(*value) : std::nullopt;
}

template <class T>
std::vector<T> OnnxLayer::content_of(std::size_t index, std::string_view role) const {
  const auto constant = in_context(context(), [&, &input = input_name(index)] {
    const auto value = scope_.existing_value(input);
    return value ? passes::pinned_content(graph_, *value) : scope_.constant(input);
  });
  if (!constant) refuse(fmt::format("its {} must be known before a run", role));
  const Tensor content = in_context(context(), [&] {
    graph::check_setting_size(*constant);
    return constant->converted(data_type_of<T>()).read();
  });
  const auto values = content.values<T>();
  return {values.begin(), values.end()};
}

Dims OnnxLayer::sizes_input(std::size_t index, std::string_view role) const {
  const auto open = is_float(declared_input_type(index)) ? std::nullopt : open_input(index);
  return open ? *open : integer_input(index, role);
}

graph::Ints OnnxLayer::integer_input(std::size_t index, std::string_view role) const {
  return content_of<std::int64_t>(index, role);
}

std::vector<double> OnnxLayer::real_input(std::size_t index, std::string_view role) const {
  return content_of<double>(index, role);
}

std::string OnnxLayer::take_choice(std::string_view attribute,
                                   std::initializer_list<std::string_view> choices) {
  std::string chosen = take<std::string>(attribute).value_or(std::string(*choices.begin()));
  if (std::ranges::count(choices, chosen) == 0)
    refuse(fmt::format("its {} is '{}', not one of {}", attribute, chosen, join(choices)));
  return chosen;
}

std::optional<graph::Ints> OnnxLayer::take_list(std::size_t index, std::string_view attribute) {
  return has_input(index) ? integer_input(index, attribute) : take<graph::Ints>(attribute);
}

std::optional<Dims> OnnxLayer::take_sizes(std::size_t index, std::string_view attribute) {
  if (has_input(index)) return sizes_input(index, attribute);
  return take<graph::Ints>(attribute);
}

std::optional<Attribute> OnnxLayer::take_any(std::string_view attribute) {
  const auto found = node_.attributes.find(attribute);
  if (found == node_.attributes.end()) return {};
  if (const auto* unusable = std::get_if<Unusable>(&found->second))
    refuse(fmt::format("cannot use its attribute '{}': {}", attribute, unusable->reason));
  return std::move(node_.attributes.extract(found).mapped());
}

graph::Attributes OnnxLayer::take_rest() {
  graph::Attributes rest;
  while (!node_.attributes.empty()) {
    const std::string attribute = node_.attributes.begin()->first;
    const Attribute taken = *take_any(attribute);
    if (std::holds_alternative<std::vector<std::string>>(taken))
      refuse(fmt::format("cannot use its attribute '{}': its type is STRINGS", attribute));
    if (!std::holds_alternative<graph::Attribute>(taken))
      refuse(fmt::format("cannot use its attribute '{}': it is a tensor", attribute));
    rest.emplace(attribute, std::get<graph::Attribute>(taken));
  }
  return rest;
}

std::vector<bool> OnnxLayer::mark_axes(const graph::Ints& axes, std::size_t rank) const {
  std::vector<bool> marked(rank);
  for (const std::int64_t axis : axes) marked[positive_axis(axis, rank)] = true;
  if (std::ranges::count(marked, true) != std::ssize(axes)) refuse("it repeats an axis");
  return marked;
}

const std::string& OnnxLayer::claim_output(std::size_t index) {
  if (!has_output(index)) refuse(fmt::format("it lacks output {}", index));
  output_is_set_[index] = true;
  return node_.outputs[index];
}

void OnnxLayer::set_output(ValueId value, std::size_t index, std::optional<DataType> declared) {
  const std::string& output = claim_output(index);
  if (value >= first_value_ && !graph_.values[value].constant) graph_.values[value].name = output;
  if (!declared) declared = type(value) == DataType::kFloat32 ? declared_float_type() : type(value);
  scope_.define(output, value, *declared);
}

void OnnxLayer::set_output(const Constant& constant) { scope_.define(claim_output(0), constant); }

void OnnxLayer::pass_input_through() { scope_.define_alias(claim_output(0), input_name(0)); }

ValueId OnnxLayer::lower_as(const std::string& op, const std::vector<ValueId>& inputs,
                            const graph::Attributes& attributes, std::int64_t opset) {
  const auto inner_name = [&] { return fmt::format("{}\n{}", name(), inner_names_++); };
  Node inner{
      .name = node_.name, .op = op, .outputs = {inner_name()}, .attributes = node_.attributes};
  inner.attributes.insert(attributes.begin(), attributes.end());
  for (const ValueId value : inputs) scope_.define(inner.inputs.emplace_back(inner_name()), value);

  Node outer = std::exchange(node_, std::move(inner));
  std::vector<bool> outer_is_set = std::exchange(output_is_set_, std::vector<bool>(1));
  std::swap(opset_, opset);
  find_operator(op == "QConv" || op == "QMatMul" ? op.substr(1) : op)->lower(*this);
  if (!node_.attributes.empty())
    refuse(fmt::format("its attribute '{}' is not supported", node_.attributes.begin()->first));
  const ValueId result = scope_.value(node_.outputs[0]);
  node_ = std::move(outer);
  output_is_set_ = std::move(outer_is_set);
  opset_ = opset;
  return result;
}

ValueId OnnxLayer::shared(const std::string& key, const std::function<ValueId()>& make) {
  if (const auto known = scope_.shared.find(key); known != scope_.shared.end())
    return known->second;
  const ValueId value = make();
  scope_.shared.emplace(key, value);
  return value;
}

void OnnxLayer::close() {
  if (inner_names_ == 0 && !node_.attributes.empty())
    refuse(fmt::format("its attribute '{}' is not supported", node_.attributes.begin()->first));
  for (std::size_t i = 0; i < node_.outputs.size(); ++i)
    if (has_output(i) && !output_is_set_[i])
      scope_.define(node_.outputs[i],
                    Unusable{fmt::format("output {} of {} is not supported", i, context())});
  finish();
  if (!check_) return;
  const auto checker =
      std::ranges::find(graph_.nodes, std::vector{check_->first}, &graph::Node::outputs);
  if (checker != graph_.nodes.end()) checker->name += ": " + check_->second;
}

}  // namespace tandem::onnx
