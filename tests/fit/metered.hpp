// The devices of plugin/metered.cpp, with the runtime's clock set to theirs.
#pragma once

#include <dlfcn.h>

#include <algorithm>
#include <memory>
#include <string>
#include <vector>

#include "base/background_job.hpp"
#include "base/clock.hpp"
#include "fit/plugin/meters.hpp"
#include "support/networks.hpp"
#include "support/paths.hpp"

namespace tandem::test {

constexpr const char* kSlow = "metered:0";
constexpr const char* kFast = "metered:1";
constexpr std::int64_t kWidth = 32;
constexpr std::uint64_t kLayerBytes = kWidth * kWidth * sizeof(float);
constexpr double kLayerWork = 2 * kWidth * kWidth;

inline Meters& meters() {
  static Meters* const found = reinterpret_cast<Meters* (*)()>(
      dlsym(dlopen(build_path("test-plugins/metered/metered.so").c_str(), RTLD_NOW),
            "tandem_test_meters"))();
  return *found;
}

/// Make it before any model. A layer of `products` takes 3 ms on kSlow, and 2 ms on kFast.
struct Metered {
  Metered() {
    std::construct_at(&meters());
    slow.ns_an_operation = 3e6 / kLayerWork;
    fast.ns_an_operation = 2e6 / kLayerWork;
    simulated_clock = [] { return meters().clock_ns.load(); };
    config.plugin_files = {build_path("test-plugins/metered/metered.so")};
    config.plugins["metered"].options["reference"] = build_path("lib/tandem/reference.so");
    config.devices = {kFast, kSlow};
    config.cache_folder = "";
    config.threads = 1;
  }
  Metered(const Metered&) = delete;
  Metered& operator=(const Metered&) = delete;
  ~Metered() { simulated_clock = nullptr; }

  Meters::Device& slow = meters().devices[0];
  Meters::Device& fast = meters().devices[1];
  Config config;
};

/// A chain of square matrix products with these names, each followed by a number.
inline Network products(const std::vector<std::string>& names, std::int64_t rows = 1) {
  GraphMaker g;
  graph::ValueId x = g.input({rows, kWidth});
  for (const std::string& name : names) {
    // The planner takes layers that are alike for equally fast.
    x = g.op(name == "suited" ? "Gemm" : "MatMul",
             {x, g.random_constant({kWidth, kWidth}, -0.3F, 0.3F)});
    g.graph.nodes.back().name = name + std::to_string(g.graph.nodes.size() - 1);
  }
  return g.finish({x});
}

inline Network products(std::size_t count, std::int64_t rows = 1) {
  return products(std::vector<std::string>(count, "plain"), rows);
}

inline std::vector<std::string> layers_on(const Plan& plan, const std::string& device) {
  std::vector<std::string> names;
  for (const Plan::Layer& layer : plan.layers) {
    if (layer.device == device) names.push_back(layer.name);
  }
  return names;
}

/// The milliseconds of the last of so many requests. Each waits for any compiling that it starts.
inline double after_requests(const Model& model, const std::vector<Tensor>& inputs, int count) {
  double last = 0;
  for (int i = 0; i < count; ++i) {
    last = time_ns([&] { model.run(inputs); }) / 1e6;
    wait_for_background_jobs();
  }
  return last;
}

}  // namespace tandem::test
