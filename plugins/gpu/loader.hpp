// An API's loader, opened while the plugin runs. Boards and phones name it differently, and a
// machine without one has no devices rather than a plugin that cannot load.
#pragma once

#include <dlfcn.h>

#include <string>
#include <tandem/sdk/failure.hpp>

namespace tandem::gpu {

class Loader {
 public:
  /// It is never closed, because few drivers can be unloaded.
  explicit Loader(const char* name) : name_(name), handle_(dlopen(name, RTLD_LAZY | RTLD_LOCAL)) {}

  bool exists() const { return handle_ != nullptr; }

  /// Null if there is none. As with linking, a preloaded simulator or tracer comes first.
  template <class Function>
  Function find(const char* function) const {
    void* preloaded = dlsym(RTLD_DEFAULT, function);
    return reinterpret_cast<Function>(preloaded != nullptr ? preloaded : dlsym(handle_, function));
  }

  /// Throws sdk::Unsupported for a function that was not found.
  template <class Function>
  Function require(Function found, const char* function) const {
    if (found == nullptr) throw sdk::Unsupported(std::string(name_) + " lacks " + function);
    return found;
  }

 private:
  const char* name_;
  void* handle_;
};

}  // namespace tandem::gpu
