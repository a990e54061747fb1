// A plugin with two faults for `tandem verify` to find. Its Abs is wrong by itself. Its Neg is
// wrong only straight after a Relu in the same program, as a bad fusion would be.
#include <algorithm>
#include <map>
#include <tandem/plugin.hpp>

namespace {

namespace sdk = tandem::sdk;

struct Step {
  float (*function)(float);
  std::uint32_t input;
  std::uint32_t output;
  std::size_t count;
};

struct Recipe {
  std::vector<std::uint32_t> inputs;
  std::vector<std::uint32_t> outputs;
  std::vector<Step> steps;
};

class Instance final : public sdk::Instance {
 public:
  explicit Instance(const Recipe& recipe) : recipe_(recipe) {}

  void run(const sdk::Arguments& arguments) override {
    std::map<std::uint32_t, const float*> addresses;
    std::map<std::uint32_t, std::vector<float>> results;
    for (std::size_t i = 0; i < recipe_.inputs.size(); ++i)
      addresses[recipe_.inputs[i]] = arguments.input<float>(i);
    for (const Step& step : recipe_.steps) {
      std::vector<float>& result = results[step.output];
      for (const float value : std::span(addresses[step.input], step.count))
        result.push_back(step.function(value));
      addresses[step.output] = result.data();
    }
    for (std::size_t i = 0; i < recipe_.outputs.size(); ++i)
      std::ranges::copy(results[recipe_.outputs[i]], arguments.output<float>(i));
  }

 private:
  const Recipe& recipe_;
};

class Program final : public sdk::Program {
 public:
  explicit Program(const sdk::Graph& graph)
      : recipe_{{graph.inputs().begin(), graph.inputs().end()},
                {graph.outputs().begin(), graph.outputs().end()}} {
    for (std::uint32_t index = 0; index < graph.node_count(); ++index) {
      const sdk::Node node = graph.node(index);
      Step step{[](float x) { return x; }, node.input(0).index(), node.output().index(),
                node.output().bytes() / sizeof(float)};
      const bool fused = index > 0 && graph.node(index - 1).op() == "Relu" &&
                         graph.node(index - 1).output().index() == step.input;
      if (node.op() == "Relu") step.function = [](float x) { return std::max(x, 0.0f); };
      if (node.op() == "Neg" && !fused) step.function = [](float x) { return -x; };
      recipe_.steps.push_back(step);
    }
  }

  std::unique_ptr<sdk::Instance> instantiate() const override {
    return std::make_unique<Instance>(recipe_);
  }

 private:
  Recipe recipe_;
};

class Device final : public sdk::Device {
 public:
  std::unique_ptr<sdk::Program> compile(const sdk::Graph& graph) override {
    return std::make_unique<Program>(graph);
  }
};

class Backend final : public sdk::Backend {
 public:
  Backend(sdk::Host /*host*/, sdk::Options& /*options*/) {}

  std::vector<sdk::DeviceInfo> devices() override { return {{.description = "Wrong on purpose"}}; }

  sdk::Support query(std::uint32_t /*device*/, const sdk::Graph& /*graph*/,
                     const sdk::Node& node) override {
    const bool known = node.op() == "Relu" || node.op() == "Neg" || node.op() == "Abs";
    return known ? sdk::Support::yes(1) : sdk::Support::no("it has only Relu, Neg and Abs");
  }

  std::unique_ptr<sdk::Device> open(std::uint32_t /*device*/) override {
    return std::make_unique<Device>();
  }
};

}  // namespace

TANDEM_PLUGIN(Backend, "wrong", "1.0")
