#include "opencl/drivers.hpp"

#include <dlfcn.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <sstream>

namespace tandem::opencl {
namespace {

namespace fs = std::filesystem;

std::string environment(const char* name, const std::string& otherwise = "") {
  const char* value = std::getenv(name);
  return value != nullptr && *value != '\0' ? value : otherwise;
}

/// Empty if the library loads as the ICD loader needs it to.
std::string why_library_fails(const std::string& library) {
  // It is never closed, because few drivers can be unloaded.
  void* handle = dlopen(library.c_str(), RTLD_LAZY | RTLD_LOCAL);
  if (handle != nullptr && dlsym(handle, "clGetExtensionFunctionAddress") != nullptr) return {};
  const char* reason = dlerror();
  return reason != nullptr ? reason : library + " is no OpenCL driver";
}

std::string why_icd_file_fails(const fs::path& file) {
  std::string library;
  if (!std::getline(std::ifstream(file), library) || library.empty()) {
    return file.string() + ": it cannot be read, or names no library";
  }
  const std::string reason = why_library_fails(library);
  // A 32-bit driver is there for other programs.
  if (reason.empty() || reason.ends_with("ELFCLASS32")) return {};
  return file.string() + ": " + reason;
}

}  // namespace

// OCL_ICD_VENDORS names a folder of ICD files, one such file, or a library.
std::vector<std::string> broken_drivers() {
  const fs::path usual = environment("OPENCL_VENDOR_PATH", "/etc/OpenCL/vendors");
  const fs::path vendors = environment("OCL_ICD_VENDORS", usual);
  std::vector<std::string> reasons;
  std::error_code absent;
  if (fs::is_directory(vendors, absent)) {
    for (const fs::directory_entry& entry : fs::directory_iterator(vendors, absent)) {
      if (entry.path().extension() == ".icd") reasons.push_back(why_icd_file_fails(entry.path()));
    }
  } else if (vendors.extension() == ".icd") {
    const bool is_usual = !vendors.has_parent_path() && fs::exists(usual / vendors, absent);
    reasons.push_back(why_icd_file_fails(is_usual ? usual / vendors : vendors));
  } else if (vendors.filename().string().find(".so") != std::string::npos) {
    reasons.push_back(why_library_fails(vendors));
  }
  std::istringstream further(environment("OCL_ICD_FILENAMES"));
  for (std::string library; std::getline(further, library, ':');) {
    if (!library.empty()) reasons.push_back(why_library_fails(library));
  }
  std::erase(reasons, "");
  std::ranges::sort(reasons);
  return reasons;
}

}  // namespace tandem::opencl
