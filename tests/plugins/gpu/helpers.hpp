// What the tests of the GPU plugins share.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "gpu/tiles.hpp"
#include "support/catch.hpp"
#include "support/networks.hpp"
#include "support/paths.hpp"

namespace tandem::test {

using graph::Ints;
using Methods = std::vector<std::string>;

inline const graph::Attributes kPadded{{"pads", Ints{1, 1, 1, 1}}};

/// The plugin under test: TANDEM_TEST_PLUGIN, or else opencl.
std::string gpu_plugin();
/// Its option that allows the matrix units.
std::string matrix_option();

/// The device imitates TANDEM_TEST_BOARD, if that is set.
Config on_gpu(const std::map<std::string, std::string>& options = {},
              Precision precision = Precision::kFloat32);

DeviceInfo gpu_device();
bool device_is(const std::string& name);
/// NVIDIA's GPUs, and the two simulations where CMakeLists.txt gives them one thread.
bool has_coherent_groups();

/// Not only for chains, for NVIDIA's Vulkan driver or for compute capability 9.0.
inline bool suits_any_product(const gpu::Tile& tile) {
  return !tile.is_light && !tile.warpgroups && !tile.name().starts_with("deep");
}

/// Requires the reference's results, twice over, and returns the method of each launch.
Methods checked_launches(const Network& network, const Config& config);
/// How many of the methods hold this text.
int count_of(const Methods& methods, const std::string& text);

/// All that Tandem logs while `action` runs.
std::string log_of(const std::function<void()>& action);

/// A tuning file for the device under test. Each entry is a problem, a choice and an effort.
std::string tuning_text(const std::vector<std::string>& entries);

/// Runs the cases with this tag in a new process, and returns its status.
int run_again(const std::string& environment, const std::string& tag);

/// A convolution, a pooling and a softmax.
Network small_network(std::int64_t channels = 8);

}  // namespace tandem::test
