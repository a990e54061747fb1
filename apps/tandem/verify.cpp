#include "base/fail.hpp"
#include "commands.hpp"
#include "common/reports.hpp"
#include "common/terminal.hpp"
#include "fixed_model.hpp"
#include "options.hpp"
#include "tensor_files.hpp"
#include "verifier.hpp"

namespace tandem::app {
namespace {

struct VerifyOptions : CommonOptions {
  ModelRequest model;
  std::vector<std::string> inputs;
  std::optional<double> tolerance;
  std::optional<std::string> original;
  PictureOptions pictures;
};

double default_tolerance(Precision precision) {
  switch (precision) {
    case Precision::kFloat16: return 1e-2;
    case Precision::kBfloat16: return 5e-2;
    default: return 1e-4;
  }
}

Json::Object verdict_json(const Verdict& verdict, double tolerance) {
  Json::Array layers;
  for (const Verdict::Layer& layer : verdict.layers)
    layers.emplace_back(Json::Object{{"name", layer.name},
                                     {"op", layer.op},
                                     {"device", layer.device},
                                     {"error", layer.error},
                                     {"accumulated", layer.accumulated}});
  const auto& first = verdict.first_difference;
  return {{"passed", !first},
          {"first_difference", first ? Json(first->name) : Json()},
          {"tolerance", tolerance},
          {"model_error", verdict.model_error},
          {"layers", layers}};
}

void print_verdict(const Verdict& verdict, double tolerance) {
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
  ModelRequest request = options.model;
  request.model = *options.original;
  const ModelSource original = open_fixed_model(request, options.inputs);
  const ModelSource quantised =
      open_fixed_model({options.model.model, {}, options.model.shapes}, options.inputs);
  Json::Array list;
  std::vector<Row> rows{{"Tensor", "Error"}};
  for (const auto& [tensor, error] :
       quantisation_losses(quantised.network, original.network, config,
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
  if (options.original) return report_losses(options, config);
  double loosest = default_tolerance(config.precision);
  for (const LayerPrecision& some : config.layer_precisions)
    loosest = std::max(loosest, default_tolerance(some.precision));
  const double tolerance = options.tolerance.value_or(loosest);
  if (tolerance < 0) fail("--tolerance must be 0 or more");
  const ModelSource source = open_fixed_model(options.model, options.inputs);
  const Verdict verdict =
      verify_network(source.network, config,
                     read_or_invent_inputs(source, options.inputs, options.pictures), tolerance);

  if (options.json)
    print_json(verdict_json(verdict, tolerance));
  else
    print_verdict(verdict, tolerance);
  if (const auto& layer = verdict.first_difference)
    fail(
        "layer '{}' ({} on {}) is the first that differs from the reference{}: relative error "
        "{:.1e}, tolerance {:g}",
        layer->name, layer->op, layer->device,
        verdict.differs_by_itself ? "" : ", but only when run with the layers before it",
        layer->error, tolerance);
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
