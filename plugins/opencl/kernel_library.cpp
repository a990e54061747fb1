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
  // With the driver's start and the weights, a first load then takes under three seconds.
  limits_.build_seconds = 1.45;
  try {
    has_fences_ = has_acquire_fence(binary_of(build_probe(probe_source()).get()));
  } catch (const sdk::Failure& failure) {
    host.log(TANDEM_LOG_WARNING,
             std::string("using the portable kernels, which are slower: ") + failure.what());
    limits_.matrix_units = limits_.byte_matrix_units = limits_.warpgroups = false;
    limits_.coherent = limits_.chains = false;
  }
  if (!limits_.warpgroups) return;
  try {
    probe_sm_90a();
    limits_.local_bytes = kSm90aLocalBytes;
  } catch (const sdk::Failure& failure) {
    host.log(
        TANDEM_LOG_WARNING,
        std::string("doing without the fastest kernels for large products: ") + failure.what());
    limits_.warpgroups = false;
  }
}

OwnedProgram KernelLibrary::build_probe(const Source& source) const {
  const auto binary = use_cache_ ? host_.cache_load(cache_key(source)) : std::nullopt;
  OwnedProgram program = binary ? load(*binary, source.options) : nullptr;
  if (program) return program;
  program = compile(source);
  if (use_cache_) host_.cache_store(cache_key(source), binary_of(program.get()));
  return program;
}

void KernelLibrary::probe_sm_90a() const {
  const OwnedKernel kernel = kernel_of(build_probe(sm_90a_probe_source()).get());
  const OwnedQueue queue = context_.create_queue();
  const std::size_t threads = 128;
  check(clSetKernelArg(kernel.get(), 0, sizeof(cl_mem), nullptr), "clSetKernelArg");
  check(clEnqueueNDRangeKernel(queue.get(), kernel.get(), 1, nullptr, &threads, &threads, 0,
                               nullptr, nullptr),
        "clEnqueueNDRangeKernel");
  check(clFinish(queue.get()), "clFinish");
}

Source KernelLibrary::source_of(const gpu::Kernel& kernel) const {
  Source source = kernel_source(kernel, limits_.matrix_units);
  if (has_fences_) source.options += " -DFENCES=1";
  if (kernel.bytes && context_.hardware().has_arm_dot) source.options += " -DARM_DOT=1";
  if (kernel.bytes && context_.hardware().has_khr_dot) {
    source.options.replace(source.options.find("CL1.2"), 5, "CL3.0");
    source.options += " -DKHR_DOT=1";
  }
  const bool is_compact = context_.hardware().is_compact;
  source.options += is_compact ? " -DCOMPACT=1" : " -DCOMPACT=0";
  if (is_compact && !kernel.changes_its_job()) source.options += " -DLAZY_JOB=1";
  if (context_.hardware().needs_job_in_memory) source.options += " -DJOB_IN_MEMORY=1";
  if (!context_.hardware().has_int64) source.options += " -DNO_INT64=1";
  if (limits_.submission_work > 0) source.options += " -DIN_PARTS=1";
  if (context_.hardware().has_few_groups) source.options += " -DFEW_GROUPS=1";
  return source;
}

std::string KernelLibrary::cache_key(const Source& source) const {
  const Hardware& hardware = context_.hardware();
  return "program 1\n" + hardware.name + '\n' + hardware.driver + '\n' + source.options + '\n' +
         source.text;
}

std::string KernelLibrary::cache_key(const gpu::Kernel& kernel) const {
  return cache_key(source_of(kernel));
}

std::optional<std::string> KernelLibrary::build(const gpu::Kernel& kernel,
                                                const std::optional<std::string>& binary) {
  const Source source = source_of(kernel);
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
  if (status == CL_SUCCESS && source.sm_90a_local_bytes == 0) return program;
  if (status == CL_SUCCESS) {
    program = load(for_sm_90a(binary_of(program.get()), source.sm_90a_local_bytes), source.options);
    if (program) return program;
    throw sdk::Failure(TANDEM_FAILED, "the driver cannot load " + source.label + " for sm_90a");
  }
  throw sdk::Failure(
      TANDEM_FAILED,
      "the driver cannot build " + source.label + " (error " + std::to_string(status) + "): " +
          info<std::string>(clGetProgramBuildInfo, program.get(), device, CL_PROGRAM_BUILD_LOG));
}

}  // namespace tandem::opencl
