#include "base/log.hpp"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_color_sinks.h>

#include <algorithm>
#include <array>
#include <tandem/runtime.hpp>

namespace tandem {
namespace {

constexpr std::array kLevels{spdlog::level::debug, spdlog::level::info, spdlog::level::warn,
                             spdlog::level::err, spdlog::level::off};

// Outside spdlog's registry, which is the application's, and never destroyed, because a model in a
// static may log after this file's statics are gone.
spdlog::logger& logger() {
  static spdlog::logger* const instance = [] {
    auto* created =
        new spdlog::logger("tandem", std::make_shared<spdlog::sinks::stderr_color_sink_st>());
    created->set_pattern("%n: %^%l%$: %v");
    return created;
  }();
  return *instance;
}

// spdlog's own console lock is a static with the same trouble; this one has no destructor.
constinit std::mutex writing;

void write(spdlog::level::level_enum level, std::string_view message) {
  const std::lock_guard lock(writing);
  logger().log(level, spdlog::string_view_t(message.data(), message.size()));
}

}  // namespace

void log_debug(std::string_view message) { write(spdlog::level::debug, message); }
void log_info(std::string_view message) { write(spdlog::level::info, message); }
void log_warning(std::string_view message) { write(spdlog::level::warn, message); }
void log_error(std::string_view message) { write(spdlog::level::err, message); }

LogLevel log_level() {
  return static_cast<LogLevel>(std::ranges::find(kLevels, logger().level()) - kLevels.begin());
}

void set_log_level(LogLevel level) {
  logger().set_level(kLevels.at(static_cast<std::size_t>(level)));
}

}  // namespace tandem
