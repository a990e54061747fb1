#include "graph/sizes.hpp"

#include <algorithm>
#include <set>

#include "base/elements.hpp"
#include "base/fail.hpp"
#include "graph/generated.hpp"

namespace tandem::graph {
namespace {

constexpr std::uint32_t kUncompiled = UINT32_MAX;

const Shape& given_shape(const Tensor& input) { return input.shape(); }
const Shape& given_shape(const GivenInput& input) { return input.shape; }
const Tensor* given_value(const Tensor& input) { return &input; }
const Tensor* given_value(const GivenInput& input) { return input.value ? &*input.value : nullptr; }

/// Gives the symbols among the input's elements their values. False if the graph does not take it.
bool read_value(const Symbols::Input& input, const Tensor* given, Ints& slots) {
  if (given == nullptr || given->type() != input.value->type()) return false;
  if (!input.takes_elements) return std::ranges::equal(given->bytes(), input.value->bytes());
  const Ints numbers = encoded_elements(*given);
  constexpr std::int64_t kMost = kMaxElements;
  for (std::size_t i = 0; i < numbers.size(); ++i) {
    const Expression* symbol = input.elements[i].expression();
    if (symbol == nullptr ? numbers[i] != input.elements[i].sample()
                          : !is_float(given->type()) && (numbers[i] < -kMost || numbers[i] > kMost))
      return false;
    if (symbol != nullptr) slots[symbol->id] = numbers[i];
  }
  return true;
}

}  // namespace

std::int64_t Sizes::operator[](const Dim& dim) const {
  const Expression* expression = dim.expression();
  if (expression == nullptr) return dim.sample();
  const std::vector<std::uint32_t>& slot_of = program_->slot_of_;
  if (expression->owner != program_->symbols_.get() || expression->id >= slot_of.size() ||
      slot_of[expression->id] == kUncompiled)
    fail("the size {} is not one of this graph's", formula_of(dim));
  return slots_[slot_of[expression->id]];
}

Shape Sizes::shape_of(const Value& value) const {
  Shape shape = value.shape;
  for (std::size_t i = 0; i < value.open_dims.size(); ++i) shape[i] = (*this)[value.open_dims[i]];
  return shape;
}

void Sizes::fill(const Value& value, std::span<std::byte> content) const {
  if (content.empty()) return;
  Ints arguments;
  arguments.reserve(value.generator->arguments.size());
  for (const Dim& argument : value.generator->arguments) arguments.push_back((*this)[argument]);
  value.generator->fill(arguments, content);
}

std::span<const std::int64_t> Sizes::symbols() const {
  return std::span(slots_).first(program_->symbol_count_);
}

SizeProgram::SizeProgram(const Symbols& symbols, std::vector<Guard> guards) {
  start(symbols, std::move(guards));
}

SizeProgram::SizeProgram(const Graph& graph) {
  if (!graph.symbols) {
    for (const Port& port : graph.callers_inputs())
      inputs_.push_back({graph.values[port.value].shape});
    return;
  }
  start(*graph.symbols, graph.symbols->guards());
  std::set<std::vector<std::pair<const Expression*, std::int64_t>>> shapes;
  for (const Value& value : graph.values) {
    if (value.generator)
      for (const Dim& argument : value.generator->arguments) compile(argument);
    std::vector<std::pair<const Expression*, std::int64_t>> key;
    key.reserve(value.open_dims.size());
    for (const Dim& dim : value.open_dims) key.emplace_back(dim.expression(), dim.sample());
    if (key.empty() || !shapes.insert(std::move(key)).second) continue;
    std::uint32_t count = compile(value.open_dims[0]);
    for (const Dim& dim : std::span(value.open_dims).subspan(1))
      count = emit(Operation::kMultiply, count, compile(dim));
    element_counts_.push_back(count);
  }
  for (const Node& node : graph.nodes)
    for (const auto& attribute : node.attributes)
      if (const auto* open = std::get_if<OpenInts>(&attribute.second))
        for (const Dim& dim : open->dims) compile(dim);
}

void SizeProgram::start(const Symbols& symbols, std::vector<Guard> guards) {
  symbols_ = symbols.shared_from_this();
  inputs_ = symbols.inputs();
  symbol_count_ = symbols.symbols().size();
  start_.resize(symbol_count_);
  for (std::uint32_t id = 0; id < symbol_count_; ++id) slot_of_.push_back(id);
  guards_ = std::move(guards);
  for (const Guard& guard : guards_) guarded_slots_.push_back(compile(guard.dim));
}

std::uint32_t SizeProgram::emit(Operation operation, std::uint32_t a, std::uint32_t b) {
  instructions_.push_back({operation, compile(0), a, b});
  return instructions_.back().result;
}

std::uint32_t SizeProgram::compile(const Dim& dim) {
  const Expression* expression = dim.expression();
  if (expression == nullptr) {
    start_.push_back(dim.sample());
    return static_cast<std::uint32_t>(start_.size() - 1);
  }
  if (expression->id >= slot_of_.size()) slot_of_.resize(expression->id + 1, kUncompiled);
  if (slot_of_[expression->id] != kUncompiled) return slot_of_[expression->id];

  std::vector<std::uint32_t> arguments;
  arguments.reserve(expression->arguments.size());
  for (const Dim& argument : expression->arguments) arguments.push_back(compile(argument));
  std::uint32_t slot = kUncompiled;
  if (expression->kind == Expression::Kind::kSum) {
    for (const auto& [monomial, coefficient] : expression->terms) {
      std::uint32_t term =
          coefficient == 1 && !monomial.empty() ? kUncompiled : compile(coefficient);
      for (const Expression* atom : monomial) {
        const std::uint32_t factor = compile(Dim(*atom));
        term = term == kUncompiled ? factor : emit(Operation::kMultiply, term, factor);
      }
      slot = slot == kUncompiled ? term : emit(Operation::kAdd, slot, term);
    }
  } else if (expression->kind == Expression::Kind::kFunction) {
    calls_.push_back({expression->function, std::move(arguments)});
    slot = emit(Operation::kCall, static_cast<std::uint32_t>(calls_.size() - 1), 0);
  } else {
    slot = emit(expression->kind == Expression::Kind::kQuotient ? Operation::kDivide
                : expression->kind == Expression::Kind::kMin    ? Operation::kMin
                                                                : Operation::kMax,
                arguments[0], arguments[1]);
  }
  return slot_of_[expression->id] = slot;
}

bool SizeProgram::run(Ints& slots, std::string* reason) const {
  bool is_valid = true;
  Ints arguments;
  for (const auto& [operation, place, a, b] : instructions_) {
    std::int64_t& result = slots[place];
    switch (operation) {
      case Operation::kAdd: is_valid &= !__builtin_add_overflow(slots[a], slots[b], &result); break;
      case Operation::kMultiply:
        is_valid &= !__builtin_mul_overflow(slots[a], slots[b], &result);
        break;
      case Operation::kDivide:
        is_valid &= slots[b] > 0;
        result = floor_quotient(slots[a], std::max<std::int64_t>(slots[b], 1));
        break;
      case Operation::kMin: result = std::min(slots[a], slots[b]); break;
      case Operation::kMax: result = std::max(slots[a], slots[b]); break;
      case Operation::kCall:
        arguments.clear();
        for (const std::uint32_t slot : calls_[a].arguments) arguments.push_back(slots[slot]);
        result = calls_[a].function(arguments);
        break;
    }
  }
  for (std::size_t i = 0; i < guards_.size(); ++i) {
    if (guards_[i].holds(slots[guarded_slots_[i]])) continue;
    if (reason != nullptr) *reason = guards_[i].text();
    return false;
  }
  for (const std::uint32_t slot : element_counts_)
    is_valid &= slots[slot] <= std::int64_t{kMaxElements};
  if (!is_valid && reason != nullptr) *reason = "a size is too large";
  return is_valid;
}

template <class Input>
std::optional<Sizes> SizeProgram::evaluate_for(std::span<const Input> inputs,
                                               std::string* reason) const {
  if (reason != nullptr) *reason = "an input has another fixed size, or another value";
  // A pass may have added inputs, whose sizes follow from these.
  if (inputs.size() < inputs_.size()) return {};
  Ints slots = start_;
  for (std::size_t i = 0; i < inputs_.size(); ++i) {
    const Shape& shape = given_shape(inputs[i]);
    const Dims& dims = inputs_[i].dims;
    if (shape.size() != dims.size()) return {};
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      const Expression* symbol = dims[axis].expression();
      if (symbol == nullptr ? shape[axis] != dims[axis].sample()
                            : shape[axis] < 1 || shape[axis] > std::int64_t{kMaxElements})
        return {};
      if (symbol != nullptr) slots[symbol->id] = shape[axis];
    }
    if (inputs_[i].value && !read_value(inputs_[i], given_value(inputs[i]), slots)) return {};
  }
  if (!run(slots, reason)) return {};
  return Sizes(*this, std::move(slots));
}

std::optional<Sizes> SizeProgram::evaluate(std::span<const Tensor> inputs) const {
  return evaluate_for(inputs, nullptr);
}

std::optional<Sizes> SizeProgram::evaluate(std::span<const GivenInput> inputs) const {
  return evaluate_for(inputs, nullptr);
}

std::string SizeProgram::why_not(std::span<const Tensor> inputs) const {
  std::string reason;
  return evaluate_for(inputs, &reason) ? std::string() : reason;
}

bool SizeProgram::admits(const Ints& symbols) const {
  Ints slots = start_;
  std::ranges::copy(symbols, slots.begin());
  return run(slots, nullptr);
}

void for_each_open_number(Graph& graph,
                          const std::function<void(std::int64_t&, const Dim&)>& visit) {
  const auto visit_list = [&](const Dims& dims, Ints& numbers) {
    for (std::size_t i = 0; i < dims.size(); ++i)
      if (dims[i].expression() != nullptr) visit(numbers[i], dims[i]);
  };
  for (Value& value : graph.values) visit_list(value.open_dims, value.shape);
  for (Node& node : graph.nodes)
    for (auto& attribute : node.attributes)
      if (auto* open = std::get_if<OpenInts>(&attribute.second))
        visit_list(open->dims, open->sample);
}

void resize(Graph& graph, const Sizes& sizes) {
  for_each_open_number(graph, [&](std::int64_t& number, const Dim& dim) { number = sizes[dim]; });
}

Graph fixed_at(Graph graph, const Sizes& sizes) {
  resize(graph, sizes);
  for (Value& value : graph.values) value.open_dims.clear();
  for (Node& node : graph.nodes)
    for (auto& attribute : node.attributes)
      if (const auto* open = std::get_if<OpenInts>(&attribute.second))
        attribute.second = Ints(open->sample);
  return graph;
}

}  // namespace tandem::graph
