// A plugin's devices, remembered on a machine without a GPU. Its drivers can only emulate one, and
// starting them takes longer than loading most models on the CPU.
#pragma once

#include <functional>
#include <mutex>
#include <string>
#include <tandem/sdk/backend.hpp>
#include <tandem/sdk/host.hpp>
#include <vector>

namespace tandem::gpu {

class DeviceList {
 public:
  /// Starts the drivers. It may use the host only for its log.
  using Search = std::function<std::vector<sdk::DeviceInfo>(const sdk::Host&)>;

  /// `settings` holds the options that the list depends on.
  DeviceList(const sdk::Host& host, bool use_cache, const std::string& settings, Search search);

  /// Searches unless the cache has the list.
  const std::vector<sdk::DeviceInfo>& devices();
  /// Searches unless that has been done. Throws if the remembered list was wrong.
  void start_drivers();

 private:
  std::vector<sdk::DeviceInfo> search_and_remember();

  sdk::Host host_;
  Search search_;
  std::string key_;  ///< Empty if nothing is remembered.
  std::vector<sdk::DeviceInfo> listed_;
  std::mutex mutex_;
  bool has_searched_ = false;
  bool was_wrong_ = false;
};

}  // namespace tandem::gpu
