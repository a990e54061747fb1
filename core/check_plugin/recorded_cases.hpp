// A vendor's own cases, in the layout of ONNX's test data. They need no reference, so they can have
// custom operators.
#pragma once

#include <filesystem>
#include <vector>

#include "backends/device.hpp"
#include "check_plugin/trial.hpp"

namespace tandem::check {

/// The folders `test_data_set_*` beside each model.onnx under `root`, in the order of their names.
std::vector<std::filesystem::path> find_data_sets(const std::filesystem::path& root);

/// The device gives the shapes that the file lacks. Throws Excused if it does not know them.
Trial read_data_set(const std::filesystem::path& folder, const backends::Device& device);

/// Throws if the device describes a custom operator's results otherwise than the trial has them.
void check_described_results(const Trial& trial, const backends::Device& device);

}  // namespace tandem::check
