#include "graph_programs/driver.hpp"

#include <strings.h>

#include <algorithm>
#include <tandem/npy.hpp>
#include <tandem/runtime.hpp>

#include "common/random_inputs.hpp"
#include "common/terminal.hpp"
#include "graph_programs/options.hpp"
#include "io/classes.hpp"
#include "io/messages.hpp"
#include "io/picture_stream.hpp"
#include "io/validation.hpp"
#include "networks/built_in.hpp"

namespace tandem::app {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kTopCount = 5;
constexpr std::size_t kCalibrationPictures = 256;

Shape without_ones(Shape shape) {
  std::erase(shape, 1);
  return shape;
}

/// Returns how many different pictures the batch then holds: one, or all of it.
std::size_t write_array(const fs::path& file, bool channels_last, Tensor& input) {
  const Tensor array = load_npy(file).converted(DataType::kFloat32);
  const Shape& nchw = input.shape();
  const Shape batch = channels_last ? Shape{nchw[0], nchw[2], nchw[3], nchw[1]} : nchw;
  const Shape given = without_ones(array.shape());
  const bool is_batch = given == without_ones(batch);
  if (!is_batch && given != without_ones({batch.begin() + 1, batch.end()}))
    fail("{} has the shape {}, but --layout={} needs {}", file.string(), to_string(array.shape()),
         channels_last ? "nhwc" : "nchw", to_string(batch));

  const auto source = array.values<float>();
  const auto target = input.values<float>();
  const std::size_t channels = nchw[1];
  const std::size_t pixels = nchw[2] * nchw[3];
  for (std::size_t i = 0; i < target.size(); ++i) {
    const std::size_t plane = i / pixels;
    const std::size_t interleaved =
        (plane / channels * pixels + i % pixels) * channels + plane % channels;
    target[i] = source[(channels_last ? interleaved : i) % source.size()];
  }
  return is_batch ? nchw[0] : 1;
}

/// In 8 bits if --type says so, after `calibrate` has shown the quantiser some inputs.
Model load_as_type(const GraphOptions& options, const Network& network, const Runtime& runtime,
                   const std::function<void(Quantizer&)>& calibrate) {
  if (!options.type.starts_with("qasymm8")) return runtime.load(network);
  Quantizer quantiser(runtime, network);
  calibrate(quantiser);
  return runtime.load(
      quantiser.network(options.type == "qasymm8" ? DataType::kUint8 : DataType::kInt8));
}

void classify(const GraphOptions& options, const networks::BuiltIn& built_in,
              const Network& network, const Runtime& runtime) {
  const TensorInfo info = network.inputs().front();
  Tensor input(info.type, info.shape);
  std::size_t pictures = 1;
  if (options.image.empty()) {
    log_warning("there is no --image, so this runs on random data");
    input = random_inputs(network).front();
  } else if (strcasecmp(fs::path(options.image).extension().c_str(), ".npy") == 0) {
    pictures = write_array(options.image, options.channels_last, input);
  } else {
    input = io::picture_tensor(io::load_picture(options.image), built_in.preprocessing, info);
  }

  std::vector<std::string> labels;
  if (!options.labels.empty())
    labels = io::load_labels(options.labels, io::class_count(network.outputs().front().shape));

  const Model model = load_as_type(options, network, runtime,
                                   [&](Quantizer& quantiser) { quantiser.observe({input}); });
  const Tensor scores = model.run({input}).front();
  if (labels.empty()) return;
  const auto predictions = io::top_predictions(scores, kTopCount);
  for (const auto& best : std::span(predictions).first(pictures)) {
    fmt::print("---------- Top {} predictions ----------\n\n", kTopCount);
    for (const auto& [index, score] : best)
      fmt::print("{:.4f} - [id = {}], {}\n", score, index, labels[index]);
  }
}

std::vector<io::Sample> chosen_samples(const GraphOptions& options) {
  std::error_code absent;
  const bool is_folder = fs::is_directory(options.validation_path, absent);
  auto samples =
      io::load_samples(options.validation_file, is_folder ? options.validation_path : "");
  if (!is_folder)
    for (io::Sample& sample : samples)
      sample.picture = options.validation_path + sample.picture.string();
  if (const auto range = options.validation_range) {
    std::erase_if(samples, [&](const io::Sample& sample) {
      return sample.line - 1 < range->first || sample.line - 1 > range->last;
    });
    if (samples.empty())
      fail("{} has no picture in lines {} to {}", options.validation_file, range->first,
           range->last);
  }
  return samples;
}

void print_accuracy(std::size_t top, std::size_t positive, std::size_t total) {
  fmt::print("----------Top {} accuracy ----------\n\n", top);
  fmt::print("Positive samples : {}\nNegative samples : {}\nAccuracy : {:.6g}\n", positive,
             total - positive, static_cast<double>(positive) / static_cast<double>(total));
}

void validate(const GraphOptions& options, const networks::BuiltIn& built_in,
              const Network& network, const Runtime& runtime) {
  const auto samples = chosen_samples(options);
  const Model model = load_as_type(options, network, runtime, [&](Quantizer& quantiser) {
    const std::vector<fs::path> pictures = io::pictures_of(samples);
    io::calibrate(quantiser, network,
                  std::span(pictures).first(std::min(pictures.size(), kCalibrationPictures)),
                  built_in.preprocessing);
  });
  const io::Accuracy accuracy = [&] {
    ProgressBar bar(samples.size());
    return io::measure_accuracy(model, samples, built_in.preprocessing,
                                [&](std::size_t done) { bar.update(done); });
  }();
  if (!accuracy.unreadable.empty())
    log_warning(fmt::format("the accuracy leaves out {}",
                            counted(accuracy.unreadable.size(), "unreadable picture")));
  print_accuracy(1, accuracy.top1, accuracy.scored);
  print_accuracy(kTopCount, accuracy.top5, accuracy.scored);
}

void run(const GraphOptions& options) {
  const Runtime runtime(options.config());
  const networks::BuiltIn& built_in = *networks::find_built_in(options.network);
  Shape shape = built_in.input;
  shape[0] = options.batches;
  std::optional<fs::path> data;
  if (!options.data.empty()) data = options.data;
  const Network network = built_in.build(data, {{networks::BuiltIn::kInput, shape}});
  (options.validation_file.empty() ? classify : validate)(options, built_in, network, runtime);
  fmt::print("\nTest passed\n");
}

}  // namespace

int run_graph_program(const GraphProgram& program, int argc, const char* const* argv) {
  GraphOptions options;
  const std::string description = fmt::format(
      "Runs {} with the flags of the Arm Compute Library's example", program.networks.front());
  const int status = run_program(program.name, description, argc, argv, [&](Command& command) {
    options.declare(command, program);
    command.action([&] {
      options.settle();
      run(options);
    });
  });
  if (status != 0) fmt::print("\nTest FAILED\n");
  return status;
}

}  // namespace tandem::app
