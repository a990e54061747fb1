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
  std::vector<std::string> paths;
  bool weights_only = false;
  std::optional<int> bits;
  bool is_signed = false;
  PictureOptions pictures;
};

std::vector<std::filesystem::path> calibration_pictures(const std::filesystem::path& source) {
  std::error_code absent;
  if (std::filesystem::is_directory(source, absent)) return io::pictures_in(source);
  return io::pictures_of(io::load_samples(source, source.parent_path()));
}

void quantize_only_weights(const QuantizeOptions& options) {
  if (options.paths.size() != 1)
    refuse_command_line("with --weights-only, give MODEL and OUT.onnx");
  const LoadOptions& load = options.model.options;
  if (options.is_signed || !options.model.shapes.empty() || !load.dimensions.empty() ||
      !load.inputs.empty() || !load.outputs.empty())
    refuse_command_line("--weights-only takes no --signed, --shape, --dim, --inputs or --outputs");
  const std::string& file = options.paths[0];
  require_onnx_name(file);
  const int bits = options.bits.value_or(4);
  quantize_weights(options.model.model, file, bits);
  if (options.json)
    print_json({{"file", file}, {"pictures", 0}});
  else
    fmt::print("Wrote {}, with {}-bit weights\n", file, bits);
}

void quantize(const QuantizeOptions& options) {
  if (options.weights_only) return quantize_only_weights(options);
  if (options.bits) refuse_command_line("--bits needs --weights-only");
  if (options.paths.size() != 2) refuse_command_line("give MODEL, PICTURES and OUT.onnx");
  const std::string& file = options.paths[1];
  require_onnx_name(file);
  const auto pictures = calibration_pictures(options.paths[0]);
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
  quantizer.network(options.is_signed ? DataType::kInt8 : DataType::kUint8).save(file);
  if (options.json)
    print_json({{"file", file}, {"pictures", seen}});
  else
    fmt::print("Wrote {}, calibrated on {}\n", file, counted(seen, "picture"));
}

}  // namespace

void add_quantize_command(Command& program) {
  Command command = program.subcommand("quantize", "Write a quantised copy of a model as ONNX");
  const auto options = std::make_shared<QuantizeOptions>();
  declare_model(command, options->model);
  command.arguments("PATHS", options->paths,
                    "PICTURES to calibrate on, as a folder or a list as for validate, and then "
                    "OUT.onnx, the file to write");
  command.flag("--weights-only", options->weights_only,
               "Quantise only the weights of an ONNX file, by blocks. It takes no PICTURES");
  command.choice<std::optional<int>, int>("--bits", options->bits, {{"4", 4}, {"8", 8}},
                                          "Of each weight, with --weights-only; 4 by default");
  command.flag("--signed", options->is_signed, "Use int8 between layers, in place of uint8");
  options->pictures.declare(command);
  options->declare(command);
  command.action([options] { quantize(*options); });
}

}  // namespace tandem::app
