// One tensor of a context's state. A cache that is stored by position has room after it to grow.
#pragma once

#include <memory>
#include <optional>
#include <tandem/tensor.hpp>

namespace tandem {

/// Its content never changes, so copies share their memory.
class StateTensor {
 public:
  explicit StateTensor(Tensor content) : content_(std::move(content)) {}

  /// Valid while this object lives.
  const Tensor& content() const { return content_; }

  /// This cache and then `added`, which make up `shape`. Only `added` is copied, unless there is no
  /// room or a copy of this has taken it. The capacity counts positions.
  StateTensor appended(const Tensor& added, Shape shape, std::size_t axis,
                       std::optional<std::int64_t> capacity) const;
  /// With only the first positions along `axis`. It copies nothing if the cache is stored by
  /// position.
  StateTensor truncated(std::size_t axis, std::int64_t length, bool is_by_position) const;

  /// Takes back the room after its end, if nothing else shares its memory.
  void reclaim_room() const;

 private:
  struct Block;

  StateTensor(DataType type, const Shape& shape, std::shared_ptr<Block> block);

  Tensor content_;
  std::shared_ptr<Block> block_;  ///< Null if the content owns its memory.
};

}  // namespace tandem
