#include "runtime/accuracy.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <tandem/profile.hpp>

#include "backends/disk_cache.hpp"
#include "base/cancellation.hpp"
#include "base/clock.hpp"
#include "base/digest.hpp"
#include "base/fail.hpp"
#include "base/log.hpp"
#include "base/relative_error.hpp"
#include "placement/costs.hpp"
#include "placement/placer.hpp"
#include "placement/precision_search.hpp"
#include "runtime/state.hpp"

namespace tandem {
namespace {

using placement::kNever;
using placement::PrecisionChoice;

constexpr std::array kPrecisionNames{"f32", "f16", "bf16", "int8"};
constexpr std::size_t kInt8 = 3;

/// The error depends on the devices too.
std::string placement_digest(const Plan& plan) {
  std::string text;
  for (const Plan::Layer& layer : plan.layers) text += placement::placement_text(layer) + '\n';
  for (const auto& replica : plan.replicas) text += join(replica) + '\n';
  return digest(text);
}

/// Empty if a later process could not recognise the weights.
std::string accuracy_key(const graph::Graph& graph, const Config& config,
                         backends::Registry& registry) {
  std::string text = fmt::format("{} {} {}", config.max_error, config.planning_seconds,
                                 static_cast<int>(config.goal));
  for (const std::string& name : config.devices) text += registry.find(name)->identity();
  if (config.devices.empty()) {
    for (const auto& device : registry.default_devices()) text += device->identity();
  }
  for (const Pin& pin : config.pins) text += placement::title_of(pin);
  text += join(placement::layer_signatures(graph));
  for (const graph::Node& node : graph.nodes)
    text += node.name + digest(std::as_bytes(std::span(node.inputs)));
  for (const graph::Port& port : graph.outputs) text += fmt::format(" {}", port.value);
  for (const graph::Value& value : graph.values) {
    if (!value.constant) continue;
    if (!graph::Constant::is_lasting(value.constant->id())) return {};
    text += fmt::format(" {}", value.constant->id());
  }
  for (const std::vector<Tensor>& sample : config.samples) {
    for (const Tensor& input : sample) text += to_string(input.shape()) + digest(input.bytes());
  }
  return "accuracy 1 " + digest(text);
}

class AccuracySearch {
 public:
  AccuracySearch(const graph::Graph& graph, const Config& config, const LoadIn& load)
      : config_(config), load_(load) {
    // Until it is measured as part of a whole: a hand-over, and a pass over the tensor.
    constexpr double kChangeMs = 0.005;
    constexpr double kBytesAMillisecond = 2e7;
    for (const graph::Node& node : graph.nodes) {
      if (!leads_precision(node) || !leader_named_.emplace(node.name, names_.size()).second)
        continue;
      names_.push_back(node.name);
      has_weights_.push_back(passes::has_weights_to_quantise(graph, node));
      const auto bytes = static_cast<double>(graph.values[node.inputs[0]].bytes());
      costs_.push_back({std::vector<placement::PrecisionCosts::Option>(kPrecisionNames.size()),
                        kChangeMs + bytes / kBytesAMillisecond});
    }
  }

  /// With its report, and the plan in which it was measured.
  std::pair<ChosenPrecisions, Plan> search() {
    measure_float32();
    for (std::size_t precision = 1; precision < kPrecisionNames.size(); ++precision)
      measure_uniform(precision);
    deadline_ = now_ns() + config_.planning_seconds * 1e9;
    for (auto uniform = uniform_plans_.begin(); uniform != uniform_plans_.end(); ++uniform)
      measure_errors(uniform->first, std::distance(uniform, uniform_plans_.end()));
    // What a change of precision costs differs too much between devices to guess it once.
    for (const double factor : {1, 6}) {
      for (placement::PrecisionCosts& costs : costs_) costs.change_time *= factor;
      if (!uniform_plans_.empty()) climb_ladder();
    }
    return conclude();
  }

 private:
  struct Finalist {
    PrecisionChoice choice;
    Plan plan;
    double error = 0;
    double milliseconds = 0;
  };

  ChosenPrecisions chosen(const PrecisionChoice& choice) const {
    ChosenPrecisions precisions{.ranges = ranges_};
    for (std::size_t i = 0; i < choice.size(); ++i) {
      if (choice[i] != 0) precisions.by_layer[names_[i]] = kPrecisionNames[choice[i]];
    }
    return precisions;
  }

  Model load(const PrecisionChoice& choice, const Plan* plan = nullptr) const {
    throw_if_cancelled();
    // Most are tried once.
    const backends::WeightCache::Pause pause;
    return load_(chosen(choice), plan);
  }

  double error_of(const Model& model) const {
    double worst = 0;
    for (std::size_t i = 0; i < expected_.size(); ++i) {
      std::vector<Tensor> outputs = model.run(config_.samples[i]);
      for (std::size_t replica = 0; replica <= model.plan().replicas.size(); ++replica) {
        if (replica != 0) profile(model, config_.samples[i], outputs, replica);
        for (std::size_t j = 0; j < outputs.size(); ++j)
          worst = std::max(worst, relative_l2_error(outputs[j], expected_[i][j]));
      }
    }
    return worst;
  }

  double milliseconds_of(const Model& model) const {
    constexpr double kTimingNs = 100e6;
    constexpr std::size_t kMostRuns = 100;
    std::vector<double> times;
    for (const double end = now_ns() + kTimingNs;
         times.size() < 3 || (times.size() < kMostRuns && now_ns() < end);)
      times.push_back(time_ns([&] { model.run(config_.samples[0]); }));
    return median(std::move(times)) / 1e6;
  }

  /// For each layer of a plan, the number of the product whose precision it has, if any.
  std::vector<std::optional<std::size_t>> leaders_in(const Plan& plan) const {
    std::vector<std::optional<std::size_t>> leaders;
    for (const Plan::Layer& layer : plan.layers) {
      std::optional<std::size_t> leader;
      if (!layer.after.empty()) leader = leaders[std::ranges::max(layer.after)];
      std::vector<std::string> names = layer.merged;
      names.push_back(layer.name);
      for (const std::string& name : names) {
        if (leader_named_.contains(name)) leader = leader_named_.at(name);
      }
      leaders.push_back(leader);
    }
    return leaders;
  }

  /// Shares each step's time among its layers, by what their device estimates.
  void time_layers(const Model& model, std::size_t precision) {
    constexpr int kProfiles = 5;
    const Plan& plan = model.plan();
    const auto leaders = leaders_in(plan);
    std::map<std::string, std::pair<std::size_t, double>> shares;
    for (std::size_t i = 0; i < plan.layers.size(); ++i) {
      const Plan::Layer& layer = plan.layers[i];
      const auto offer = std::ranges::find(layer.offers, layer.device, &Plan::Offer::device);
      shares[layer.name] = {leaders[i].value_or(names_.size()),
                            1e-9 + (offer == layer.offers.end() ? 0 : offer->milliseconds)};
    }
    std::vector<std::vector<double>> times(names_.size() + 1, std::vector<double>(kProfiles));
    std::vector<Tensor> outputs = model.run(config_.samples[0]);
    for (int round = 0; round < kProfiles; ++round) {
      for (const StepProfile& step : profile(model, config_.samples[0], outputs)) {
        // A variant for the sample's shape may have other layers.
        std::vector<std::pair<std::size_t, double>> parts;
        double total = 0;
        for (const std::string& name : step.layers) {
          if (shares.contains(name)) total += parts.emplace_back(shares.at(name)).second;
        }
        for (const auto& [leader, share] : parts)
          times[leader][round] += step.nanoseconds / 1e6 * share / total;
      }
    }
    for (std::size_t i = 0; i < names_.size(); ++i)
      costs_[i].options[precision].time = median(times[i]);
  }

  void measure_float32() {
    log_info("choosing precisions: measuring float32");
    const PrecisionChoice all(names_.size(), 0);
    const Model model = load(all);
    for (const std::vector<Tensor>& sample : config_.samples) {
      expected_.push_back(in_context(fmt::format("sample {}", expected_.size() + 1),
                                     [&] { return model.run(sample); }));
    }
    time_layers(model, 0);
    for (placement::PrecisionCosts& costs : costs_) costs.options[0].error = 0;
    finalists_.push_back({all, model.plan(), 0, milliseconds_of(model)});
    // While it lives, the trials find its weights packed.
    if (config_.memory.empty()) float32_ = model;
  }

  void measure_ranges() {
    const Model probe = load_({.shows_ranges = true}, &finalists_[0].plan);
    auto& state = const_cast<Internals::ModelState&>(Internals::state(probe));
    for (const std::vector<Tensor>& sample : config_.samples) {
      const std::vector<Tensor> inputs = state.with_variables(sample);
      state.variants.on_an_engine(inputs, {}, [&](Engine& engine, const Engine::SizingPtr& sizing) {
        const std::vector<Tensor> results = engine.run(sizing, inputs, {});
        for (std::size_t i = state.outputs.size(); i < results.size(); ++i)
          ranges_[sizing->outputs[i].name].include(results[i], sizing->outputs[i].name);
      });
    }
  }

  void measure_uniform(std::size_t precision) {
    PrecisionChoice all(names_.size());
    for (std::size_t i = 0; i < all.size(); ++i)
      all[i] = precision != kInt8 || has_weights_[i] ? precision : 0;
    if (all == finalists_[0].choice) return;
    log_info(fmt::format("choosing precisions: measuring {}", kPrecisionNames[precision]));
    try {
      if (precision == kInt8) measure_ranges();
      const Model model = load(all);
      if (precision != kInt8 && !follows_hints(model.plan())) return;
      time_layers(model, precision);
      const Finalist uniform{all, model.plan(), error_of(model), milliseconds_of(model)};
      if (uniform.error <= config_.max_error) finalists_.push_back(uniform);
      uniform_plans_[precision] = uniform.plan;
      if (uniform.milliseconds < fastest_uniform_.first)
        fastest_uniform_ = {uniform.milliseconds, precision};
    } catch (const Cancelled&) {
      throw;
    } catch (const Error& error) {
      log_warning(fmt::format("no layer gets {}: {}", kPrecisionNames[precision], error.what()));
    }
  }

  /// Whether a device computes some product in the 16 bits that the plan asks for.
  bool follows_hints(const Plan& plan) const {
    std::map<std::string, int> balance;
    for (const Plan::Layer& layer : plan.layers) {
      const bool is_refused = std::ranges::any_of(layer.warnings, [](const std::string& warning) {
        return warning.find("does not follow precision") != std::string::npos;
      });
      // A few fragile layers have no hint, and so no refusal either.
      if (leader_named_.contains(layer.name)) balance[layer.device] += is_refused ? -1 : 1;
    }
    return std::ranges::any_of(balance, [](const auto& device) { return device.second > 0; });
  }

  /// Each layer alone, or as many at once as the time that is left for `precisions` of them needs.
  void measure_errors(std::size_t precision, std::ptrdiff_t precisions) {
    const double start = now_ns();
    const double end = start + (deadline_ - start) / static_cast<double>(precisions);
    std::vector<std::size_t> waiting;
    for (std::size_t i = 0; i < costs_.size(); ++i) {
      if (precision != kInt8 || has_weights_[i]) waiting.push_back(i);
    }
    log_info(
        fmt::format("choosing precisions: trying {} in each layer", kPrecisionNames[precision]));
    for (std::size_t next = 0, trials = 0; next < waiting.size(); ++trials) {
      const double now = now_ns();
      const double trial_ns = trials == 0 ? 0 : (now - start) / static_cast<double>(trials);
      const double affordable = std::max((end - now) / (trial_ns + 1), 1.0);
      const auto count = static_cast<std::size_t>(
          std::ceil(static_cast<double>(waiting.size() - next) / affordable));
      const std::span group(&waiting[next], count);
      PrecisionChoice choice(names_.size());
      for (const std::size_t i : group) choice[i] = precision;
      const double error = error_of(load(choice, &uniform_plans_.at(precision)));
      for (const std::size_t i : group)
        costs_[i].options[precision].error = error / std::sqrt(static_cast<double>(count));
      next += count;
    }
  }

  /// Bisects for the fastest rung whose real error is within the limit.
  void climb_ladder() {
    log_info("choosing precisions: trying mixtures");
    const std::vector<PrecisionChoice> ladder = placement::precision_ladder(costs_);
    const Plan& plan = uniform_plans_.at(fastest_uniform_.second);
    auto rung = std::ranges::partition_point(ladder, [&](const PrecisionChoice& choice) {
      const auto [known, is_new] = errors_.try_emplace(choice);
      if (is_new) known->second = error_of(load(choice, &plan));
      return known->second > config_.max_error;
    });
    // Its own plan may give it other devices, and so another error.
    constexpr int kMostTries = 3;
    for (int tries = 0; tries < kMostTries && rung != ladder.end(); ++tries, ++rung) {
      if (std::ranges::count(finalists_, *rung, &Finalist::choice) != 0) return;
      const Model model = load(*rung);
      if (const double error = error_of(model); error <= config_.max_error) {
        finalists_.push_back({*rung, model.plan(), error, milliseconds_of(model)});
        return;
      }
    }
  }

  std::pair<ChosenPrecisions, Plan> conclude() const {
    // Within the noise of a short timing, the more exact one is the better.
    constexpr double kNoise = 1.03;
    const double fastest = std::ranges::min(finalists_, {}, &Finalist::milliseconds).milliseconds;
    const Finalist& winner = *std::ranges::min_element(finalists_, {}, [&](const Finalist& one) {
      return one.milliseconds <= kNoise * fastest ? one.error : kNever;
    });
    ChosenPrecisions precisions = chosen(winner.choice);
    precisions.report = {winner.error, winner.milliseconds, finalists_[0].milliseconds, {}};
    for (std::size_t i = 0; i < names_.size(); ++i) {
      for (std::size_t precision = 0; precision < kPrecisionNames.size(); ++precision) {
        const auto& [time, error] = costs_[i].options[precision];
        if (!error) continue;
        precisions.report->options.push_back(
            {names_[i], kPrecisionNames[precision], time, *error, winner.choice[i] == precision});
      }
    }
    return {std::move(precisions), winner.plan};
  }

  const Config& config_;
  const LoadIn& load_;
  /// These four are about the products, which lead the layers after them.
  std::vector<std::string> names_;
  std::map<std::string, std::size_t> leader_named_;
  std::vector<bool> has_weights_;
  std::vector<placement::PrecisionCosts> costs_;
  std::optional<Model> float32_;
  std::vector<std::vector<Tensor>> expected_;
  std::map<std::string, passes::ValueRange> ranges_;
  std::map<std::size_t, Plan> uniform_plans_;  ///< By precision, for those that the devices have.
  std::pair<double, std::size_t> fastest_uniform_{kNever, 0};
  std::map<PrecisionChoice, double> errors_;
  std::vector<Finalist> finalists_;  ///< All within the limit. The first is float32.
  double deadline_ = 0;
};

}  // namespace

void check_accuracy_settings(const Config& config) {
  if (!(config.max_error >= 0)) fail("max_error must be 0 or more");
  if (config.max_error == 0) {
    if (!config.samples.empty()) fail("samples are of no use without max_error");
    return;
  }
  if (config.samples.empty()) fail("max_error needs at least one sample of the model's inputs");
  if (config.precision != Precision::kFloat32 || !config.layer_precisions.empty())
    fail("max_error chooses the precisions, so no other may be set beside it");
  if (config.plan_file) fail("max_error changes the model's layers, so it takes no saved plan");
}

Model load_within_error(const graph::Graph& graph, const Config& config,
                        backends::Registry& registry, const LoadIn& load) {
  const std::string key = accuracy_key(graph, config, registry);
  const std::filesystem::path folder = key.empty() ? "" : placement::planner_cache_folder(registry);
  if (const auto text = backends::load_cached(folder, key)) {
    const std::size_t first_line = text->find('\n');
    if (const auto cached = ChosenPrecisions::parse(text->substr(first_line + 1))) {
      Model model = load(*cached, nullptr);
      if (placement_digest(model.plan()) == text->substr(0, first_line)) return model;
    }
  }
  const auto [chosen, plan] = AccuracySearch(graph, config, load).search();
  backends::store_cached(folder, key, placement_digest(plan) + '\n' + chosen.text());
  return load(chosen, &plan);
}

}  // namespace tandem
