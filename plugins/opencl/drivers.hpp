// The installed drivers. The ICD loader passes over one that cannot load, and does not say why.
#pragma once

#include <string>
#include <vector>

namespace tandem::opencl {

/// Each one's ICD file, with the dynamic linker's reason. Call it after the ICD loader has started,
/// so that the drivers which work are not loaded a second time.
std::vector<std::string> broken_drivers();

}  // namespace tandem::opencl
