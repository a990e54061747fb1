// A small network that passes through plugins/faulty.cpp, and the fault to plant in it.
#pragma once

#include <filesystem>

#include "core/simulated.hpp"

namespace tandem::test {

struct Fault {
  Fault(const std::string& device, const std::string& entry, int call = 1,
        const std::string& how = "fail")
      : config(
            on_devices({"cpu", device}, {{"Abs*", device}, {"Tanh*", device}, {"Neg*", device}})) {
    config.plugin_files = {build_path("test-plugins/faulty/faulty.so")};
    config.plugins["faulty"].options = {{"reference", build_path("lib/tandem/reference.so")},
                                        {"entry", entry},
                                        {"call", std::to_string(call)},
                                        {"how", how},
                                        {"witness", folder / "witness"}};
  }

  bool has_happened() const { return std::filesystem::exists(folder / "witness"); }
  bool is_right(const std::vector<Tensor>& outputs) const {
    return relative_error(outputs[0], expected) < 1e-5;
  }

  /// The device reads the caller's input and a value of the CPU's, and writes to both.
  static Network make_network() {
    GraphMaker g;
    const auto fork = g.conv(g.op("Abs", {g.input({1, 4, 3, 3})}), 4, 1, 1);
    return g.finish({g.op("Neg", {g.op("Add", {g.op("Tanh", {fork}), g.op("Sigmoid", {fork})})})});
  }

  TemporaryFolder folder;
  Config config;
  const Network network = make_network();
  const std::vector<Tensor> inputs = random_inputs(network);
  const Tensor expected = run(network, on_devices({"reference"}), inputs)[0];
};

/// The entries that a model calls and that can fail, each with a device that has it.
inline const std::vector<std::pair<std::string, std::string>> kFallibleEntries{
    {"query", "faulty:0"},
    {"open_device", "faulty:0"},
    {"compile", "faulty:0"},
    {"create_instance", "faulty:0"},
    {"run", "faulty:0"},
    {"run", "faulty:2"},
    {"create_queue", "faulty:2"},
    {"signal", "faulty:2"},
    {"wait", "faulty:1"},
    {"wait", "faulty:2"},
    {"allocate_buffer", "faulty:2"},
    {"write", "faulty:2"},
    {"read", "faulty:2"},
    {"map", "faulty:4"},
    {"unmap", "faulty:4"},
    {"import_buffer", "faulty:4"}};

}  // namespace tandem::test
