// A graph reduced to times and sizes, and what it predicts for a placement.
#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <vector>

namespace tandem::placement {

constexpr double kNever = std::numeric_limits<double>::infinity();
/// Where a graph's inputs come from and its outputs go, as a unit and as a device.
constexpr std::uint32_t kCaller = UINT32_MAX;

/// A device's number for each unit.
using Assignment = std::vector<std::uint32_t>;

/// Times are in nanoseconds.
struct CostModel {
  struct Device {
    std::uint32_t resource = 0;  ///< Devices with the same one cannot run at once.
    bool has_host_memory = true;
    double handover = 0;  ///< To start a partition and learn of its end.
    /// For each byte. On host memory, what it costs to read what other cores wrote.
    double upload = 0;
    double download = 0;
    /// The part of `handover` that is a change of threads, which the caller's own wait saves.
    double thread_hop = 0;
  };

  /// Layers that are placed together.
  struct Unit {
    std::vector<double> cost;  ///< On each device; kNever where it cannot run.
    std::vector<std::uint32_t> inputs;
    std::vector<std::uint32_t> outputs;
  };

  struct Value {
    std::uint32_t producer = kCaller;
    double bytes = 0;
    bool is_output = false;
    std::vector<std::uint32_t> readers;
  };

  /// The time that each side spends on a value's way from one device to another.
  struct Passage {
    double leaving = 0;
    double arriving = 0;
  };

  /// Records that `reader` reads `value`, once however often it is called.
  void connect(std::uint32_t value, std::uint32_t reader);
  std::uint32_t add_value(std::uint32_t producer, double bytes);
  /// These two are for a device that can run every unit.
  double total_on(std::uint32_t device) const;
  void scale_to(std::uint32_t device, double total);

  Passage passage(const Value& value, std::uint32_t from, std::uint32_t to) const;
  /// From a value's being ready on one device to its use on another.
  double delay(const Value& value, std::uint32_t from, std::uint32_t to) const;
  /// `device` wherever it can, and else the cheapest.
  Assignment all_on(std::uint32_t device) const;

  std::vector<Device> devices;
  std::vector<Unit> units;  ///< Each after those that it reads from.
  std::vector<Value> values;
};

/// Plays a request through as the executor would: a free device takes the first unit that is ready.
class Simulator {
 public:
  explicit Simulator(const CostModel& model);

  /// The time for units `first` to before `end`, with all earlier values ready at the start.
  double run(const Assignment& assignment, std::uint32_t first, std::uint32_t end);

 private:
  double ready_time(const Assignment& assignment, std::uint32_t unit, std::uint32_t first) const;

  const CostModel& model_;
  std::vector<double> ready_at_;
  std::vector<double> done_at_;
  std::vector<double> free_at_;
  std::vector<std::uint32_t> missing_inputs_;
  std::vector<std::uint32_t> ready_;
};

double predict_latency(const CostModel& model, const Assignment& assignment);
/// The time between requests when enough are in flight: the load on the busiest hardware.
double predict_period(const CostModel& model, const Assignment& assignment);

/// The best that the search finds, within a bounded number of steps.
Assignment search_latency(const CostModel& model);
/// Consecutive stages, one a device.
Assignment search_pipeline(const CostModel& model);

}  // namespace tandem::placement
