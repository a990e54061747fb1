#include "formats/tflite/build.hpp"

#include "base/elements.hpp"
#include "base/fail.hpp"
#include "formats/tflite/layer.hpp"
#include "passes/passes.hpp"

namespace tandem::tflite {
namespace {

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

const Lowering* find_lowering(const Operator& op) {
  if (op.is_custom) return find_mediapipe_lowering(op);
  const auto found = lowerings().find(op.name);
  return found == lowerings().end() ? nullptr : &found->second;
}

/// Operators have no names. The converter names a result after all that it fused: "a;b;c".
std::string layer_name(const Model& model, const Operator& op, UniqueNames& names) {
  const std::string& name = model.tensors[op.outputs[0]].name;
  return names.claim(name.substr(0, name.find(';', 1)));
}

class Importer {
 public:
  Importer(const Model& model, const std::set<std::string>& kept)
      : model_(model), kept_(kept), draft_(model) {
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
    if (given.value) value = graph::add_content(draft_.graph, record.name, given);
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
    const Lowering* lowering = find_lowering(op);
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
  const std::set<std::string>& kept_;
  Draft draft_;
  std::map<TensorId, ValueId> results_;  ///< The model's outputs, in the file's layout.
};

}  // namespace

bool has_lowering(const Operator& op) { return find_lowering(op) != nullptr; }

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

bool reads_only_a_shape(const Operator& op) { return op.name == "SHAPE" || op.name == "RANK"; }

bool is_list_of_integers(const TensorRecord& record) {
  return (record.type == DataType::kInt32 || record.type == DataType::kInt64) &&
         record.signature.size() <= 1;
}

std::vector<std::string> layer_names(const Model& model) {
  UniqueNames taken;
  std::vector<std::string> names;
  names.reserve(model.operators.size());
  for (const Operator& op : model.operators) names.push_back(layer_name(model, op, taken));
  return names;
}

std::set<std::string> replaceable_layers(const Model& model) {
  const std::vector<std::string> names = layer_names(model);
  std::set<std::string> layers;
  for (std::size_t i = 0; i < names.size(); ++i)
    if (model.operators[i].is_custom && has_lowering(model.operators[i])) layers.insert(names[i]);
  return layers;
}

graph::Graph build_graph(const Model& model, const std::vector<graph::GivenInput>& given,
                         const std::set<std::string>& kept) {
  return Importer(model, kept).run(given);
}

}  // namespace tandem::tflite
