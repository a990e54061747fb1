// com.example's Thin keeps every step-th number of a list. The option `fault` plants a mistake.
#include <tandem/plugin.hpp>

namespace {

namespace sdk = tandem::sdk;

struct Thinning {
  explicit Thinning(const sdk::Node& node) {
    if (node.domain() != "com.example" || node.op() != "Thin")
      throw sdk::Unsupported("it runs only Thin");
    step = node.integer("step");
    if (node.input(0).dim(0) < step)
      throw sdk::Failure(TANDEM_INVALID_ARGUMENT, "the list is shorter than a step");
    count = node.input(0).dim(0) / step;
  }

  std::int64_t step = 1;
  std::int64_t count = 0;
};

/// For a partition of one node.
struct Runner : sdk::Instance {
  explicit Runner(const Thinning& given) : thinning(given) {}
  void run(const sdk::Arguments& arguments) override {
    for (std::int64_t i = 0; i < thinning.count; ++i)
      arguments.output<float>(0)[i] = arguments.input<float>(0)[i * thinning.step];
  }
  Thinning thinning;
};

struct Program : sdk::Program {
  explicit Program(const sdk::Graph& graph) : thinning(graph.node(0)) {}
  std::unique_ptr<sdk::Instance> instantiate() const override {
    return std::make_unique<Runner>(thinning);
  }
  Thinning thinning;
};

struct Device : sdk::Device {
  std::unique_ptr<sdk::Program> compile(const sdk::Graph& graph) override {
    return std::make_unique<Program>(graph);
  }
};

struct Thin : sdk::Backend {
  Thin(sdk::Host /*host*/, sdk::Options& options) : fault(options.text("fault").value_or("")) {}

  std::vector<sdk::DeviceInfo> devices() override { return {{"Thins lists"}}; }
  std::vector<sdk::ResultShape> describe_results(std::uint32_t /*device*/,
                                                 const sdk::Node& node) override {
    const std::int64_t count = Thinning(node).count;
    if (fault == "count") return {};
    if (fault == "type") return {{1000, {count}}};
    return {{TANDEM_FLOAT32, {fault == "long" ? count + 1 : fault == "empty" ? 0 : count}}};
  }
  sdk::Support query(std::uint32_t /*device*/, const sdk::Graph& /*graph*/,
                     const sdk::Node& node) override {
    return sdk::Support::yes(static_cast<double>(Thinning(node).count));
  }
  std::unique_ptr<sdk::Device> open(std::uint32_t /*device*/) override {
    return std::make_unique<Device>();
  }

  std::string fault;
};

}  // namespace

TANDEM_PLUGIN(Thin, "thin", "1.0")
