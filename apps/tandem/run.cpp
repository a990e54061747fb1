#include <algorithm>
#include <tandem/runtime.hpp>

#include "commands.hpp"
#include "common/reports.hpp"
#include "common/terminal.hpp"
#include "detections.hpp"
#include "fixed_model.hpp"
#include "io/classes.hpp"
#include "io/messages.hpp"
#include "io/picture_stream.hpp"
#include "options.hpp"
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
  bool holds_scores = false;                      ///< A list whose length depends on data does not.
};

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

/// What the command shows of each run.
class Summary {
 public:
  /// The user's labels go to a detector's classes, or else to the first output with class scores.
  Summary(const ModelSource& source, const RunOptions& options)
      : detector_(source.metadata.detector), top_(options.top) {
    for (const TensorInfo& output : source.network.outputs()) results_.push_back({output});
    for (const auto& [place, names] : source.metadata.labels) results_[place].labels = names;
    const auto& labels = options.labels ? options.labels : source.labels;
    if (!labels) return;
    if (detector_) {
      results_[detector_->classes].labels = io::load_labels(*labels, detector_->class_count);
      return;
    }
    const auto scores = std::ranges::find_if(
        results_, [](const Result& result) { return io::class_count(result.info.shape) != 0; });
    if (scores == results_.end())
      fail("--labels needs an output with a score for each class, and this model has none");
    scores->labels = io::load_labels(*labels, io::class_count(scores->info.shape));
  }

  void add_json(const std::vector<Tensor>& outputs, Json::Object& report) const {
    Json::Array entries;
    for (std::size_t index = 0; index < outputs.size(); ++index)
      entries.push_back(result_json(ranked(index, outputs[index])));
    report.emplace_back("outputs", entries);
    if (detector_) report.emplace_back("detections", objects_json(objects(outputs)));
  }

  void print(const std::vector<Tensor>& outputs) const {
    if (detector_ && top_ > 0) return print_objects(objects(outputs));
    for (std::size_t index = 0; index < outputs.size(); ++index)
      print_result(ranked(index, outputs[index]), outputs[index]);
  }

 private:
  Result ranked(std::size_t index, const Tensor& output) const {
    Result result = results_[index];
    result.info.shape = output.shape();
    if (top_ > 0 && !detector_ && io::class_count(output.shape()) != 0)
      result.best = io::top_predictions(output, top_);
    return result;
  }

  std::vector<DetectedObject> objects(const std::vector<Tensor>& outputs) const {
    return detected_objects(*detector_, outputs, results_[detector_->classes].labels, top_);
  }

  std::vector<Result> results_;
  std::optional<io::DetectorOutputs> detector_;
  unsigned top_;
};

/// Views of one picture's share of each output.
std::vector<Tensor> batch_member(const Model& model, std::vector<Tensor> outputs,
                                 std::size_t member) {
  const std::size_t batch = io::PictureLayout(model.inputs()[0].shape).batch;
  for (std::size_t index = 0; batch > 1 && index < outputs.size(); ++index) {
    Shape shape = outputs[index].shape();
    if (shape.empty() || shape[0] != static_cast<std::int64_t>(batch))
      fail("output '{}' has no batch axis, so use a batch of 1", model.outputs()[index].name);
    shape[0] = 1;
    const auto bytes = outputs[index].bytes();
    const std::size_t size = bytes.size() / batch;
    outputs[index] = Tensor(outputs[index].type(), shape, bytes.subspan(member * size, size));
  }
  return outputs;
}

void run_folder(const RunOptions& options) {
  const std::vector<std::filesystem::path> files = io::pictures_in(options.inputs[0]);
  const Config config = options.runtime.apply_for_many();
  const Runtime runtime(config);
  const ModelSource source = open_fixed_model(options.model, config);
  const Summary summary(source, options);
  const Model model = runtime.load(source.network);

  Json::Array reports;
  std::vector<std::string> unreadable;
  const auto pass_over = [&](std::size_t file, const Error& error) {
    log_warning(error.what());
    unreadable.push_back(files[file]);
  };
  const auto report = [&](std::span<const std::size_t> members, const std::vector<Tensor>& batch) {
    for (std::size_t member = 0; member < members.size(); ++member) {
      const std::filesystem::path& file = files[members[member]];
      const std::vector<Tensor> outputs = batch_member(model, batch, member);
      if (options.output_folder) write_outputs(*options.output_folder / file.filename(), outputs);
      if (options.json) {
        Json::Object entry{{"file", file.string()}};
        summary.add_json(outputs, entry);
        reports.emplace_back(entry);
      } else {
        fmt::print("{}\n", file.string());
        summary.print(outputs);
      }
    }
  };
  const Stopwatch stopwatch;
  io::stream_pictures(model, files, options.pictures.over(source), {pass_over, report});
  const std::size_t done = files.size() - unreadable.size();
  if (done == 0) fail("{}: none of its pictures could be read", options.inputs[0]);
  const double rate = 1000 * static_cast<double>(done) / stopwatch.milliseconds();
  if (options.json) {
    return print_json({{"pictures", reports},
                       {"unreadable_files", unreadable},
                       {"placement", placement_json(model.plan())},
                       {"throughput_per_s", rate}});
  }
  fmt::print("{} at {:.1f} a second, {} unreadable; {}\n", counted(done, "picture"), rate,
             unreadable.size(), placement_summary(model.plan()));
}

void run(const RunOptions& options) {
  std::error_code absent;
  if (options.inputs.size() == 1 && std::filesystem::is_directory(options.inputs[0], absent)) {
    return run_folder(options);
  }
  const Config config = options.runtime.apply();
  const Runtime runtime(config);
  const ModelSource source = open_fixed_model(options.model, config, options.inputs);
  const std::vector<Tensor> inputs = read_inputs(source, options.inputs, options.pictures);
  const Summary summary(source, options);

  const Model model = runtime.load(source.network);
  const Stopwatch stopwatch;
  const std::vector<Tensor> outputs = model.run(inputs);
  const double run_ms = stopwatch.milliseconds();

  if (options.output_folder) write_outputs(*options.output_folder, outputs);
  if (options.json) {
    Json::Object report;
    summary.add_json(outputs, report);
    report.insert(report.end(), {{"placement", placement_json(model.plan())}, {"run_ms", run_ms}});
    return print_json(report);
  }
  summary.print(outputs);
  fmt::print("{}; {:.2f} ms for this first run\n", placement_summary(model.plan()), run_ms);
}

}  // namespace

void add_run_command(Command& program) {
  Command command = program.subcommand("run", "Run a model on pictures or .npy files");
  const auto options = std::make_shared<RunOptions>();
  declare_model(command, options->model);
  command.arguments("INPUT", options->inputs,
                    "A file for each input, in the model's order, or a folder of pictures");
  command.option("--output-dir", "DIR", options->output_folder,
                 "Write output_0.npy, output_1.npy... here");
  command.option("--labels", "FILE", options->labels, "The names of the classes, one a line");
  command.option("--top", "N", options->top, "How many classes or objects to show (5)");
  options->pictures.declare(command);
  options->declare(command);
  command.action([options] { run(*options); });
}

}  // namespace tandem::app
