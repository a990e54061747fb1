#include "sharing/rewrite.hpp"

#include <cstring>
#include <map>

#include "base/elements.hpp"
#include "base/fail.hpp"
#include "graph/operators.hpp"

namespace tandem::sharing {
namespace {

graph::Constant constant_part(const graph::Constant& whole, int axis, std::int64_t begin,
                              std::int64_t end) {
  Shape shape = whole.shape();
  const std::size_t inner = byte_count(whole.type(), Shape(shape.begin() + axis + 1, shape.end()));
  const std::size_t pitch = inner * shape[axis];
  const std::size_t length = inner * (end - begin);
  shape[axis] = end - begin;
  const auto read = [=](std::span<std::byte> destination) {
    const Tensor all = whole.read();
    for (std::size_t row = 0; row * length < destination.size(); ++row)
      std::memcpy(&destination[row * length], &all.bytes()[row * pitch + begin * inner], length);
  };
  graph::Constant part = graph::Constant::derived(
      whole.type(), shape, fmt::format("part {} {} {}", whole.id(), axis, begin), read, &whole);
  part.inherit_stored_type(whole);
  return part;
}

class PartWriter {
 public:
  PartWriter(const graph::Graph& graph, const std::vector<Division>& divisions,
             const std::set<std::string>& in_host_memory)
      : graph_(graph),
        uses_(graph),
        divisions_(divisions),
        in_host_memory_(in_host_memory),
        result_{graph},
        pieces_(graph.values.size()),
        is_written_(graph.values.size()) {
    result_.graph.nodes.clear();
  }

  DividedGraph write() && {
    for (graph::NodeId id = 0; id < graph_.nodes.size(); ++id) add_parts(id);
    return std::move(result_);
  }

 private:
  using ValueId = graph::ValueId;

  void add_parts(graph::NodeId id) {
    const graph::Node& layer = graph_.nodes[id];
    const Division& division = divisions_[id];
    std::vector<graph::Node> nodes(division.parts.size(), layer);
    for (std::size_t index = 0; index < nodes.size(); ++index) {
      const Part& part = division.parts[index];
      for (std::size_t i = 0; i < layer.inputs.size(); ++i)
        nodes[index].inputs[i] = fetch(layer.inputs[i], part.needs[i], part.device, id);
    }
    for (std::size_t index = 0; index < nodes.size(); ++index) {
      const Part& part = division.parts[index];
      graph::Node& node = nodes[index];
      if (division.rule) {
        node.attributes = narrowed_attributes(graph_, layer, *division.rule, part.range);
        const ValueId whole = layer.outputs[0];
        infer(node, whole, {division.rule->axis, part.range}, part.device);
      } else {
        for (ValueId& output : node.outputs) output = value_for(output, {}, part.device);
      }
      for (std::size_t i = 0; i < node.outputs.size(); ++i)
        pieces_[layer.outputs[i]].push_back(node.outputs[i]);
      append(std::move(node), part.device, {id, part.portion});
    }
    const ValueId first = layer.outputs[0];
    if (uses_.is_output[first] && !is_written_[first]) join_whole(first, division.parts[0].device);
  }

  static bool is_all_of(const graph::Value& value, const Region& region) {
    return region.axis == kWhole || (surely_equal(region.range.begin, 0) &&
                                     surely_equal(region.range.end, value.dims()[region.axis]));
  }

  /// A value for that region of `whole`. The first that covers all of it keeps the id.
  ValueId value_for(ValueId whole, const Region& region, const std::string& device) {
    graph::Value value = graph_.values[whole];
    const bool is_all = is_all_of(value, region);
    if (is_all && uses_.producer[whole] != graph::kNoNode && !is_written_[whole]) {
      is_written_[whole] = true;
      return whole;
    }
    graph::Dims dims = value.dims();
    if (!is_all) {
      dims[region.axis] = region.range.size();
      value.name += fmt::format("[{}:{}]", region.range.begin.sample(), region.range.end.sample());
    }
    result_.graph.values.push_back({value.name + " of " + device, value.type});
    result_.graph.values.back().set_dims(dims);
    return static_cast<ValueId>(result_.graph.values.size() - 1);
  }

  /// Checks a node that computes this region of `whole`, and gives it its outputs.
  void infer(graph::Node& node, ValueId whole, const Region& region, const std::string& device) {
    in_context(fmt::format("a part of layer '{}'", node.name), [&] {
      std::vector<graph::Value> outputs = infer_outputs(result_.graph, node);
      node.outputs = {value_for(whole, region, device)};
      const Shape& wanted = result_.graph.values[node.outputs[0]].shape;
      if (outputs[0].shape != wanted)
        fail("its result is {} instead of {}", to_string(outputs[0].shape), to_string(wanted));
      for (graph::Value& unread : std::span(outputs).subspan(1)) {
        node.outputs.push_back(static_cast<ValueId>(result_.graph.values.size()));
        result_.graph.values.push_back(std::move(unread));
      }
    });
  }

  void append(graph::Node node, const std::string& device, partition::Origin origin) {
    node.device_hint.clear();
    result_.graph.nodes.push_back(std::move(node));
    result_.devices.push_back(device);
    result_.origins.push_back(origin);
  }

  /// Adds a Slice or a Concat, which runs with `layer` and in its precision.
  ValueId add_movement(graph::Node node, ValueId whole, const Region& region,
                       const std::string& device, graph::NodeId layer) {
    const graph::Node& served = graph_.nodes[layer];
    node.name = served.name + '/' + node.op;
    if (const auto precision = served.hints.find("precision"); precision != served.hints.end())
      node.hints.insert(*precision);
    infer(node, whole, region, device);
    const ValueId output = node.outputs[0];
    append(std::move(node), device, {layer, 0});
    return output;
  }

  /// `source` holds `whole` from `offset` on, along the region's axis.
  ValueId slice(ValueId source, const graph::Dim& offset, ValueId whole, const Region& region,
                const std::string& device, graph::NodeId layer) {
    if (region.axis == kWhole) return source;
    const Range range{region.range.begin - offset, region.range.end - offset};
    const graph::Value value = result_.graph.values[source];
    if (is_all_of(value, {region.axis, range})) return source;
    if (value.constant && range.begin.is_fixed() && range.end.is_fixed()) {
      return result_.graph.add_constant(
          value.name,
          constant_part(*value.constant, region.axis, range.begin.sample(), range.end.sample()));
    }
    graph::Dims starts(value.shape.size(), graph::Dim(0));
    graph::Dims shape = value.dims();
    starts[region.axis] = range.begin;
    shape[region.axis] = range.size();
    return add_movement({{}, "Slice", {source}, {{"starts", starts}, {"shape", shape}}}, whole,
                        region, device, layer);
  }

  ValueId join(std::vector<ValueId> pieces, ValueId whole, const Region& region,
               const std::string& device) {
    if (pieces.size() == 1) return pieces[0];
    const graph::NodeId layer = uses_.producer[whole];
    const std::int64_t axis = divisions_[layer].rule->axis;
    return add_movement({{}, "Concat", std::move(pieces), {{"axis", axis}}}, whole, region, device,
                        layer);
  }

  ValueId join_whole(ValueId whole, const std::string& device) {
    const auto [entry, is_new] = joined_.try_emplace({whole, device});
    if (is_new) entry->second = join(pieces_[whole], whole, {}, device);
    return entry->second;
  }

  /// Moves only the region, each device cutting out what it has of it. All the sizes are fixed.
  ValueId join_region(ValueId whole, const Region& region, const std::string& device) {
    const graph::NodeId layer = uses_.producer[whole];
    std::vector<ValueId> cuts;
    for (std::size_t index = 0; const Part& part : divisions_[layer].parts) {
      const ValueId piece = pieces_[whole][index++];
      const Range common{max(part.range.begin, region.range.begin),
                         min(part.range.end, region.range.end)};
      if (common.begin < common.end)
        cuts.push_back(
            slice(piece, part.range.begin, whole, {region.axis, common}, part.device, layer));
    }
    return join(std::move(cuts), whole, region, device);
  }

  /// Whether the parts can be written in a row, so that joining them all copies nothing.
  bool joins_in_place(ValueId whole, const std::string& device) const {
    const Division& division = divisions_[uses_.producer[whole]];
    const auto is_on_host = [&](const Part& part) { return in_host_memory_.contains(part.device); };
    return in_host_memory_.contains(device) && std::ranges::all_of(division.parts, is_on_host) &&
           (division.rule->axis == 0 || graph_.values[whole].shape[0] == 1);
  }

  ValueId fetch(ValueId whole, const Region& need, const std::string& device,
                graph::NodeId reader) {
    if (whole == graph::kNoValue) return whole;
    const graph::NodeId layer = uses_.producer[whole];
    if (layer == graph::kNoNode) return slice(whole, 0, whole, need, device, reader);
    const Division& division = divisions_[layer];
    const auto own = std::ranges::find(division.parts, device, &Part::device);
    const bool has_own = own != division.parts.end();
    const ValueId piece = pieces_[whole][has_own ? own - division.parts.begin() : 0];
    if (!division.rule) return slice(piece, 0, whole, need, device, reader);

    const bool is_along = need.axis == division.rule->axis;
    if (!division.tiles)
      return slice(piece, is_along ? own->range.begin : 0, whole, need, device, reader);
    if (is_along && has_own && surely_at_least(need.range.begin, own->range.begin) &&
        surely_at_least(own->range.end, need.range.end))
      return slice(piece, own->range.begin, whole, need, device, reader);
    const graph::Value& value = graph_.values[whole];
    if (is_along && !is_all_of(value, need) && !joins_in_place(whole, device) &&
        graph::Dims{value.dims()[need.axis], need.range.begin, need.range.end}.is_fixed())
      return join_region(whole, need, device);
    return slice(join_whole(whole, device), 0, whole, need, device, reader);
  }

  const graph::Graph& graph_;
  const graph::Uses uses_;
  const std::vector<Division>& divisions_;
  const std::set<std::string>& in_host_memory_;
  DividedGraph result_;
  /// These go by the value ids of `graph_`. A value has a piece for each part of its layer.
  std::vector<std::vector<ValueId>> pieces_;
  std::vector<bool> is_written_;
  std::map<std::pair<ValueId, std::string>, ValueId> joined_;
};

}  // namespace

DividedGraph rewrite(const graph::Graph& graph, const std::vector<Division>& divisions,
                     const std::set<std::string>& in_host_memory) {
  return PartWriter(graph, divisions, in_host_memory).write();
}

}  // namespace tandem::sharing
