// What the runtime and a plugin's child process say to each other. Both come from one build, so
// values cross as their bytes, and a handle as its address in the child.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <type_traits>
#include <vector>

namespace tandem::isolation {

/// A request is one or more of these, each followed by its arguments. The first failure ends it.
/// Most are the ABI's entry of that name.
enum class Call {
  kLoad,
  kCreate,
  kDestroy,
  kDescribeDevices,
  kQuery,
  kDescribeResults,
  kOpenDevice,
  kCloseDevice,
  kLimitMemory,
  kCompile,
  kCompileOpen,
  kDestroyProgram,
  kCreateInstance,
  kReshape,
  kDestroyInstance,
  kRun,
  kProfile,
  kCreateQueue,
  kDestroyQueue,
  kSignal,
  kWait,
  kFinish,  ///< Signal and wait.
  kAllocateBuffer,
  kFreeBuffer,
  kWrite,
  kRead,
  kCopy,
  kShare,  ///< Maps the memory whose descriptor comes with the request.
  kUnshare,
};

enum class Reply {
  kDone,          ///< Then the results of the calls.
  kFailed,        ///< Then a status and a text.
  kNeedConstant,  ///< Then a value. Answered with a status, a text and, unframed, the bytes.
};

/// Items are read in the order in which they were put. Reading past the end throws.
class Message {
 public:
  template <class... Items>
  static Message of(const Items&... items) {
    Message message;
    message.put(items...);
    return message;
  }

  template <class... Items>
  void put(const Items&... items) {
    static_assert((std::is_trivially_copyable_v<Items> && ...));
    (append(std::as_bytes(std::span(&items, 1))), ...);
  }
  template <class T>
  void put_array(const T* items, std::size_t count) {
    put(count);
    append(std::as_bytes(std::span(items, count)));
  }
  void put_text(std::string_view text);

  template <class T>
  T get() {
    return take_items<T>(1)[0];
  }
  /// Leaves the item to be read again.
  template <class T>
  T peek() {
    const std::size_t start = position_;
    const T item = get<T>();
    position_ = start;
    return item;
  }
  /// These two point into the message.
  template <class T>
  std::span<const T> get_array() {
    return take_items<T>(get<std::size_t>());
  }
  const char* get_text();

  bool is_read() const { return position_ == bytes.size(); }

  std::vector<std::byte> bytes;

 private:
  template <class T>
  std::span<const T> take_items(std::size_t count) {
    return {reinterpret_cast<const T*>(take(count, sizeof(std::array<T, 1>))), count};
  }
  void append(std::span<const std::byte> content);
  const std::byte* take(std::size_t count, std::size_t item_bytes);

  std::size_t position_ = 0;
};

}  // namespace tandem::isolation
