// Shortens chains of reshapes, transposes and slices, and moves padding into convolutions.
#include <algorithm>
#include <numeric>

#include "base/elements.hpp"
#include "passes/passes.hpp"
#include "passes/rewriter.hpp"

namespace tandem::passes {
namespace {

using graph::Dim;
using graph::Dims;
using graph::Ints;
using graph::Node;
using graph::ValueId;

std::optional<ValueId> join_transposes(Rewriter& graph, const Node& node) {
  if (!node.is("Transpose")) return {};
  Ints order = node.get<Ints>("perm");
  if (std::ranges::is_sorted(order)) return node.inputs[0];
  const auto before = graph.producer(node.inputs[0], "Transpose");
  if (!before) return {};
  for (std::int64_t& axis : order) axis = before->get<Ints>("perm")[axis];
  if (std::ranges::is_sorted(order)) return before->inputs[0];
  return graph.add(node, "Transpose", before->inputs, {{"perm", order}});
}

/// A transpose that moves only axes of size 1 is a reshape.
std::optional<ValueId> join_reshapes(Rewriter& graph, const Node& node) {
  const ValueId input = node.inputs[0];
  const Dims shape = graph.dims(node.outputs[0]);
  if (node.is("Transpose")) {
    Ints order = node.get<Ints>("perm");
    std::erase_if(order, [from = graph.dims(input)](std::int64_t axis) {
      return surely_equal(from[axis], 1);
    });
    if (!std::ranges::is_sorted(order)) return {};
  } else if (!node.is("Reshape")) {
    return {};
  }
  const auto before = graph.producer(input, "Reshape");
  if (!before && node.is("Reshape") && !surely_equal(graph.dims(input), shape)) return {};
  return graph.reshape(node, before ? before->inputs[0] : input, shape);
}

/// Importers drop these, unless only a later layer shows that two open sizes are one.
std::optional<ValueId> drop_idle_moves(Rewriter& graph, const Node& node) {
  if (!node.is("Expand") && !node.is("Slice")) return {};
  const Dims from = graph.dims(node.inputs[0]);
  if (node.is("Slice") && node.get<Ints>("steps") != Ints(from.size(), 1)) return {};
  if (!surely_equal(from, graph.dims(node.outputs[0]))) return {};
  return node.inputs[0];
}

struct Run {
  Dim count;
  Dim stride;
};
using Runs = std::vector<Run>;

/// Where the elements of a value lie in an earlier one, as nested loops. A reshape changes nothing.
struct Rearrangement {
  ValueId base;
  Dim offset;
  Runs runs;
  int transposes = 0;
};

Runs joined(const std::vector<Runs>& axes) {
  Runs runs;
  for (const Runs& axis : axes) {
    for (const Run& run : axis) {
      if (surely_equal(run.count, 1)) continue;
      if (!runs.empty() && surely_equal(runs.back().stride, run.count * run.stride)) {
        runs.back() = {runs.back().count * run.count, run.stride};
      } else {
        runs.push_back(run);
      }
    }
  }
  return runs;
}

/// The loops that make up each axis of `shape`, if no axis cuts across one.
std::optional<std::vector<Runs>> by_axis(Runs runs, const Dims& shape) {
  std::vector<Runs> axes(shape.size());
  auto next = runs.begin();
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    for (Dim left = shape[axis]; !surely_equal(left, 1);) {
      if (next == runs.end()) return {};
      const bool ends_axis = surely_divides(left, next->count);
      if (!ends_axis && !surely_divides(next->count, left)) return {};
      const Dim count = ends_axis ? left : next->count;
      left = left / count;
      next->count = next->count / count;
      axes[axis].push_back({count, next->stride * next->count});
      if (surely_equal(next->count, 1)) ++next;
    }
  }
  if (next != runs.end()) return {};
  return axes;
}

std::optional<Rearrangement> view_through(const Rewriter& graph, const Node& node, int depth);

Rearrangement view_of(const Rewriter& graph, ValueId value, int depth) {
  const auto node = depth == 0 ? std::nullopt : graph.producer(value);
  const auto view = node ? view_through(graph, *node, depth - 1) : std::nullopt;
  const Dim count = graph.dims(value).count();
  return view.value_or(Rearrangement{value, 0, joined({{{count, 1}}})});
}

std::optional<Rearrangement> view_through(const Rewriter& graph, const Node& node, int depth) {
  if (node.is("Reshape")) return view_of(graph, node.inputs[0], depth);
  if (!node.is("Transpose") && !node.is("Slice")) return {};
  const Dims from = graph.dims(node.inputs[0]);
  const Dims to = graph.dims(node.outputs[0]);
  Rearrangement view = view_of(graph, node.inputs[0], depth);
  const auto axes = by_axis(view.runs, from);
  if (!axes) return {};
  std::vector<Runs> result = *axes;
  for (std::size_t axis = 0; axis < from.size(); ++axis) {
    if (node.is("Transpose")) {
      result[axis] = (*axes)[node.get<Ints>("perm")[axis]];
    } else if (node.get<Ints>("steps")[axis] != 1) {
      return {};
    } else if (!surely_equal(to[axis], from[axis])) {
      if (result[axis].size() != 1) return {};
      view.offset += node.dims_of("starts")[axis] * result[axis][0].stride;
      result[axis][0].count = to[axis];
    }
  }
  view.runs = joined(result);
  view.transposes += node.is("Transpose") ? 1 : 0;
  return view;
}

/// Two samples are equal where an open size between the strides has a sample of 1.
Runs by_falling_stride(const Runs& runs) {
  Runs sorted;
  for (const Run& run : runs) {
    const auto is_inner = [&](const Run& other) {
      return other.stride.sample() == run.stride.sample()
                 ? surely_divides(other.stride, run.stride)
                 : other.stride.sample() < run.stride.sample();
    };
    sorted.insert(std::ranges::find_if(sorted, is_inner), run);
  }
  return sorted;
}

/// The elements that `runs`, by falling stride, visit in the base; as a slice if that can be.
std::optional<ValueId> cut_out(Rewriter& graph, const Node& node, const Rearrangement& view,
                               Runs runs) {
  if (runs.empty() || !surely_equal(runs.back().stride, 1)) runs.push_back({1, 1});
  Dim span = graph.dims(view.base).count();
  Dims whole;
  Dims part;
  Dims starts;
  for (const Run& run : runs) {
    whole.push_back(span / run.stride);
    part.push_back(run.count);
    starts.push_back(view.offset % span / run.stride);
    if (!surely_divides(run.stride, span) ||
        !surely_at_least(whole.back(), starts.back() + part.back()))
      return {};
    span = run.stride;
  }
  if (surely_equal(part, whole)) return view.base;
  return graph.add(node, "Slice", {graph.reshape(node, view.base, whole)},
                   {{"starts", starts}, {"shape", part}});
}

/// Several transposes with reshapes and slices between them become a slice and one transpose.
std::optional<ValueId> join_across_reshapes(Rewriter& graph, const Node& node) {
  constexpr int kLongestChain = 8;
  const auto view = node.is("Transpose") ? view_through(graph, node, kLongestChain) : std::nullopt;
  if (!view || view->transposes < 2) return {};
  // Keeping the result's own axes apart spares a reshape at the end.
  Runs runs;
  const auto axes = by_axis(view->runs, graph.dims(node.outputs[0]));
  for (const Runs& axis : axes.value_or(std::vector<Runs>{view->runs})) {
    runs.insert(runs.end(), axis.begin(), axis.end());
  }
  if (runs.size() >= kMaxRank) return {};
  const Runs stored = by_falling_stride(runs);
  const auto elements = cut_out(graph, node, *view, joined({stored}));
  if (!elements) return {};
  Dims shape;
  Ints order;
  for (std::size_t i = 0; i < stored.size(); ++i) {
    const auto is_this_run = [&](const Run& run) {
      return surely_equal(run.stride, runs[i].stride);
    };
    shape.push_back(stored[i].count);
    order.push_back(std::ranges::find_if(stored, is_this_run) - stored.begin());
  }
  const ValueId moved = std::ranges::is_sorted(order)
                            ? *elements
                            : graph.add(node, "Transpose", {graph.reshape(node, *elements, shape)},
                                        {{"perm", order}});
  return graph.reshape(node, moved, graph.dims(node.outputs[0]));
}

/// Reshape, Transpose and a Reshape that adds a leading 1 need only the first two.
std::optional<ValueId> raise_transpose(Rewriter& graph, const Node& node) {
  const auto transpose =
      node.is("Reshape") ? graph.producer(node.inputs[0], "Transpose") : std::nullopt;
  if (!transpose || graph.reader_count(node.inputs[0]) != 1) return {};
  const auto raised = [&](ValueId value) {
    Dims shape = graph.dims(value);
    shape.insert(shape.begin(), 1);
    return shape;
  };
  const auto first = graph.producer(transpose->inputs[0], "Reshape");
  if (!first || !surely_equal(raised(node.inputs[0]), node.dims_of("shape"))) return {};
  Ints order{0};
  for (const std::int64_t axis : transpose->get<Ints>("perm")) order.push_back(axis + 1);
  const ValueId input = graph.reshape(*first, first->inputs[0], raised(transpose->inputs[0]));
  return graph.add(*transpose, "Transpose", {input}, {{"perm", order}});
}

std::optional<ValueId> absorb_padding(Rewriter& graph, const Node& node) {
  if (!node.is("Conv") && !node.is("QConv")) return {};
  const auto pad = graph.producer(node.inputs[0], "Pad");
  const float zero = node.is("QConv") ? static_cast<float>(node.get<std::int64_t>("x_zero")) : 0;
  if (!pad || pad->get<float>("value") != zero) return {};
  const Dims added = pad->dims_of("pads");
  if (!surely_equal(added[0] + added[1] + added[4] + added[5], 0)) return {};
  Node conv = node;
  conv.inputs[0] = pad->inputs[0];
  const Dims pads = node.dims_of("pads");
  conv.attributes["pads"] =
      Dims{pads[0] + added[2], pads[1] + added[3], pads[2] + added[6], pads[3] + added[7]};
  return graph.add(node, node.op, conv.inputs, conv.attributes);
}

}  // namespace

void cancel_rearrangements(graph::Graph& graph) {
  if (graph.symbols) Rewriter::apply(graph, drop_idle_moves);
  for (const auto rule : {join_transposes, join_reshapes, join_across_reshapes, join_reshapes,
                          raise_transpose, absorb_padding}) {
    Rewriter::apply(graph, rule);
  }
}

}  // namespace tandem::passes
