#include "opencl/kernel_library.hpp"

#include <utility>

namespace tandem::opencl {
namespace {

OwnedKernel kernel_of(cl_program program) {
  return OwnedKernel(create("clCreateKernel", clCreateKernel, program, "run"));
}

std::string binary_of(cl_program program) {
  std::string binary(info<std::size_t>(clGetProgramInfo, program, CL_PROGRAM_BINARY_SIZES), '\0');
  char* address = binary.data();
  check(clGetProgramInfo(program, CL_PROGRAM_BINARIES, sizeof address, &address, nullptr),
        "clGetProgramInfo");
  return binary;
}

}  // namespace

KernelLibrary::KernelLibrary(const Context& context, const sdk::Host& host, bool use_cache)
    : context_(context), host_(host), use_cache_(use_cache), limits_(context.hardware().limits) {
  if (!limits_.matrix_units) return;
  try {
    probe();
  } catch (const sdk::Failure& failure) {
    host.log(TANDEM_LOG_WARNING,
             std::string("using the portable kernels, which are slower: ") + failure.what());
    limits_.matrix_units = limits_.byte_matrix_units = limits_.coherent = limits_.chains = false;
  }
}

void KernelLibrary::probe() const {
  const Source source = probe_source();
  const auto binary = use_cache_ ? host_.cache_load(cache_key(source)) : std::nullopt;
  if (binary && load(*binary, source.options)) return;
  const OwnedProgram program = compile(source);
  if (use_cache_) host_.cache_store(cache_key(source), binary_of(program.get()));
}

std::string KernelLibrary::cache_key(const Source& source) const {
  const Hardware& hardware = context_.hardware();
  return "program 1\n" + hardware.name + '\n' + hardware.driver + '\n' + source.options + '\n' +
         source.text;
}

std::string KernelLibrary::cache_key(const gpu::Kernel& kernel) const {
  return cache_key(kernel_source(kernel, limits_.matrix_units));
}

std::optional<std::string> KernelLibrary::build(const gpu::Kernel& kernel,
                                                const std::optional<std::string>& binary) {
  const Source source = kernel_source(kernel, limits_.matrix_units);
  OwnedProgram program = binary ? load(*binary, source.options) : nullptr;
  std::optional<std::string> fresh;
  if (!program) {
    program = compile(source);
    fresh = use_cache_ ? binary_of(program.get()) : "";
  }
  const bool too_large = !fits(program.get(), kernel);
  if (too_large) host_.log(TANDEM_LOG_DEBUG, source.label + " is too large for the device");
  built_.get(kernel, [&] { return std::make_shared<Built>(Built{std::move(program), too_large}); });
  return fresh;
}

bool KernelLibrary::fits(cl_program program, const gpu::Kernel& kernel) const {
  const OwnedKernel built = kernel_of(program);
  cl_device_id device = context_.hardware().id;
  const auto threads =
      info<std::size_t>(clGetKernelWorkGroupInfo, built.get(), device, CL_KERNEL_WORK_GROUP_SIZE);
  const auto local_bytes =
      info<cl_ulong>(clGetKernelWorkGroupInfo, built.get(), device, CL_KERNEL_LOCAL_MEM_SIZE);
  return std::cmp_less_equal(kernel.threads, threads) &&
         (kernel.local_bytes() == 0 || local_bytes <= limits_.local_bytes);
}

bool KernelLibrary::is_too_large(const gpu::Kernel& kernel) const {
  const auto built = built_.find(kernel);
  return built && built->too_large;
}

OwnedKernel KernelLibrary::instantiate(const gpu::Kernel& kernel) const {
  return kernel_of(built_.find(kernel)->program.get());
}

OwnedProgram KernelLibrary::load(const std::string& binary, const std::string& options) const {
  cl_device_id device = context_.hardware().id;
  const std::size_t bytes = binary.size();
  const auto* data = reinterpret_cast<const unsigned char*>(binary.data());
  OwnedProgram program(
      clCreateProgramWithBinary(context_.handle(), 1, &device, &bytes, &data, nullptr, nullptr));
  const bool built = program && clBuildProgram(program.get(), 1, &device, options.c_str(), nullptr,
                                               nullptr) == CL_SUCCESS;
  return built ? std::move(program) : nullptr;
}

OwnedProgram KernelLibrary::compile(const Source& source) const {
  cl_device_id device = context_.hardware().id;
  const char* text = source.text.c_str();
  OwnedProgram program(create("clCreateProgramWithSource", clCreateProgramWithSource,
                              context_.handle(), 1, &text, nullptr));
  const cl_int status =
      clBuildProgram(program.get(), 1, &device, source.options.c_str(), nullptr, nullptr);
  if (status == CL_SUCCESS) return program;
  throw sdk::Failure(
      TANDEM_FAILED,
      "the driver cannot build " + source.label + " (error " + std::to_string(status) + "): " +
          info<std::string>(clGetProgramBuildInfo, program.get(), device, CL_PROGRAM_BUILD_LOG));
}

}  // namespace tandem::opencl
