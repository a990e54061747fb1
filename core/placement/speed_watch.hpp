// Noticing from a placement's own requests that a device has changed its speed.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "placement/conditions.hpp"

namespace tandem::placement {

/// Equal for requests that should take about as long: of like sizes, and with as many beside them.
std::uint64_t kind_of_request(std::span<const std::int64_t> sizes, unsigned in_flight);

/// Times are compared with those of the first requests of the same kind, since predictions are less
/// exact than the changes that matter. They are summed into *readings* of at least kReadingNs, so
/// that a hiccup counts as little for a quick model as for a slow one.
class SpeedWatch {
 public:
  static constexpr double kReadingNs = 10e6;

  /// The first requests are taken to run at the `assumed` speeds.
  SpeedWatch(std::vector<std::string> devices, const Slowdowns& assumed);

  const std::vector<std::string>& devices() const { return devices_; }
  /// Takes each device's busy time, and then the whole request's. True if that ends a reading.
  bool record(std::uint64_t kind, const std::vector<double>& times);
  /// Whether nearly all of the last `readings` show a device slower, or faster, than it is taken to
  /// be. If so, it goes by their speeds from now on.
  bool take_change(std::size_t readings);

  Slowdowns slowdowns() const;
  /// Of whole requests, against the first ones.
  double overall_slowdown() const { return assumed_.back(); }
  /// What such a request takes at the present speeds, if that is known.
  std::optional<double> expected_ns(std::uint64_t kind) const;

 private:
  struct Kind {
    std::vector<std::vector<double>> first_times;
    std::vector<double> nominal;  ///< With no slowdown. Empty until enough requests have come.
  };
  struct Reading {
    std::vector<double> taken;
    std::vector<double> nominal;
  };

  void learn(Kind& kind, const std::vector<double>& times) const;
  /// 1 for slower, -1 for faster, and 0 if the difference is small or hardly matters to a request.
  int vote(const Reading& reading, std::size_t device) const;

  std::vector<std::string> devices_;
  std::vector<double> assumed_;
  std::map<std::uint64_t, Kind> kinds_;
  Reading current_;
  std::deque<Reading> readings_;  ///< The latest first.
};

}  // namespace tandem::placement
