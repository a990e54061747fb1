// A number for each axis of a tensor: its extents, its strides or an order of its axes.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <iterator>
#include <numeric>
#include <span>
#include <stdexcept>

namespace tandem::common {

/// Like a std::vector, but it never allocates, so that planning for a new shape is quick.
template <class Index = std::int64_t>
class Dims {
 public:
  /// A tensor has at most 8 axes, and a kernel may split some.
  static constexpr std::size_t kCapacity = 12;

  constexpr Dims() = default;
  constexpr explicit Dims(std::size_t count) { set_size(count); }
  constexpr Dims(std::size_t count, Index value) { resize(count, value); }
  template <std::forward_iterator Iterator>
  constexpr Dims(Iterator first, Iterator last) {
    set_size(static_cast<std::size_t>(std::distance(first, last)));
    for (Index* item = items_.data(); first != last; ++first) *item++ = static_cast<Index>(*first);
  }
  constexpr Dims(std::initializer_list<Index> list) : Dims(list.begin(), list.end()) {}
  constexpr Dims(std::span<const std::int64_t> list) : Dims(list.begin(), list.end()) {}

  /// 0, 1, 2...: the axes of a dense tensor, outermost first.
  static Dims dense_order(std::size_t rank) {
    Dims order(rank);
    std::iota(order.begin(), order.end(), Index{0});
    return order;
  }

  constexpr std::size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  Index* begin() { return items_.data(); }
  Index* end() { return begin() + size_; }
  const Index* begin() const { return items_.data(); }
  const Index* end() const { return begin() + size_; }
  Index& operator[](std::size_t axis) { return items_[axis]; }
  const Index& operator[](std::size_t axis) const { return items_[axis]; }
  Index& back() { return items_[size_ - 1]; }
  const Index& back() const { return items_[size_ - 1]; }
  Index product() const { return std::accumulate(begin(), end(), Index{1}, std::multiplies{}); }
  bool operator==(const Dims& other) const {
    return std::equal(begin(), end(), other.begin(), other.end());
  }

  constexpr void resize(std::size_t count, Index value = 0) {
    if (count > kCapacity) overflow();
    while (size_ < count) items_[size_++] = value;
    size_ = count;
  }
  constexpr void push_back(Index value) {
    set_size(size_ + 1);
    items_[size_ - 1] = value;
  }
  /// Puts the numbers before the one at `axis`.
  void insert(std::size_t axis, const Dims& numbers) {
    const std::size_t kept = size_;
    for (const Index number : numbers) push_back(number);
    std::rotate(begin() + axis, begin() + kept, end());
  }
  void erase(std::size_t axis) {
    std::shift_left(begin() + axis, end(), 1);
    --size_;
  }

 private:
  [[noreturn]] static void overflow() { throw std::length_error("a tensor has too many axes"); }
  constexpr void set_size(std::size_t count) {
    if (count > kCapacity) overflow();
    size_ = count;
  }

  std::array<Index, kCapacity> items_{};
  std::size_t size_ = 0;
};

}  // namespace tandem::common
