// The flags of the graph_* programs.
#pragma once

#include <cstddef>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "common/command_line.hpp"
#include "common/runtime_options.hpp"
#include "graph_programs/driver.hpp"

namespace tandem::app {

struct GraphOptions {
  void declare(Command& command, const GraphProgram& program);
  /// After parsing: takes in the positional paths, and refuses what cannot be done.
  void settle();
  Config config() const;

  /// Lines of the validation file, from 0 and with both ends.
  struct Range {
    unsigned first = 0;
    unsigned last = 0;
  };

  std::string network;
  std::optional<std::string> target;
  std::string type = "f32";
  bool channels_last = true;
  unsigned batches = 1;
  bool fast_math = false;

  // An empty path is none, since scripts pass variables that may be unset.
  std::string data;
  std::string image;
  std::string labels;
  std::vector<std::string> positional_paths;
  std::string validation_file;
  std::string validation_path;
  std::optional<Range> validation_range;

  bool tuner = false;
  std::string tuner_mode = "normal";
  std::string tuner_file;
  bool cl_cache = true;
  std::string mlgo_file;

  RuntimeOptions runtime;
};

}  // namespace tandem::app
