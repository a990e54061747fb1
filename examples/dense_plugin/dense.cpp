// A plugin with one kernel, for dense layers. The common library fuses them and plans their memory.
#include <algorithm>
#include <array>
#include <tandem/common/arena.hpp>
#include <tandem/common/layer_graph.hpp>
#include <tandem/common/view.hpp>
#include <tandem/plugin.hpp>

namespace sdk = tandem::sdk;
namespace common = tandem::common;
using common::Layer;
using common::Op;
using View = common::View<>;

// output = activation(the product of the factors, if there are any, + the terms)
struct Call {
  std::vector<View> factors, terms;
  View output;
  common::Activation activation;

  void run(const std::vector<float*>& buffers) const {
    const auto at = [&](const View& view, std::int64_t row, std::int64_t column) -> float& {
      return buffers[view.place.buffer][row * view.strides[0] + column * view.strides[1]];
    };
    for (std::int64_t i = 0; i < output.dims[0]; ++i) {
      for (std::int64_t j = 0; j < output.dims[1]; ++j) {
        double sum = -0.0;
        for (std::int64_t k = 0; !factors.empty() && k < factors[0].dims[1]; ++k)
          sum += double{at(factors[0], i, k)} * at(factors[1], k, j);
        for (const View& term : terms) sum += at(term, i, j);
        at(output, i, j) = static_cast<float>(activation(sum));
      }
    }
  }
};

// Each value has a buffer, with the value's index as its number.
struct Program : sdk::Program {
  explicit Program(const sdk::Graph& graph)
      : inputs(graph.inputs().begin(), graph.inputs().end()),
        outputs(graph.outputs().begin(), graph.outputs().end()),
        constants(graph.value_count()),
        blocks(graph.value_count()) {
    common::PerValue<View> views(graph);
    for (std::uint32_t i = 0; i < graph.value_count(); ++i) {
      views[graph.value(i)] = View::dense(i, graph.value(i).dims());
      if (graph.value(i).is_constant()) constants[i] = graph.value(i).read<float>();
    }
    const auto can_compute = [](const Layer& layer) {
      return layer.op != Op::kTranspose && layer.chain.empty();
    };
    const common::LayerGraph fused(graph, can_compute);
    for (const Layer& layer : fused.layers) {
      if (layer.op == Op::kTranspose) {
        const View turned = views[layer.inputs[0]].permuted(layer.permutation);
        if (fused.is_output(layer.output)) {
          add({.terms = {turned}, .output = views[layer.output]});
        } else {
          views[layer.output] = turned;
        }
        continue;
      }
      Call call{.output = views[layer.output], .activation = layer.activation};
      layer.for_each_operand([&](const sdk::Value& operand) {
        if (layer.has(common::kProduct) && call.factors.size() < 2) {
          call.factors.push_back(views[operand]);
        } else {
          call.terms.push_back(views[operand].broadcast(call.output.dims));
        }
      });
      if (layer.transposes_left) call.factors[0] = call.factors[0].with_last_two_swapped();
      if (layer.transposes_right) call.factors[1] = call.factors[1].with_last_two_swapped();
      if (!fused.is_output(layer.output))
        blocks[layer.output.index()].size = layer.output.elements();
      add(std::move(call));
    }
    arena_floats = common::lay_out(blocks);
  }

  void add(Call call) {
    for (const View& view : call.factors) blocks[view.place.buffer].use_at(calls.size());
    for (const View& view : call.terms) blocks[view.place.buffer].use_at(calls.size());
    blocks[call.output.place.buffer].use_at(calls.size());
    calls.push_back(std::move(call));
  }

  std::unique_ptr<sdk::Instance> instantiate() const override;

  std::vector<std::uint32_t> inputs, outputs;
  std::vector<std::vector<float>> constants;
  std::vector<common::Lifetime> blocks;
  std::vector<Call> calls;
  std::size_t arena_floats = 0;
};

struct Instance : sdk::Instance {
  explicit Instance(const Program& its_program)
      : program(its_program), arena(program.arena_floats) {
    for (std::size_t i = 0; i < program.blocks.size(); ++i) {
      const std::vector<float>& constant = program.constants[i];
      buffers.push_back(constant.empty() ? arena.data() + program.blocks[i].offset
                                         : const_cast<float*>(constant.data()));
    }
  }
  void run(const sdk::Arguments& arguments) override {
    for (std::size_t i = 0; i < program.inputs.size(); ++i)
      buffers[program.inputs[i]] = const_cast<float*>(arguments.input<float>(i));
    for (std::size_t i = 0; i < program.outputs.size(); ++i)
      buffers[program.outputs[i]] = arguments.output<float>(i);
    for (const Call& call : program.calls) call.run(buffers);
  }
  const Program& program;
  std::vector<float> arena;
  std::vector<float*> buffers;
};

std::unique_ptr<sdk::Instance> Program::instantiate() const {
  return std::make_unique<Instance>(*this);
}

struct Device : sdk::Device {
  std::unique_ptr<sdk::Program> compile(const sdk::Graph& graph) override {
    return std::make_unique<Program>(graph);
  }
};

struct Dense : sdk::Backend {
  Dense(sdk::Host, sdk::Options&) {}
  std::vector<sdk::DeviceInfo> devices() override { return {{"Dense layers in plain loops"}}; }
  sdk::Support query(std::uint32_t, const sdk::Graph&, const sdk::Node& node) override {
    const Layer layer(node);
    const std::array known{Op::kGemm, Op::kMatMul, Op::kAdd, Op::kFunction, Op::kTranspose};
    if (std::ranges::count(known, layer.op) == 0) return sdk::Support::no("it runs dense layers");
    if (layer.product_scale != 1 || layer.addend_scale != 1)
      return sdk::Support::no("it scales nothing");
    if (layer.output.rank() != 2) return sdk::Support::no("it takes only matrices");
    node.require_type(TANDEM_FLOAT32, "float32");
    return sdk::Support::yes(/*cost_ns=*/node.work());
  }
  std::unique_ptr<sdk::Device> open(std::uint32_t) override { return std::make_unique<Device>(); }
};

TANDEM_PLUGIN(Dense, "dense", "1.0")
