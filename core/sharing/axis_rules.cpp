#include "sharing/axis_rules.hpp"

#include <numeric>

#include "graph/operators.hpp"

namespace tandem::sharing {
namespace {

using graph::Dim;
using graph::Dims;
using graph::Ints;
using graph::Node;

constexpr int kChannelAxis = 1;
constexpr int kRowAxis = 2;

bool is_one_of(const Node& node, std::initializer_list<std::string_view> operators) {
  return node.domain.empty() && std::ranges::count(operators, node.op) != 0;
}

bool is_pooling(const Node& node) {
  return is_one_of(node, {"MaxPool", "AveragePool", "QAveragePool"});
}

/// A window that slides down the rows.
struct RowWindow {
  RowWindow(const graph::Graph& graph, const Node& node)
      : rows(graph.values[node.inputs[0]].dims()[kRowAxis]),
        results(graph.values[node.outputs[0]].dims()[kRowAxis]),
        stride(node.get<Ints>("strides")[0]),
        pads(node.dims_of("pads")) {
    const Dim taps = is_pooling(node) ? node.dims_of("kernel_shape")[0]
                                      : graph.values[node.inputs[1]].dims()[kRowAxis];
    reach = (taps - 1) * node.get<Ints>("dilations")[0] + 1;
  }

  /// The rows that these results read. It leaves their padding in `pads`.
  Range narrow_to(const Range& range) {
    const Dim first = range.begin * stride - pads[0];
    const Dim last = (range.end - 1) * stride + reach - pads[0];
    Range read{0, rows};
    if (range.begin > 0) {
      const bool starts_inside = first >= 0;
      read.begin = starts_inside ? first : 0;
      pads[0] = starts_inside ? 0 : -first;
    }
    // The last part keeps the layer's own padding, since how much of it is used depends on the
    // size.
    if (range.end < results) {
      const bool ends_inside = last <= rows;
      read.end = ends_inside ? last : rows;
      pads[2] = ends_inside ? 0 : last - rows;
    }
    return read;
  }

  Dim rows;
  Dim results;
  std::int64_t stride;
  Dims pads;
  Dim reach;
};

class RuleFinder {
 public:
  RuleFinder(const graph::Graph& graph, const Node& node, int axis)
      : graph_(graph),
        node_(node),
        result_(graph.values[node.outputs[0]].dims()),
        axis_(axis),
        last_axis_(static_cast<int>(result_.size()) - 1),
        rule_{axis, std::vector<AxisRule::Input>(node.inputs.size())} {}

  std::optional<AxisRule> find() && {
    if (!node_.domain.empty() || axis_ < 0 || axis_ > last_axis_ || !fill()) return std::nullopt;
    return std::move(rule_);
  }

 private:
  Dims dims(std::size_t input) const { return graph_.values[node_.inputs[input]].dims(); }
  int own_axis() const { return static_cast<int>(node_.get<std::int64_t>("axis")); }

  bool read(std::size_t input, int axis) {
    if (input < rule_.inputs.size()) rule_.inputs[input].axis = axis;
    return true;
  }

  bool broadcast(std::size_t input) {
    if (input >= node_.inputs.size()) return true;
    const Dims shape = dims(input);
    const int axis = axis_ - static_cast<int>(std::ssize(result_) - std::ssize(shape));
    if (axis < 0 || surely_equal(shape[axis], 1)) return true;
    return surely_equal(shape[axis], result_[axis_]) && read(input, axis);
  }

  bool broadcast_all() {
    for (std::size_t input = 0; input < node_.inputs.size(); ++input) {
      if (!broadcast(input)) return false;
    }
    return true;
  }

  bool fill() {
    if (is_one_of(node_, {"Conv", "QConv"})) return convolution();
    if (is_pooling(node_)) return axis_ == kRowAxis ? window() : axis_ < kRowAxis && read(0, axis_);
    if (is_one_of(node_, {"MatMul", "QMatMul"})) return matrix_product();
    if (node_.is("Attention")) return attention();
    if (node_.is("Gemm")) {
      const auto turned =
          static_cast<int>(node_.get<std::int64_t>(axis_ == 0 ? "transA" : "transB"));
      return read(axis_, axis_ ^ turned) && broadcast(2);
    }
    if (node_.is("BlockMatMul"))
      return axis_ == last_axis_ ? read(1, 0) && read(2, 0) && read(3, 0) : read(0, axis_);
    if (node_.is("ConvTranspose")) {
      if (axis_ == 0) return read(0, 0);
      return axis_ == kChannelAxis && node_.get<std::int64_t>("group") == 1 && read(1, 1) &&
             read(2, 0);
    }
    if (node_.has(graph::Trait::kElementwise) ||
        is_one_of(node_,
                  {"Floor", "Ceil", "Round", "Sign", "Mod", "Equal", "Less", "LessOrEqual", "And",
                   "Or", "Where", "Cast", "BitCast", "Lookup", "QAdd", "QMul", "Expand"}))
      return broadcast_all();
    if (node_.has(graph::Trait::kMovesData)) return movement();
    if (node_.has(graph::Trait::kReduces) || is_one_of(node_, {"Softmax", "CumSum", "CumProd"}))
      return axis_ != own_axis() && read(0, axis_);
    if (is_one_of(node_, {"LayerNormalization", "RMSNormalization"}))
      return axis_ < own_axis() && read(0, axis_);
    if (is_one_of(node_, {"Quantize", "Dequantize"}))
      return (node_.get<std::vector<float>>("scale").size() == 1 || axis_ != own_axis()) &&
             read(0, axis_);
    if (node_.is("BatchNormalization")) {
      for (std::size_t i = 1; axis_ == kChannelAxis && i < node_.inputs.size(); ++i) read(i, 0);
      return read(0, axis_);
    }
    if (node_.is("LRN")) return axis_ != kChannelAxis && read(0, axis_);
    return node_.is("Resize") && axis_ < kRowAxis && read(0, axis_);
  }

  bool window() {
    const RowWindow rows(graph_, node_);
    // Otherwise a part might read nothing but padding.
    rule_.slides = surely_at_least(rows.reach, rows.pads[0] + 1) &&
                   surely_at_least(rows.reach, rows.pads[2] + 1);
    return rule_.slides && read(0, kRowAxis);
  }

  bool convolution() {
    if (axis_ == 0) return read(0, 0);
    if (axis_ == kRowAxis) return window();
    if (axis_ != kChannelAxis || !dims(1).is_fixed()) return false;
    if (const auto groups = node_.get<std::int64_t>("group"); groups > 1) {
      rule_.granule = result_[kChannelAxis].sample() / groups;
      rule_.inputs[0] = {kChannelAxis, dims(1)[1].sample(), rule_.granule};
    }
    return read(1, 0) && read(2, 0);
  }

  bool matrix_product() {
    if (axis_ == last_axis_) return read(1, static_cast<int>(dims(1).size()) - 1) && read(2, 0);
    if (axis_ == last_axis_ - 1) return read(0, static_cast<int>(dims(0).size()) - 2);
    return broadcast(0) && broadcast(1);
  }

  bool attention() {
    constexpr std::size_t kMask = 3;
    if (axis_ == last_axis_ || !broadcast(kMask)) return false;
    read(0, axis_);
    // A part's queries would be masked as if they were the first.
    if (axis_ == kRowAxis) return node_.get<std::int64_t>("is_causal") == 0;
    if (axis_ == kChannelAxis) {
      const Dim& heads = result_[kChannelAxis];
      const Dim key_heads = dims(1)[kChannelAxis];
      if (!heads.is_fixed() || !key_heads.is_fixed()) return false;
      if (key_heads.sample() == 1) return true;
      rule_.granule = heads.sample() / key_heads.sample();
    }
    for (std::size_t input = 1; input < node_.inputs.size(); ++input) {
      if (input != kMask) rule_.inputs[input] = {axis_, 1, rule_.granule};
    }
    return true;
  }

  bool movement() {
    if (node_.is("Reshape")) return reshape();
    if (node_.is("Transpose")) return read(0, static_cast<int>(node_.get<Ints>("perm")[axis_]));
    if (node_.is("Concat")) return axis_ != own_axis() && broadcast_all();
    if (node_.is("Pad")) return surely_equal(dims(0)[axis_], result_[axis_]) && read(0, axis_);
    if (!node_.is("Slice") || node_.get<Ints>("steps")[axis_] != 1) return false;
    rule_.inputs[0] = {axis_, 1, 1, node_.dims_of("starts")[axis_]};
    return true;
  }

  /// A range stays one if the axes before it hold as many elements on both sides.
  bool reshape() {
    const Dims from = dims(0);
    const Dim outer = Dims(result_.begin(), result_.begin() + axis_).count();
    Dim before = 1;
    for (int axis = 0; axis < std::ssize(from); before *= from[axis++]) {
      if (surely_equal(from[axis], 1) || !surely_equal(before, outer)) continue;
      if (surely_equal(from[axis], result_[axis_])) return read(0, axis);
      if (!from[axis].is_fixed() || !result_[axis_].is_fixed()) return false;
      const std::int64_t granules = std::gcd(from[axis].sample(), result_[axis_].sample());
      rule_.granule = result_[axis_].sample() / granules;
      rule_.inputs[0] = {axis, from[axis].sample() / granules, rule_.granule};
      return granules > 1;
    }
    return false;
  }

  const graph::Graph& graph_;
  const Node& node_;
  const Dims result_;
  const int axis_;
  const int last_axis_;
  AxisRule rule_;
};

template <class List>
void narrow_list(graph::Attributes& attributes, const char* name, const Range& range) {
  List& list = std::get<List>(attributes.at(name));
  if (!list.empty()) list = List(list.begin() + range.begin.pin(), list.begin() + range.end.pin());
}

}  // namespace

std::optional<AxisRule> rule_for(const graph::Graph& graph, const Node& node, int axis) {
  return RuleFinder(graph, node, axis).find();
}

std::vector<Region> needs_of(const graph::Graph& graph, const Node& node, const AxisRule& rule,
                             const Range& range) {
  std::vector<Region> needs;
  needs.reserve(rule.inputs.size());
  for (const AxisRule::Input& input : rule.inputs) {
    const auto moved = [&](const Dim& end) { return end * input.times / input.over + input.shift; };
    needs.push_back({input.axis, {moved(range.begin), moved(range.end)}});
  }
  if (rule.slides) needs[0].range = RowWindow(graph, node).narrow_to(range);
  return needs;
}

graph::Attributes narrowed_attributes(const graph::Graph& graph, const Node& node,
                                      const AxisRule& rule, const Range& range) {
  graph::Attributes attributes = node.attributes;
  const auto replace = [&](const char* name, const Dim& size) {
    if (!attributes.contains(name)) return;
    Dims list = node.dims_of(name);
    list[rule.axis] = size;
    attributes[name] = list;
  };
  replace("shape", range.size());
  replace("starts", 0);
  if (rule.slides) {
    RowWindow window(graph, node);
    window.narrow_to(range);
    attributes["pads"] = window.pads;
  }
  const bool divides_weights = is_heavy(node) && rule.inputs[1].axis != kWhole;
  if (divides_weights && is_convolution(node) && node.get<std::int64_t>("group") > 1)
    attributes["group"] = range.size().pin() / rule.granule;
  const auto rank = std::ssize(graph.values[node.outputs[0]].shape);
  if ((node.is("QConv") && divides_weights) || (node.is("QMatMul") && rule.axis == rank - 1)) {
    narrow_list<Ints>(attributes, "w_zero", range);
    narrow_list<std::vector<float>>(attributes, "multiplier", range);
  }
  return attributes;
}

bool is_convolution(const Node& node) {
  return is_one_of(node, {"Conv", "QConv", "ConvTranspose"});
}

bool is_heavy(const Node& node) {
  return is_convolution(node) ||
         is_one_of(node, {"Gemm", "MatMul", "QMatMul", "BlockMatMul", "Attention"});
}

bool is_view(const Node& node) { return node.has(graph::Trait::kRearranges) || node.is("Slice"); }

}  // namespace tandem::sharing
