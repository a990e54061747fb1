// How a window slides along the rows (axis 0) or the columns (axis 1) of an image.
#pragma once

#include "kernel.hpp"

namespace tandem::reference {

struct Slide {
  Slide(const sdk::Node& node, std::size_t axis, Index tap_count)
      : input(node.input(0).dim(2 + axis)),
        output(node.output().dim(2 + axis)),
        taps(tap_count),
        stride(node.integers("strides")[axis]),
        dilation(node.integers("dilations")[axis]),
        pad_begin(node.integers("pads")[axis]),
        pad_end(node.integers("pads")[2 + axis]) {}

  Index position(Index window, Index tap) const {
    return window * stride + tap * dilation - pad_begin;
  }
  bool is_real(Index at) const { return at >= 0 && at < input; }
  bool is_real_or_padding(Index at) const { return at < input + pad_end; }

  Index input;
  Index output;
  Index taps;
  Index stride;
  Index dilation;
  Index pad_begin;
  Index pad_end;
};

}  // namespace tandem::reference
