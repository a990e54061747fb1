// Keeping a little core from holding up a phase: it leaves the last items to the big cores, which
// finish them sooner.
#pragma once

#include <atomic>
#include <cstddef>
#include <filesystem>
#include <vector>

namespace tandem::simd {

/// By core number, each capacity as a share of the largest. Empty if the cores are alike.
using CoreSpeeds = std::vector<float>;

CoreSpeeds core_speeds_in(const std::filesystem::path& folder);
/// This machine's, or those of the made-up tree that a test names in TANDEM_TEST_CPU_FOLDER.
CoreSpeeds core_speeds();

/// Whether a core of this speed ends one more item no later than the big cores alone end the phase.
bool ends_in_time(float speed, std::size_t big_threads, std::size_t untaken, std::size_t items);

/// What the threads of one run know of each other.
struct Crew {
  /// Those that are at work on big cores. A little core leaves items only while there is one, and
  /// that one takes all that is left, so a run ends whichever threads come.
  std::atomic<std::size_t> big_threads = 0;
  std::atomic<bool> is_led_by_little = false;
};

/// One thread's place in its crew. Threads are not bound, so it may change from phase to phase.
class CrewMember {
 public:
  CrewMember(Crew& crew, const CoreSpeeds& speeds, bool leads)
      : crew_(crew), speeds_(speeds), leads_(leads) {}
  CrewMember(const CrewMember&) = delete;
  CrewMember& operator=(const CrewMember&) = delete;
  ~CrewMember() {
    if (is_big_) --crew_.big_threads;
  }

  void start_phase() {
    if (!speeds_.empty()) find_core();
  }
  /// Whether it takes a phase that is too small to share, which is otherwise the leader's.
  bool stands_in() const { return is_big_ && crew_.is_led_by_little.load(); }
  /// `untaken` counts the phase's items that no thread has started. Only a little core calls it.
  template <class Count>
  bool may_take(std::size_t items, const Count& untaken) const {
    if (speeds_.empty() || is_big_) return true;
    const std::size_t big_threads = crew_.big_threads;
    return big_threads == 0 || ends_in_time(speed_, big_threads, untaken(), items);
  }

 private:
  void find_core();

  Crew& crew_;
  const CoreSpeeds& speeds_;
  bool leads_;
  bool is_big_ = false;
  float speed_ = 1;
};

}  // namespace tandem::simd
