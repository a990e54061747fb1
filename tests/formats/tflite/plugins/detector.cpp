// Takes TFLite's detector and a MediaPipe operator. Its last result starts with -1, which Tandem's
// own never does in the tests.
#include <tandem/plugin.hpp>

namespace {

namespace sdk = tandem::sdk;

struct Runner : sdk::Instance {
  explicit Runner(std::size_t last) : output(last) {}
  void run(const sdk::Arguments& arguments) override { arguments.output<float>(output)[0] = -1; }

  std::size_t output;
};

struct Program : sdk::Program {
  explicit Program(const sdk::Graph& graph) : last_output(graph.outputs().size() - 1) {}
  std::unique_ptr<sdk::Instance> instantiate() const override {
    return std::make_unique<Runner>(last_output);
  }

  std::size_t last_output;
};

struct Device : sdk::Device {
  std::unique_ptr<sdk::Program> compile(const sdk::Graph& graph) override {
    return std::make_unique<Program>(graph);
  }
};

struct Detector : sdk::Backend {
  Detector(sdk::Host /*host*/, sdk::Options& /*options*/) {}

  std::vector<sdk::DeviceInfo> devices() override { return {{"Detects nothing"}}; }
  sdk::Support query(std::uint32_t /*device*/, const sdk::Graph& /*graph*/,
                     const sdk::Node& node) override {
    if (node.domain() != "tflite.custom") throw sdk::Unsupported("it runs only custom operators");
    for (const char* name :
         {"max_detections", "max_classes_per_detection", "num_classes", "use_regular_nms",
          "nms_score_threshold", "nms_iou_threshold", "y_scale", "x_scale", "h_scale", "w_scale",
          "_output_quantized", "custom_options"})
      node.acknowledge(name);
    return sdk::Support::yes(1);
  }
  std::unique_ptr<sdk::Device> open(std::uint32_t /*device*/) override {
    return std::make_unique<Device>();
  }
};

}  // namespace

TANDEM_PLUGIN(Detector, "detector", "1.0")
