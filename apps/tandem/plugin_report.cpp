#include "plugin_report.hpp"

#include <algorithm>
#include <set>

#include "common/json.hpp"
#include "common/terminal.hpp"
#include "io/messages.hpp"

namespace tandem::check {
namespace {

/// A row of the support table. Hinted cases count only when they fail.
struct Row {
  const char* support() const {
    if (failed > 0) return "FAILS";
    if (claimed == 0) return declined > 0 ? "no" : "-";
    return declined > 0 ? "partly" : "yes";
  }

  std::string group;
  int claimed = 0;
  int declined = 0;
  int failed = 0;
  std::set<std::string> hints;  ///< Followed in one case or more.
  std::string first_refusal;
};

std::vector<Row> tabulate(const Report& report) {
  std::vector<Row> rows;
  for (const Result& result : report.results) {
    auto row = std::ranges::find(rows, result.group, &Row::group);
    if (row == rows.end()) row = rows.insert(row, {result.group});
    const bool claimed = result.outcome == Outcome::kPassed || result.outcome == Outcome::kClaimed;
    row->failed += result.outcome == Outcome::kFailed;
    if (!result.hint.empty()) {
      if (claimed) row->hints.insert(result.hint);
      continue;
    }
    row->claimed += claimed;
    if (result.outcome == Outcome::kDeclined && row->declined++ == 0) {
      row->first_refusal = result.detail;
    }
  }
  return rows;
}

std::string shell_word(const std::string& text) {
  const auto is_plain = [](char c) {
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') ||
           std::string_view("_-+=./:,").find(c) != std::string_view::npos;
  };
  if (std::ranges::all_of(text, is_plain)) return text;
  std::string word = "'";
  for (const char c : text) word += c == '\'' ? std::string("'\\''") : std::string(1, c);
  return word + "'";
}

std::string repeating_command(const Result& result, const Settings& settings) {
  std::string command = "tandem check-plugin " + shell_word(settings.plugin_file.string());
  for (const auto& [name, value] : settings.options) {
    command += " --plugin-option " + shell_word(fmt::format("{}={}", name, value));
  }
  if (settings.device != 0) command += fmt::format(" --device {}", settings.device);
  if (settings.threads != 0) command += fmt::format(" --threads {}", settings.threads);
  if (settings.timeout_s != Settings().timeout_s) {
    command += fmt::format(" --timeout {}", settings.timeout_s);
  }
  if (!settings.recorded_cases.empty())
    command += " --recorded " + shell_word(settings.recorded_cases.string());
  if (settings.speed) command += " --speed";
  if (result.name == "contract/abi/load") return command;
  if (result.detail.starts_with("required")) command += " --require " + shell_word(result.name);
  return command + " --case " + shell_word(result.name);
}

double gflops(const Timing& timing) { return timing.work / timing.milliseconds / 1e6; }

void print_support(const Report& report) {
  std::vector<app::Row> lines{{"", "Support", "Claimed", "Declined", "Failed", "Notes"}};
  for (const Row& row : tabulate(report)) {
    std::vector<std::string> notes;
    if (!row.hints.empty()) notes.push_back(fmt::format("follows {}", join(row.hints)));
    if (row.claimed > 0 && row.declined > 0) notes.push_back(row.first_refusal);
    lines.push_back({row.group, row.support(), std::to_string(row.claimed),
                     std::to_string(row.declined), std::to_string(row.failed), join(notes, "; ")});
  }
  app::print_table("<<>>><", lines);
}

void print_speed(const Report& report) {
  const double peak = report.peak_gflops;
  std::vector<app::Row> lines{{"", "ms", "GFLOP/s", "Of peak"}};
  for (const Result& result : report.results) {
    if (result.timing.milliseconds == 0) continue;
    const double rate = gflops(result.timing);
    lines.push_back({result.name, fmt::format("{:.4f}", result.timing.milliseconds),
                     fmt::format("{:.1f}", rate),
                     peak > 0 ? fmt::format("{:.0f}%", 100 * rate / peak) : "-"});
  }
  app::print_table("<>>>", lines);
  if (peak > 0) fmt::print("\nPeak: {:.1f} GFLOP/s, from {}.", peak, report.peak_method);
  fmt::print("\nRates count the operations of the plain method, so Winograd can pass 100%.\n");
}

const char* name_of(Outcome outcome) {
  switch (outcome) {
    case Outcome::kPassed: return "passed";
    case Outcome::kClaimed: return "claimed";
    case Outcome::kDeclined: return "declined";
    case Outcome::kSkipped: return "skipped";
    case Outcome::kFailed: break;
  }
  return "failed";
}

}  // namespace

void print_text(const Report& report, const Settings& settings) {
  if (!report.device.empty()) {
    fmt::print("{} {}, device {}: {}\n\n", report.plugin, report.version, report.device,
               report.description);
    settings.speed ? print_speed(report) : print_support(report);
    fmt::print("\n");
  }
  for (const Result& result : report.results) {
    if (result.outcome != Outcome::kFailed) continue;
    fmt::print("FAILED {}\n  {}\n  {}\n\n", result.name, result.detail,
               repeating_command(result, settings));
  }
  const Outcome good = settings.query_only ? Outcome::kClaimed : Outcome::kPassed;
  const bool compared = std::ranges::any_of(report.results, [&](const Result& result) {
    return result.outcome == good && !result.name.starts_with("contract/");
  });
  if (!compared && report.count(Outcome::kDeclined) > 0 && report.count(Outcome::kFailed) == 0) {
    fmt::print("The plugin claims none of these cases, so no result was compared.\n");
  }
  fmt::print("{} {}, {} declined, {} skipped, {} failed\n", report.count(good), name_of(good),
             report.count(Outcome::kDeclined), report.count(Outcome::kSkipped),
             report.count(Outcome::kFailed));
}

void print_json(const Report& report, const Settings& settings) {
  using app::Json;
  Json::Array support;
  for (const Row& row : tabulate(report)) {
    support.emplace_back(Json::Object{{"group", row.group},
                                      {"support", row.support()},
                                      {"hints", Json::Array(row.hints.begin(), row.hints.end())}});
  }
  Json::Array cases;
  for (const Result& result : report.results) {
    Json::Object entry{{"name", result.name}, {"outcome", name_of(result.outcome)}};
    if (!result.detail.empty()) entry.emplace_back("detail", result.detail);
    if (result.outcome == Outcome::kFailed) {
      entry.emplace_back("repeat", repeating_command(result, settings));
    }
    if (result.timing.milliseconds > 0) {
      entry.emplace_back("median_ms", result.timing.milliseconds);
      entry.emplace_back("gflops", gflops(result.timing));
      entry.emplace_back("share_of_peak", gflops(result.timing) / report.peak_gflops);
    }
    cases.emplace_back(entry);
  }
  Json::Object json{{"plugin", report.plugin},
                    {"version", report.version},
                    {"device", report.device},
                    {"description", report.description},
                    {"failed", report.count(Outcome::kFailed)},
                    {"support", support},
                    {"cases", cases}};
  if (report.peak_gflops > 0) {
    json.emplace_back("peak_gflops", report.peak_gflops);
    json.emplace_back("peak_method", report.peak_method);
  }
  app::print_json(json);
}

}  // namespace tandem::check
