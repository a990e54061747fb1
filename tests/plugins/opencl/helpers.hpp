// What the tests of the OpenCL plugin share.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "support/catch.hpp"
#include "support/networks.hpp"
#include "support/paths.hpp"

namespace tandem::test {

using graph::Ints;
using Methods = std::vector<std::string>;

inline const graph::Attributes kPadded{{"pads", Ints{1, 1, 1, 1}}};

Config opencl(const std::map<std::string, std::string>& options = {},
              Precision precision = Precision::kFloat32);

DeviceInfo opencl_device();

/// Requires the reference's results, twice over, and returns the method of each launch.
Methods checked_launches(const Network& network, const Config& config);
/// How many of the methods hold this text.
int count_of(const Methods& methods, const std::string& text);

/// A convolution, a pooling and a softmax.
Network small_network(std::int64_t channels = 8);

}  // namespace tandem::test
