// Quantises an ONNX file's weights by blocks. It edits the file's own nodes and builds no graph, so
// open dimensions, control flow and unknown operators stay as they are.
#include <algorithm>
#include <bit>
#include <cmath>
#include <tandem/quantize.hpp>

#include "base/cancellation.hpp"
#include "base/elements.hpp"
#include "base/fail.hpp"
#include "formats/layer_writer.hpp"
#include "formats/onnx/import.hpp"
#include "formats/onnx/subgraphs.hpp"

namespace tandem::onnx {
namespace {

constexpr std::int64_t kWrittenBlock = 32;
/// A smaller table is no vocabulary, but positions or the like, which 4 bits would spoil.
constexpr std::int64_t kLeastVocabulary = 4096;
constexpr const char* kRuntimeDomain = "com.microsoft";

/// Constant floats, seen as the rows that are cut into blocks.
struct FloatRows {
  std::int64_t count() const { return source.shape()[is_transposed ? 1 : 0]; }
  std::int64_t width() const { return source.shape()[is_transposed ? 0 : 1]; }
  std::int64_t blocks() const { return (width() + kWrittenBlock - 1) / kWrittenBlock; }
  FloatRows transposed() const { return {name, source, !is_transposed}; }

  /// Calls visit(number of the block, its weights). A short block is filled with zeros.
  template <class Visit>
  void for_each_block(const Visit& visit) const {
    throw_if_cancelled();
    const Tensor content = source.converted(DataType::kFloat32).read();
    const float* real = content.values<float>().data();
    const std::int64_t rows = count();
    const std::int64_t length = width();
    const std::int64_t in_row = blocks();
    for (std::int64_t i = 0; i < rows * in_row; ++i) {
      // In the order of memory.
      const std::int64_t row = is_transposed ? i % rows : i / in_row;
      const std::int64_t first = (is_transposed ? i / rows : i % in_row) * kWrittenBlock;
      std::array<float, kWrittenBlock> block{};
      for (std::int64_t k = first; k < std::min(length, first + kWrittenBlock); ++k)
        block[k - first] = real[is_transposed ? k * rows + row : row * length + k];
      visit(row * in_row + first / kWrittenBlock, block);
    }
  }

  std::string name;
  graph::Constant source;
  bool is_transposed = false;
};

/// The weight of the largest magnitude becomes the lowest integer, so that all of them are used.
/// The scale is rounded up to 8 binary digits, which a device can keep in 16 bits without loss.
graph::Constant block_scales(const FloatRows& rows, int bits) {
  const auto read = [=](std::span<std::byte> destination) {
    auto* scales = reinterpret_cast<float*>(destination.data());
    rows.for_each_block([&](std::int64_t i, const auto& block) {
      float peak = 0;
      for (const float weight : block) {
        if (!std::isfinite(weight)) fail("the weights '{}' hold {}", rows.name, weight);
        if (std::abs(weight) > std::abs(peak)) peak = weight;
      }
      const auto exact = std::bit_cast<std::uint32_t>(-peak / static_cast<float>(1 << (bits - 1)));
      scales[i] = std::bit_cast<float>((exact + 0xffff) & 0xffff0000);
    });
  };
  return graph::Constant(DataType::kFloat32, {rows.count(), rows.blocks()}, read)
      .converted(rows.source.type());
}

graph::Constant block_numbers(const FloatRows& rows, const graph::Constant& scales, int bits) {
  const std::int64_t block_bytes = kWrittenBlock * bits / 8;
  const auto read = [=](std::span<std::byte> bytes) {
    const Tensor table = scales.converted(DataType::kFloat32).read();
    const std::span<const float> steps = table.values<float>();
    const auto zero = static_cast<float>(1 << (bits - 1));
    std::ranges::fill(bytes, std::byte{});
    rows.for_each_block([&](std::int64_t i, const auto& block) {
      for (std::int64_t k = 0; k < kWrittenBlock; ++k) {
        const float place = steps[i] == 0 ? zero : block[k] / steps[i] + zero + 0.5F;
        const auto number = static_cast<int>(std::clamp(place, 0.F, 2 * zero - 1));
        bytes[i * block_bytes + k * bits / 8] |= static_cast<std::byte>(number << k * bits % 8);
      }
    });
  };
  return {DataType::kUint8, {rows.count(), rows.blocks(), block_bytes}, read};
}

template <class T>
T attribute_or(const Node& node, std::string_view name, T otherwise) {
  const auto found = node.attributes.find(name);
  if (found == node.attributes.end()) return otherwise;
  const auto* plain = std::get_if<graph::Attribute>(&found->second);
  if (plain == nullptr || !std::holds_alternative<T>(*plain))
    fail("layer '{}': its attribute '{}' has the wrong type", node.name, name);
  return std::get<T>(*plain);
}

class WeightQuantiser {
 public:
  WeightQuantiser(Model& model, int bits) : model_(model), bits_(bits) {}

  void run() && {
    claim_names(model_);
    inline_functions(model_);
    if (!model_.functions.empty()) {
      layers_ = {};
      claim_names(model_);
    }
    rewrite(model_, {});
    if (added_.empty())
      fail("it has no MatMul, Gemm or Gather with a large matrix of float weights");
    model_.initializers.insert(model_.initializers.end(), added_.begin(), added_.end());
    model_.opsets.emplace(kRuntimeDomain, 1);
  }

 private:
  using Matrices = std::map<std::string, FloatRows>;

  struct StoredNames {
    std::string numbers;
    std::string scales;
  };

  void claim_names(Model& graph) {
    for (const ValueInfo& input : graph.inputs) values_.claim(input.name);
    for (const Initializer& weight : graph.initializers) values_.claim(weight.name);
    for (Node& node : graph.nodes) {
      node.name = layers_.claim(node.name.empty() ? node.op : node.name);
      for (const std::string& output : node.outputs) values_.claim(output);
      edit_subgraphs(node, [&](Model& inner) { claim_names(inner); });
    }
  }

  static void note_matrix(Matrices& known, const std::string& name, const graph::Constant* weight) {
    known.erase(name);
    if (weight != nullptr && weight->shape().size() == 2 && element_count(weight->shape()) != 0 &&
        (weight->type() == DataType::kFloat32 || weight->type() == DataType::kFloat16))
      known.emplace(name, FloatRows{name, *weight});
  }

  static bool only_passes_on(const Node& node) {
    return node.domain.empty() && node.outputs.size() == 1 &&
           (node.op == "Constant" || node.op == "Identity" || node.op == "Transpose");
  }

  static void note_result(Matrices& known, const Node& node) {
    if (!only_passes_on(node)) return;
    if (const auto value = node.attributes.find("value"); value != node.attributes.end())
      return note_matrix(known, node.outputs[0], std::get_if<graph::Constant>(&value->second));
    if (node.inputs.size() != 1 || !known.contains(node.inputs[0])) return;
    const FloatRows& input = known.at(node.inputs[0]);
    const graph::Ints swap{1, 0};
    const bool swaps = node.op == "Transpose" && attribute_or(node, "perm", swap) == swap;
    known.emplace(node.outputs[0], swaps ? input.transposed() : input);
  }

  void rewrite(Model& graph, Matrices known) {
    for (const ValueInfo& input : graph.inputs) known.erase(input.name);
    for (const auto& [name, content] : graph.initializers)
      note_matrix(known, name, std::get_if<graph::Constant>(&content));
    for (Node& node : std::exchange(graph.nodes, {})) {
      edit_subgraphs(node, [&](Model& inner) { rewrite(inner, known); });
      note_result(known, node);
      const bool may_change =
          node.domain.empty() && node.inputs.size() >= 2 && node.outputs.size() == 1;
      if (!may_change ||
          (!replace_product(graph, node, known) && !replace_gather(graph, node, known)))
        graph.nodes.push_back(std::move(node));
    }
    drop_unread(graph);
  }

  /// Layers that share weights share the result. It lies in the main graph, which all others see.
  const StoredNames& stored(const FloatRows& rows) {
    const auto [entry, is_new] = stored_.try_emplace({rows.source.id(), rows.is_transposed});
    if (is_new) {
      entry->second = {values_.claim(rows.name + "_blocks"), values_.claim(rows.name + "_scales")};
      const graph::Constant scales = block_scales(rows, bits_);
      added_.push_back({entry->second.numbers, block_numbers(rows, scales, bits_)});
      added_.push_back({entry->second.scales, scales});
    }
    return entry->second;
  }

  Node block_node(const Node& original, const char* op, std::vector<std::string> inputs,
                  graph::Attributes attributes) const {
    attributes.insert({{"bits", std::int64_t{bits_}}, {"block_size", kWrittenBlock}});
    return {.name = original.name,
            .op = op,
            .inputs = std::move(inputs),
            .outputs = original.outputs,
            .attributes = {attributes.begin(), attributes.end()},
            .domain = kRuntimeDomain};
  }

  bool replace_product(Model& graph, const Node& node, const Matrices& known) {
    if ((node.op != "MatMul" && node.op != "Gemm") || !known.contains(node.inputs[1]) ||
        attribute_or<std::int64_t>(node, "transA", 0) != 0 ||
        attribute_or(node, "alpha", 1.F) != 1 || attribute_or(node, "beta", 1.F) != 1)
      return false;
    const FloatRows& given = known.at(node.inputs[1]);
    const FloatRows rows =
        attribute_or<std::int64_t>(node, "transB", 0) != 0 ? given : given.transposed();
    if (rows.width() < kWrittenBlock) return false;
    const auto& [numbers, scales] = stored(rows);
    graph.nodes.push_back(block_node(
        node, "MatMulNBits", {node.inputs[0], numbers, scales},
        {{"K", rows.width()}, {"N", rows.count()}, {"accuracy_level", std::int64_t{4}}}));
    if (node.inputs.size() < 3 || node.inputs[2].empty()) return true;
    const std::string product = values_.claim(node.name + "/product");
    graph.nodes.back().outputs = {product};
    graph.nodes.push_back(
        {layers_.claim(node.name + "/Add"), "Add", {product, node.inputs[2]}, node.outputs});
    return true;
  }

  bool replace_gather(Model& graph, const Node& node, const Matrices& known) {
    if (node.op != "Gather" || !known.contains(node.inputs[0]) ||
        attribute_or<std::int64_t>(node, "axis", 0) != 0)
      return false;
    const FloatRows& rows = known.at(node.inputs[0]);
    if (rows.count() < kLeastVocabulary || rows.width() % kWrittenBlock != 0) return false;
    const auto& [numbers, scales] = stored(rows);
    const std::string shape = values_.claim(node.name + "/shape");
    const std::string table = values_.claim(node.name + "/table");
    added_.push_back(
        {shape, constant_of(graph::Ints{rows.count(), rows.width() * bits_ / 8}, {2})});
    graph.nodes.push_back(
        {layers_.claim(node.name + "/Reshape"), "Reshape", {numbers, shape}, {table}});
    graph.nodes.push_back(
        block_node(node, "GatherBlockQuantized", {table, node.inputs[1], scales}, {}));
    return true;
  }

  static void drop_unread(Model& graph) {
    std::map<std::string, std::size_t> readers;
    for (const ValueInfo& output : graph.outputs) ++readers[output.name];
    for (const Node& node : graph.nodes)
      for (const std::string& name : reads(node)) ++readers[name];
    for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
      if (!only_passes_on(*node) || readers[node->outputs[0]] != 0) continue;
      for (const std::string& name : node->inputs) --readers[name];
      node->op.clear();
    }
    std::erase_if(graph.nodes, [](const Node& node) { return node.op.empty(); });
    std::erase_if(graph.initializers,
                  [&](const auto& weight) { return readers[weight.name] == 0; });
    std::erase_if(graph.intermediates,
                  [&](const ValueInfo& value) { return !value.type || readers[value.name] == 0; });
  }

  Model& model_;
  int bits_;
  UniqueNames values_;
  UniqueNames layers_;
  std::map<std::pair<std::uint64_t, bool>, StoredNames> stored_;
  std::vector<Initializer> added_;
};

/// The reader keeps only what Tandem can run.
void require_writable(const Model& graph) {
  for (const auto* ports : {&graph.inputs, &graph.outputs})
    for (const ValueInfo& port : *ports)
      if (port.is_container) fail("'{}' is not a tensor", port.name);
  for (const auto& [name, content] : graph.initializers)
    if (const auto* unusable = std::get_if<Unusable>(&content))
      fail("cannot copy '{}': {}", name, unusable->reason);
  for (const Node& node : graph.nodes) {
    for (const auto& [name, attribute] : node.attributes)
      if (const auto* unusable = std::get_if<Unusable>(&attribute))
        fail("layer '{}': cannot copy its attribute '{}': {}", node.name, name, unusable->reason);
    for (const auto& [name, subgraph] : node.subgraphs) require_writable(*subgraph);
  }
}

}  // namespace
}  // namespace tandem::onnx

namespace tandem {

void quantize_weights(const std::filesystem::path& source, const std::filesystem::path& file,
                      int bits) {
  if (bits != 4 && bits != 8) fail("weights can have 4 or 8 bits, but not {}", bits);
  std::error_code absent;
  if (std::filesystem::equivalent(source, file, absent))
    fail("{}: the copy needs a name of its own", file.string());
  if (source.extension() == ".tflite")
    fail("{}: only an ONNX file's weights can be quantised; export it first", source.string());
  onnx::Model model = onnx::read_model(source);
  in_context(source.string(), [&] {
    if (!model.opsets.contains("")) fail("it does not say which ONNX opset it uses");
    onnx::WeightQuantiser(model, bits).run();
    onnx::require_writable(model);
    for (const onnx::ValueInfo& input : model.inputs)
      if (!input.type) fail("input '{}' is not a tensor of a supported type", input.name);
  });
  onnx::write_model(model, file);
}

}  // namespace tandem
