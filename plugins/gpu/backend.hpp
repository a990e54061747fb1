// The backend of a GPU plugin, given its own classes.
#pragma once

#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <tandem/sdk/backend.hpp>
#include <tandem/sdk/host.hpp>
#include <vector>

#include "gpu/device_list.hpp"
#include "gpu/layer.hpp"
#include "gpu/planner.hpp"

namespace tandem::gpu {

/// `Settings` reads the plugin's options, and has a `find_hardware` beside it. Each `Hardware` has
/// an `info` and `limits`.
template <class Settings, class Hardware, class Device, const Catalogue& kCatalogue>
class Backend : public sdk::Backend {
 public:
  Backend(const sdk::Host& host, sdk::Options& options)
      : host_(host),
        settings_(options),
        tuning_(host, options, kCatalogue),
        list_(host, settings_.cache, settings_.zero_copy ? "zero_copy" : "",
              [this](const sdk::Host& logger) { return search(logger); }) {}

  std::vector<sdk::DeviceInfo> devices() override { return list_.devices(); }

  sdk::Support query(std::uint32_t device, const sdk::Graph& /*graph*/,
                     const sdk::Node& node) override {
    list_.start_drivers();
    if (auto reason = refusals_[device].reason_for(node)) return sdk::Support::no(*reason);
    return support(node, hardware_[device].limits);
  }

  std::unique_ptr<sdk::Device> open(std::uint32_t device) override {
    list_.start_drivers();
    return std::make_unique<Device>(hardware_[device], settings_, tuning_for(hardware_[device]),
                                    refusals_[device], host_);
  }

 private:
  /// The cost model knows NVIDIA's GPUs. Any other is tuned as it is used.
  Tuning& tuning_for(const Hardware& hardware) {
    const sdk::DeviceInfo& info = hardware.info;
    const bool is_unknown = hardware.limits.family != Family::kOther ||
                            ((info.flags & TANDEM_DEVICE_ONLY_WHEN_NAMED) == 0 &&
                             info.description.find("NVIDIA") == std::string::npos);
    if (!is_unknown || !tuning_.is_left_open() || !settings_.cache ||
        !hardware.limits.checks_kernels)
      return tuning_;
    const std::string name = info.description + '\n' + hardware.driver_name + '\n' +
                             std::to_string(static_cast<int>(hardware.limits.family));
    const std::lock_guard lock(mutex_);
    return short_tunings_.try_emplace(name, host_, name).first->second;
  }

  std::vector<sdk::DeviceInfo> search(const sdk::Host& logger) {
    hardware_ = find_hardware(settings_, logger);
    refusals_.resize(hardware_.size());
    std::vector<sdk::DeviceInfo> list;
    list.reserve(hardware_.size());
    // The estimates know nothing of tuned kernels.
    const bool is_tuned = tuning_.effort != Effort::kOff || !tuning_.file.empty();
    for (const Hardware& hardware : hardware_) {
      list.push_back(hardware.info);
      if (hardware.limits.matrix_units && hardware.limits.chains && !is_tuned)
        list.back().flags |= TANDEM_DEVICE_CALIBRATED;
    }
    return list;
  }

  sdk::Host host_;
  Settings settings_;
  Tuning tuning_;
  std::mutex mutex_;
  std::map<std::string, Tuning> short_tunings_;
  std::vector<Hardware> hardware_;
  std::deque<Refusals> refusals_;
  DeviceList list_;
};

}  // namespace tandem::gpu
