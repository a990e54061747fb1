#include "sharing/notation.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "base/fail.hpp"

namespace tandem::sharing {
namespace {

std::string_view trimmed(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(' '), text.size()));
  return text.substr(0, text.find_last_not_of(' ') + 1);
}

template <class Number>
bool read_number(std::string_view text, Number& number) {
  const char* const end = std::to_address(text.end());
  const auto result = std::from_chars(std::to_address(text.begin()), end, number);
  return result.ec == std::errc() && result.ptr == end;
}

Plan::Share parse_share(std::string_view text) {
  const std::size_t space = text.rfind(' ');
  if (space == std::string_view::npos)
    fail("expected a device and its share, as in 'cpu 0.5', but found '{}'", text);
  Plan::Share share{std::string(trimmed(text.substr(0, space)))};
  constexpr double kLargest = 1e9;
  const std::string_view number = text.substr(space + 1);
  if (!read_number(number, share.fraction) || !(share.fraction >= 0 && share.fraction <= kLargest))
    fail("the share of '{}' must be a number from 0 to 1e9, but is '{}'", share.device, number);
  return share;
}

Plan::Sharing parse_shares(std::string_view by, std::string_view rest) {
  if (by != kByRows && by != kByChannels && by != kByBatch)
    fail("layers are shared by rows, channels or batch, not by '{}'", by);
  Plan::Sharing sharing{std::string(by)};
  const std::size_t close = rest.rfind(')');
  if (close == std::string_view::npos) fail("the bracket is not closed");
  constexpr std::string_view kOverlap = "overlap ";
  const std::string_view tail = trimmed(rest.substr(close + 1));
  if (!tail.empty() && !(tail.starts_with(kOverlap) &&
                         read_number(trimmed(tail.substr(kOverlap.size())), sharing.overlap)))
    fail("expected 'overlap' and a number of rows after the shares, but found '{}'", tail);

  double sum = 0;
  for (std::size_t start = 0; start <= close;) {
    // A core group's name may hold a '+'.
    const std::size_t after_name = rest.find(' ', rest.find_first_not_of(' ', start));
    const std::size_t end = std::min(rest.find('+', after_name), close);
    Plan::Share share = parse_share(trimmed(rest.substr(start, end - start)));
    if (std::ranges::count(sharing.shares, share.device, &Plan::Share::device) != 0)
      fail("'{}' has two shares", share.device);
    sum += share.fraction;
    if (share.fraction > 0) sharing.shares.push_back(std::move(share));
    start = end + 1;
  }
  if (sharing.shares.empty()) fail("all the shares are 0");
  // Fractions that were written out stay as they are, so that a saved plan repeats exactly.
  constexpr double kRounding = 1e-3;
  for (Plan::Share& share : sharing.shares)
    share.fraction /= std::abs(sum - 1) < kRounding ? 1 : sum;
  return sharing;
}

}  // namespace

Plan::Sharing parse_sharing(std::string_view text) {
  const std::size_t open = text.find('(');
  // A core group's name may hold a bracket, but no space.
  if (open == std::string_view::npos || text.find(' ') == std::string_view::npos) return {};
  return in_context(fmt::format("'{}'", text), [&] {
    return parse_shares(trimmed(text.substr(0, open)), text.substr(open + 1));
  });
}

std::vector<std::string> devices_in(std::string_view text) {
  const Plan::Sharing sharing = parse_sharing(text);
  if (sharing.shares.empty()) return {std::string(text)};
  std::vector<std::string> devices;
  devices.reserve(sharing.shares.size());
  for (const Plan::Share& share : sharing.shares) devices.push_back(share.device);
  return devices;
}

std::string placement_text(const std::string& device, const Plan::Sharing& sharing) {
  if (sharing.shares.empty()) return device;
  std::vector<std::string> shares;
  shares.reserve(sharing.shares.size());
  for (const Plan::Share& share : sharing.shares)
    shares.push_back(fmt::format("{} {:.4f}", share.device, share.fraction));
  return fmt::format("{}({}){}", sharing.by, join(shares, " + "),
                     sharing.overlap == 0 ? "" : fmt::format(" overlap {}", sharing.overlap));
}

const Plan::Share& largest_share(const Plan::Sharing& sharing) {
  return *std::ranges::max_element(sharing.shares, {}, &Plan::Share::fraction);
}

}  // namespace tandem::sharing
