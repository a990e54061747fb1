// A layer of a file may become several steps. They are called LAYER/Operator, or LAYER/Operator_2
// and so on, and which of them exist depends on the shapes and on the release.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace tandem::placement {

/// For a name that has the form of a step's, that of its layer.
std::optional<std::string_view> layer_of_step(std::string_view name);

bool matches_a_name(const std::string& pattern, const std::vector<std::string>& names);
/// Whether some graph of these layers could have a step that the glob matches.
bool could_match_a_step(const std::string& pattern, const std::vector<std::string>& layers);

}  // namespace tandem::placement
