#include "formats/tflite/stages.hpp"

#include <algorithm>
#include <set>

#include "formats/layer_writer.hpp"
#include "formats/tflite/build.hpp"
#include "formats/tflite/rewrites.hpp"
#include "formats/tflite/tensor_names.hpp"

namespace tandem::tflite {
namespace {

const HostOperators& host_operators() {
  static const HostOperators table = [] {
    HostOperators all;
    add_control_operators(all);
    add_detection_operators(all);
    add_selection_operators(all);
    return all;
  }();
  return table;
}

Outline::Role role_of(const Operator& op) {
  using enum Outline::Role;
  static const std::set<std::string_view> kOfSizes{"ADD",  "CONCATENATION", "EXPAND_DIMS", "MUL",
                                                   "PACK", "RESHAPE",       "SQUEEZE",     "SUB"};
  if (is_run_by_the_host(op)) return kHost;
  if (reads_only_a_shape(op)) return kReadsShape;
  return kOfSizes.contains(op.name) ? kArithmetic : kOrdinary;
}

Outline outline_of(const Model& model, const TensorNames& tensors) {
  Outline outline{tensors.names(model.inputs), tensors.names(model.outputs)};
  for (const Operator& op : model.operators) {
    Outline::Layer layer{tensors.names(op.inputs), tensors.names(op.outputs), role_of(op)};
    for (std::size_t i = 0; i < op.inputs.size(); ++i)
      if (operand_decides_a_shape(op, i)) layer.deciding.push_back(layer.reads[i]);
    outline.layers.push_back(std::move(layer));
  }
  return outline;
}

Model excerpt(const Model& model, const TensorNames& tensors, const StagePart& part) {
  Model result{.inputs = tensors.ids(part.inputs), .outputs = tensors.ids(part.outputs)};
  TensorCopier copier(model, result);
  for (const std::size_t layer : part.layers) copier.append(model.operators[layer]);
  const auto copy_ports = [&](std::vector<TensorId>& ids, const std::vector<std::string>& names) {
    for (std::size_t i = 0; i < ids.size(); ++i) {
      ids[i] = copier.copy_of(ids[i]);
      result.tensors[ids[i]].name = names[i];
    }
  };
  copy_ports(result.inputs, part.inputs);
  copy_ports(result.outputs, part.outputs);
  return result;
}

}  // namespace

void HostSite::expect(std::size_t inputs, std::size_t outputs) const {
  if (op.inputs.size() != inputs || op.outputs.size() != outputs ||
      std::ranges::count(op.inputs, kNoTensor) != 0)
    fail("it needs {} input(s) and {} output(s)", inputs, outputs);
}

bool is_run_by_the_host(const Operator& op) { return host_operators().contains(op.name); }

bool needs_stages(const Model& model) {
  // No graph can hold these, even if nothing reads their results.
  if (std::ranges::any_of(model.operators, is_run_by_the_host)) return true;
  const TensorNames tensors(model);
  std::vector<TensorId> lists = model.inputs;
  std::erase_if(lists, [&](TensorId id) { return !is_list_of_integers(model.tensors[id]); });
  return tandem::needs_stages(outline_of(model, tensors), tensors.names(lists));
}

graph::Procedure cut_into_stages(const Model& model, const std::string& context,
                                 const graph::Offer& offer) {
  const TensorNames tensors(model);
  const std::vector<std::string> names = layer_names(model);
  const auto make_graph = [&](const StagePart& part) -> graph::Stage::Build {
    const auto own = std::make_shared<const Model>(excerpt(model, tensors, part));
    graph::Source source{.offered_layers = replaceable_layers(*own),
                         .build_keeping = [own, context](const auto& given, const auto& kept) {
                           return in_context(context,
                                             [&] { return build_graph(*own, given, kept); });
                         }};
    return [source = std::move(source), offer](const auto&, const auto& given) {
      return offer && !source.offered_layers.empty() ? offer(source, given)
                                                     : source.build_keeping(given, {});
    };
  };
  const auto cut_body = [&](const Model& body) { return cut_into_stages(body, context, offer); };
  const auto make_host_layer = [&](std::size_t index, const auto&) {
    const Operator& op = model.operators[index];
    graph::HostLayer layer = in_context(fmt::format("layer '{}' ({})", names[index], op.name), [&] {
      return host_operators().at(op.name)({model, op, cut_body});
    });
    layer.name = names[index];
    layer.op = op.name;
    return layer;
  };
  return tandem::cut_into_stages(outline_of(model, tensors), {make_graph, make_host_layer});
}

}  // namespace tandem::tflite
