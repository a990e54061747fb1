// The options that several subcommands share.
#pragma once

#include <array>
#include <optional>

#include "common/command_line.hpp"
#include "common/runtime_options.hpp"
#include "io/preprocess.hpp"
#include "networks/model_source.hpp"

namespace tandem::app {

/// How the library, and --shape, write a dimension that has no size yet.
constexpr std::int64_t kOpenSize = -1;

/// MODEL, and the options that say how to read it.
void declare_model(Command& command, ModelRequest& request);

/// --json, and all that chooses how a model runs.
struct CommonOptions {
  void declare(Command& command);

  bool json = false;
  RuntimeOptions runtime;
};

struct PictureOptions {
  void declare(Command& command);
  /// The model's own preprocessing with these options over it.
  io::Preprocessing over(const ModelSource& source) const;

  std::optional<std::array<float, 3>> mean;
  std::optional<std::array<float, 3>> scale;
  std::optional<io::ChannelOrder> order;
  std::optional<double> crop;  ///< Zero stands for none.
  std::optional<io::Filter> filter;
};

}  // namespace tandem::app
