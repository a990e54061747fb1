#include "graph/source.hpp"

#include <algorithm>
#include <set>

#include "base/elements.hpp"
#include "base/fail.hpp"
#include "base/log.hpp"
#include "graph/generated.hpp"
#include "graph/sizes.hpp"

namespace tandem::graph {
namespace {

/// The file's name for an axis, or else as in "image[2]".
std::string axis_name(const Source& source, std::size_t input, std::size_t axis) {
  const std::string& port = source.inputs[input].name;
  const auto named = source.input_dimensions.find(port);
  const bool has_name = named != source.input_dimensions.end() && axis < named->second.size() &&
                        !named->second[axis].empty() && named->second[axis] != "?";
  return has_name ? named->second[axis] : fmt::format("{}[{}]", port, axis);
}

/// One input's axis.
struct OpenAxis {
  std::size_t input;
  std::size_t axis;
  std::string name;
};

std::vector<OpenAxis> open_axes(const Source& source) {
  std::vector<OpenAxis> axes;
  for (std::size_t i = 0; i < source.inputs.size(); ++i)
    for (std::size_t axis = 0; axis < source.inputs[i].shape.size(); ++axis)
      if (source.inputs[i].shape[axis] == kOpen)
        axes.push_back({i, axis, axis_name(source, i, axis)});
  return axes;
}

/// "with batch=1, length=7"
std::string sizes_text(const Source& source, const std::vector<GivenInput>& inputs) {
  constexpr std::size_t kMostShown = 6;
  std::vector<std::string> parts;
  for (const auto& [input, axis, name] : open_axes(source)) {
    std::string part = fmt::format("{}={}", name, inputs[input].shape[axis]);
    if (std::ranges::count(parts, part) == 0) parts.push_back(std::move(part));
  }
  if (parts.size() > kMostShown) {
    parts.resize(kMostShown);
    parts.emplace_back("...");
  }
  return "with " + join(parts);
}

/// Whether shape arithmetic could compute with its elements as symbols.
bool has_open_elements(const GivenInput& input) {
  if (!input.value || std::ranges::count(input.open_elements, true) == 0) return false;
  const DataType type = input.value->type();
  return input.open_elements.size() <= kMostListedElements &&
         (type == DataType::kInt64 || type == DataType::kInt32 || type == DataType::kFloat32 ||
          type == DataType::kFloat64);
}

Graph build_with(const Source& source, std::vector<GivenInput> inputs,
                 const std::shared_ptr<Symbols>& symbols) {
  std::set<std::string> taken;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const TensorInfo& declared = source.inputs[i];
    if (!fits(inputs[i].shape, declared.shape))
      fail("input '{}' is {} in the model, so it cannot be {}", declared.name,
           to_string(declared.shape), to_string(inputs[i].shape));
    std::vector<std::string> names;
    names.reserve(declared.shape.size());
    // Axes of one name are separate symbols until a layer needs them to agree.
    for (std::size_t axis = 0; axis < declared.shape.size(); ++axis) {
      std::string& name = names.emplace_back(axis_name(source, i, axis));
      if (!taken.insert(name).second) name = fmt::format("{}[{}]", declared.name, axis);
    }
    inputs[i].open_dims =
        symbols->add_input(declared.shape, inputs[i].shape, names, inputs[i].value);
    if (has_open_elements(inputs[i]))
      inputs[i].elements = symbols->open_elements(declared.name, encoded_elements(*inputs[i].value),
                                                  inputs[i].open_elements);
  }
  const auto build = [&] { return source.build(inputs); };
  Graph graph = open_axes(source).empty() ? build() : in_context(sizes_text(source, inputs), build);
  graph.symbols = symbols;
  return graph;
}

/// A check fails right after it compares sizes, so the last guard is the opposite of what the model
/// needs. This moves one of the `groups` of symbols as little as it can to meet that need.
std::optional<Ints> sizes_past_refusal(const Symbols& symbols,
                                       const std::vector<std::vector<std::size_t>>& groups) {
  constexpr std::int64_t kFarthest = 1 << 12;
  std::vector<Guard> guards = symbols.guards();
  if (guards.empty() || guards.back().layer != symbols.current_layer()) return {};
  Guard& need = guards.back();
  if (need.test == Guard::Test::kNotNegative)
    need.dim = -need.dim - 1;
  else
    need.test = need.test == Guard::Test::kZero ? Guard::Test::kNotZero : Guard::Test::kZero;
  const SizeProgram program(symbols, std::move(guards));

  // Beyond the near sizes, strides grow: a network for sound may need tens of thousands of samples.
  const Ints sample = symbols.symbols().sample();
  for (std::int64_t distance = 1; distance < kFarthest * kFarthest;
       distance += distance < kFarthest ? 1 : distance) {
    for (const std::vector<std::size_t>& group : groups) {
      for (const std::int64_t move : {distance, -distance}) {
        Ints sizes = sample;
        bool is_within_bounds = true;
        for (const std::size_t symbol : group)
          is_within_bounds &= (sizes[symbol] += move) >= std::min<std::int64_t>(sample[symbol], 1);
        if (is_within_bounds && program.admits(sizes)) return sizes;
      }
    }
  }
  return {};
}

/// Which input's axis or element each symbol is.
struct SymbolPlace {
  std::size_t input;
  std::size_t index;
  bool is_element;
};

std::vector<SymbolPlace> places_of(const Symbols& symbols) {
  std::vector<SymbolPlace> places;
  for (std::size_t i = 0; i < symbols.inputs().size(); ++i) {
    for (const bool is_element : {false, true}) {
      const Dims& dims = is_element ? symbols.inputs()[i].elements : symbols.inputs()[i].dims;
      for (std::size_t index = 0; index < dims.size(); ++index)
        if (dims[index].expression() != nullptr) places.push_back({i, index, is_element});
    }
  }
  return places;
}

/// Gives the sample other sizes for the symbols that `may_move`. False if none would help.
bool move_past_refusal(const Source& source, const Symbols& symbols,
                       const std::function<bool(const SymbolPlace&)>& may_move,
                       std::vector<GivenInput>& sample) {
  const std::vector<SymbolPlace> places = places_of(symbols);
  const Ints before = symbols.symbols().sample();
  // What may move together: one axis, those of one name, and those of one size.
  std::map<std::string, std::vector<std::size_t>> kinds;
  for (std::size_t i = 0; i < places.size(); ++i) {
    const auto [input, index, is_element] = places[i];
    if (!may_move(places[i]) || (is_element && is_float(sample[input].value->type()))) continue;
    kinds[fmt::format("axis {}", i)].push_back(i);
    kinds[fmt::format("size {}", before[i])].push_back(i);
    if (!is_element) kinds["name " + axis_name(source, input, index)].push_back(i);
  }
  // Names come first, since a decoder has too many caches to move their axes one at a time.
  std::vector<std::vector<std::size_t>> groups;
  std::set<std::vector<std::size_t>> others;
  for (const auto& [kind, group] : kinds) {
    if (kind.starts_with("name ")) {
      groups.push_back(group);
    } else {
      others.insert(group);
    }
  }
  std::ranges::sort(groups);
  for (const std::vector<std::size_t>& group : groups) others.erase(group);
  groups.insert(groups.end(), others.begin(), others.end());

  const auto sizes = sizes_past_refusal(symbols, groups);
  for (std::size_t i = 0; sizes && i < places.size(); ++i) {
    const auto [input, index, is_element] = places[i];
    if (!is_element) {
      sample[input].shape[index] = (*sizes)[i];
    } else if ((*sizes)[i] != before[i]) {
      Tensor numbers = sample[input].value->converted(DataType::kInt64);
      numbers.values<std::int64_t>()[index] = (*sizes)[i];
      sample[input].value = numbers.converted(sample[input].value->type());
    }
  }
  return sizes.has_value();
}

Graph build_moving(const Source& source, std::vector<GivenInput> sample,
                   const std::function<bool(const SymbolPlace&)>& may_move) {
  constexpr int kMostTries = 32;
  std::exception_ptr first_error;
  for (int tries = 1;; ++tries) {
    const auto symbols = std::make_shared<Symbols>();
    try {
      return build_with(source, sample, symbols);
    } catch (const Cancelled&) {
      throw;
    } catch (const Error& error) {
      log_debug(error.what());
      if (!first_error) first_error = std::current_exception();
    }
    if (tries == kMostTries || !move_past_refusal(source, *symbols, may_move, sample))
      std::rethrow_exception(first_error);
  }
}

}  // namespace

bool fits(const Shape& shape, const Shape& declared) {
  return std::ranges::equal(shape, declared, [](std::int64_t extent, std::int64_t wanted) {
    return extent == wanted || (wanted == kOpen && extent >= 0);
  });
}

/// Axes of one name get one size. Otherwise a batch is 1, a picture is of the size that most
/// networks are trained on, and anything else is a short sequence.
void make_up_sizes(const Source& source, std::vector<GivenInput>& inputs) {
  const std::vector<OpenAxis> axes = open_axes(source);
  std::map<std::string, std::int64_t> sizes;
  for (const auto& [input, axis, name] : axes)
    if (inputs[input].shape[axis] != kOpen) sizes.emplace(name, inputs[input].shape[axis]);
  for (const auto& [input, axis, name] : axes) {
    const std::size_t rank = source.inputs[input].shape.size();
    const std::int64_t usual = axis == 0 && rank > 1 ? 1 : rank == 4 ? 224 : 64;
    std::int64_t& size = inputs[input].shape[axis];
    if (size == kOpen) size = sizes.emplace(name, usual).first->second;
  }
}

Graph build_open(const Source& source, std::vector<GivenInput> sample) {
  return build_with(source, std::move(sample), std::make_shared<Symbols>());
}

Graph build_open_near(const Source& source, std::vector<GivenInput> wishes) {
  std::vector<GivenInput> sample = wishes;
  make_up_sizes(source, sample);
  return build_moving(source, std::move(sample), [&](const SymbolPlace& place) {
    return place.is_element || wishes[place.input].shape[place.index] == kOpen;
  });
}

Graph build_open_from(const Source& source, std::vector<GivenInput> sample) {
  return build_moving(source, std::move(sample), [](const SymbolPlace&) { return true; });
}

ValueId add_content(Graph& graph, const std::string& name, const GivenInput& input) {
  const auto symbol = std::ranges::find_if(input.elements, &Dim::expression);
  if (symbol == input.elements.end())
    return graph.add_constant(name, Constant::derived(*input.value));
  graph.symbols = symbol->expression()->owner->shared_from_this();
  graph.symbols->take_elements(*symbol);
  return add_elements(graph, name, input.value->type(), input.shape, input.elements);
}

}  // namespace tandem::graph
