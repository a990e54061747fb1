// The reference plugin: the oracle that other plugins are checked against, and the constant folder.
#include <memory>
#include <string>
#include <tandem/plugin.hpp>

#include "kernel.hpp"

namespace tandem::reference {
namespace {

Kernel make_kernel(const sdk::Node& node) {
  static const KernelTable any_type = [] {
    KernelTable table = movement_kernels();
    table.merge(block_kernels());
    table.merge(number_kernels());
    table.merge(quantised_kernels());
    table["RoiAlign"] = roi_align;
    return table;
  }();
  static const KernelTable float_only = [] {
    KernelTable table = elementwise_kernels();
    table.merge(matrix_kernels());
    table.merge(normalisation_kernels());
    table.merge(recurrence_kernels());
    table.merge(window_kernels());
    table["Attention"] = attention;
    return table;
  }();
  if (!node.domain().empty()) throw sdk::Unsupported("has only the core operators");
  if (sdk::element_size(node.output().type()) == 0) throw sdk::Unsupported("unknown element type");
  // Where both tables have an operator, the float32 kernel is several times as fast.
  const bool has_float_kernel =
      float_only.contains(node.op()) && node.output().type() == TANDEM_FLOAT32;
  if (any_type.contains(node.op()) && !has_float_kernel) return any_type.at(node.op())(node);
  if (!float_only.contains(node.op())) throw sdk::Unsupported("has no " + std::string(node.op()));
  node.require_type(TANDEM_FLOAT32, "float32");
  return float_only.at(node.op())(node);
}

using Bytes = std::unique_ptr<std::byte[]>;

struct Result {
  std::uint32_t value;
  std::size_t bytes;
};

struct Call {
  Kernel kernel;
  std::vector<std::uint32_t> inputs;
  std::vector<Result> outputs;
};

using SharedSteps = std::shared_ptr<const std::vector<Call>>;

SharedSteps make_steps(const sdk::Graph& graph) {
  std::vector<Call> steps;
  for (std::uint32_t index = 0; index < graph.node_count(); ++index) {
    const sdk::Node node = graph.node(index);
    Call step{make_kernel(node), {}, {}};
    for (std::size_t i = 0; i < node.output_count(); ++i)
      step.outputs.push_back({node.output(i).index(), node.output(i).bytes()});
    for (std::size_t i = 0; node.has_input(i); ++i) step.inputs.push_back(node.input(i).index());
    steps.push_back(std::move(step));
  }
  return std::make_shared<const std::vector<Call>>(std::move(steps));
}

class Program final : public sdk::Program {
 public:
  Program(sdk::Host host, const sdk::Graph& graph)
      : host_(host),
        inputs_(graph.inputs().begin(), graph.inputs().end()),
        outputs_(graph.outputs().begin(), graph.outputs().end()),
        constants_(graph.value_count()),
        last_reader_(graph.value_count()),
        first_steps_(make_steps(graph)) {
    for (std::size_t index = 0; index < first_steps_->size(); ++index) {
      for (const std::uint32_t input : (*first_steps_)[index].inputs) {
        last_reader_[input] = index;
        const sdk::Value value = graph.value(input);
        if (!value.is_constant() || constants_[input]) continue;
        constants_[input] = std::make_unique_for_overwrite<std::byte[]>(value.bytes());
        value.read_into(constants_[input].get());
      }
    }
  }

  std::unique_ptr<sdk::Instance> instantiate() const override;

  void run(const std::vector<Call>& steps, const sdk::Arguments& arguments) const {
    std::vector<std::byte*> addresses(constants_.size());
    for (std::size_t i = 0; i < constants_.size(); ++i) addresses[i] = constants_[i].get();
    for (std::size_t i = 0; i < inputs_.size(); ++i) {
      addresses[inputs_[i]] = const_cast<std::byte*>(arguments.input<std::byte>(i));
    }
    for (std::size_t i = 0; i < outputs_.size(); ++i) {
      addresses[outputs_[i]] = arguments.output<std::byte>(i);
    }

    std::vector<Bytes> temporaries(constants_.size());
    for (std::size_t index = 0; index < steps.size(); ++index) {
      const Call& step = steps[index];
      for (const auto [value, bytes] : step.outputs) {
        if (addresses[value] != nullptr) continue;
        temporaries[value] = std::make_unique_for_overwrite<std::byte[]>(bytes);
        addresses[value] = temporaries[value].get();
      }
      Operands operands{host_, {}, addresses[step.outputs[0].value], {}};
      for (const Result& result : std::span(step.outputs).subspan(1))
        operands.further_outputs.push_back(addresses[result.value]);
      for (const std::uint32_t input : step.inputs) operands.inputs.push_back(addresses[input]);
      step.kernel(operands);
      for (const std::uint32_t input : step.inputs) {
        if (last_reader_[input] == index) temporaries[input].reset();
      }
    }
  }

 private:
  sdk::Host host_;
  std::vector<std::uint32_t> inputs_;
  std::vector<std::uint32_t> outputs_;
  std::vector<Bytes> constants_;          ///< By value; null for the others.
  std::vector<std::size_t> last_reader_;  ///< By value.
  SharedSteps first_steps_;
};

class Instance final : public sdk::Instance {
 public:
  Instance(const Program& program, SharedSteps steps)
      : program_(program), steps_(std::move(steps)) {}
  void run(const sdk::Arguments& arguments) override { program_.run(*steps_, arguments); }
  void reshape(const sdk::Graph& graph) override { steps_ = make_steps(graph); }

 private:
  const Program& program_;
  SharedSteps steps_;
};

std::unique_ptr<sdk::Instance> Program::instantiate() const {
  return std::make_unique<Instance>(*this, first_steps_);
}

class Device final : public sdk::Device {
 public:
  explicit Device(sdk::Host host) : host_(host) {}
  std::unique_ptr<sdk::Program> compile(const sdk::Graph& graph) override {
    return std::make_unique<Program>(host_, graph);
  }
  std::unique_ptr<sdk::Program> compile_open(const sdk::Graph& graph,
                                             const sdk::OpenShapes& /*open*/) override {
    return compile(graph);
  }

 private:
  sdk::Host host_;
};

class Backend final : public sdk::Backend {
 public:
  Backend(sdk::Host host, sdk::Options& /*options*/) : host_(host) {}

  std::vector<sdk::DeviceInfo> devices() override {
    return {{.description = "Plain loops in double precision"}};
  }

  sdk::Support query(std::uint32_t /*device*/, const sdk::Graph& /*graph*/,
                     const sdk::Node& node) override {
    make_kernel(node);
    sdk::Support support = sdk::Support::yes(node.work());  // About a nanosecond an operation.
    support.reason = "it has one method and one precision";
    return support;
  }

  std::unique_ptr<sdk::Device> open(std::uint32_t /*device*/) override {
    return std::make_unique<Device>(host_);
  }

 private:
  sdk::Host host_;
};

}  // namespace
}  // namespace tandem::reference

TANDEM_PLUGIN(tandem::reference::Backend, "reference", TANDEM_VERSION)
