#include "opencl/api.hpp"

#include <optional>
#include <tandem/sdk/failure.hpp>

#include "gpu/loader.hpp"

namespace tandem::opencl {
namespace {

/// The ICD loader, Android's names for it, and the drivers that vendors ship without it.
constexpr const char* kLoaderFiles[] = {"libOpenCL.so.1",   "libOpenCL.so", "libOpenCL-pixel.so",
                                        "libOpenCL-car.so", "libmali.so.1", "libmali.so",
                                        "libGLES_mali.so",  "libPVROCL.so"};

/// The libraries for Pixel phones and for cars export no function of the API, but hand them out.
template <class Function>
Function function_of(const gpu::Loader& loader, const char* name) {
  const auto hand_out = loader.find<void* (*)(const char*)>("loadOpenCLPointer");
  return hand_out != nullptr ? reinterpret_cast<Function>(hand_out(name))
                             : loader.find<Function>(name);
}

bool has_platforms(const gpu::Loader& loader) {
  const auto list = function_of<decltype(clGetPlatformIDs)>(loader, "clGetPlatformIDs");
  cl_uint count = 0;
  return list != nullptr && list(0, nullptr, &count) == CL_SUCCESS && count > 0;
}

/// The first that has a platform, since the ICD loader does not know a driver without an ICD file.
std::optional<gpu::Loader> choose_loader() {
  std::optional<gpu::Loader> first;
  for (const char* file : kLoaderFiles) {
    const gpu::Loader loader(file);
    if (!loader.exists()) continue;
    if (const auto enable = loader.find<void (*)()>("enableOpenCL")) enable();
    if (has_platforms(loader)) return loader;
    if (!first) first = loader;
  }
  return first;
}

bool find_functions() {
  const std::optional<gpu::Loader> loader = choose_loader();
  if (!loader) return false;
  // NOLINTNEXTLINE(bugprone-macro-parentheses): it is a name.
#define TANDEM_FIND(name) \
  name = loader->require(function_of<decltype(name)>(*loader, #name), #name);
  TANDEM_OPENCL_FUNCTIONS(TANDEM_FIND)
#undef TANDEM_FIND
  return true;
}

}  // namespace

bool open_loader() {
  static const bool is_open = find_functions();
  return is_open;
}

void check(cl_int status, const char* call) {
  if (status == CL_SUCCESS) return;
  const std::string text = std::string(call) + " gave OpenCL error " + std::to_string(status);
  switch (status) {
    case CL_MEM_OBJECT_ALLOCATION_FAILURE:
    case CL_OUT_OF_HOST_MEMORY:
    case CL_INVALID_BUFFER_SIZE: throw sdk::Failure(TANDEM_OUT_OF_MEMORY, text + ": out of memory");
    case CL_DEVICE_NOT_AVAILABLE:
    case CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST:
      throw sdk::Failure(TANDEM_DEVICE_LOST, text + ": the device has failed or is unavailable");
    case CL_OUT_OF_RESOURCES:
      throw sdk::Failure(TANDEM_FAILED, text + ": the device is out of resources");
    default: throw sdk::Failure(TANDEM_FAILED, text);
  }
}

}  // namespace tandem::opencl
