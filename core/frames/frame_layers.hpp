// The layers that turn a frame's bytes into a network's picture.
#pragma once

#include <tandem/frames.hpp>

#include "graph/graph.hpp"

namespace tandem::frames {

constexpr const char* kLayerName = "frame";

class FrameLayers {
 public:
  /// Throws unless the options are valid, and `picture` is one picture of a known size.
  FrameLayers(FrameOptions options, TensorInfo picture);

  const TensorInfo& frame() const { return frame_; }
  const TensorInfo& picture() const { return picture_; }
  FrameMapping mapping() const;

  /// Makes that input of the graph take a frame, where it took the picture.
  void put_before(graph::Graph& graph, std::size_t input) const;

 private:
  /// A part of the frame, and the part of the picture that shows it, along one axis.
  struct Extent {
    double frame_start = 0;
    double frame_size = 0;
    std::int64_t start = 0;
    std::int64_t size = 0;
  };
  class Writer;

  void fit();

  FrameOptions options_;
  TensorInfo picture_;
  TensorInfo frame_;
  bool channels_last_ = false;
  std::int64_t channels_ = 0;
  std::int64_t height_ = 0;
  std::int64_t width_ = 0;
  Extent x_;
  Extent y_;
};

}  // namespace tandem::frames
