// Files for other programs to draw.
#pragma once

#include <filesystem>
#include <tandem/plan.hpp>
#include <tandem/profile.hpp>
#include <vector>

namespace tandem::app {

/// For Graphviz: the layers of the planned graph, coloured by device.
void write_dot(const std::filesystem::path& file, const Plan& plan);

/// For Perfetto: a row for each device, from the steps of each request.
void write_trace(const std::filesystem::path& file,
                 const std::vector<std::vector<StepProfile>>& requests);

}  // namespace tandem::app
