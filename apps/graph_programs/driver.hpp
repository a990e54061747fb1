// What the graph_* programs share: the flags and output of the Arm Compute Library's examples.
#pragma once

#include <string>
#include <vector>

namespace tandem::app {

struct GraphProgram {
  std::string name;
  std::vector<std::string> networks;  ///< Built-in ones; --model-id chooses among several.
  bool takes_positional_paths = false;
};

int run_graph_program(const GraphProgram& program, int argc, const char* const* argv);

}  // namespace tandem::app
