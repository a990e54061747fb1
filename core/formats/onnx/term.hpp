// The inputs of an ONNX layer as terms of a formula.
#pragma once

#include <optional>
#include <string_view>

#include "formats/onnx/layer.hpp"
#include "formats/term.hpp"

namespace tandem::onnx {

inline Term operand(OnnxLayer& layer, std::size_t index) { return {layer, layer.input(index)}; }
/// Refuses the layer unless the input has this rank.
Term operand(OnnxLayer& layer, std::size_t index, std::int64_t rank);
/// Unset if the input is left out or has no elements.
std::optional<Term> optional_operand(OnnxLayer& layer, std::size_t index);
/// The content of an input that must be one constant integer.
std::int64_t integer_operand(OnnxLayer& layer, std::size_t index, std::string_view role);

}  // namespace tandem::onnx
