// The part of Lowering that adds up many elements: reductions, normalisations and pooling. A very
// long sum is taken in stages, so that no work-item loops for long and the whole device has work.
#include <algorithm>
#include <utility>

#include "gpu/lowering.hpp"
#include "gpu/packing.hpp"

namespace tandem::gpu {
namespace {

constexpr std::int64_t kRowPiece = 4096;
constexpr int kLargestWindow = 8192;
constexpr std::size_t kLargestGlobalWindow = 64;

/// A length that divides a sum with few results into pieces of equal length, or else 0.
std::int64_t even_piece(std::int64_t length, std::int64_t results) {
  if (length < 2048 || results > 16384) return 0;
  for (std::int64_t piece = 256; piece <= 1024; ++piece) {
    if (length % piece == 0) return piece;
  }
  return 0;
}

/// The `count` pieces of an axis from `begin` on, as two axes.
Expression pieces_of(Expression whole, std::size_t axis, std::int64_t begin, std::int64_t count,
                     std::int64_t piece) {
  whole.transform(
      [&](const View& view) { return view.sliced(axis, begin, count * piece).split(axis, count); });
  return whole;
}

/// A reduction shares such a window among more work-items than the pooling kernel does.
bool is_large_global_pool(const Layer& layer) {
  return layer.window.y.taps * layer.window.x.taps > kLargestGlobalWindow && is_global(layer);
}

/// Whether it is `a + b`, or `a * b` or `a / b` with perhaps a term added.
bool scales_and_adds(const Expression& expression) {
  const auto links = expression.links();
  const auto is_plain = [](const Link& link) {
    return !link.is_reversed && is_identity(link.activation);
  };
  if (expression.keeps_rows() || links.size() > 2 || !std::ranges::all_of(links, is_plain))
    return false;
  if (links.empty() || (links.size() == 1 && links[0].operation == kAdd)) return true;
  return (links[0].operation == kMultiply || links[0].operation == kDivide) &&
         (links.size() == 1 || links[1].operation == kAdd);
}

}  // namespace

bool Lowering::is_long_row(std::int64_t length) const {
  // With fast local memory, a work-group shares each row.
  return length > (limits_.fast_local_memory ? 1 << 20 : 1 << 13);
}

void Lowering::reduce(int operation, const Expression& source, std::size_t axis,
                      const View& target) {
  const std::int64_t length = source.dims()[axis];
  // A work-group reads across rows slowly, so a tall reduction is spread over more of them.
  const bool is_tall = limits_.fast_local_memory && source.sources()[0].strides[axis] > 1;
  const std::int64_t even = is_tall ? even_piece(length, target.elements()) : 0;
  if (even == 0 && !is_long_row(length)) return source.reduce(steps_, operation, axis, target);
  if (even == 0 && operation == kMean) {
    Expression(reduced(kAdd, source, axis))
        .apply(kDivide, static_cast<float>(length))
        .write(steps_, target);
    return;
  }
  const std::int64_t piece = even > 0 ? even : kRowPiece;
  const std::int64_t whole = length / piece;
  Dims dims = source.dims();
  dims[axis] = divide_up(length, piece);
  const View partial =
      View::packed(steps_.wide_scratch(dims).place, dims, source.sources()[0].order());
  reduce(operation, pieces_of(source, axis, 0, whole, piece), axis + 1,
         partial.sliced(axis, 0, whole).split(axis, whole));
  if (whole < dims[axis]) {
    reduce(operation, pieces_of(source, axis, whole * piece, 1, length % piece), axis + 1,
           partial.sliced(axis, whole, 1).split(axis, 1));
  }
  reduce(operation, partial, axis, target);
}

View Lowering::reduced(int operation, const Expression& source, std::size_t axis) {
  Dims dims = source.dims();
  dims[axis] = 1;
  View result = steps_.wide_scratch(dims);
  reduce(operation, source, axis, result);
  return result;
}

View Lowering::combined(int operation, const View& a, const View& b) {
  View result = steps_.wide_scratch(a.dims);
  steps_.map(operation, {a, b.broadcast(a.dims)}, result);
  return result;
}

void Lowering::lower_reduction(const Layer& layer) {
  const sdk::Value& input = layer.inputs[0];
  if (pending_[input] && !pending_[input]->is_prologue()) view(input);
  const Expression source = expression_in_shape(input);
  if (!is_long_row(input.dim(layer.axis))) {
    reduce(operation_of(layer), source, layer.axis, place(layer.output));
    steps_.list.back().job.activation = activation_of(layer);
    return;
  }
  Expression result = reduced(operation_of(layer), source, layer.axis);
  define(layer.output, result.activate(activation_of(layer)));
}

void Lowering::lower_softmax(const Layer& layer) {
  const sdk::Value& input = layer.inputs[0];
  const bool is_long = is_long_row(input.dim(layer.axis));
  if (pending_[input] && (is_long || !scales_and_adds(*pending_[input]))) view(input);
  const Expression scores = expression_in_shape(input);
  const View& source = scores.sources()[0];
  const View& target = place(layer.output);
  if (!is_long) {
    std::vector<View> sources{source};
    for (const Link& link : scores.links()) {
      const auto number = std::as_bytes(std::span(&link.number, 1));
      sources.push_back(
          link.operand >= 0
              ? scores.sources()[link.operand]
              : start_of(steps_.add_storage(table_for_shape(number))).broadcast(target.dims));
    }
    steps_.keep_one_input(sources);
    steps_.list.push_back(steps_.walk(Kind::kSoftmax, sources, target, layer.axis));
    steps_.list.back().job.operation = sources.size() > 1 ? scores.links()[0].operation : kCopy;
    return;
  }
  const View powers = combined(kSubtract, source, reduced(kMaximum, source, layer.axis));
  steps_.list.back().job.activation = {static_cast<int>(common::Function::kExp)};
  steps_.map(kDivide, {powers, reduced(kAdd, powers, layer.axis).broadcast(target.dims)}, target);
}

void Lowering::lower_normalisation(const Layer& layer) {
  const sdk::Value& input = layer.inputs[0];
  Dims dims = input.dims().first(layer.axis);
  dims.push_back(product(input.dims().subspan(layer.axis)));
  std::vector<View> parameters;
  parameters.reserve(layer.inputs.size() - 1);
  for (const sdk::Value& parameter : std::span(layer.inputs).subspan(1))
    parameters.push_back(flattened(view(parameter), 0));
  const auto with_parameters = [&](Expression rows) {
    for (std::size_t i = 0; i < parameters.size(); ++i)
      rows.apply(i == 0 ? kMultiply : kAdd, parameters[i].broadcast(rows.dims()));
    return rows;
  };
  const auto normalised = [&](Expression rows) {
    return with_parameters(std::move(rows.normalise(operation_of(layer), layer.epsilon)));
  };

  std::optional<Expression> result;
  if (pending_[input] && !is_long_row(dims.back())) {
    Expression rows = *pending_[input];
    const bool is_shared = !fused_.sole_reader(input);
    if (!is_shared) rows.reshape(dims);
    if (rows.dims().back() == dims.back()) result = normalised(std::move(rows));
    if (result && !result->fits_a_step()) result.reset();
    if (result && is_shared) {
      // The input has other readers, so the step writes that too, and cannot wait.
      pending_[layer.output] = result;
      result->write(steps_, place_of_pending(layer.output), place_of_pending(input));
      pending_[layer.output].reset();
      if (is_quantised_next(layer.output))
        unread_results_.push_back(views_[layer.output]->place.buffer);
      return finish_pending(input);
    }
  }
  if (!result) {
    const View rows = flattened(view(input), layer.axis);
    result = is_long_row(dims.back()) ? with_parameters(normalise_long_rows(layer, rows))
                                      : normalised(rows);
  }
  define(layer.output, std::move(*result));
}

Expression Lowering::normalise_long_rows(const Layer& layer, View rows) {
  const std::size_t axis = rows.rank() - 1;
  if (layer.op == Op::kLayerNorm) {
    // Measuring from the first element keeps the digits of a row that lies far from zero.
    const View shifted = combined(kSubtract, rows, rows.sliced(axis, 0, 1));
    rows = combined(kSubtract, shifted, reduced(kMean, shifted, axis));
  }
  const View variance = reduced(kMean, Expression(rows).apply(kPower, 2), axis);
  const View factor = steps_.wide_scratch(variance.dims);
  steps_.copy(variance, factor).job.activation = {kInverseSqrt, layer.epsilon};
  return *Expression::combined(kMultiply, rows, factor.broadcast(rows.dims));
}

void Lowering::lower_pool(const Layer& layer) {
  const View& source = view(layer.inputs[0]);
  const View& target = place(layer.output);
  const auto pixels =
      source.reshaped({source.dims[0], source.dims[1], 1, source.dims[2] * source.dims[3]});
  if (is_large_global_pool(layer) && pixels)
    return reduce(layer.op == Op::kMaxPool ? kMaximum : kMean, *pixels, 3, target);
  if (layer.window.y.taps * layer.window.x.taps <= kLargestWindow) {
    steps_.list.push_back(window_step(Kind::kPool, layer, window_of(layer), source, target));
    return;
  }
  // Both a maximum and a mean can be taken across, and then down.
  Dims dims = source.dims;
  dims[3] = target.dims[3];
  const View lines = View::channels_last(steps_.wide_scratch(dims).place.buffer, dims);
  pool_along(layer, 3, source, lines);
  pool_along(layer, 2, lines, target);
}

void Lowering::pool_along(const Layer& layer, std::size_t axis, const View& source,
                          const View& target) {
  Window w = window_of(layer);
  w.height = static_cast<int>(source.dims[2]);
  w.width = static_cast<int>(source.dims[3]);
  w.output_height = make_divisor(target.dims[2]);
  if (axis == 3) {
    w.kernel_height = w.stride_y = w.dilation_y = 1;
    w.pad_top = w.pad_bottom = 0;
  } else {
    w.kernel_width = make_divisor(1);
    w.stride_x = w.dilation_x = 1;
    w.pad_left = w.pad_right = 0;
  }
  const int taps = w.kernel_height * w.kernel_width.value;
  const bool is_whole_axis = taps == source.dims[axis] && w.dilation_y == 1 && w.dilation_x == 1 &&
                             (w.pad_top | w.pad_left | w.pad_bottom | w.pad_right) == 0;
  if (is_whole_axis && taps > kLargestWindow) {
    return reduce(operation_of(layer) == kMaxPool ? kMaximum : kMean, source, axis, target);
  }
  steps_.list.push_back(window_step(Kind::kPool, layer, w, source, target));
}

}  // namespace tandem::gpu
