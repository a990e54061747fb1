// What a test sets and reads in the plugin of metered.cpp, while it runs.
#pragma once

#include <atomic>
#include <cstdint>

namespace tandem::test {

struct Meters {
  struct Device {
    std::atomic<double> ns_an_operation = 0;
    std::atomic<double> slowdown = 1;
    std::atomic<std::uint64_t> operations = 0;  ///< Of all runs so far.
    std::atomic<bool> is_lost = false;
    std::atomic<int> compilations = 0;
    std::atomic<std::uint64_t> capacity = UINT64_MAX;
    std::atomic<std::uint64_t> bytes = 0;
    std::atomic<std::uint64_t> most_bytes = 0;
  };

  std::atomic<double> clock_ns = 0;  ///< Each run adds its time.
  Device devices[2];
  std::atomic<bool> counts_memory = true;  ///< Whether it has the extension.
  std::atomic<int> packing = 1;            ///< How many times their size weights take.
  /// A layer's time goes with the square of its work over this, if it is set. Two halves then take
  /// half the time in all, as they would side by side.
  std::atomic<double> whole_work = 0;
  std::atomic<bool> holds_compiling = false;  ///< Compiling waits while it is set.
};

}  // namespace tandem::test
