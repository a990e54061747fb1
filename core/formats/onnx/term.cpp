#include "formats/onnx/term.hpp"

#include "base/fail.hpp"

namespace tandem::onnx {

Term operand(OnnxLayer& layer, std::size_t index, std::int64_t rank) {
  const Term input = operand(layer, index);
  if (input.rank() != rank)
    layer.refuse(fmt::format("input {} must have {} dimensions, but is {}", index, rank,
                             to_string(input.dims())));
  return input;
}

std::optional<Term> optional_operand(OnnxLayer& layer, std::size_t index) {
  if (!layer.has_input(index) || operand(layer, index).dims().has_zero()) return {};
  return operand(layer, index);
}

std::int64_t integer_operand(OnnxLayer& layer, std::size_t index, std::string_view role) {
  const graph::Ints numbers = layer.integer_input(index, role);
  if (numbers.size() != 1) layer.refuse(fmt::format("its {} is not one number", role));
  return numbers[0];
}

}  // namespace tandem::onnx
