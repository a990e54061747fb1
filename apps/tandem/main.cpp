#include "commands.hpp"

int main(int argc, char** argv) {
  using namespace tandem::app;
  return run_program("tandem", "Runs one neural network across CPU and GPU at once.", argc, argv,
                     [](Command& program) {
                       add_example_command(program);
                       add_devices_command(program);
                       add_run_command(program);
                       add_plan_command(program);
                       add_bench_command(program);
                       add_validate_command(program);
                       add_verify_command(program);
                       add_export_command(program);
                       add_quantize_command(program);
                       add_check_plugin_command(program);
                       add_doctor_command(program);
                     });
}
