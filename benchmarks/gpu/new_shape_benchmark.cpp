// What a new shape adds to a run of a text encoder, such as MiniLM, whose inputs are all tokens.
// docs/benchmarks-gpu.md has the method. It exits with 1 if an output is wrong.

#include <algorithm>
#include <chrono>
#include <cmath>
#include <iomanip>
#include <iostream>
#include <numeric>
#include <random>
#include <tandem/runtime.hpp>

namespace {

using namespace tandem;
using Tensors = std::vector<Tensor>;

constexpr int kShortest = 4;
constexpr int kLongest = 83;
constexpr int kRounds = 3;

Model load(const char* file, const std::string& device, Precision precision) {
  Config config;
  config.devices = {device};
  config.precision = precision;
  return Runtime(config).load(std::filesystem::path(file));
}

/// Ones suit a mask and a token's type as well as the tokens.
Tensors sentence(const Model& model, int length) {
  Tensors inputs;
  for (const TensorInfo& input : model.inputs()) {
    Tensor ones(DataType::kInt64, {1, length});
    std::ranges::fill(ones.values<std::int64_t>(), 1);
    inputs.push_back(ones.converted(input.type));
  }
  return inputs;
}

double timed_ms(const Model& model, const Tensors& inputs, Tensors& outputs) {
  const auto start = std::chrono::steady_clock::now();
  model.run(inputs, outputs);
  const auto end = std::chrono::steady_clock::now();
  return std::chrono::duration<double, std::milli>(end - start).count();
}

double relative_error(const Tensor& actual, const Tensor& expected) {
  double differences = 0;
  double squares = 0;
  for (std::size_t i = 0; const double right : expected.values<float>()) {
    differences += std::pow(actual.values<float>()[i++] - right, 2);
    squares += right * right;
  }
  return std::sqrt(differences / squares);
}

double median(std::vector<double> times) {
  std::ranges::sort(times);
  return times[times.size() / 2];
}

struct Sentence {
  Tensors inputs, expected;
};

std::vector<Sentence> shuffled_sentences(const char* file) {
  const Model oracle = load(file, "cpu", Precision::kFloat32);
  std::vector<Sentence> sentences;
  for (int length = kShortest; length <= kLongest; ++length) {
    const Tensors inputs = sentence(oracle, length);
    sentences.push_back({inputs, oracle.run(inputs)});
  }
  std::ranges::shuffle(sentences, std::mt19937(kLongest));
  return sentences;
}

/// Prints a row of the table. Each round loads the model again, so that every shape is new to it.
bool measure(const char* file, const std::vector<Sentence>& sentences, const std::string& device,
             Precision precision) {
  const bool is_half = precision == Precision::kFloat16;
  double worst = 0;
  std::vector<double> repeated;
  std::vector<std::vector<double>> added_by_round(sentences.size());
  for (int round = 0; round < kRounds; ++round) {
    const Model model = load(file, device, precision);
    model.run(sentence(model, kShortest - 1));
    for (std::size_t i = 0; const auto& [inputs, expected] : sentences) {
      Tensors outputs;
      for (const Tensor& like : expected) outputs.emplace_back(like.type(), like.shape());
      const double first = timed_ms(model, inputs, outputs);
      const double error = relative_error(outputs[0], expected[0]);
      if (std::isnan(error) || error > worst) worst = error;
      timed_ms(model, inputs, outputs);  // The second run may still prepare something.
      repeated.push_back(timed_ms(model, inputs, outputs));
      added_by_round[i++].push_back(first - repeated.back());
    }
  }
  std::vector<double> added(sentences.size());
  std::ranges::transform(added_by_round, added.begin(), median);
  std::cout << "| `" << device << "` | " << (is_half ? "float16" : "float32") << " | " << std::fixed
            << std::setprecision(3) << median(repeated) << " | " << median(added) << " | "
            << std::reduce(added.begin(), added.end()) / static_cast<double>(added.size()) << " | "
            << std::ranges::max(added) << " | " << std::scientific << std::setprecision(0) << worst
            << " |\n"
            << std::flush;
  return worst < (is_half ? 1e-2 : 1e-4);
}

}  // namespace

int main(int count, char** arguments) try {
  if (count < 3) {
    std::cerr << "usage: new_shape_benchmark MODEL.onnx DEVICE...\n";
    return 2;
  }
  const std::vector<Sentence> sentences = shuffled_sentences(arguments[1]);
  std::cout
      << "| Plugin | Precision | A repeated shape | A new shape adds | Mean | At most | Error |\n"
         "|---|---|---|---|---|---|---|\n";
  bool is_right = true;
  for (const char* device : std::span(arguments, count).subspan(2)) {
    for (const Precision precision : {Precision::kFloat32, Precision::kFloat16})
      is_right &= measure(arguments[1], sentences, device, precision);
  }
  return is_right ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
