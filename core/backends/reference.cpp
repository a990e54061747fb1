#include "backends/reference.hpp"

#include "backends/device.hpp"
#include "backends/library.hpp"
#include "base/fail.hpp"
#include "base/process.hpp"

namespace tandem::backends {
namespace {

/// A file is read before any runtime exists, so this is the installed plugin whatever a config
/// says.
const TandemPluginApi& reference_table() {
  static const TandemPluginApi api = [] {
    for (const TandemPluginApi& linked : linked_plugins()) {
      if (std::string_view(linked.name) == "reference") return linked;
    }
    const auto file = installed_plugin_folder() / "reference.so";
    return in_context(file.string(), [&] { return load_library(file); });
  }();
  return api;
}

Device& installed_reference() {
  static const auto device = [] {
    const auto threads = std::make_shared<ThreadPool>(1);
    return abandon_at_exit(Device::start_plugin(reference_table(), {}, threads, {}).at(0));
  }();
  return *device;
}

}  // namespace

void evaluate_on_reference(const graph::Graph& graph, const std::vector<std::byte*>& results) {
  std::vector<TandemBuffer*> buffers;
  buffers.reserve(results.size());
  for (std::byte* result : results) buffers.push_back(reinterpret_cast<TandemBuffer*>(result));
  Device& device = installed_reference();
  const auto program = device.compile(AbiGraph(graph));
  device.run(device.instantiate(program.get()).get(), nullptr, {}, buffers);
}

const std::string& reference_build() {
  static const std::string id = build_id(reinterpret_cast<const void*>(reference_table().create));
  return id;
}

}  // namespace tandem::backends
