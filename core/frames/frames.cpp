// Puts the frame's layers into every graph that a network may build.
#include <algorithm>
#include <tandem/frames.hpp>

#include "base/elements.hpp"
#include "base/fail.hpp"
#include "frames/frame_layers.hpp"
#include "graph/stages.hpp"
#include "runtime/dimensions.hpp"
#include "runtime/internals.hpp"

namespace tandem::frames {
namespace {

using graph::GivenInput;
using graph::Graph;

/// Wraps a function that builds a graph from its inputs' sizes and from further arguments.
template <class Build>
auto framed_build(const FrameLayers& layers, std::size_t input, const Build& build) {
  return [=](std::vector<GivenInput> given, const auto&... more) {
    given.at(input) = {layers.picture().shape};
    Graph graph = build(given, more...);
    layers.put_before(graph, input);
    return graph;
  };
}

/// The one graph that reads the slot. Null if there are several, or if anything else needs it.
graph::Stage* only_reader(graph::Procedure& procedure, graph::Slot slot) {
  std::ptrdiff_t uses = std::ranges::count(procedure.outputs, slot);
  graph::Stage* reader = nullptr;
  for (graph::Stage& stage : procedure.stages) {
    const std::ptrdiff_t reads = std::ranges::count(stage.reads, slot);
    uses += reads + std::ranges::count(stage.captures, slot);
    if (reads != 0 && stage.build) reader = &stage;
  }
  return uses == 1 ? reader : nullptr;
}

graph::Procedure framed_stages(graph::Procedure procedure, const FrameLayers& layers,
                               std::size_t input) {
  const graph::Slot picture = procedure.inputs.at(input);
  graph::Stage* reader = only_reader(procedure, picture);
  if (reader == nullptr) {  // A stage that only passes the picture on becomes that graph.
    const auto pass_on = [](const std::vector<TensorInfo>& ports, const auto& /*given*/) {
      const TensorInfo& port = ports[0];
      const DataType held = is_float(port.type) ? DataType::kFloat32 : port.type;
      Graph graph;
      graph.add_output(port.name, graph.add_input(port.name, held, port.shape), port.type);
      return graph;
    };
    procedure.stages.insert(
        procedure.stages.begin(),
        {.reads = {picture}, .writes = {picture}, .build = pass_on, .decides_a_shape = {false}});
    reader = procedure.stages.data();
  }
  const auto place =
      static_cast<std::size_t>(std::ranges::find(reader->reads, picture) - reader->reads.begin());
  reader->reads[place] = procedure.inputs[input] = procedure.names.size();
  procedure.names.push_back(layers.frame().name);
  reader->build = [=, build = reader->build](std::vector<TensorInfo> ports, const auto& given) {
    ports[place] = layers.picture();
    return framed_build(layers, place, [&](const auto& own) { return build(ports, own); })(given);
  };
  return procedure;
}

graph::Source framed_source(graph::Source source, const FrameLayers& layers, std::size_t input) {
  source.inputs.at(input) = layers.frame();
  source.input_dimensions.erase(layers.frame().name);
  source.given_shapes.erase(layers.frame().name);
  source.layer_names.emplace_back(kLayerName);
  if (source.build_keeping)
    source.build_keeping = framed_build(layers, input, source.build_keeping);
  if (source.stages) {
    graph::set_stages(source, framed_stages(*source.stages, layers, input));
  } else if (source.reopen) {
    source.reopen = [=, reopen = source.reopen](const graph::ResultRule& rule) {
      return framed_source(reopen(rule), layers, input);
    };
  } else {
    source.build = framed_build(layers, input, source.build);
  }
  if (source.with_variables) {
    source.with_variables =
        std::make_shared<const graph::Source>(framed_source(*source.with_variables, layers, input));
  }
  // A range for a name that only the picture had would no longer be valid.
  std::erase_if(source.ranges,
                [&](const auto& range) { return !has_dimension(source, range.first); });
  return source;
}

}  // namespace
}  // namespace tandem::frames

namespace tandem {

FramedNetwork with_frame_input(const Network& network, const FrameOptions& options) {
  const auto& source = Internals::source(network);
  const std::vector<TensorInfo> inputs = source ? expected_inputs(*source) : network.inputs();
  if (inputs.empty()) fail("the model has no input for a frame");
  const auto found = options.input.empty()
                         ? inputs.begin()
                         : std::ranges::find(inputs, options.input, &TensorInfo::name);
  if (found == inputs.end()) fail("the model has no input '{}' for a frame", options.input);
  const auto index = static_cast<std::size_t>(found - inputs.begin());
  const frames::FrameLayers layers =
      in_context(fmt::format("frames for input '{}'", found->name),
                 [&] { return frames::FrameLayers(options, *found); });
  if (!source) {
    graph::Graph graph = Internals::graph(network);
    layers.put_before(graph, index);
    return {Internals::network(std::move(graph)), layers.mapping()};
  }
  graph::Source framed = frames::framed_source(*source, layers, index);
  const InputShapes shapes = framed.given_shapes;
  return {Internals::network(std::move(framed), shapes), layers.mapping()};
}

}  // namespace tandem
