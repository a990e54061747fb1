// Things that are slow to make, such as kernels and packed weights, made once for all who ask.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <span>
#include <vector>

namespace tandem::gpu {

/// Different keys are made in parallel. `Keep` is std::shared_ptr to keep each thing for good, or
/// std::weak_ptr to keep it only while it is in use.
template <class Key, class Thing, template <class> class Keep>
class OnceMap {
 public:
  using Shared = std::shared_ptr<Thing>;

  /// Null if it has not been made.
  Shared find(const Key& key) const {
    const std::lock_guard lock(mutex_);
    const auto found = things_.find(key);
    return found == things_.end() ? nullptr : std::weak_ptr(found->second).lock();
  }

  /// Those that have not been made, each once.
  std::vector<Key> missing(std::span<const Key> keys) const {
    std::set<Key> distinct(keys.begin(), keys.end());
    std::erase_if(distinct, [&](const Key& key) { return find(key) != nullptr; });
    return {distinct.begin(), distinct.end()};
  }

  /// Two threads that miss at once both make it, and get the first one's. Waiting instead could
  /// deadlock the host's pool, whose threads run other bodies while they wait for their own.
  template <class Make>
  Shared get(const Key& key, const Make& make) {
    if (Shared known = find(key)) return known;
    Shared made = make();
    const std::lock_guard lock(mutex_);
    std::erase_if(things_, [](const auto& entry) { return entry.second.use_count() == 0; });
    Shared first = std::weak_ptr(things_.emplace(key, made).first->second).lock();
    return first ? first : made;
  }

 private:
  mutable std::mutex mutex_;
  std::map<Key, Keep<Thing>> things_;
};

}  // namespace tandem::gpu
