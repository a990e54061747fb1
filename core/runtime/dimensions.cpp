#include "runtime/dimensions.hpp"

#include <algorithm>
#include <set>

#include "base/fail.hpp"

namespace tandem {
namespace {

using graph::kOpen;
using graph::Source;

/// A model may have hundreds of inputs, and a message names only the first few.
template <class Texts>
std::string first_few(const Texts& texts) {
  constexpr std::ptrdiff_t kMost = 4;
  const std::ptrdiff_t rest = std::ssize(texts) - kMost;
  if (rest <= 1) return join(texts);
  const std::vector<std::string> first(texts.begin(), std::next(texts.begin(), kMost));
  return fmt::format("{} and {} more", join(first), rest);
}

std::set<std::string> dimension_names(const Source& source) {
  std::set<std::string> names;
  for (const auto& [input, axes] : source.input_dimensions) names.insert(axes.begin(), axes.end());
  names.erase("");
  return names;
}

/// "<batch>x3x?x?"
std::string declared_text(const Source& source, const TensorInfo& input) {
  std::vector<std::string> parts = axis_names(source.input_dimensions, input);
  for (std::size_t axis = 0; axis < parts.size(); ++axis) {
    const std::int64_t size = input.shape[axis];
    std::string& part = parts[axis];
    part = size != kOpen ? std::to_string(size) : part.empty() ? "?" : fmt::format("<{}>", part);
  }
  return parts.empty() ? "scalar" : join(parts, "x");
}

void check_ranges(const Source& source, const TensorInfo& input, const Shape& shape) {
  if (source.ranges.empty() || shape.size() != input.shape.size()) return;
  for (std::size_t axis = 0; const std::string& name : axis_names(source.input_dimensions, input)) {
    const std::int64_t size = shape[axis++];
    const auto range = source.ranges.find(name);
    if (range == source.ranges.end() || size == kOpen) continue;
    const auto [least, most] = range->second;
    if (size >= least && size <= most) continue;
    fail("input '{}' has {}={}, but `dimensions` allows only {}", input.name, name, size,
         least == most ? std::to_string(least) : fmt::format("{}..{}", least, most));
  }
}

void write_fixed_sizes(const Dimensions& ranges, const graph::DimensionNames& names,
                       std::vector<TensorInfo>& ports) {
  for (TensorInfo& port : ports) {
    for (std::size_t axis = 0; const std::string& name : axis_names(names, port)) {
      std::int64_t& size = port.shape[axis++];
      const auto range = ranges.find(name);
      if (size == kOpen && range != ranges.end() && range->second.min == range->second.max)
        size = range->second.min;
    }
  }
}

/// The first size that was seen for each name.
class SizesByName {
 public:
  explicit SizesByName(const Source& source) : source_(source) {}

  void learn(const TensorInfo& input, const Shape& shape) {
    for (std::size_t axis = 0;
         const std::string& name : axis_names(source_.input_dimensions, input)) {
      if (const std::int64_t size = shape[axis++]; !name.empty() && size != kOpen)
        sizes_.emplace(name, size);
    }
  }

  Shape resolve(const TensorInfo& input) const {
    Shape shape = input.shape;
    const std::vector<std::string> names = axis_names(source_.input_dimensions, input);
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      if (shape[axis] == kOpen && sizes_.contains(names[axis]))
        shape[axis] = sizes_.at(names[axis]);
    }
    if (!shape.empty() && shape[0] == kOpen) {
      const auto range = source_.ranges.find(names[0]);
      shape[0] = range == source_.ranges.end() ? 1 : std::max<std::int64_t>(range->second.min, 1);
    }
    return shape;
  }

 private:
  const Source& source_;
  std::map<std::string, std::int64_t> sizes_;
};

}  // namespace

std::vector<std::string> axis_names(const graph::DimensionNames& names, const TensorInfo& port) {
  const auto found = names.find(port.name);
  if (found != names.end() && found->second.size() == port.shape.size()) return found->second;
  return std::vector<std::string>(port.shape.size());
}

bool has_dimension(const Source& source, const std::string& name) {
  return dimension_names(source).contains(name);
}

void limit_dimensions(Source& source, const Dimensions& dimensions) {
  const std::set<std::string> known = dimension_names(source);
  for (const auto& [name, range] : dimensions) {
    if (known.empty())
      fail("`dimensions` names '{}', but the model's inputs name no dimension", name);
    if (!known.contains(name))
      fail("`dimensions` names '{}', but the model's dimensions are: {}", name, first_few(known));
    if (range.min < 0 || range.max < range.min) {
      fail("`dimensions` gives '{}' the range {}..{}, but needs sizes from 0 up, the smaller first",
           name, range.min, range.max);
    }
    source.ranges[name] = range;
  }
  write_fixed_sizes(source.ranges, source.input_dimensions, source.inputs);
  write_fixed_sizes(source.ranges, source.output_dimensions, source.outputs);
}

void check_shapes(const Source& source, const InputShapes& shapes) {
  if (shapes.empty()) return;
  std::map<std::string, const TensorInfo*> inputs;
  std::vector<std::string> names;
  for (const TensorInfo& input : source.inputs) {
    inputs.emplace(input.name, &input);
    names.push_back(input.name);
  }
  const auto is_allowed = [](std::int64_t size, std::int64_t declared) {
    return size == declared || size == kOpen || (declared == kOpen && size >= 0);
  };
  for (const auto& [name, shape] : shapes) {
    if (!inputs.contains(name))
      fail("a shape is given for '{}', but the inputs are: {}", name, first_few(names));
    const TensorInfo& input = *inputs.at(name);
    check_ranges(source, input, shape);
    if (std::ranges::equal(shape, input.shape, is_allowed)) continue;
    fail("input '{}' is {} in the model, so it cannot be {}", name, declared_text(source, input),
         to_string(shape));
  }
}

void check_inputs(const Source& source, std::span<const Tensor> given) {
  if (given.size() != source.inputs.size())
    fail("the model has {} input(s), but {} were given", source.inputs.size(), given.size());
  for (std::size_t i = 0; i < given.size(); ++i) {
    const TensorInfo& input = source.inputs[i];
    check_ranges(source, input, given[i].shape());
    if (given[i].type() == input.type && graph::fits(given[i].shape(), input.shape)) continue;
    fail("input '{}' must be {} {}, but is {} {}", input.name, to_string(input.type),
         declared_text(source, input), to_string(given[i].type()), to_string(given[i].shape()));
  }
}

std::vector<Shape> first_shapes(const Source& source, const InputShapes& given) {
  SizesByName sizes(source);
  std::vector<Shape> shapes;
  shapes.reserve(source.inputs.size());
  for (const TensorInfo& input : source.inputs) {
    if (given.contains(input.name)) sizes.learn(input, given.at(input.name));
  }
  for (const TensorInfo& input : source.inputs) {
    const auto found = given.find(input.name);
    Shape& shape = shapes.emplace_back(found != given.end() ? found->second : sizes.resolve(input));
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      if (shape[axis] == kOpen) shape[axis] = input.shape[axis];
    }
    if (std::ranges::count(shape, kOpen) == 0) sizes.learn(input, shape);
  }
  return shapes;
}

std::vector<TensorInfo> expected_inputs(const Source& source) {
  std::vector<TensorInfo> inputs = source.inputs;
  for (std::size_t i = 0; Shape & shape : first_shapes(source, source.given_shapes))
    inputs[i++].shape = std::move(shape);
  return inputs;
}

void reject_open_shapes(const Source& source, const std::vector<Shape>& shapes) {
  std::set<std::string> names;
  std::vector<std::string> inputs;
  for (std::size_t i = 0; i < shapes.size(); ++i) {
    if (std::ranges::count(shapes[i], kOpen) == 0) continue;
    const TensorInfo& input = source.inputs[i];
    inputs.push_back(input.name + "=" + to_string(shapes[i]));
    for (std::size_t axis = 0;
         const std::string& name : axis_names(source.input_dimensions, input)) {
      if (shapes[i][axis++] == kOpen) names.insert(name);
    }
  }
  const std::string by_name =
      names.contains("") ? "" : fmt::format("with `dimensions` ({}) or ", first_few(names));
  fail("the model has open dimensions; fix them {}with `shapes`: {}", by_name, first_few(inputs));
}

}  // namespace tandem
