// Uses every public function, class, field and enum value. test_cpp.py starts it in a copy of
// `data`.
#include "checks.hpp"

int main(int argc, char** argv) {
  if (argc != 3) {
    std::fputs("usage: released_api CPU_DEVICE CORE\n", stderr);
    return 2;
  }
  released::check_data();
  released::check_building();
  released::check_running(argv[1], std::stoul(argv[2]));

  // The script reads from the log which levels let the plugin's warning through.
  using tandem::LogLevel;
  int number = 0;
  for (const LogLevel level :
       {LogLevel::kDebug, LogLevel::kInfo, LogLevel::kWarning, LogLevel::kError, LogLevel::kOff}) {
    tandem::set_log_level(level);
    std::fprintf(stderr, "== level %d\n", number++);
    tandem::Config config = released::on({"released-cpp"});
    config.plugins["released-cpp"].options["report"] = "true";
    tandem::Runtime(config).load("custom.onnx");
  }
  return released::failures == 0 ? 0 : 1;
}
