#include "graph/generated.hpp"

#include <algorithm>
#include <bit>

#include "base/elements.hpp"

namespace tandem::graph {

Constant generate_sample(DataType type, const Shape& shape, const Generator& generator) {
  Tensor content(type, shape);
  if (!content.bytes().empty()) generator.fill(generator.arguments.sample(), content.bytes());
  return Constant::derived(content);
}

ValueId add_generated(Graph& graph, std::string name, DataType type, const Dims& shape,
                      Generator generator) {
  if (shape.is_fixed() && generator.arguments.is_fixed())
    return graph.add_constant(std::move(name), generate_sample(type, shape.sample(), generator));
  Value value{std::move(name), type};
  value.set_dims(shape);
  value.bytes();     // Checks the limits.
  shape.has_zero();  // Guards that it stays empty, or does not.
  value.generator = std::make_shared<const Generator>(std::move(generator));
  graph.values.push_back(std::move(value));
  return static_cast<ValueId>(graph.values.size() - 1);
}

ValueId add_range(Graph& graph, std::string name, const Dim& count, const Dim& start,
                  const Dim& step) {
  const auto fill = [](std::span<const std::int64_t> arguments, std::span<std::byte> content) {
    auto* numbers = reinterpret_cast<std::uint64_t*>(content.data());
    for (std::uint64_t i = 0; i < content.size() / sizeof(i); ++i)
      numbers[i] = arguments[0] + i * arguments[1];
  };
  return add_generated(graph, std::move(name), DataType::kInt64, {count}, {{start, step}, fill});
}

ValueId add_elements(Graph& graph, std::string name, DataType type, const Shape& shape,
                     Dims elements) {
  const auto fill = [type](std::span<const std::int64_t> numbers, std::span<std::byte> content) {
    convert_elements(is_float(type) ? DataType::kFloat64 : DataType::kInt64, std::as_bytes(numbers),
                     type, content);
  };
  return add_generated(graph, std::move(name), type, shape, {std::move(elements), fill, true});
}

ValueId add_empty(Graph& graph, std::string name, DataType type, const Dims& shape) {
  return add_generated(graph, std::move(name), type, shape, {});
}

std::optional<Dims> elements_of(const Value& value) {
  if (value.generator && value.generator->lists_elements) return value.generator->arguments;
  if (!value.constant || element_count(value.shape) > kMostListedElements ||
      value.type == DataType::kUint64)
    return {};
  return encoded_elements(value.constant->read());
}

Ints encoded_elements(const Tensor& content) {
  Ints elements(element_count(content.shape()));
  convert_elements(content.type(), content.bytes(),
                   is_float(content.type()) ? DataType::kFloat64 : DataType::kInt64,
                   std::as_writable_bytes(std::span(elements)));
  return elements;
}

std::int64_t encode_real(double number) { return std::bit_cast<std::int64_t>(number); }

double decode_real(std::int64_t element) { return std::bit_cast<double>(element); }

}  // namespace tandem::graph
