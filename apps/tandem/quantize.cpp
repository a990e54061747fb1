#include <tandem/quantize.hpp>

#include "commands.hpp"
#include "common/reports.hpp"
#include "common/terminal.hpp"
#include "fixed_model.hpp"
#include "io/messages.hpp"
#include "io/picture_stream.hpp"
#include "io/sample_list.hpp"
#include "options.hpp"

namespace tandem::app {
namespace {

struct QuantizeOptions : CommonOptions {
  ModelRequest model;
  std::string source;
  std::string file;
  bool is_signed = false;
  PictureOptions pictures;
};

std::vector<std::filesystem::path> calibration_pictures(const std::filesystem::path& source) {
  std::error_code absent;
  if (std::filesystem::is_directory(source, absent)) return io::pictures_in(source);
  return io::pictures_of(io::load_samples(source, source.parent_path()));
}

void quantize(const QuantizeOptions& options) {
  require_onnx_name(options.file);
  const auto pictures = calibration_pictures(options.source);
  const Config config = options.runtime.apply();
  const ModelSource source = open_fixed_model(options.model, config);
  Quantizer quantizer(Runtime(config), source.network);
  const std::size_t seen = [&] {
    ProgressBar bar(pictures.size());
    return io::calibrate(quantizer, source.network, pictures, options.pictures.over(source),
                         [&](std::size_t done) {
                           if (!options.runtime.quiet) bar.update(done);
                         });
  }();
  quantizer.network(options.is_signed ? DataType::kInt8 : DataType::kUint8).save(options.file);
  if (options.json)
    print_json({{"file", options.file}, {"pictures", seen}});
  else
    fmt::print("Wrote {}, calibrated on {}\n", options.file, counted(seen, "picture"));
}

}  // namespace

void add_quantize_command(Command& program) {
  Command command =
      program.subcommand("quantize", "Write an 8-bit copy of a model as standard ONNX");
  const auto options = std::make_shared<QuantizeOptions>();
  declare_model(command, options->model);
  command.argument("PICTURES", options->source,
                   "To calibrate on: a folder, or a list as for validate");
  command.argument("OUT.onnx", options->file, "The file to write");
  command.flag("--signed", options->is_signed, "Use int8 between layers, in place of uint8");
  options->pictures.declare(command);
  options->declare(command);
  command.action([options] { quantize(*options); });
}

}  // namespace tandem::app
