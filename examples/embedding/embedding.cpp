// Runs a model that has one float input and one float output on the application's own buffers.
#include <algorithm>
#include <cstdio>
#include <functional>
#include <numeric>
#include <span>
#include <tandem/tandem.hpp>
#include <vector>

namespace {

std::vector<float> buffer_for(const tandem::TensorInfo& info) {
  return std::vector<float>(
      std::accumulate(info.shape.begin(), info.shape.end(), std::size_t{1}, std::multiplies()));
}

void run(const char* model_file, const char* config_file) {
  const tandem::Runtime runtime(config_file ? tandem::Config::load(config_file) : tandem::Config());
  const tandem::Model model = runtime.load(model_file);
  for (const tandem::Plan::Layer& layer : model.plan().layers) {
    std::printf("%s runs on %s\n", layer.name.c_str(), layer.device.c_str());
  }

  const tandem::TensorInfo& in = model.inputs().at(0);
  const tandem::TensorInfo& out = model.outputs().at(0);
  std::vector<float> samples = buffer_for(in);
  std::vector<float> scores = buffer_for(out);
  const tandem::Tensor input(in.type, in.shape, std::as_writable_bytes(std::span(samples)));
  tandem::Tensor output(out.type, out.shape, std::as_writable_bytes(std::span(scores)));

  std::iota(samples.begin(), samples.end(), 0.0F);
  model.run(std::span(&input, 1), std::span(&output, 1));

  std::printf("first scores:");
  for (const float score : std::span(scores).first(std::min<std::size_t>(scores.size(), 8))) {
    std::printf(" %g", score);
  }
  std::printf("\n");
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2 && argc != 3) {
    std::fprintf(stderr, "usage: embedding MODEL.onnx [CONFIG.toml]\n");
    return 2;
  }
  try {
    run(argv[1], argc == 3 ? argv[2] : nullptr);
  } catch (const tandem::Error& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
