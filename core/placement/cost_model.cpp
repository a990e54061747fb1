#include "placement/cost_model.hpp"

#include <algorithm>
#include <functional>

namespace tandem::placement {
namespace {

// Keeps a graph with thousands of parallel branches from taking quadratic time.
constexpr std::size_t kLookahead = 16;

std::uint32_t device_of(const Assignment& assignment, std::uint32_t unit) {
  return unit == kCaller ? kCaller : assignment[unit];
}

}  // namespace

void CostModel::connect(std::uint32_t value, std::uint32_t reader) {
  if (std::ranges::count(units[reader].inputs, value) != 0) return;
  units[reader].inputs.push_back(value);
  values[value].readers.push_back(reader);
}

std::uint32_t CostModel::add_value(std::uint32_t producer, double bytes) {
  const auto value = static_cast<std::uint32_t>(values.size());
  values.push_back({producer, bytes});
  if (producer != kCaller) units[producer].outputs.push_back(value);
  return value;
}

double CostModel::total_on(std::uint32_t device) const {
  double sum = 0;
  for (const Unit& unit : units) sum += unit.cost[device];
  return sum;
}

void CostModel::scale_to(std::uint32_t device, double total) {
  // The 1 shares the total evenly among units that are all said to be free.
  const double sum = total_on(device) + static_cast<double>(units.size());
  for (Unit& unit : units) unit.cost[device] = total * (unit.cost[device] + 1) / sum;
}

CostModel::Passage CostModel::passage(const Value& value, std::uint32_t from,
                                      std::uint32_t to) const {
  if (from == to) return {};
  // A CPU device uses the caller's memory in place.
  const bool with_caller = from == kCaller || to == kCaller;
  const auto half = [&](std::uint32_t number, double Device::* rate) {
    if (number == kCaller) return 0.0;
    const Device& device = devices[number];
    const bool moves = !(with_caller && device.has_host_memory);
    const double handover = device.handover - (with_caller ? device.thread_hop : 0);
    return handover / 2 + (moves ? device.*rate * value.bytes : 0);
  };
  return {half(from, &Device::download), half(to, &Device::upload)};
}

double CostModel::delay(const Value& value, std::uint32_t from, std::uint32_t to) const {
  const auto [leaving, arriving] = passage(value, from, to);
  return leaving + arriving;
}

Assignment CostModel::all_on(std::uint32_t device) const {
  Assignment assignment;
  assignment.reserve(units.size());
  for (const Unit& unit : units) {
    const auto cheapest = std::ranges::min_element(unit.cost) - unit.cost.begin();
    assignment.push_back(unit.cost[device] != kNever ? device : cheapest);
  }
  return assignment;
}

Simulator::Simulator(const CostModel& model)
    : model_(model),
      ready_at_(model.units.size()),
      done_at_(model.units.size()),
      missing_inputs_(model.units.size()) {}

double Simulator::ready_time(const Assignment& assignment, std::uint32_t unit,
                             std::uint32_t first) const {
  double time = 0;
  for (const std::uint32_t input : model_.units[unit].inputs) {
    const CostModel::Value& value = model_.values[input];
    const bool is_earlier = value.producer == kCaller || value.producer < first;
    time = std::max(
        time, (is_earlier ? 0 : done_at_[value.producer]) +
                  model_.delay(value, device_of(assignment, value.producer), assignment[unit]));
  }
  return time;
}

double Simulator::run(const Assignment& assignment, std::uint32_t first, std::uint32_t end) {
  // Descending, so that the earliest units leave from the back.
  const auto make_ready = [&](std::uint32_t unit) {
    ready_at_[unit] = ready_time(assignment, unit, first);
    ready_.insert(std::ranges::upper_bound(ready_, unit, std::greater{}), unit);
  };
  const auto resource_of = [&](std::uint32_t unit) {
    return model_.devices[assignment[unit]].resource;
  };
  const auto start_of = [&](std::uint32_t unit) {
    return std::max(ready_at_[unit], free_at_[resource_of(unit)]);
  };

  free_at_.assign(model_.devices.size(), 0);
  for (std::uint32_t unit = end; unit-- > first;) {
    missing_inputs_[unit] =
        std::ranges::count_if(model_.units[unit].inputs, [&](std::uint32_t input) {
          return model_.values[input].producer != kCaller && model_.values[input].producer >= first;
        });
    if (missing_inputs_[unit] == 0) make_ready(unit);
  }

  double total = 0;
  while (!ready_.empty()) {
    const auto in_sight = ready_.rbegin() + std::min(ready_.size(), kLookahead);
    const auto next = std::ranges::min_element(ready_.rbegin(), in_sight, {}, start_of);
    const std::uint32_t unit = *next;
    ready_.erase(std::next(next).base());
    const double done = start_of(unit) + model_.units[unit].cost[assignment[unit]];
    done_at_[unit] = free_at_[resource_of(unit)] = done;
    total = std::max(total, done);
    for (const std::uint32_t output : model_.units[unit].outputs) {
      const CostModel::Value& value = model_.values[output];
      if (value.is_output)
        total = std::max(total, done + model_.delay(value, assignment[unit], kCaller));
      for (const std::uint32_t reader : value.readers) {
        if (reader < end && --missing_inputs_[reader] == 0) make_ready(reader);
      }
    }
  }
  return total;
}

double predict_latency(const CostModel& model, const Assignment& assignment) {
  return Simulator(model).run(assignment, 0, assignment.size());
}

double predict_period(const CostModel& model, const Assignment& assignment) {
  std::vector<double> computing(model.devices.size());
  // A device with a queue moves one request's tensors while it computes another's.
  std::vector<double> moving(model.devices.size());
  const auto charge = [&](std::uint32_t number, double time) {
    if (number == kCaller) return;
    const CostModel::Device& device = model.devices[number];
    (device.has_host_memory ? computing : moving)[device.resource] += time;
  };
  const auto pass = [&](const CostModel::Value& value, std::uint32_t from, std::uint32_t to) {
    const auto [leaving, arriving] = model.passage(value, from, to);
    charge(from, leaving);
    charge(to, arriving);
  };
  for (std::size_t unit = 0; unit < assignment.size(); ++unit) {
    computing[model.devices[assignment[unit]].resource] += model.units[unit].cost[assignment[unit]];
  }
  std::vector<bool> has_arrived;
  for (const CostModel::Value& value : model.values) {
    const std::uint32_t from = device_of(assignment, value.producer);
    has_arrived.assign(model.devices.size(), false);
    for (const std::uint32_t reader : value.readers) {
      const std::uint32_t to = assignment[reader];
      if (!has_arrived[to]) pass(value, from, to);
      has_arrived[to] = true;
    }
    if (value.is_output) pass(value, from, kCaller);
  }
  return std::max(std::ranges::max(computing), std::ranges::max(moving));
}

}  // namespace tandem::placement
