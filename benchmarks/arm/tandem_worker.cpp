#include <tandem/tandem.h>

#include "worker.hpp"

namespace {

void check(TandemError* error) {
  if (error != nullptr) require(false, tandem_error_text(error));
}

}  // namespace

int main(int argc, char** argv) {
  const char* const precision = argc > 1 && std::string(argv[1]) == "f16" ? "f16" : "f32";
  const char* const options[] = {"devices", "cpu", "threads", "1", "precision", precision, nullptr};
  TandemRuntime* runtime = nullptr;
  check(tandem_runtime_create(options, &runtime));
  for_each_layer(argc, argv, "any", [&](const Layer& layer) {
    TandemModel* model = nullptr;
    check(tandem_model_load(runtime, (layer.stem + ".onnx").c_str(), nullptr, &model));
    const std::vector<char> image = layer.read(".input");
    TandemArray input = *tandem_model_input(model, 0);
    input.data = image.data();
    input.size = image.size();
    TandemResults* results = nullptr;
    layer.count([&] { check(tandem_model_run(model, &input, 1, &results)); });
    layer.write_output(tandem_result(results, 0)->data, tandem_result(results, 0)->size);
    tandem_results_free(results);
    tandem_model_free(model);
  });
  tandem_runtime_free(runtime);
}
