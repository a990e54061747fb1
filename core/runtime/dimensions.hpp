// What the user says about a model's open dimensions, and messages in the file's names for them.
#pragma once

#include <span>
#include <string>
#include <tandem/network.hpp>
#include <vector>

#include "graph/source.hpp"

namespace tandem {

/// The file's name for each axis of an input or output, or "".
std::vector<std::string> axis_names(const graph::DimensionNames& names, const TensorInfo& port);

/// Adds to the source's ranges. Throws if one is empty, or if no input has its name.
void limit_dimensions(graph::Source& source, const Dimensions& dimensions);
bool has_dimension(const graph::Source& source, const std::string& name);

/// Throws unless the source allows these shapes.
void check_shapes(const graph::Source& source, const InputShapes& shapes);
/// Throws unless the source allows a run on these tensors.
void check_inputs(const graph::Source& source, std::span<const Tensor> given);

/// For each input: the given shape, or what follows from the given ones by name, with 1 for an
/// open batch size. Any other size stays kOpen.
std::vector<Shape> first_shapes(const graph::Source& source, const InputShapes& given);
/// The inputs with the first shapes that follow from those that the user gave.
std::vector<TensorInfo> expected_inputs(const graph::Source& source);

/// Throws the error that says which of these sizes must be given, and how.
[[noreturn]] void reject_open_shapes(const graph::Source& source, const std::vector<Shape>& shapes);

}  // namespace tandem
