// What is settled once for an ONNX file: its operators, its nodes' names and order, and its inputs.
#include "formats/onnx/import.hpp"

#include <algorithm>
#include <exception>
#include <set>
#include <unordered_set>

#include "base/fail.hpp"
#include "base/log.hpp"
#include "formats/onnx/control_flow.hpp"
#include "formats/onnx/custom.hpp"
#include "formats/onnx/layer.hpp"
#include "formats/onnx/stages.hpp"
#include "formats/onnx/subgraphs.hpp"

namespace tandem::onnx {
namespace {

constexpr std::int64_t kNewestOpset = 29;

void check_opset(const Model& model) {
  const std::int64_t opset = model.opsets.contains("") ? model.opsets.at("") : 0;
  if (opset < 1 && std::ranges::any_of(model.nodes, &std::string::empty, &Node::domain))
    fail("it does not say which ONNX opset it uses");
  if (opset > kNewestOpset)
    log_warning(fmt::format("the model uses ONNX opset {}; its operators are read as in opset {}",
                            opset, kNewestOpset));
}

void require_operators(const Model& model) {
  const Declarations declarations = find_declarations(model);
  NamedSizes sizes;
  for (const ValueInfo& input : model.inputs)
    sizes.learn(input, Dims(input.shape ? input.shape->size() : 0, 1));
  const auto is_declared = [&](const std::string& name) {
    return name.empty() || model.result_rule || declared_result(declarations, sizes, name);
  };
  std::set<std::string> missing;
  std::map<std::string, bool> custom;  // Whether the results of every such layer are declared.
  for_each_node(model, [&](const Node& node) {
    if (!node.references.empty())
      fail("layer '{}' takes an attribute from a call, but is in no function", node.name);
    if (find_operator(node) != nullptr || find_host_operator(node) != nullptr) return;
    if (node.domain.empty()) {
      missing.insert(node.op);
    } else {
      custom.emplace(node.domain + "." + node.op, true).first->second &=
          std::ranges::all_of(node.outputs, is_declared);
    }
  });
  if (missing.empty() && std::ranges::all_of(custom, &decltype(custom)::value_type::second)) return;
  for (const auto& [op, has_shapes] : custom) {
    missing.insert(op + (has_shapes
                             ? " (needs a plugin)"
                             : " (needs a plugin that gives its outputs' types and shapes)"));
  }
  fail("unsupported operators: {}", join(missing));
}

/// Names that the file gives come first, so that a made-up one never displaces them.
void name_nodes(std::vector<Node>& nodes, UniqueNames& names, const std::string& prefix) {
  std::vector<std::size_t> later;
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    if (nodes[i].name.empty() || names.contains(nodes[i].name))
      later.push_back(i);
    else
      names.claim(nodes[i].name);
  }
  for (const std::size_t i : later) {
    Node& node = nodes[i];
    node.name =
        names.claim(node.name.empty() ? fmt::format("{}{}_{}", prefix, node.op, i) : node.name);
  }
  for (Node& node : nodes)
    edit_subgraphs(node, [&](Model& inner) { name_nodes(inner.nodes, names, node.name + "/"); });
}

void name_nodes(std::vector<Node>& nodes) {
  UniqueNames names;
  name_nodes(nodes, names, "");
}

/// In the file's order, except that a node waits for its inputs: edited files are often unsorted.
void sort_nodes(Model& model, const std::set<std::string>& captures = {}) {
  std::unordered_set<std::string> defined(captures.begin(), captures.end());
  defined.insert("");
  for (const ValueInfo& input : model.inputs) defined.insert(input.name);
  for (const Initializer& weight : model.initializers) defined.insert(weight.name);
  std::vector<Node> sorted;
  std::multimap<std::string, Node*> waiting;
  for (Node& next : model.nodes) {
    edit_subgraphs(next, [](Model& inner) { sort_nodes(inner, captures_of(inner)); });
    for (std::vector<Node*> ready{&next}; !ready.empty();) {
      Node& node = *ready.back();
      ready.pop_back();
      const std::vector<std::string> needs = reads(node);
      const auto absent = std::ranges::find_if(
          needs, [&](const std::string& name) { return !defined.contains(name); });
      if (absent != needs.end()) {
        waiting.emplace(*absent, &node);
        continue;
      }
      for (const std::string& output : node.outputs) {
        defined.insert(output);
        while (const auto woken = waiting.extract(output)) ready.push_back(woken.mapped());
      }
      sorted.push_back(std::move(node));
    }
  }
  if (!waiting.empty()) {
    const auto first = std::ranges::min_element(waiting, {}, [](auto& row) { return row.second; });
    fail("layer '{}' reads '{}', which nothing before it defines", first->second->name,
         first->first);
  }
  model.nodes = std::move(sorted);
}

void simplify_control_flow(Model& model) {
  const auto controls = [](const Node& node) {
    return is_control_operator(node) || !node.subgraphs.empty();
  };
  if (std::ranges::none_of(model.nodes, controls)) return;
  sort_nodes(model);
  rewrite_as_loops(model);
  unroll_control_flow(model);
  collect_appended_parts(model);
  name_nodes(model.nodes);
}

/// Each value whose content a shape depends on, with the layer that has that shape.
std::map<std::string, const Node*> find_deciding_values(const Model& model) {
  std::map<std::string, const Node*> deciding;
  for (auto node = model.nodes.rbegin(); node != model.nodes.rend(); ++node) {
    if (!node->domain.empty() || node->op == "Shape" || node->op == "Size") continue;
    for (const std::size_t index : find_operator(node->op)->deciding_inputs)
      if (index < node->inputs.size()) deciding.emplace(node->inputs[index], &*node);
    const std::size_t read = node->op == "CastLike" ? 1 : SIZE_MAX;
    for (const std::string& output : node->outputs) {
      if (output.empty() || !deciding.contains(output)) continue;
      const std::vector<std::string> sources = reads(*node);
      for (std::size_t i = 0; i < std::min(read, sources.size()); ++i)
        deciding.emplace(sources[i], deciding.at(output));
    }
  }
  return deciding;
}

Shape declared_shape(const ValueInfo& input, const InputShapes& shapes) {
  const auto given = shapes.find(input.name);
  if (!input.shape && given == shapes.end())
    fail("input '{}' has no shape in the file; give it one with `shapes`", input.name);
  if (!input.shape) return Shape(given->second.size(), graph::kOpen);  // NOLINT(modernize-return-*)
  return NamedSizes().resolve(*input.shape).pin();
}

graph::DimensionNames dimension_names(const std::vector<ValueInfo>& ports) {
  graph::DimensionNames names;
  for (const ValueInfo& port : ports) {
    if (!port.shape) continue;
    std::vector<std::string> axes(port.shape->size());
    std::ranges::transform(*port.shape, axes.begin(), &Dimension::name);
    names.emplace(port.name, std::move(axes));
  }
  return names;
}

graph::Source describe_ports(const Model& model, const InputShapes& shapes, bool is_staged) {
  std::map<std::string, const Node*> deciding;
  if (!is_staged) deciding = find_deciding_values(model);
  graph::Source source{.input_dimensions = dimension_names(model.inputs),
                       .output_dimensions = dimension_names(model.outputs)};
  for (const ValueInfo& input : model.inputs) {
    if (!input.type) fail("input '{}' is not a tensor of a supported type", input.name);
    source.inputs.push_back({input.name, *input.type, declared_shape(input, shapes)});
    source.decides_a_shape.push_back(deciding.contains(input.name));
  }
  if (model.outputs.empty()) fail("it has no outputs");
  for (const ValueInfo& output : model.outputs) {
    if (output.is_container) fail("output '{}' is not a tensor", output.name);
    source.outputs.push_back({output.name, output.type.value_or(DataType::kFloat32),
                              output.shape ? NamedSizes().resolve(*output.shape).pin() : Shape()});
  }
  for_each_node(model, [&](const Node& node) { source.layer_names.push_back(node.name); });
  return source;
}

/// Its nodes have their names.
graph::Source source_of(Model whole, const InputShapes& shapes, const std::string& context) {
  const auto model = std::make_shared<Model>(std::move(whole));
  simplify_control_flow(*model);
  require_operators(*model);
  sort_nodes(*model);
  const bool is_staged = needs_stages(*model);
  graph::Source source = describe_ports(*model, shapes, is_staged);
  source.build = [model, context](const std::vector<graph::GivenInput>& inputs) {
    return in_context(context, [&] { return build_graph(*model, inputs); });
  };
  if (!is_staged) return source;
  if (!needs_stages(*model, true)) {
    source.chooses_a_branch = describe_ports(*model, shapes, false).decides_a_shape;
    source.build_chosen = source.build;
  }
  graph::set_stages(source, cut_into_stages(*model, context));
  return source;
}

std::vector<ValueInfo> sketch_outputs(const graph::Source& source) {
  std::vector<graph::Sketch> inputs = graph::sketch_inputs(source);
  std::vector<ValueInfo> outputs;
  for (const graph::Sketch& sketch : graph::sketch_procedure(*source.stages, inputs)) {
    // A size that seems fixed may have been pinned at a made-up one.
    outputs.push_back({source.outputs[outputs.size()].name, sketch.type,
                       std::vector<Dimension>(sketch.shape.size())});
  }
  return outputs;
}

/// The outputs as they come out of the layers, with the inputs' names for their dimensions.
std::vector<ValueInfo> infer_outputs(const graph::Source& source) {
  if (source.stages) return sketch_outputs(source);
  if (std::ranges::count(source.decides_a_shape, true) != 0) fail("an input decides a shape");
  std::vector<graph::GivenInput> wishes;
  wishes.reserve(source.inputs.size());
  for (const TensorInfo& input : source.inputs) wishes.push_back({input.shape});
  const graph::Graph graph = graph::build_open_near(source, wishes);

  // Once a layer has pinned an open size, any size after it may only seem to be fixed.
  bool is_pinned = false;
  std::map<const graph::Expression*, std::string> names;
  for (std::size_t i = 0; i < source.inputs.size(); ++i) {
    const auto named = source.input_dimensions.find(source.inputs[i].name);
    const graph::Dims sizes = graph.values[graph.inputs[i].value].dims();
    for (std::size_t axis = 0; axis < sizes.size(); ++axis) {
      if (source.inputs[i].shape[axis] != graph::kOpen) continue;
      is_pinned |= sizes[axis].is_fixed();
      if (named != source.input_dimensions.end() && sizes[axis].expression() != nullptr)
        names.emplace(sizes[axis].expression(), named->second[axis]);
    }
  }
  std::vector<ValueInfo> outputs;
  for (const graph::Port& port : graph.outputs) {
    std::vector<Dimension> axes;
    for (const graph::Dim& size : graph.values[port.value].dims()) {
      axes.push_back(is_pinned || !size.is_fixed() ? Dimension{{}, names[size.expression()]}
                                                   : Dimension{size.sample(), ""});
    }
    outputs.push_back({port.name, port.type, std::move(axes)});
  }
  return outputs;
}

/// Most files declare no inner tensors, so the layers that are cut off tell what one is.
void infer_cut_input(const Model& whole, ValueInfo& input, const InputShapes& shapes) {
  try {
    input = infer_outputs(source_of(cut_model(whole, {{}, {input.name}}), {}, "before it"))[0];
  } catch (const Error& error) {
    if (!input.shape && !shapes.contains(input.name)) {
      fail("the shape of '{}' is unknown, so give it with `shapes` ({})", input.name, error.what());
    }
    if (input.type) return;
    log_warning(fmt::format("the type of '{}' is unknown, and is taken to be float32", input.name));
    input.type = DataType::kFloat32;
  }
}

/// The calls and fused operators that could be custom operators, since their results are declared.
std::set<std::string> find_offered_layers(const Model& model) {
  static const OperatorTable fusions = microsoft_fusions();
  std::set<std::string> offered;
  if (std::ranges::all_of(model.nodes, &std::string::empty, &Node::domain)) return offered;
  const Declarations declarations = find_declarations(model);
  const auto is_declared = [&](const std::string& name) {
    return name.empty() || declarations.contains(name);
  };
  for (const Node& node : model.nodes) {
    if (node.domain.empty() || !std::ranges::all_of(node.outputs, is_declared)) continue;
    if (find_operator(node) != nullptr
            ? fusions.contains(node.op) || node.domain == kMachineLearningDomain
            : model.functions.contains({node.domain, node.op, node.overload}))
      offered.insert(node.name);
  }
  return offered;
}

graph::Source open_model(Model whole, const InputShapes& shapes, const Cut& cut,
                         const std::string& file) {
  return in_context(file, [&] {
    inline_functions(whole);
    check_opset(whole);
    // The names that inlining makes may be taken.
    if (!whole.functions.empty()) name_nodes(whole.nodes);
    if (cut.empty()) return source_of(std::move(whole), shapes, file);
    Model part = cut_model(whole, cut);
    for (ValueInfo& input : std::span(part.inputs).first(cut.inputs.size())) {
      if (!input.type || !input.shape) infer_cut_input(whole, input, shapes);
    }
    graph::Source source = source_of(part, shapes, file);
    if (std::ranges::all_of(part.outputs,
                            [](const ValueInfo& output) { return output.shape.has_value(); }))
      return source;
    try {
      part.outputs = infer_outputs(source);
    } catch (const Error& error) {
      log_debug(error.what());  // Other sizes may do, and loading reports it if none does.
    }
    return source_of(std::move(part), shapes, file);
  });
}

graph::Source open_offering(Model model, const InputShapes& shapes, const Cut& cut,
                            const std::filesystem::path& file) {
  std::set<std::string> offered = find_offered_layers(model);
  if (offered.empty()) return open_model(std::move(model), shapes, cut, file.string());

  const auto keeping = [original = std::make_shared<const Model>(std::move(model)), shapes, cut,
                        file](const std::set<std::string>& layers) {
    Model variant = *original;
    for (Node& node : variant.nodes) node.stays_whole = layers.contains(node.name);
    return open_model(std::move(variant), shapes, cut, file.string());
  };
  graph::Source source;
  try {
    source = keeping({});
  } catch (const Cancelled&) {
    throw;
  } catch (const Error& error) {
    // What a function's body lacks is no error for a plugin that takes the call.
    const std::exception_ptr cause = std::current_exception();
    try {
      source = keeping(offered);
    } catch (const Error&) {
      std::rethrow_exception(cause);
    }
    log_debug(error.what());
    source.build = [cause](const auto&) -> graph::Graph { std::rethrow_exception(cause); };
  }
  if (source.stages) return source;
  source.offered_layers = std::move(offered);
  source.build_keeping = [keeping, ports = source.inputs](const auto& inputs, const auto& layers) {
    const graph::Source variant = keeping(layers);
    if (!std::ranges::equal(variant.inputs, ports, {}, &TensorInfo::name, &TensorInfo::name))
      fail("the cut needs other inputs when a function's call is kept whole");
    return variant.build(inputs);
  };
  return source;
}

}  // namespace

std::vector<std::string> input_names(const std::filesystem::path& file, const Cut& cut) {
  Model whole = read_model(file);
  const Model model = in_context(file.string(), [&] {
    inline_functions(whole);
    return cut_model(std::move(whole), cut);
  });
  std::vector<std::string> names(model.inputs.size());
  std::ranges::transform(model.inputs, names.begin(), &ValueInfo::name);
  return names;
}

graph::Source open(const std::filesystem::path& file, const InputShapes& shapes, const Cut& cut) {
  Model model = read_model(file);
  // Before inlining and cutting, so that a layer has one name in every form and part.
  name_nodes(model.nodes);
  const bool has_other_domains =
      model.opsets.size() > model.opsets.count("") ||
      !std::ranges::all_of(model.nodes, &std::string::empty, &Node::domain);
  if (!has_other_domains) return open_offering(std::move(model), shapes, cut, file);
  return open_for_plugins(std::move(model), [shapes, cut, file](Model variant) {
    return open_offering(std::move(variant), shapes, cut, file);
  });
}

}  // namespace tandem::onnx
