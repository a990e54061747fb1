// Shares as text, which stands wherever a pin or a saved plan could name a device:
// "rows(big 0.7 + little 0.3) overlap 2".
#pragma once

#include <string>
#include <string_view>
#include <tandem/plan.hpp>
#include <vector>

namespace tandem::sharing {

constexpr std::string_view kByRows = "rows";
constexpr std::string_view kByChannels = "channels";
constexpr std::string_view kByBatch = "batch";

/// Has no shares if the text is a device's name. Otherwise the fractions add up to 1, and none is
/// 0. Throws if the text is malformed.
Plan::Sharing parse_sharing(std::string_view text);

/// The one device that the text names, or those of its shares.
std::vector<std::string> devices_in(std::string_view text);

/// `device` if there are no shares.
std::string placement_text(const std::string& device, const Plan::Sharing& sharing);

/// The first of the largest.
const Plan::Share& largest_share(const Plan::Sharing& sharing);

}  // namespace tandem::sharing
