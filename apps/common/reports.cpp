#include "common/reports.hpp"

#include <algorithm>
#include <cmath>
#include <map>

#include "common/terminal.hpp"
#include "io/messages.hpp"

namespace tandem::app {
namespace {

std::map<std::string, std::size_t> layers_by_device(const Plan& plan) {
  std::map<std::string, std::size_t> counts;
  for (const Plan::Layer& layer : plan.layers) ++counts[layer.device];
  return counts;
}

Json offers_json(const Plan::Layer& layer) {
  Json::Array offers;
  for (const Plan::Offer& offer : layer.offers) {
    offers.emplace_back(offer.refusal.empty()
                            ? Json::Object{{"device", offer.device},
                                           {"ms", offer.milliseconds},
                                           {"measured", offer.is_measured}}
                            : Json::Object{{"device", offer.device}, {"refusal", offer.refusal}});
  }
  return offers;
}

Json sharing_json(const Plan::Sharing& sharing) {
  if (sharing.shares.empty()) return {};
  Json::Object shares;
  for (const Plan::Share& share : sharing.shares) shares.emplace_back(share.device, share.fraction);
  return Json::Object{{"by", sharing.by}, {"shares", shares}, {"overlap", sharing.overlap}};
}

Json::Object accuracy_json(const Plan::Accuracy& accuracy) {
  Json::Array options;
  for (const Plan::Accuracy::Option& option : accuracy.options)
    options.emplace_back(Json::Object{{"layer", option.layer},
                                      {"precision", option.precision},
                                      {"ms", option.milliseconds},
                                      {"error", option.error},
                                      {"chosen", option.is_chosen}});
  return {{"error", accuracy.error},
          {"ms", accuracy.milliseconds},
          {"float32_ms", accuracy.float32_milliseconds},
          {"options", options}};
}

}  // namespace

std::string device_text(const Plan::Layer& layer) {
  std::vector<std::string> shares;
  shares.reserve(layer.sharing.shares.size());
  for (const Plan::Share& share : layer.sharing.shares)
    shares.push_back(fmt::format("{} {:.2g}", share.device, share.fraction));
  if (shares.empty()) return layer.device;
  const std::size_t overlap = layer.sharing.overlap;
  return fmt::format("{}({}){}", layer.sharing.by, join(shares, " + "),
                     overlap == 0 ? "" : fmt::format(" overlap {}", overlap));
}

Json candidates_json(const Plan& plan) {
  Json::Array candidates;
  for (const Plan::Candidate& candidate : plan.candidates) {
    candidates.emplace_back(Json::Object{
        {"description", candidate.description},
        {"predicted_ms", candidate.predicted_ms},
        {"measured_ms", candidate.measured_ms ? Json(*candidate.measured_ms) : Json()}});
  }
  return candidates;
}

std::string placement_summary(const Plan& plan) {
  std::vector<std::string> parts;
  std::map<std::string, std::size_t> counts;
  for (const Plan::Layer& layer : plan.layers) {
    std::vector<std::string> sharers;
    sharers.reserve(layer.sharing.shares.size());
    for (const Plan::Share& share : layer.sharing.shares) sharers.push_back(share.device);
    ++counts[sharers.empty() ? " on " + layer.device : " shared by " + join(sharers, " + ")];
  }
  parts.reserve(counts.size() + 1);
  for (const auto& [place, count] : counts) parts.push_back(counted(count, "layer") + place);
  if (!plan.replicas.empty()) parts.push_back("with " + counted(plan.replicas.size(), "replica"));
  return parts.empty() ? "no layers" : join(parts);
}

Json placement_json(const Plan& plan) {
  const auto counts = layers_by_device(plan);
  return Json::Object(counts.begin(), counts.end());
}

Json::Object plan_json(const Plan& plan) {
  Json::Array layers, partitions, transfers;
  for (const Plan::Layer& layer : plan.layers)
    layers.emplace_back(Json::Object{{"name", layer.name},
                                     {"op", layer.op},
                                     {"device", layer.device},
                                     {"reason", layer.reason},
                                     {"partition", layer.partition},
                                     {"merged", layer.merged},
                                     {"warnings", layer.warnings},
                                     {"offers", offers_json(layer)},
                                     {"sharing", sharing_json(layer.sharing)}});
  for (const Plan::Partition& partition : plan.partitions) {
    Json::Array names;
    for (const std::size_t layer : partition.layers) names.emplace_back(plan.layers[layer].name);
    partitions.emplace_back(
        Json::Object{{"device", partition.device}, {"layers", names}, {"after", partition.after}});
  }
  for (const Plan::Transfer& transfer : plan.transfers)
    transfers.emplace_back(Json::Object{{"value", transfer.value},
                                        {"from", transfer.from},
                                        {"to", transfer.to},
                                        {"bytes", transfer.bytes},
                                        {"method", transfer.method}});
  const auto& small = plan.small_inputs;
  return {{"layers", layers},
          {"partitions", partitions},
          {"transfers", transfers},
          {"replicas", plan.replicas},
          {"candidates", candidates_json(plan)},
          {"accuracy", plan.accuracy ? Json(accuracy_json(*plan.accuracy)) : Json()},
          {"small_inputs", small ? Json(Json::Object{{"max_elements", small->max_elements},
                                                     {"devices", small->devices}})
                                 : Json()}};
}

Json::Object devices_json(const std::vector<PluginInfo>& plugins) {
  Json::Array devices, loaded, refused;
  for (const PluginInfo& plugin : plugins) {
    Json::Object entry{
        {"name", plugin.name}, {"version", plugin.version}, {"file", plugin.file.string()}};
    if (!plugin.refusal.empty()) entry.emplace_back("reason", plugin.refusal);
    (plugin.refusal.empty() ? loaded : refused).emplace_back(entry);
    for (const DeviceInfo& device : plugin.devices)
      devices.emplace_back(Json::Object{{"name", device.name},
                                        {"plugin", plugin.name},
                                        {"description", device.description},
                                        {"kind", device.kind},
                                        {"memory", device.memory},
                                        {"only_when_named", device.only_when_named}});
  }
  return {{"devices", devices}, {"plugins", loaded}, {"refused", refused}};
}

Json::Object verdict_json(const Verdict& verdict) {
  Json::Array layers;
  for (const Verdict::Layer& layer : verdict.layers)
    layers.emplace_back(Json::Object{{"name", layer.name},
                                     {"op", layer.op},
                                     {"device", layer.device},
                                     {"error", layer.error},
                                     {"accumulated", layer.accumulated}});
  const auto& first = verdict.first_difference;
  return {{"passed", !first},
          {"first_difference", first ? Json(first->name) : Json()},
          {"tolerance", verdict.tolerance},
          {"model_error", verdict.model_error},
          {"layers", layers}};
}

double quantile(std::vector<double> values, double share) {
  std::ranges::sort(values);
  const double place = share * static_cast<double>(values.size() - 1);
  const auto below = static_cast<std::size_t>(place);
  return std::lerp(values[below], values[std::min(below + 1, values.size() - 1)], place - below);
}

}  // namespace tandem::app
