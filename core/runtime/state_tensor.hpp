// One tensor of a context's state. A cache that is stored by position has room after it to grow.
#pragma once

#include <memory>
#include <optional>
#include <tandem/tensor.hpp>

#include "execute/state_memory.hpp"

namespace tandem {

/// Its content never changes, so copies share their memory.
class StateTensor {
 public:
  /// `memory` lies over the tensor's own.
  StateTensor(Tensor tensor, std::shared_ptr<execute::StateMemory> memory)
      : tensor_(std::move(tensor)), memory_(std::move(memory)) {}
  StateTensor(const Tensor& content, const std::shared_ptr<execute::StateStore>& store);

  /// Valid while this object lives. It has the content only as far as `memory` has fetched it.
  const Tensor& tensor() const { return tensor_; }
  const Shape& shape() const { return tensor_.shape(); }
  /// Null for a part of joined caches.
  execute::StateMemory* memory() const { return memory_.get(); }
  bool is_lost() const { return memory_ && memory_->is_lost(tensor_.bytes().size()); }

  /// This cache and then `added`, which make up `shape`. Only `added` is copied, unless there is no
  /// room or a copy of this has taken it. The capacity counts positions.
  StateTensor appended(const StateTensor& added, Shape shape, std::size_t axis,
                       std::optional<std::int64_t> capacity) const;
  /// With only the first positions along `axis`. It copies nothing if the cache is stored by
  /// position.
  StateTensor truncated(std::size_t axis, std::int64_t length, bool is_by_position) const;
  /// Stands for one of the caches that are joined in this one. Only its type and shape count.
  StateTensor part(const Shape& shape) const;

  /// Takes back the room after its end, if nothing else shares its memory.
  void reclaim_room() const;

 private:
  /// Of the memory's bytes. Only a cache that ends there may grow.
  using Used = std::shared_ptr<std::atomic<std::size_t>>;

  StateTensor(DataType type, const Shape& shape, std::shared_ptr<execute::StateMemory> memory,
              Used used);

  Tensor tensor_;
  std::shared_ptr<execute::StateMemory> memory_;
  Used used_;  ///< Null if the memory has no room to grow.
};

}  // namespace tandem
