// The simulated devices of plugins/simulated.cpp, and short ways to read a plan.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "support/networks.hpp"
#include "support/paths.hpp"

namespace tandem::test {

constexpr const char* kSynchronous = "sim:0";
constexpr const char* kQueued = "sim:1";
constexpr const char* kOwnMemory = "sim:2";
constexpr const char* kOtherOwnMemory = "sim:3";
constexpr const char* kShared = "sim:4";
constexpr const char* kOtherShared = "sim:5";

inline Config simulated(const std::vector<std::string>& devices, const std::vector<Pin>& pins = {},
                        std::map<std::string, std::string> options = {}) {
  Config config = on_devices(devices, pins);
  config.plugin_files = {build_path("test-plugins/simulated/sim.so")};
  options["reference"] = build_path("lib/tandem/reference.so");
  config.plugins["sim"].options = std::move(options);
  return config;
}

inline std::vector<std::string> devices_of(const Plan& plan) {
  std::vector<std::string> devices;
  devices.reserve(plan.layers.size());
  for (const Plan::Layer& layer : plan.layers) devices.push_back(layer.device);
  return devices;
}

}  // namespace tandem::test
