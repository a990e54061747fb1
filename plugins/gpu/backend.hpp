// The backend of a GPU plugin, given its own classes.
#pragma once

#include <deque>
#include <memory>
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
    return std::make_unique<Device>(hardware_[device], settings_, tuning_, refusals_[device],
                                    host_);
  }

 private:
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
  std::vector<Hardware> hardware_;
  std::deque<Refusals> refusals_;
  DeviceList list_;
};

}  // namespace tandem::gpu
