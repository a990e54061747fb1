#include "placement/speed_watch.hpp"

#include <algorithm>
#include <cmath>

#include "base/clock.hpp"

namespace tandem::placement {
namespace {

constexpr std::size_t kRequestsToLearn = 6;
constexpr std::size_t kMostKinds = 4096;
constexpr double kLeastChange = 1.25;
constexpr double kLeastShareOfRequest = 0.08;

}  // namespace

std::uint64_t kind_of_request(std::span<const std::int64_t> sizes, unsigned in_flight) {
  constexpr double kKindsAnOctave = 8;
  constexpr std::uint64_t kPrime = 1'000'003;
  std::uint64_t kind = in_flight;
  for (const std::int64_t size : sizes) {
    const double octaves = std::log2(static_cast<double>(std::max<std::int64_t>(size, 1)));
    kind = kind * kPrime + static_cast<std::uint64_t>(kKindsAnOctave * octaves);
  }
  return kind;
}

SpeedWatch::SpeedWatch(std::vector<std::string> devices, const Slowdowns& assumed)
    : devices_(std::move(devices)), assumed_(devices_.size() + 1, 1) {
  for (std::size_t i = 0; i < devices_.size(); ++i) assumed_[i] = slowdown_of(assumed, devices_[i]);
}

bool SpeedWatch::record(std::uint64_t kind, const std::vector<double>& times) {
  if (kinds_.size() == kMostKinds && !kinds_.contains(kind)) return false;
  Kind& known = kinds_[kind];
  if (known.nominal.empty()) {
    learn(known, times);
    return false;
  }
  current_.taken.resize(times.size());
  current_.nominal.resize(times.size());
  for (std::size_t i = 0; i < times.size(); ++i) {
    current_.taken[i] += times[i];
    current_.nominal[i] += known.nominal[i];
  }
  if (current_.taken.back() < kReadingNs) return false;
  readings_.push_front(std::move(current_));
  current_ = {};
  return true;
}

void SpeedWatch::learn(Kind& kind, const std::vector<double>& times) const {
  kind.first_times.resize(times.size());
  for (std::size_t i = 0; i < times.size(); ++i)
    kind.first_times[i].push_back(times[i] / assumed_[i]);
  if (kind.first_times[0].size() < kRequestsToLearn) return;
  for (const std::vector<double>& samples : kind.first_times)
    kind.nominal.push_back(std::max(median(samples), 1.0));
  kind.first_times = {};
}

int SpeedWatch::vote(const Reading& reading, std::size_t device) const {
  const double taken = reading.taken[device];
  const double expected = reading.nominal[device] * assumed_[device];
  if (std::abs(taken - expected) < kLeastShareOfRequest * reading.taken.back()) return 0;
  return taken > kLeastChange * expected ? 1 : taken * kLeastChange < expected ? -1 : 0;
}

bool SpeedWatch::take_change(std::size_t readings) {
  if (readings_.size() < readings) return false;
  readings_.resize(readings);
  bool has_changed = false;
  for (std::size_t device = 0; device < devices_.size(); ++device) {
    int votes = 0;
    for (const Reading& reading : readings_) votes += vote(reading, device);
    has_changed |= static_cast<std::size_t>(std::abs(votes)) >= readings - readings / 7;
  }
  if (!has_changed) return false;
  for (std::size_t i = 0; i < assumed_.size(); ++i) {
    std::vector<double> ratios;
    ratios.reserve(readings);
    for (const Reading& reading : readings_)
      ratios.push_back(reading.taken[i] / reading.nominal[i]);
    constexpr double kLeastRatio = 0.01;
    assumed_[i] = std::max(median(std::move(ratios)), kLeastRatio);
  }
  readings_.clear();
  return true;
}

Slowdowns SpeedWatch::slowdowns() const {
  Slowdowns all;
  for (std::size_t i = 0; i < devices_.size(); ++i) all[devices_[i]] = assumed_[i];
  return all;
}

std::optional<double> SpeedWatch::expected_ns(std::uint64_t kind) const {
  const auto known = kinds_.find(kind);
  if (known == kinds_.end() || known->second.nominal.empty()) return std::nullopt;
  return known->second.nominal.back() * assumed_.back();
}

}  // namespace tandem::placement
