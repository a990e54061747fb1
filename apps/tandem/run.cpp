#include <algorithm>
#include <tandem/runtime.hpp>

#include "base/fail.hpp"
#include "commands.hpp"
#include "common/terminal.hpp"
#include "io/classes.hpp"
#include "options.hpp"
#include "reports.hpp"
#include "tensor_files.hpp"

namespace tandem::app {
namespace {

struct RunOptions : CommonOptions {
  ModelRequest model;
  std::vector<std::string> inputs;
  std::optional<std::filesystem::path> output_folder;
  std::optional<std::filesystem::path> labels;
  unsigned top = 5;
  PictureOptions pictures;
};

struct Result {
  TensorInfo info;
  std::vector<std::string> labels;                ///< Empty unless they are this output's.
  std::vector<std::vector<io::Prediction>> best;  ///< Empty unless it holds class scores.
};

/// The labels go to the first output that holds class scores.
std::vector<Result> expected_results(const Network& network,
                                     const std::optional<std::filesystem::path>& labels) {
  std::vector<Result> results;
  for (const TensorInfo& output : network.outputs()) results.push_back({output});
  if (!labels) return results;
  const auto scores = std::ranges::find_if(
      results, [](const Result& result) { return io::class_count(result.info.shape) != 0; });
  if (scores == results.end())
    fail("--labels needs an output with a score for each class, and this model has none");
  scores->labels = io::load_labels(*labels, io::class_count(scores->info.shape));
  return results;
}

Json result_json(const Result& result) {
  Json::Object entry{{"name", result.info.name},
                     {"type", std::string(to_string(result.info.type))},
                     {"shape", result.info.shape}};
  Json::Array batch;
  for (const std::vector<io::Prediction>& member : result.best) {
    Json::Array ranked;
    for (const auto& [index, score] : member) {
      Json::Object prediction{{"class", index}, {"score", score}};
      if (!result.labels.empty()) prediction.emplace_back("label", result.labels[index]);
      ranked.emplace_back(prediction);
    }
    batch.emplace_back(ranked);
  }
  if (!batch.empty()) entry.emplace_back("top", batch);
  return entry;
}

void print_first_values(const Tensor& output) {
  constexpr std::size_t kShown = 8;
  const Tensor converted = output.converted(DataType::kFloat64);
  const std::span<const double> values = converted.values<double>();
  for (const double value : values.first(std::min(kShown, values.size())))
    fmt::print("  {:g}", value);
  if (values.size() > kShown) {
    const auto [least, most] = std::ranges::minmax(values);
    fmt::print("  ... (from {:g} to {:g})", least, most);
  }
  fmt::print("\n");
}

void print_result(const Result& result, const Tensor& output) {
  fmt::print("{}: {} {}\n", result.info.name, to_string(output.type()), to_string(output.shape()));
  if (result.best.empty()) return print_first_values(output);
  for (std::size_t member = 0; member < result.best.size(); ++member) {
    if (result.best.size() > 1) fmt::print(" batch member {}\n", member);
    std::vector<Row> rows;
    for (const auto& [index, score] : result.best[member])
      rows.push_back({fmt::format("{:.4f}", score), fmt::format("class {}", index),
                      result.labels.empty() ? "" : result.labels[index]});
    print_table("><<", rows);
  }
}

void run(const RunOptions& options) {
  const Runtime runtime(options.runtime.apply());
  const ModelSource source = open_model(options.model, array_shapes(options.inputs));
  const std::vector<Tensor> inputs = read_inputs(source, options.inputs, options.pictures);
  std::vector<Result> results =
      expected_results(source.network, options.labels ? options.labels : source.labels);

  const Model model = runtime.load(source.network);
  const Stopwatch stopwatch;
  const std::vector<Tensor> outputs = model.run(inputs);
  const double run_ms = stopwatch.milliseconds();

  if (options.output_folder) write_outputs(*options.output_folder, outputs);
  for (std::size_t index = 0; index < outputs.size(); ++index)
    if (options.top > 0 && io::class_count(outputs[index].shape()) != 0)
      results[index].best = io::top_predictions(outputs[index], options.top);

  if (options.json) {
    Json::Array entries;
    for (const Result& result : results) entries.push_back(result_json(result));
    return print_json(
        {{"outputs", entries}, {"placement", placement_json(model.plan())}, {"run_ms", run_ms}});
  }
  for (std::size_t index = 0; index < outputs.size(); ++index)
    print_result(results[index], outputs[index]);
  fmt::print("{}; {:.2f} ms for this first run\n", placement_summary(model.plan()), run_ms);
}

}  // namespace

void add_run_command(Command& program) {
  Command command = program.subcommand("run", "Run a model once, on pictures or .npy files");
  const auto options = std::make_shared<RunOptions>();
  declare_model(command, options->model);
  command.arguments("INPUT", options->inputs, "A file for each input, in the model's order");
  command.option("--output-dir", "DIR", options->output_folder,
                 "Write output_0.npy, output_1.npy... here");
  command.option("--labels", "FILE", options->labels, "The names of the classes, one a line");
  command.option("--top", "N", options->top, "How many classes to show (5)");
  options->pictures.declare(command);
  options->declare(command);
  command.action([options] { run(*options); });
}

}  // namespace tandem::app
