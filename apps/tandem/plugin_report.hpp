// The report of check-plugin on standard output, as text for people or as JSON.
#pragma once

#include <tandem/check_plugin.hpp>

namespace tandem::check {

void print_text(const Report& report, const Settings& settings);
void print_json(const Report& report, const Settings& settings);

}  // namespace tandem::check
