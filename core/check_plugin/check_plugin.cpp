#include <fnmatch.h>

#include <algorithm>
#include <tandem/check_plugin.hpp>

#include "base/fail.hpp"
#include "check_plugin/checks.hpp"
#include "check_plugin/worker.hpp"

namespace tandem::check {
namespace {

/// After this many crashes and hangs, the rest of a group is not worth its time-outs.
constexpr int kMostLostWorkers = 2;

bool takes_away(const std::string& pattern) { return pattern.starts_with('!'); }

bool matches(const std::string& pattern, const std::string& name) {
  return fnmatch(pattern.c_str() + (takes_away(pattern) ? 1 : 0), name.c_str(), 0) == 0;
}

bool is_chosen(const std::vector<std::string>& patterns, const std::string& name) {
  bool chosen = !patterns.empty() && takes_away(patterns[0]);
  for (const std::string& pattern : patterns) {
    if (matches(pattern, name)) chosen = !takes_away(pattern);
  }
  return chosen;
}

Checks choose_checks(const Settings& settings) {
  Checks checks;
  add_abi_checks(checks);
  add_memory_checks(checks);
  add_queue_checks(checks);
  add_operator_checks(checks);
  if (!settings.recorded_cases.empty()) add_recorded_checks(checks, settings.recorded_cases);
  add_shape_checks(checks);
  add_lifetime_checks(checks);

  for (const auto* patterns : {&settings.cases, &settings.required}) {
    for (const std::string& pattern : *patterns) {
      if (std::ranges::any_of(checks, [&](const Check& c) { return matches(pattern, c.name); })) {
        continue;
      }
      fail("no case matches '{}'; names look like edges/Conv/3x3+channels-last", pattern);
    }
  }
  std::erase_if(checks, [&](const Check& check) {
    return (!settings.cases.empty() && !is_chosen(settings.cases, check.name)) ||
           (settings.speed && !check.name.starts_with("layers/")) ||
           (settings.query_only &&
            (check.name.starts_with("contract/") || check.name.starts_with("shapes/")));
  });
  if (checks.empty()) fail("these options leave no case to check");
  return checks;
}

/// Reads the child's opening messages into the report. Gives the cause if the plugin did not start.
std::optional<std::string> await_start(Worker& worker, Report& report) {
  using Kind = Message::Kind;
  while (const std::optional<Message> message = worker.receive()) {
    switch (message->kind) {
      case Kind::kPlugin: report.plugin = message->text; break;
      case Kind::kVersion: report.version = message->text; break;
      case Kind::kDevice: report.device = message->text; break;
      case Kind::kDescription: report.description = message->text; break;
      case Kind::kPeak:
        report.peak_gflops = message->peak_gflops;
        report.peak_method = message->text;
        break;
      case Kind::kReady: return std::nullopt;
      default: return message->text;
    }
  }
  return worker.fate();
}

}  // namespace

std::size_t Report::count(Outcome outcome) const {
  return std::ranges::count(results, outcome, &Result::outcome);
}

Report check_plugin(const Settings& settings,
                    const std::function<void(std::size_t, std::size_t)>& progress) {
  if (!(settings.timeout_s > 0)) fail("the time-out must be more than 0 seconds");
  const Checks checks = choose_checks(settings);
  Report report;
  std::optional<Worker> worker;
  std::map<std::string, int> lost_workers;

  for (std::size_t index = 0; index < checks.size(); ++index) {
    const Check& check = checks[index];
    Result result{check.name, check.group, check.hint};
    const auto is_given_up = [&](const Check& c) {
      return lost_workers[c.group] >= kMostLostWorkers;
    };
    if (is_given_up(check)) {
      result.outcome = Outcome::kSkipped;
      result.detail = "its group has crashed or hung too often";
      report.results.push_back(result);
      continue;
    }
    if (!worker) {
      Checks rest(checks.begin() + static_cast<std::ptrdiff_t>(index), checks.end());
      std::erase_if(rest, is_given_up);
      if (const auto cause = await_start(worker.emplace(settings, rest), report)) {
        report.results.push_back({"contract/abi/load", "abi", "", Outcome::kFailed, *cause});
        break;
      }
    }

    if (const std::optional<Message> message = worker->receive()) {
      result.outcome = message->outcome;
      result.detail = message->text;
      result.timing = message->timing;
    } else if (!worker->exited_cleanly()) {
      result.outcome = Outcome::kFailed;
      result.detail = worker->fate();
      ++lost_workers[check.group];
      worker.reset();
    }
    if (result.outcome == Outcome::kDeclined && is_chosen(settings.required, result.name)) {
      result.outcome = Outcome::kFailed;
      result.detail = "required, but declined: " + result.detail;
    }
    report.results.push_back(result);
    if (progress) progress(index + 1, checks.size());
  }
  return report;
}

}  // namespace tandem::check
