// The log. spdlog stays behind this header, which is included widely.
#pragma once

#include <string_view>

namespace tandem {

enum class LogLevel;

LogLevel log_level();

void log_debug(std::string_view message);
void log_info(std::string_view message);
void log_warning(std::string_view message);
void log_error(std::string_view message);

}  // namespace tandem
