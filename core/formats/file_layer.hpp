// One operator of a model's file while it is lowered, whatever the file's format.
#pragma once

#include "formats/layer_writer.hpp"

namespace tandem {

class FileLayer : public LayerWriter {
 public:
  using LayerWriter::LayerWriter;
  virtual ~FileLayer() = default;

  /// The value has the file's own order of axes.
  virtual void set_result(graph::ValueId value, std::size_t index) = 0;

  [[noreturn]] void refuse(const std::string& reason) const;
  /// A negative axis counts from the end. One out of range refuses the layer.
  std::int64_t positive_axis(std::int64_t axis, std::int64_t count) const;
};

}  // namespace tandem
