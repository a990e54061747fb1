// Lowers Einsum to transposes, sums and matrix multiplications, two operands at a time.
#include <algorithm>
#include <cctype>

#include "base/elements.hpp"
#include "base/fail.hpp"
#include "formats/onnx/term.hpp"

namespace tandem::onnx {
namespace {

/// One character for each axis. The axes of an ellipsis get digits, which count from its end.
using Labels = std::string;

bool has_label(const Labels& labels, char label) { return labels.find(label) != Labels::npos; }

template <class Predicate>
Labels labels_where(Labels labels, const Predicate& is_kept) {
  std::erase_if(labels, [&](char label) { return !is_kept(label); });
  return labels;
}

struct Labelled {
  Term tensor;
  Labels labels;

  std::int64_t axis_of(char label) const { return static_cast<std::int64_t>(labels.find(label)); }
  Dims sizes_of(const Labels& some) const {
    Dims sizes;
    for (const char label : some) sizes.push_back(tensor.dim(axis_of(label)));
    return sizes;
  }
  Term in_order(const Labels& order) const {
    graph::Ints axes;
    for (const char label : order) axes.push_back(axis_of(label));
    return tensor.transpose(axes);
  }
  void sum_over(char label) {
    tensor = tensor.reduce("ReduceSum", axis_of(label)).squeeze(axis_of(label));
    labels.erase(labels.find(label), 1);
  }
  void keep_only(const Labels& needed) {
    for (const char label : Labels(labels))
      if (!has_label(needed, label)) sum_over(label);
  }
};

class Equation {
 public:
  explicit Equation(OnnxLayer& layer)
      : layer_(layer), text_(layer.require<std::string>("equation")) {
    std::erase(text_, ' ');
    const std::size_t arrow = text_.find("->");
    const std::string inputs = text_.substr(0, arrow) + ",";
    if (static_cast<std::size_t>(std::ranges::count(inputs, ',')) != layer.input_count()) refuse();
    for (std::size_t begin = 0; begin < inputs.size(); begin = inputs.find(',', begin) + 1)
      add_operand(inputs.substr(begin, inputs.find(',', begin) - begin));
    result = arrow == std::string::npos ? implied_result()
                                        : spelt_out(text_.substr(arrow + 2), ellipsis_rank_);
    for (const char label : result)
      if (!has_label(all_labels_, label) || std::ranges::count(result, label) > 1) refuse();
  }

  std::vector<Labelled> operands;
  Labels result;

 private:
  [[noreturn]] void refuse() const {
    layer_.refuse(fmt::format("the equation '{}' does not fit its inputs", text_));
  }

  Labels spelt_out(std::string term, std::int64_t ellipsis_rank) const {
    const std::size_t dots = term.find("...");
    if (dots != std::string::npos) term.erase(dots, 3);
    if (!std::ranges::all_of(term, [](unsigned char c) { return c < 128 && std::isalpha(c) != 0; }))
      refuse();
    for (std::int64_t i = 0; dots != std::string::npos && i < ellipsis_rank; ++i)
      term.insert(dots, 1, static_cast<char>('0' + i));
    return term;
  }

  void add_operand(const std::string& term) {
    const Term tensor = operand(layer_, operands.size());
    const std::int64_t unnamed = tensor.rank() - std::ssize(spelt_out(term, 0));
    Labelled labelled{tensor, spelt_out(term, unnamed)};
    if (std::ssize(labelled.labels) != tensor.rank()) refuse();
    ellipsis_rank_ = std::max(ellipsis_rank_, unnamed);
    all_labels_ += labelled.labels;
    for (const char label : Labels(labelled.labels))
      if (std::ranges::count(labelled.labels, label) > 1) take_diagonal(labelled, label);
    operands.push_back(labelled);
  }

  /// Of the first and the last axis with this label.
  void take_diagonal(Labelled& x, char label) const {
    constexpr char kTwin = '*';
    x.labels[x.labels.rfind(label)] = kTwin;
    const Dim extent = x.tensor.dim(x.axis_of(label));
    if (x.tensor.dim(x.axis_of(kTwin)) != extent) refuse();
    graph::Ints order;
    Labels others;
    for (std::int64_t axis = 0; axis < x.tensor.rank(); ++axis) {
      if (axis == x.axis_of(label) || axis == x.axis_of(kTwin)) continue;
      order.push_back(axis);
      others += x.labels[axis];
    }
    order.insert(order.end(), {x.axis_of(label), x.axis_of(kTwin)});
    const Term squares = x.tensor.transpose(order);
    x.tensor = squares.reshape(joined(axes_of(squares.dims(), 0, others.size()), {extent * extent}))
                   .gather(-1, counting(layer_, extent, DataType::kInt64, extent + 1));
    x.labels = others + label;
  }

  /// The ellipsis, and then in order the letters that appear once.
  Labels implied_result() const {
    Labels letters = labels_where(all_labels_, [&](char label) {
      return label > '9' && std::ranges::count(all_labels_, label) == 1;
    });
    std::ranges::sort(letters);
    return spelt_out("..." + letters, ellipsis_rank_);
  }

  OnnxLayer& layer_;
  std::string text_;
  Labels all_labels_;
  std::int64_t ellipsis_rank_ = 0;
};

/// The product of two operands, summed over the labels that are not `needed` afterwards.
Labelled contracted(OnnxLayer& layer, Labelled a, Labelled b, const Labels& needed) {
  a.keep_only(needed + b.labels);
  b.keep_only(needed + a.labels);
  for (const char label : Labels(a.labels)) {
    if (has_label(needed, label)) continue;
    const Dim left = a.tensor.dim(a.axis_of(label));
    const Dim right = b.tensor.dim(b.axis_of(label));
    if (left == right) continue;
    if (left != 1 && right != 1)
      layer.refuse(
          fmt::format("its label '{}' is both {} and {}", label, left.sample(), right.sample()));
    // An axis that is broadcast has one factor for the whole sum.
    a.sum_over(label);
    b.sum_over(label);
  }
  const auto is_in = [](const Labels& labels) {
    return [&](char c) { return has_label(labels, c); };
  };
  const auto is_not_in = [](const Labels& labels) {
    return [&](char c) { return !has_label(labels, c); };
  };
  const Labels shared = labels_where(a.labels, is_in(b.labels));
  const Labels batch = labels_where(shared, is_in(needed));
  const Labels summed = labels_where(shared, is_not_in(needed));
  const Labels rows = labels_where(a.labels, is_not_in(shared));
  const Labels columns = labels_where(b.labels, is_not_in(shared));

  const auto as_matrices = [&](const Labelled& x, const Labels& down, const Labels& across) {
    return x.in_order(batch + down + across)
        .reshape(joined(x.sizes_of(batch), {x.sizes_of(down).count(), x.sizes_of(across).count()}));
  };
  const Term left = as_matrices(a, rows, summed);
  const Term right = as_matrices(b, summed, columns);
  // MatMul takes only float32.
  const Term product = summed.empty() ? left * right
                       : left.type() == DataType::kFloat32
                           ? left.combine("MatMul", {right})
                           : (left.unsqueeze(-1) * right.unsqueeze(-3)).reduce("ReduceSum", -2);
  const Dims sizes = joined(joined(axes_of(product.dims(), 0, batch.size()), a.sizes_of(rows)),
                            b.sizes_of(columns));
  return {product.reshape(sizes), batch + rows + columns};
}

}  // namespace

void lower_einsum(OnnxLayer& layer) {
  const Equation equation(layer);
  Labelled total = equation.operands[0];
  for (std::size_t i = 1; i < equation.operands.size(); ++i) {
    Labels needed = equation.result;
    for (std::size_t later = i + 1; later < equation.operands.size(); ++later)
      needed += equation.operands[later].labels;
    total = contracted(layer, total, equation.operands[i], needed);
  }
  total.keep_only(equation.result);
  total.in_order(equation.result).set_as_output();
}

}  // namespace tandem::onnx
