// From the graph to an ONNX file.
#pragma once

#include <filesystem>

#include "graph/graph.hpp"

namespace tandem::onnx {

void save(const graph::Graph& graph, const std::filesystem::path& file);

}  // namespace tandem::onnx
