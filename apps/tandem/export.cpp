#include "commands.hpp"
#include "common/reports.hpp"
#include "fixed_model.hpp"
#include "io/messages.hpp"
#include "options.hpp"

namespace tandem::app {
namespace {

struct ExportOptions : CommonOptions {
  ModelRequest model;
  std::string file;
};

void export_model(const ExportOptions& options) {
  require_onnx_name(options.file);
  open_fixed_model(options.model, options.runtime.apply()).network.save(options.file);
  if (options.json)
    print_json({{"file", options.file}});
  else
    fmt::print("Wrote {}\n", options.file);
}

}  // namespace

void add_export_command(Command& program) {
  Command command = program.subcommand("export", "Write a model as standard ONNX");
  const auto options = std::make_shared<ExportOptions>();
  declare_model(command, options->model);
  command.argument("FILE.onnx", options->file, "The file to write");
  options->declare(command);
  command.action([options] { export_model(*options); });
}

}  // namespace tandem::app
