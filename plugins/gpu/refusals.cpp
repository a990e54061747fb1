#include "gpu/refusals.hpp"

namespace tandem::gpu {
namespace {

std::string precision_of(const sdk::Node& node) {
  return node.hint("precision") == "f16" ? "f16" : "f32";
}

/// The same in every graph that holds the layer.
std::string signature_of(const sdk::Node& node) {
  std::string text =
      precision_of(node).append(" ").append(node.op()).append(" ").append(node.name());
  for (const std::int64_t extent : node.output().dims()) text += ' ' + std::to_string(extent);
  return text;
}

}  // namespace

void Refusals::add(const sdk::Node& node, const std::string& reason) {
  const std::lock_guard lock(mutex_);
  reasons_.emplace(signature_of(node), reason);
}

void Refusals::add_all_like(const sdk::Node& node, const std::string& reason) {
  const std::lock_guard lock(mutex_);
  reasons_.emplace(precision_of(node), reason);
}

std::optional<std::string> Refusals::reason_for(const sdk::Node& node) const {
  const std::lock_guard lock(mutex_);
  if (reasons_.empty()) return std::nullopt;
  for (const std::string& key : {signature_of(node), precision_of(node)}) {
    if (const auto found = reasons_.find(key); found != reasons_.end()) return found->second;
  }
  return std::nullopt;
}

}  // namespace tandem::gpu
