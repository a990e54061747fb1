#include "opencl/api.hpp"

#include <tandem/sdk/failure.hpp>

namespace tandem::opencl {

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
