// OpenCL's C API with ownership and exceptions.
#pragma once

#include <CL/cl.h>

#include <memory>
#include <string>
#include <type_traits>

namespace tandem::opencl {

// The functions that the plugin calls. Each is a pointer, which hides the header's declaration.
// clang-format off
#define TANDEM_OPENCL_FUNCTIONS(X) \
  X(clBuildProgram) X(clCreateBuffer) X(clCreateCommandQueue) X(clCreateContext) \
  X(clEnqueueCopyBuffer) \
  X(clCreateImage) X(clCreateKernel) X(clCreateProgramWithBinary) X(clCreateProgramWithSource) \
  X(clEnqueueFillBuffer) X(clEnqueueMapBuffer) X(clEnqueueMarkerWithWaitList) \
  X(clEnqueueNDRangeKernel) X(clEnqueueReadBuffer) X(clEnqueueUnmapMemObject) \
  X(clEnqueueWriteBuffer) X(clFinish) X(clFlush) X(clGetDeviceIDs) X(clGetDeviceInfo) \
  X(clGetEventInfo) X(clGetEventProfilingInfo) X(clGetKernelWorkGroupInfo) \
  X(clGetMemObjectInfo) X(clGetPlatformIDs) X(clGetPlatformInfo) X(clGetProgramBuildInfo) \
  X(clGetProgramInfo) X(clReleaseCommandQueue) X(clReleaseContext) X(clReleaseEvent) \
  X(clReleaseKernel) X(clReleaseMemObject) X(clReleaseProgram) X(clRetainMemObject) \
  X(clSetKernelArg) X(clWaitForEvents)
// clang-format on
// NOLINTNEXTLINE(bugprone-macro-parentheses): it is a name.
#define TANDEM_DECLARE(name) inline decltype(&::name) name = nullptr;
TANDEM_OPENCL_FUNCTIONS(TANDEM_DECLARE)
#undef TANDEM_DECLARE

/// Sets them, once. False if the machine has no OpenCL.
bool open_loader();

/// Throws sdk::Failure, naming the call, unless the status is CL_SUCCESS.
void check(cl_int status, const char* call);

template <auto& Release>
struct Releaser {
  void operator()(auto* object) const { Release(object); }
};

template <class Handle, auto& Release>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Releaser<Release>>;

using OwnedContext = Owned<cl_context, clReleaseContext>;
using OwnedQueue = Owned<cl_command_queue, clReleaseCommandQueue>;
using OwnedProgram = Owned<cl_program, clReleaseProgram>;
using OwnedKernel = Owned<cl_kernel, clReleaseKernel>;
using OwnedEvent = Owned<cl_event, clReleaseEvent>;

struct MemoryReleaser {
  void operator()(cl_mem memory) {
    clReleaseMemObject(memory);
    charge.reset();
  }

  std::shared_ptr<void> charge;  ///< From the device's MemoryAccount.
};
using OwnedMemory = std::unique_ptr<_cl_mem, MemoryReleaser>;

/// Calls a function whose last parameter receives its status.
template <class Function, class... Arguments>
auto create(const char* call, Function function, Arguments... arguments) {
  cl_int status = CL_SUCCESS;
  auto* created = function(arguments..., &status);
  check(status, call);
  return created;
}

/// Calls a clGet...Info function; the arguments end with the name of the property.
template <class T, class Function, class... Arguments>
T info(Function function, Arguments... arguments) {
  T value{};
  std::size_t bytes = sizeof value;
  void* storage = &value;
  if constexpr (requires { value.resize(1); }) {
    check(function(arguments..., 0, nullptr, &bytes), "reading a property");
    value.resize(bytes / sizeof value[0]);
    storage = value.data();
  }
  if (bytes > 0) check(function(arguments..., bytes, storage, nullptr), "reading a property");
  if constexpr (std::is_same_v<T, std::string>) {
    value.erase(value.find_last_not_of(std::string(" \n\0", 3)) + 1);
  }
  return value;
}

}  // namespace tandem::opencl
