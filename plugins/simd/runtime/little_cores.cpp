#include "simd/runtime/little_cores.hpp"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <string>

namespace tandem::simd {
namespace {

/// The middle cluster of a phone counts as big.
constexpr float kLeastBigSpeed = 0.7F;

float stated_capacity(const std::filesystem::path& folder, std::size_t core) {
  int capacity = 0;
  std::ifstream(folder / ("cpu" + std::to_string(core)) / "cpu_capacity") >> capacity;
  return static_cast<float>(capacity);
}

}  // namespace

CoreSpeeds core_speeds_in(const std::filesystem::path& folder) {
  std::string present;
  std::ifstream(folder / "present") >> present;
  const std::size_t last =
      std::strtoul(present.c_str() + (present.find_last_of("-,") + 1), nullptr, 10);
  // Asking each of many like cores would take milliseconds. Some chips have a kind in the middle.
  constexpr std::size_t kFewCores = 16;
  const float first = stated_capacity(folder, 0);
  if (first == 0 || last >= CPU_SETSIZE ||
      (last >= kFewCores && first == stated_capacity(folder, last)))
    return {};

  CoreSpeeds speeds;
  for (std::size_t core = 0; core <= last; ++core) speeds.push_back(stated_capacity(folder, core));
  const float top = std::ranges::max(speeds);
  for (float& speed : speeds) speed = speed > 0 ? speed / top : 1;
  return std::ranges::min(speeds) < kLeastBigSpeed ? speeds : CoreSpeeds();
}

CoreSpeeds core_speeds() {
  if (const char* made_up = std::getenv("TANDEM_TEST_CPU_FOLDER")) return core_speeds_in(made_up);
  static const CoreSpeeds kOwn = core_speeds_in("/sys/devices/system/cpu");
  return kOwn;
}

bool ends_in_time(float speed, std::size_t big_threads, std::size_t untaken, std::size_t items) {
  // Each big core has an item in hand or is about to, and may be near its end.
  const std::size_t waiting = std::min(untaken, items - std::min(items, big_threads));
  const std::size_t rounds = (waiting + big_threads - 1) / big_threads;
  const bool is_first_round = items - untaken < 2 * big_threads;
  return 1 / speed <= static_cast<float>(rounds + (is_first_round ? 1 : 0));
}

void CrewMember::find_core() {
  const auto core = static_cast<std::size_t>(sched_getcpu());
  speed_ = core < speeds_.size() ? speeds_[core] : 1;
  const bool is_big = speed_ >= kLeastBigSpeed;
  if (leads_ && crew_.is_led_by_little == is_big) crew_.is_led_by_little = !is_big;
  if (is_big == is_big_) return;
  is_big_ = is_big;
  is_big ? ++crew_.big_threads : --crew_.big_threads;
}

}  // namespace tandem::simd
