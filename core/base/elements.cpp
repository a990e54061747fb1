#include "base/elements.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <new>
#include <tandem/sdk/graph.hpp>

#include "base/fail.hpp"
#include "base/memory_limit.hpp"

namespace tandem {
namespace {

#ifdef __aarch64__
using Half = __fp16;
#else
using Half = _Float16;
#endif

struct Bfloat16 {
  Bfloat16() = default;
  explicit Bfloat16(long double number) {
    const auto wide = std::bit_cast<std::uint32_t>(static_cast<float>(number));
    const std::uint32_t to_nearest_even = 0x7FFF + ((wide >> 16) & 1);
    bits = std::isnan(number) ? 0x7FC0 : (wide + to_nearest_even) >> 16;
  }
  explicit operator long double() const { return std::bit_cast<float>(std::uint32_t{bits} << 16); }

  std::uint16_t bits;
};

template <class Visitor>
void visit_type(DataType type, const Visitor& visit) {
  switch (type) {
    case DataType::kFloat32: return visit(float{});
    case DataType::kFloat64: return visit(double{});
    case DataType::kFloat16: return visit(Half{});
    case DataType::kBfloat16: return visit(Bfloat16{});
    case DataType::kBool:
    case DataType::kUint8: return visit(std::uint8_t{});
    case DataType::kUint16: return visit(std::uint16_t{});
    case DataType::kUint32: return visit(std::uint32_t{});
    case DataType::kUint64: return visit(std::uint64_t{});
    case DataType::kInt8: return visit(std::int8_t{});
    case DataType::kInt16: return visit(std::int16_t{});
    case DataType::kInt32: return visit(std::int32_t{});
    case DataType::kInt64: return visit(std::int64_t{});
  }
}

// Files and callers' buffers need not be aligned.
template <class T>
T load(const std::byte* elements, std::size_t index) {
  T element;
  std::memcpy(&element, elements + index * sizeof(T), sizeof(T));
  return element;
}

template <class T>
void store(std::byte* elements, std::size_t index, T element) {
  std::memcpy(elements + index * sizeof(T), &element, sizeof(T));
}

template <class From, class To>
void cast_all(const std::byte* source, std::byte* destination, std::size_t count) {
  for (std::size_t i = 0; i < count; ++i) {
    store(destination, i, static_cast<To>(load<From>(source, i)));
  }
}

// From a table, because the baseline x86-64 has no instruction for it and a whole input may pass
// here.
void widen_halves(const std::byte* source, std::byte* destination, std::size_t count) {
  static const auto table = [] {
    std::array<float, 1 << 16> floats{};
    for (std::size_t bits = 0; bits < floats.size(); ++bits) {
      const auto half = static_cast<std::uint16_t>(bits);
      floats[bits] = load<Half>(reinterpret_cast<const std::byte*>(&half), 0);
    }
    return floats;
  }();
  for (std::size_t i = 0; i < count; ++i)
    store(destination, i, table[load<std::uint16_t>(source, i)]);
}

// Through long double, which holds every value of every type on both processors.
void convert_one(DataType from, const std::byte* source, DataType to, std::byte* destination,
                 std::size_t index) {
  long double number = 0;
  visit_type(from, [&]<class T>(T) { number = static_cast<long double>(load<T>(source, index)); });
  if (to == DataType::kBool) number = number != 0 ? 1 : 0;
  visit_type(to, [&]<class T>(T) {
    if constexpr (std::is_integral_v<T>) {
      const long double whole = std::trunc(number);
      if (!(whole >= std::numeric_limits<T>::min() && whole <= std::numeric_limits<T>::max())) {
        fail("the value {} does not fit in {}", static_cast<double>(number), to_string(to));
      }
    }
    store(destination, index, static_cast<T>(number));
  });
}

[[noreturn]] void fail_to_allocate(std::size_t bytes) {
  fail("out of memory: cannot allocate {} bytes on the host", bytes);
}

}  // namespace

std::size_t element_size(DataType type) {
  const std::size_t size = sdk::element_size(static_cast<std::int32_t>(type));
  if (size == 0) fail("element type {} is not supported", static_cast<int>(type));
  return size;
}

std::size_t element_count(const Shape& shape) {
  if (shape.size() > kMaxRank) fail("rank {} is past the limit of {}", shape.size(), kMaxRank);
  std::size_t count = 1;
  for (const std::int64_t extent : shape) {
    if (extent < 0) fail("the shape {} has a negative dimension", to_string(shape));
    if (__builtin_mul_overflow(count, extent, &count) || count > kMaxElements) {
      fail("the shape {} is past the limit of {} elements", to_string(shape), kMaxElements);
    }
  }
  return count;
}

std::size_t byte_count(DataType type, const Shape& shape) {
  return element_size(type) * element_count(shape);
}

void convert_elements(DataType from, std::span<const std::byte> source, DataType to,
                      std::span<std::byte> destination) {
  const std::size_t count = source.size() / element_size(from);
  if (destination.size() != count * element_size(to)) {
    fail("{} elements do not fill {} bytes of {}", count, destination.size(), to_string(to));
  }
  if (from == to) {
    // With GCC 12, std::ranges::copy would move one byte at a time.
    std::copy_n(source.data(), source.size(), destination.data());
  } else if (from == DataType::kFloat16 && to == DataType::kFloat32) {
    widen_halves(source.data(), destination.data(), count);
  } else if (from == DataType::kFloat32 && to == DataType::kFloat16) {
    cast_all<float, Half>(source.data(), destination.data(), count);
  } else if (from == DataType::kFloat64 && to == DataType::kFloat32) {
    cast_all<double, float>(source.data(), destination.data(), count);
  } else {
    for (std::size_t i = 0; i < count; ++i) {
      convert_one(from, source.data(), to, destination.data(), i);
    }
  }
}

std::shared_ptr<std::byte> allocate_aligned(std::size_t bytes) {
  constexpr std::align_val_t kAligned{kAlignment};
  void* memory = operator new(bytes, kAligned, std::nothrow);
  if (memory == nullptr) fail_to_allocate(bytes);
  return {static_cast<std::byte*>(memory),
          [=](std::byte* block) { operator delete(block, kAligned); }};
}

std::shared_ptr<std::byte> allocate_zeroed(std::size_t bytes) {
  if (bytes < kLargeBytes) {
    auto memory = allocate_aligned(bytes);
    std::memset(memory.get(), 0, bytes);
    return memory;
  }
  require_memory(bytes, "a tensor");
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) fail_to_allocate(bytes);
  madvise(memory, bytes, MADV_HUGEPAGE);  // Only advice, which spares page faults.
  return {static_cast<std::byte*>(memory), [bytes](std::byte* block) { munmap(block, bytes); }};
}

}  // namespace tandem
