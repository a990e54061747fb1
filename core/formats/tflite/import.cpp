#include "formats/tflite/import.hpp"

#include <algorithm>
#include <array>
#include <set>

#include "base/fail.hpp"
#include "base/file.hpp"
#include "formats/tflite/layer.hpp"
#include "formats/tflite/variables.hpp"
#include "passes/passes.hpp"

namespace tandem::tflite {
namespace {

constexpr const char* kCustomDomain = "tflite.custom";

const Lowerings& lowerings() {
  static const Lowerings table = [] {
    Lowerings all;
    add_arithmetic_lowerings(all);
    add_formula_lowerings(all);
    add_indexing_lowerings(all);
    add_movement_lowerings(all);
    add_recurrent_lowerings(all);
    add_variable_lowerings(all);
    add_window_lowerings(all);
    return all;
  }();
  return table;
}

std::vector<const TensorRecord*> tensors_in_use(const Model& model) {
  std::vector<const TensorRecord*> records;
  const auto add = [&](const std::vector<TensorId>& ids) {
    for (const TensorId id : ids)
      if (id != kNoTensor) records.push_back(&model.tensors[id]);
  };
  add(model.inputs);
  for (const Operator& op : model.operators) {
    add(op.inputs);
    add(op.outputs);
  }
  add(model.outputs);
  return records;
}

void require_operators(const Model& model) {
  std::set<std::string> missing;
  std::set<std::string> custom;
  for (const Operator& op : model.operators) {
    if (op.is_custom) {
      if (find_mediapipe_lowering(op) == nullptr)
        custom.insert(fmt::format("{}.{} (needs a plugin)", kCustomDomain, op.name));
    } else if (!lowerings().contains(op.name)) {
      missing.insert(op.name);
    }
  }
  if (missing.empty()) return;
  missing.merge(custom);
  fail("unsupported operators: {}", join(missing));
}

/// Early converters stored signed weights for a float layer under the type uint8.
void refuse_mislabelled_weights(const Model& model) {
  for (const Operator& op : model.operators) {
    const bool has_weights = op.name.ends_with("CONV_2D") || op.name == "FULLY_CONNECTED";
    if (!has_weights || op.inputs.size() < 2 || std::min(op.inputs[0], op.inputs[1]) == kNoTensor)
      continue;
    const TensorRecord& weights = model.tensors[op.inputs[1]];
    if (model.tensors[op.inputs[0]].type == DataType::kFloat32 && weights.type == DataType::kUint8)
      fail("tensor '{}' holds uint8 weights for a float layer; convert the model again",
           weights.name);
  }
}

void require_support(const Model& model) {
  const auto records = tensors_in_use(model);
  refuse_mislabelled_weights(model);
  require_operators(model);
  for (const TensorRecord* record : records) {
    if (record->is_variable || record->is_resource)
      fail("tensor '{}' keeps state between runs in a way that is not supported", record->name);
    if (!record->obstacle.empty())
      fail("tensor '{}' {}, which is not supported", record->name, record->obstacle);
  }
  if (model.outputs.empty()) fail("it has no outputs");
  if (std::ranges::any_of(model.operators, [](const Operator& op) { return op.outputs.empty(); }))
    fail("it has an operator without outputs");
}

bool operand_decides_a_shape(const Operator& op, std::size_t operand) {
  // A bit for each operand.
  constexpr unsigned kFirst = 1;
  constexpr unsigned kSecond = 2;
  constexpr unsigned kThird = 4;
  constexpr unsigned kOthers = 14;
  static const std::map<std::string_view, unsigned> kDeciding{{"ARG_MAX", kSecond},
                                                              {"ARG_MIN", kSecond},
                                                              {"BATCH_TO_SPACE_ND", kOthers},
                                                              {"BROADCAST_ARGS", kFirst | kOthers},
                                                              {"BROADCAST_TO", kSecond},
                                                              {"CONV_3D_TRANSPOSE", kFirst},
                                                              {"CUMSUM", kSecond},
                                                              {"DILATE", kSecond},
                                                              {"EXPAND_DIMS", kSecond},
                                                              {"FILL", kFirst},
                                                              {"MEAN", kSecond},
                                                              {"MIRROR_PAD", kSecond},
                                                              {"ONE_HOT", kSecond},
                                                              {"PAD", kSecond},
                                                              {"PADV2", kSecond},
                                                              {"RANGE", kFirst | kOthers},
                                                              {"REDUCE_ALL", kSecond},
                                                              {"REDUCE_ANY", kSecond},
                                                              {"REDUCE_MAX", kSecond},
                                                              {"REDUCE_MIN", kSecond},
                                                              {"REDUCE_PROD", kSecond},
                                                              {"RESHAPE", kSecond},
                                                              {"RESIZE_BILINEAR", kSecond},
                                                              {"RESIZE_NEAREST_NEIGHBOR", kSecond},
                                                              {"REVERSE_V2", kSecond},
                                                              {"RFFT2D", kSecond},
                                                              {"SCATTER_ND", kThird},
                                                              {"SEGMENT_SUM", kSecond},
                                                              {"SLICE", kOthers},
                                                              {"SPACE_TO_BATCH_ND", kOthers},
                                                              {"SPARSE_TO_DENSE", kSecond},
                                                              {"SPLIT", kFirst},
                                                              {"SPLIT_V", kOthers},
                                                              {"STRIDED_SLICE", kOthers},
                                                              {"SUM", kSecond},
                                                              {"TILE", kSecond},
                                                              {"TOPK_V2", kSecond},
                                                              {"TRANSPOSE", kSecond},
                                                              {"TRANSPOSE_CONV", kFirst},
                                                              {"UNSORTED_SEGMENT_MAX", kThird},
                                                              {"UNSORTED_SEGMENT_MIN", kThird},
                                                              {"UNSORTED_SEGMENT_PROD", kThird},
                                                              {"UNSORTED_SEGMENT_SUM", kThird}};
  const auto found = kDeciding.find(op.name);
  return found != kDeciding.end() && operand < 4 && (found->second >> operand & 1) != 0;
}

/// Only lists of integers count. Anything else is data, and the layer that needs it is refused.
std::vector<bool> inputs_that_decide_shapes(const Model& model) {
  std::set<TensorId> deciding;
  const auto is_deciding = [&](TensorId id) { return deciding.contains(id); };
  for (auto op = model.operators.rbegin(); op != model.operators.rend(); ++op) {
    const bool passes_on =
        op->name != "SHAPE" && op->name != "RANK" && std::ranges::any_of(op->outputs, is_deciding);
    for (std::size_t i = 0; i < op->inputs.size(); ++i)
      if (passes_on || operand_decides_a_shape(*op, i)) deciding.insert(op->inputs[i]);
  }
  std::vector<bool> flags;
  for (const TensorId id : model.inputs) {
    const TensorRecord& record = model.tensors[id];
    const bool is_integer = record.type == DataType::kInt32 || record.type == DataType::kInt64;
    flags.push_back(is_deciding(id) && is_integer && record.signature.size() <= 1);
  }
  return flags;
}

/// Operators have no names. The converter names a result after all that it fused: "a;b;c".
std::string layer_name(const Model& model, const Operator& op, UniqueNames& names) {
  const std::string& name = model.tensors[op.outputs[0]].name;
  return names.claim(name.substr(0, name.find(';', 1)));
}

class Importer {
 public:
  /// The `kept` layers stay custom operators, though they have a lowering.
  explicit Importer(const Model& model, std::set<std::string> kept = {})
      : model_(model), kept_(std::move(kept)), draft_(model) {
    for (const TensorId id : model.outputs) results_[id] = graph::kNoValue;
  }

  graph::Graph run(const std::vector<graph::GivenInput>& given) && {
    for (std::size_t i = 0; i < given.size(); ++i) add_input(model_.inputs[i], given[i]);
    for (const Operator& op : model_.operators) in_context(op.name, [&] { add_layer(op); });
    for (const TensorId id : model_.outputs) {
      const TensorRecord& record = model_.tensors[id];
      const ValueId result = results_.at(id);
      draft_.graph.add_output(
          record.name, result != graph::kNoValue ? result : draft_.tensor(id).value, record.type);
    }
    lower_half_casts(draft_.graph);
    // Drops the shape arithmetic, and the weights in the file's order.
    passes::remove_dead_code(draft_.graph);
    return std::move(draft_.graph);
  }

 private:
  void add_input(TensorId id, const graph::GivenInput& given) {
    const TensorRecord& record = model_.tensors[id];
    const Dims shape = given.dims();
    ValueId value =
        draft_.graph.add_input(record.name, computed_type(record.type), shape, record.type);
    if (given.value)
      value = draft_.graph.add_constant(record.name, graph::Constant::derived(*given.value));
    draft_.tensors[id] = Placed::dense(value, shape);
  }

  bool has_recorded_shapes() const {
    for (std::size_t i = 0; i < model_.inputs.size(); ++i)
      if (draft_.graph.values[draft_.graph.inputs[i].value].dims() !=
          model_.tensors[model_.inputs[i]].shape)
        return false;
    return true;
  }

  void add_layer(const Operator& op) {
    TfliteLayer layer(draft_, op, layer_name(model_, op, draft_.names));
    const Lowering* lowering =
        op.is_custom ? find_mediapipe_lowering(op) : &lowerings().at(op.name);
    if (lowering == nullptr || kept_.contains(layer.name())) {
      add_custom_node(op, layer);
    } else {
      (*lowering)(layer);
    }
    for (const TensorId id : op.outputs)
      if (results_.contains(id)) results_[id] = layer.dense(draft_.tensor(id));
    layer.finish();
  }

  /// The plugin sees the file's shapes, and the real values of quantised tensors.
  void add_custom_node(const Operator& op, TfliteLayer& layer) {
    graph::Node node{layer.name(), op.name, {}, op.custom_attributes, kCustomDomain};
    for (std::size_t i = 0; i < layer.input_count(); ++i)
      node.inputs.push_back(layer.has_input(i) ? layer.dense(layer.input(i)) : graph::kNoValue);
    std::vector<TensorInfo> results;
    for (const TensorId id : op.outputs) {
      const TensorRecord& record = model_.tensors[id];
      if (record.signature != record.shape && !has_recorded_shapes())
        layer.refuse(
            "its results' shapes are known only for the input shapes that the file records");
      results.push_back({record.name,
                         record.scales ? DataType::kFloat32 : computed_type(record.type),
                         record.shape});
    }
    const auto values = draft_.graph.add_custom_node(std::move(node), results);
    for (std::size_t i = 0; i < values.size(); ++i)
      layer.set_output(Placed::dense(values[i], results[i].shape), i);
  }

  const Model& model_;
  std::set<std::string> kept_;
  Draft draft_;
  std::map<TensorId, ValueId> results_;  ///< The model's outputs, in the file's layout.
};

std::vector<TensorInfo> describe(const Model& model, const std::vector<TensorId>& ids) {
  std::vector<TensorInfo> infos;
  for (const TensorId id : ids) {
    const TensorRecord& record = model.tensors[id];
    infos.push_back({record.name, record.type, record.signature});
    if (!record.scales || record.constant) continue;
    infos.back().scale = std::get<std::vector<float>>(record.scales->at("scale"))[0];
    infos.back().zero_point =
        static_cast<std::int32_t>(std::get<Ints>(record.scales->at("zero"))[0]);
  }
  return infos;
}

graph::Source source_of(const std::shared_ptr<const Model>& model,
                        const std::filesystem::path& file) {
  const auto build = [model, file](const std::vector<graph::GivenInput>& given,
                                   const std::set<std::string>& kept) {
    return in_context(file.string(), [&] { return Importer(*model, kept).run(given); });
  };
  graph::Source source{describe(*model, model->inputs), describe(*model, model->outputs),
                       inputs_that_decide_shapes(*model),
                       [build](const auto& given) { return build(given, {}); }};
  source.build_keeping = build;
  UniqueNames names;
  for (const Operator& op : model->operators) {
    source.layer_names.push_back(layer_name(*model, op, names));
    if (op.is_custom && find_mediapipe_lowering(op) != nullptr)
      source.offered_layers.insert(source.layer_names.back());
  }
  return source;
}

std::vector<graph::Constant> evaluate(const Model& subgraph) {
  if (subgraph.outputs.empty()) return {};
  require_support(subgraph);
  graph::Graph graph = Importer(subgraph).run({});
  passes::fold_constants(graph);
  std::vector<graph::Constant> results;
  results.reserve(graph.outputs.size());
  for (const graph::Port& port : graph.outputs) {
    if (!graph.values[port.value].constant) fail("tensor '{}' must be a constant", port.name);
    results.push_back(*graph.values[port.value].constant);
  }
  return results;
}

}  // namespace

bool is_model(const std::filesystem::path& file) {
  constexpr std::size_t kIdentifierOffset = 4;
  std::array<char, 4> identifier{};
  const InputFile input(file);
  if (input.size() < kIdentifierOffset + identifier.size()) return false;
  input.read(kIdentifierOffset, std::as_writable_bytes(std::span(identifier)));
  return identifier == std::array{'T', 'F', 'L', '3'};
}

graph::Source open(const std::filesystem::path& file, const Cut& cut,
                   const std::string& signature) {
  const auto model = std::make_shared<Model>(read_model(file, signature));
  std::vector<VariableEnds> variables;
  in_context(file.string(), [&] {
    cut_model(*model, cut);
    variables = unfold_variables(*model, evaluate);
    require_support(*model);
  });
  graph::Source source = source_of(model, file);
  if (variables.empty()) return source;
  for (const VariableEnds& ends : variables)
    source.variables.push_back(*model->tensors[ends.first].constant);
  source.with_variables = std::make_shared<const graph::Source>(
      source_of(std::make_shared<Model>(with_variable_ports(*model, variables)), file));
  return source;
}

}  // namespace tandem::tflite
