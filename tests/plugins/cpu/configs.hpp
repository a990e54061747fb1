// Settings that run a model on the CPU plugin alone.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "support/networks.hpp"

namespace tandem::test {

inline Config cpu(unsigned threads = 1, const std::map<std::string, std::string>& options = {}) {
  Config config = on_devices({"cpu"});
  config.threads = threads;
  config.plugins["cpu"].options = options;
  return config;
}

inline std::vector<Config> each_instruction_set(unsigned threads) {
#if defined(__x86_64__)
  std::vector configs{cpu(threads), cpu(threads, {{"isa", "avx2"}}),
                      cpu(threads, {{"isa", "sse2"}})};
  // Without AVX-512, these two can only repeat the first.
  if (__builtin_cpu_supports("avx512f")) {
    for (const char* isa : {"avx512", "avxvnni"}) configs.push_back(cpu(threads, {{"isa", isa}}));
  }
  return configs;
#else
  return {cpu(threads)};
#endif
}

/// Whether these settings, on this processor, have the paired GEMM.
inline bool multiplies_in_pairs(const Config& config) {
  for (const PluginInfo& plugin : Runtime(config).plugins()) {
    if (plugin.name == "x86") return plugin.devices.at(0).description.ends_with("; paired GEMM");
  }
  return false;
}

}  // namespace tandem::test
