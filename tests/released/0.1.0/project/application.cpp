// Prints what custom.onnx gives on a plugin's device.
#include <cstdio>
#include <tandem/npy.hpp>
#include <tandem/tandem.hpp>

int main(int argc, char** argv) {
  if (argc != 3) return 2;
  tandem::Config config;
  config.plugin_files = {argv[1]};
  config.devices = {argv[2]};
  const tandem::Model model = tandem::Runtime(config).load("custom.onnx");
  const tandem::Tensor output = model.run({tandem::load_npy("custom_input.npy")}).at(0);
  for (const float value : output.values<float>()) std::printf("%g\n", value);
}
