#include "formats/file_layer.hpp"

#include "base/fail.hpp"

namespace tandem {

void FileLayer::refuse(const std::string& reason) const { fail("{}: {}", context(), reason); }

std::int64_t FileLayer::positive_axis(std::int64_t axis, std::int64_t count) const {
  if (axis < -count || axis >= count)
    refuse(fmt::format("axis {} is out of range for rank {}", axis, count));
  return axis < 0 ? axis + count : axis;
}

}  // namespace tandem
