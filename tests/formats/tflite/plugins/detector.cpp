// Takes TFLite's detector, and gives a count of -1, which Tandem's own never does.
#include <tandem/plugin.hpp>

namespace {

namespace sdk = tandem::sdk;

struct Runner : sdk::Instance {
  void run(const sdk::Arguments& arguments) override { arguments.output<float>(3)[0] = -1; }
};

struct Program : sdk::Program {
  std::unique_ptr<sdk::Instance> instantiate() const override { return std::make_unique<Runner>(); }
};

struct Device : sdk::Device {
  std::unique_ptr<sdk::Program> compile(const sdk::Graph& /*graph*/) override {
    return std::make_unique<Program>();
  }
};

struct Detector : sdk::Backend {
  Detector(sdk::Host /*host*/, sdk::Options& /*options*/) {}

  std::vector<sdk::DeviceInfo> devices() override { return {{"Detects nothing"}}; }
  sdk::Support query(std::uint32_t /*device*/, const sdk::Graph& /*graph*/,
                     const sdk::Node& node) override {
    if (node.domain() != "tflite.custom" || node.op() != "TFLite_Detection_PostProcess")
      throw sdk::Unsupported("it runs only the detector");
    for (const char* name : {"max_detections", "max_classes_per_detection", "num_classes",
                             "use_regular_nms", "nms_score_threshold", "nms_iou_threshold",
                             "y_scale", "x_scale", "h_scale", "w_scale", "_output_quantized"})
      node.acknowledge(name);
    return sdk::Support::yes(1);
  }
  std::unique_ptr<sdk::Device> open(std::uint32_t /*device*/) override {
    return std::make_unique<Device>();
  }
};

}  // namespace

TANDEM_PLUGIN(Detector, "detector", "1.0")
