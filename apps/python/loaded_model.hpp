// A model with all that the Python package asks about it.
#pragma once

#include <atomic>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <tandem/frames.hpp>
#include <tandem/runtime.hpp>
#include <vector>

#include "networks/model_source.hpp"

namespace tandem::app {

/// Guesses from the last run whether the next will be over in a moment.
class Pace {
 public:
  bool is_quick(const std::vector<Tensor>& inputs) const;
  void record(const std::vector<Tensor>& inputs, double milliseconds);

 private:
  std::atomic<double> quick_bytes_ = 0;
};

/// A handle, which a call that Ctrl-C leaves behind can copy and keep.
class LoadedModel {
 public:
  LoadedModel(const ModelRequest& request, const Config& config,
              const std::optional<FrameOptions>& frames, const std::stop_token& stop);

  const Config& config() const { return config_; }
  const Network& network() const { return source_.network; }
  const Runtime& runtime() const { return runtime_; }
  const std::shared_ptr<Pace>& pace() const { return pace_; }
  const Model& model() const { return model_; }
  /// The inputs and outputs as JSON. An open dimension is its name in the file, or null.
  const std::string& ports() const { return ports_; }
  const std::optional<FrameMapping>& frame_mapping() const { return frame_mapping_; }
  /// Empty unless they lie beside a built-in network's weights.
  std::vector<std::string> labels() const;
  io::Preprocessing preprocessing() const;
  /// A batch of one for the first input.
  Tensor read_picture(const std::filesystem::path& file, const io::Preprocessing& steps) const;

 private:
  Config config_;
  ModelSource source_;
  std::optional<FrameMapping> frame_mapping_;
  Runtime runtime_;
  Model model_;
  std::string ports_;
  std::shared_ptr<Pace> pace_ = std::make_shared<Pace>();
};

}  // namespace tandem::app
