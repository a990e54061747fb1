// Each case that the plugin claims, against the reference.
#include <algorithm>
#include <cmath>

#include "base/fail.hpp"
#include "check_plugin/checks.hpp"
#include "check_plugin/execution.hpp"
#include "check_plugin/recorded_cases.hpp"
#include "check_plugin/session.hpp"
#include "check_plugin/speed.hpp"

namespace tandem::check {
namespace {

std::string decline_reason(const graph::Node& node, const backends::Answer& answer) {
  if (answer.reason.empty()) fail("{} is declined without a reason", node.op);
  return answer.reason;
}

/// Throws Excused unless the plugin takes every node and follows the hint.
Trial claim(const Session& session, Trial trial, const Variation& variation = {}) {
  session.step("querying");
  const std::vector<backends::Answer> answers = query(session.device(), trial);
  bool followed = variation.hint_name.empty();
  std::string why_not;
  for (std::size_t i = 0; i < answers.size(); ++i) {
    const backends::Answer& answer = answers[i];
    const graph::Node& node = trial.graph.nodes[i];
    if (!answer.supported) throw Excused{Outcome::kDeclined, decline_reason(node, answer)};
    followed |= answer.followed_hints != 0;
    if (!node.hints.empty() && !answer.reason.empty()) why_not = ": " + answer.reason;
  }
  if (!followed) throw Excused{Outcome::kDeclined, "the hint is not followed" + why_not};
  if (session.settings().query_only) throw Excused{Outcome::kClaimed, ""};
  return trial;
}

void run_twice(Session& session, const Trial& trial) {
  const Sample first = session.sample(trial, 0);
  const Sample second = session.sample(trial, 1);
  session.step("compiling");
  const auto program = compile(session.device(), trial);
  Execution execution(session.device(), program.get(), trial);
  session.step("running");
  execution.check(first, Route::kMisaligned);
  const char* again = session.device().has_host_memory()
                          ? "running again, on inputs that end at an unreadable page"
                          : "running again, on other buffers";
  session.step(again);
  in_context(again, [&] { execution.check(second, Route::kFenced); });
}

Timing check_edge(Session& session, const Case& source, const Variation& variation) {
  run_twice(session, claim(session, session.make_trial(source, variation), variation));
  return {};
}

Timing check_recorded(Session& session, const std::filesystem::path& folder) {
  session.step("reading the case");
  const Trial trial = claim(session, read_data_set(folder, session.device()));
  session.step("describing the results");
  check_described_results(trial, session.device());
  run_twice(session, trial);
  return {};
}

Timing check_layer(Session& session, const Case& source, const Variation& variation) {
  const Trial trial = claim(session, session.make_trial(source, variation), variation);
  const Sample& sample = session.shared_sample(trial);
  session.step("compiling");
  const auto program = compile(session.device(), trial);
  Execution execution(session.device(), program.get(), trial);
  session.step("running");
  execution.check(sample);
  return session.settings().speed ? time_runs(session, execution, trial) : Timing{};
}

}  // namespace

void add_recorded_checks(Checks& checks, const std::filesystem::path& root) {
  for (const std::filesystem::path& folder : find_data_sets(root)) {
    const std::filesystem::path name = "recorded" / folder.lexically_relative(root);
    checks.push_back({name.string(), name.parent_path().string(), "",
                      [folder](Session& session) { return check_recorded(session, folder); }});
  }
}

void add_operator_checks(Checks& checks) {
  const auto add = [&](const std::string& tier, const Cases& cases, auto variations_of, auto body) {
    for (const Case& source : cases) {
      for (const Variation& variation : variations_of(source)) {
        checks.push_back({tier + "/" + source.group + "/" + source.name + variation.suffix,
                          source.group, variation.hint_value,
                          [&source, variation, body](Session& session) {
                            return body(session, source, variation);
                          }});
      }
    }
  };
  add("edges", edge_cases(), edge_variations, check_edge);
  add("layers", layer_cases(), layer_variations, check_layer);
}

}  // namespace tandem::check
