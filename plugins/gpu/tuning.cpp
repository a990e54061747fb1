#include "gpu/tuning.hpp"

#include <algorithm>
#include <sstream>

namespace tandem::gpu {
namespace {

// Tuning files hold these numbers.
static_assert(static_cast<int>(Kind::kProduct) == 7 && static_cast<int>(Kind::kBytes) == 11);
static_assert(static_cast<int>(Method::kWinograd) == 3);
constexpr int kNumbersInAStep = 12;

std::string problem_of(const Step& step) {
  const Job& job = step.job;
  const Window& w = job.window;
  const int flags = (step.has(kAddend) ? 1 : 0) + (step.has(kTaps) ? 2 : 0) +
                    (step.is_general() ? 4 : 0) + (step.for_matrix_units ? 8 : 0) +
                    (step.bytes ? 16 : 0) + (step.is_byte_level() ? 32 : 0);
  std::string text;
  for (const int number : {static_cast<int>(step.kind), static_cast<int>(step.method), flags,
                           job.batches, job.rows, job.columns, job.depth, w.width, w.kernel_height,
                           w.kernel_width.value, w.stride_y, w.stride_x}) {
    text += (text.empty() ? "" : ",") + std::to_string(number);
  }
  return text;
}

/// Whether tuning_problem can give this text.
bool is_a_problem(const std::string& text) {
  std::istringstream words(text);
  std::string question, precision;
  words >> question >> precision;
  int steps = 0;
  for (std::string step; words >> step; ++steps) {
    if (std::ranges::count(step, ',') + 1 != kNumbersInAStep) return false;
    if (step.find_first_not_of("0123456789,") != std::string::npos) return false;
  }
  return steps > 0 && (precision == "f32" || precision == "f16") &&
         (question == kWhichVariant || question == kWhetherWinograd || question == kWhetherFused);
}

const Tile* read_tile(sdk::Options& options, const Catalogue& catalogue) {
  const std::string name = options.text("test_tile").value_or("");
  if (name.empty()) return nullptr;
  std::string known;
  for (const Tile& tile : catalogue.tiles) {
    if (name == tile.name()) return &tile;
    known += ' ' + tile.name();
  }
  throw sdk::Failure(TANDEM_INVALID_ARGUMENT,
                     "option 'test_tile' is '" + name + "', but must be one of:" + known);
}

}  // namespace

std::string tuning_problem(std::string_view question, bool half, std::span<const Step> steps) {
  std::string text = std::string(question) + (half ? " f16" : " f32");
  for (const Step& step : steps) text += ' ' + problem_of(step);
  return text;
}

Tuning::Tuning(const sdk::Host& host, sdk::Options& options, const Catalogue& catalogue)
    : tile(read_tile(options, catalogue)),
      file(options.text("tuner_file").value_or("")),
      host_(host) {
  const auto asked =
      effort_named(options.choice("tuner", {"auto", "off", "rapid", "normal", "exhaustive"}));
  is_auto_ = !asked;
  effort = asked.value_or(Effort::kOff);
  if (effort == Effort::kOff && !file.path().empty() && file.empty()) {
    host.log(TANDEM_LOG_WARNING,
             "tuning file '" + file.path() + "' is missing or empty, and the tuner is off");
  }
}

Tuning::Tuning(const sdk::Host& host, const std::string& device_and_driver)
    : file(""), host_(host), cache_key_("tuning 1\n" + device_and_driver) {
  save();
  // Without a cache every load would tune, and might choose differently.
  if (host.cache_load(cache_key_)) effort = Effort::kRapid;
}

void Tuning::save() {
  if (!is_short()) return file.save();
  const std::string cached = host_.cache_load(cache_key_).value_or("");
  std::istringstream stream(cached);
  file.add_from(stream);
  if (const std::string text = file.text(); text != cached) host_.cache_store(cache_key_, text);
}

bool Tuning::is_news(const std::string& subject) {
  const std::lock_guard lock(reporting_);
  return !file.path().empty() && reported_.insert(subject).second;
}

void Tuning::report_unused(const std::string& device, const std::string& problem,
                           const std::string& why) {
  if (!is_news("unused " + device + '\t' + problem)) return;
  host_.log(TANDEM_LOG_WARNING, "tuning file '" + file.path() + "': the choice '" +
                                    file.find(device, problem)->name + "' for '" + problem +
                                    "' no longer applies, as " + why + "; using the default");
}

void Tuning::report_unknown_problems(const std::string& device) {
  if (!is_news("unknown " + device)) return;
  for (const std::string& problem : file.problems_of(device)) {
    if (!is_a_problem(problem)) report_unused(device, problem, "this version has no such problem");
  }
}

void Tuning::report_untuned(const std::string& device, const std::string& problem) {
  if (file.empty() || !is_news("untuned " + device)) return;
  host_.log(TANDEM_LOG_WARNING, "tuning file '" + file.path() + "' has no choice on " + device +
                                    " for some launches, such as '" + problem +
                                    "'; using the default for those");
}

}  // namespace tandem::gpu
