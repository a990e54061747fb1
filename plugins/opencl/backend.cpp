// The entry point of the OpenCL plugin.
#include "gpu/backend.hpp"

#include <tandem/plugin.hpp>

#include "opencl/device.hpp"
#include "opencl/hardware.hpp"

namespace tandem::opencl {

using Backend = gpu::Backend<Settings, Hardware, Device, gpu::kOpenClCatalogue>;

}  // namespace tandem::opencl

TANDEM_PLUGIN(tandem::opencl::Backend, "opencl", TANDEM_VERSION)
