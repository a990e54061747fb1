#include <tandem/quantize.hpp>
#include <tandem/verify.hpp>

#include "commands.hpp"
#include "common/reports.hpp"
#include "common/terminal.hpp"
#include "fixed_model.hpp"
#include "io/messages.hpp"
#include "options.hpp"
#include "tensor_files.hpp"

namespace tandem::app {
namespace {

struct VerifyOptions : CommonOptions {
  ModelRequest model;
  std::vector<std::string> inputs;
  std::optional<double> tolerance;
  std::optional<std::string> original;
  PictureOptions pictures;
};

void print_verdict(const Verdict& verdict) {
  const double tolerance = verdict.tolerance;
  std::vector<Row> rows{{"Layer", "Operator", "Device", "Error", "So far"}};
  const auto add_row = [&](const Verdict::Layer& layer) {
    rows.push_back({layer.name, layer.op, layer.device, fmt::format("{:.1e}", layer.error),
                    fmt::format("{:.1e}", layer.accumulated),
                    layer.error > tolerance ? "DIFFERS" : ""});
  };
  for (const Verdict::Layer& layer : verdict.layers) add_row(layer);
  add_row({"(the whole model)", "", "", verdict.model_error, verdict.model_error});
  print_table("<<<>><", rows);
  if (!verdict.first_difference)
    fmt::print("\nEvery layer and the whole model match the reference to within {:g}\n", tolerance);
}

void report_losses(const VerifyOptions& options, const Config& config) {
  // The quantised file may have no names left for its dimensions, so it only takes shapes.
  const ModelSource quantised =
      open_typical_model({options.model.model, {}, options.model.shapes}, {}, options.inputs);
  ModelRequest request = options.model;
  request.model = *options.original;
  if (options.inputs.empty()) request.shapes.merge(quantised.network.typical_shapes());
  const ModelSource original = open_fixed_model(request, config, options.inputs);
  Json::Array list;
  std::vector<Row> rows{{"Tensor", "Error"}};
  for (const auto& [tensor, error] :
       quantization_errors(quantised.network, original.network, config,
                           read_or_invent_inputs(original, options.inputs, options.pictures))) {
    list.emplace_back(Json::Object{{"name", tensor}, {"error", error}});
    rows.push_back({tensor, fmt::format("{:.1e}", error)});
  }
  options.json ? print_json({{"tensors", list}}) : print_table("<>", rows);
}

void verify(const VerifyOptions& options) {
  const Config config = options.runtime.apply();
  if (options.original && options.tolerance)
    fail("--against only reports, so it takes no --tolerance");
  if (options.original &&
      !(options.model.options.inputs.empty() && options.model.options.outputs.empty()))
    fail("--against compares whole models, so it takes no --inputs or --outputs");
  if (options.original) return report_losses(options, config);
  const ModelSource source = open_typical_model(options.model, config, options.inputs);
  const Verdict verdict = tandem::verify(
      source.network, config, read_or_invent_inputs(source, options.inputs, options.pictures),
      options.tolerance);

  if (options.json)
    print_json(verdict_json(verdict));
  else
    print_verdict(verdict);
  if (const auto& layer = verdict.first_difference)
    fail(
        "layer '{}' ({} on {}) is the first that differs from the reference{}: relative error "
        "{:.1e}, tolerance {:g}",
        layer->name, layer->op, layer->device,
        verdict.differs_by_itself ? "" : ", but only when run with the layers before it",
        layer->error, verdict.tolerance);
}

}  // namespace

void add_verify_command(Command& program) {
  Command command = program.subcommand("verify", "Compare each layer with the reference plugin");
  const auto options = std::make_shared<VerifyOptions>();
  declare_model(command, options->model);
  command.arguments("INPUT", options->inputs, "A file for each input; random numbers otherwise");
  command.option("--tolerance", "ERROR", options->tolerance,
                 "The largest relative L2 error that passes (1e-4 in float32)");
  command.option("--against", "MODEL", options->original,
                 "The float model that this one was quantised from: show what each layer loses");
  options->pictures.declare(command);
  options->declare(command);
  command.action([options] { verify(*options); });
}

}  // namespace tandem::app
