// The subcommands of the tandem command, each in the file of its name.
#pragma once

#include "common/command_line.hpp"

namespace tandem::app {

void add_devices_command(Command& program);
void add_run_command(Command& program);
void add_plan_command(Command& program);
void add_bench_command(Command& program);
void add_validate_command(Command& program);
void add_verify_command(Command& program);
void add_quantize_command(Command& program);
void add_export_command(Command& program);
void add_check_plugin_command(Command& program);
void add_doctor_command(Command& program);
/// Also makes it what the program does without a subcommand.
void add_example_command(Command& program);

}  // namespace tandem::app
