// The part of Lowering for element-wise layers and views. Their results stay expressions until a
// layer needs them in memory.
#include <algorithm>

#include "gpu/lowering.hpp"
#include "gpu/routines.hpp"

namespace tandem::gpu {
namespace {

constexpr std::int64_t kSmallResult = 512;  ///< Elements for each compute unit.

/// The storage's elements, each once, in any order.
bool covers(const View& view, const Storage& storage) {
  return view.elements() == storage.elements &&
         view == View::packed({view.place.buffer}, view.dims, view.order());
}

}  // namespace

void Lowering::define(const sdk::Value& value, Expression expression) {
  if (expression.is_view() && expression.dims() == Dims(value.dims())) {
    views_[value] = expression.sources()[0];
  } else {
    pending_[value] = std::move(expression);
  }
}

Expression Lowering::expression_of(const sdk::Value& value) {
  return pending_[value] ? *pending_[value] : view(value);
}

Expression Lowering::expression_in_shape(const sdk::Value& value) {
  if (pending_[value] && pending_[value]->dims() != Dims(value.dims())) view(value);
  return expression_of(value);
}

/// Whether all who read the value are element-wise layers that soon lead to the same one.
bool Lowering::readers_meet(const sdk::Value& value) const {
  constexpr int kFarthest = 8;
  const auto path_from = [&](std::optional<std::size_t> layer) {
    std::vector<std::size_t> path;
    for (; layer && mapped_[fused_.layers[*layer].output] && std::ssize(path) < kFarthest;
         layer = fused_.sole_reader(fused_.layers[*layer].output))
      path.push_back(*layer);
    return path;
  };
  const auto readers = fused_.readers(value);
  std::vector<std::size_t> common = path_from(readers[0]);
  for (const std::uint32_t reader : readers.subspan(1)) {
    const std::vector<std::size_t> path = path_from(reader);
    std::erase_if(common, [&](std::size_t layer) { return std::ranges::count(path, layer) == 0; });
  }
  return !common.empty();
}

void Lowering::settle(const sdk::Value& value) {
  if ((value.type() != TANDEM_FLOAT32 && !pending_[value]) || fused_.sole_reader(value)) return;
  if (pending_[value] && !fold_into_product(value)) {
    const auto readers = fused_.readers(value);
    // A normalisation can write its input as well, as a residual sum needs.
    const bool may_wait = !fused_.is_output(value) && !readers.empty() &&
                          (is_normalisation(fused_.layers[readers[0]]) || readers_meet(value) ||
                           is_reordered(value) || is_block_prologue(value));
    if (!may_wait) view(value);
  }
  const auto sources = pending_[value] ? pending_[value]->sources() : std::span(&view(value), 1);
  for (const View& source : sources) std::erase(unread_results_, source.place.buffer);
}

std::vector<Step>::iterator Lowering::sole_writer(const View& view) {
  const std::int64_t buffer = view.place.buffer;
  if (std::ranges::count(unread_results_, buffer) == 0 || !covers(view, steps_.storages[buffer]))
    return steps_.list.end();
  const auto writes_it = [&](const Step& step) { return step.storages[kTarget] == buffer; };
  return std::find_if(steps_.list.rbegin(), steps_.list.rend(), writes_it).base() - 1;
}

bool Lowering::fold_into_product(const sdk::Value& value) {
  const Expression& expression = *pending_[value];
  const auto sources = expression.sources();
  const auto links = expression.links();
  const bool adds = sources.size() == 2;
  if (links.size() != 1 || links[0].operation != (adds ? kAdd : kCopy) || expression.keeps_rows() ||
      shares_[value] || fused_.is_output(value)) {
    return false;
  }
  for (std::size_t side = 0; side < sources.size(); ++side) {
    const std::int64_t buffer = sources[side].place.buffer;
    const std::optional<View> result = sources[side].reshaped(value.dims());
    const auto step = sole_writer(sources[side]);
    if (!result || step == steps_.list.end() || has_routine(step->kind)) continue;
    if (!is_identity(step->job.activation)) continue;
    const Operand target = step->job.operands[kTarget];
    if (adds) {
      const View& term = sources[1 - side];
      const bool can_read = step->bytes
                                ? step->kind == Kind::kProduct && steps_.space(term) == kArena &&
                                      term.place.offset % 4 == 0
                                : steps_.operand_space(term) == kArena;
      if (step->has(kAddend) || !can_read ||
          View{sources[side].place, term.dims, term.strides} != sources[side]) {
        continue;
      }
      steps_.bind(*step, kAddend, term, target.pitch, target.batch_pitch);
    }
    step->job.activation = links[0].activation;
    steps_.storages[buffer].element_bytes = halves_[value] ? 2 : 4;
    steps_.bind(*step, kTarget, start_of(buffer), target.pitch, target.batch_pitch);
    // The addend may come from a later step.
    name_steps();
    std::rotate(step, step + 1, steps_.list.end());
    views_[value] = result;
    finish_pending(value);
    return true;
  }
  return false;
}

/// The value's place, in the shape of its expression, and in the layout that suits its readers.
View Lowering::place_of_pending(const sdk::Value& value) {
  const Expression& expression = *pending_[value];
  const Dims dims = value.dims();
  const bool is_in_shape = expression.dims() == dims;
  if ((shares_[value] || fused_.is_output(value)) && (is_in_shape || !channels_last_[value]))
    return *place(value).reshaped(expression.dims());

  bool is_image = channels_last_[value];
  bool has_rows = expression.keeps_rows() || !is_in_shape;
  for (const std::uint32_t reader : fused_.readers(value)) {
    const Layer& layer = fused_.layers[reader];
    is_image |= layer.has(common::kWindowed) && layer.inputs[0] == value;
    has_rows |= !layer.has(common::kElementwise) && !layer.has(common::kReduction) &&
                layer.op != Op::kTranspose;
  }
  View result = halves_[value] ? steps_.scratch(dims) : steps_.wide_scratch(dims);
  if (is_image && View::channels_last(0, dims).reshaped(expression.dims())) {
    result = View::channels_last(result.place.buffer, dims);
  } else if (!has_rows) {
    // In the order of a source, if one has as many elements.
    for (const View& source : expression.sources()) {
      if (unrepeated(source).dims != dims) continue;
      result = View::packed(result.place, dims, source.order());
      break;
    }
  }
  views_[value] = result;
  return *result.reshaped(expression.dims());
}

/// Whether only a Quantize reads the value, perhaps through views.
bool Lowering::is_quantised_next(const sdk::Value& value) const {
  auto reader = fused_.sole_reader(value);
  while (reader && fused_.layers[*reader].has(common::kMovesData))
    reader = fused_.sole_reader(fused_.layers[*reader].output);
  return reader && fused_.layers[*reader].op == Op::kQuantize && !shares_[value];
}

void Lowering::write_pending(const sdk::Value& value) {
  if (fold_into_product(value)) return;
  const View target = place_of_pending(value);
  pending_[value]->write(steps_, target);
  if (is_quantised_next(value)) unread_results_.push_back(target.place.buffer);
  finish_pending(value);
}

void Lowering::finish_pending(const sdk::Value& value) {
  pending_[value].reset();
  report(value);
}

Expression Lowering::operand_of(const sdk::Value& value, const Dims& dims) {
  if (pending_[value] && product(value.dims()) == product(dims)) {
    Expression expression = *pending_[value];
    expression.reshape(dims);
    return expression;
  }
  // A broadcast computes it again for each element that it repeats, which for a small result still
  // costs less than a step.
  const bool is_small = product(dims) <= kSmallResult * limits_.compute_units;
  if (!pending_[value] || pending_[value]->keeps_rows() || !is_small)
    return view(value).broadcast(dims);
  Expression expression = expression_in_shape(value);
  expression.transform([&](const View& source) { return source.broadcast(dims); });
  return expression;
}

std::optional<Expression> Lowering::try_where(const Layer& layer) {
  const Dims dims = layer.output.dims();
  const auto choice = [&](const sdk::Value& value) -> Expression::Choice {
    if (numbers_[value]) return *numbers_[value];
    return operand_of(value, dims);
  };
  const Expression::Choice if_true = choice(layer.inputs[1]);
  const Expression::Choice if_false = choice(layer.inputs[2]);
  return Expression::chosen(operand_of(layer.inputs[0], dims), if_true, if_false);
}

std::optional<Expression> Lowering::try_elementwise(const Layer& layer) {
  const Dims dims = layer.output.dims();
  const auto operand = [&](const sdk::Value& value) { return operand_of(value, dims); };
  const std::vector<sdk::Value>& in = layer.inputs;
  const int operation = operation_of(layer);
  std::optional<Expression> result;
  if (layer.op == Op::kWhere) {
    result = try_where(layer);
  } else if (layer.op == Op::kCast) {
    // The link keeps a source of another type from being taken for a view of floats.
    result = operand(in[0]).apply(layer.output.type() == TANDEM_BOOL ? kOr : kCopy, 0);
  } else if (in.size() == 1) {
    result = operand(in[0]);
  } else if (numbers_[in[1]] || numbers_[in[0]]) {
    const int side = numbers_[in[1]] ? 1 : 0;
    result = operand(in[1 - side]).apply(operation, *numbers_[in[side]], side == 0);
  } else {
    Expression first = operand(in[0]);
    result = Expression::combined(operation, std::move(first), operand(in[1]));
  }
  if (!result || !result->activate(activation_of(layer)).fits_a_step()) return std::nullopt;
  return result;
}

void Lowering::lower_elementwise(const Layer& layer) {
  if (!mapped_[layer.output]) {
    std::vector<View> sources;
    sources.reserve(layer.inputs.size());
    for (const sdk::Value& input : layer.inputs)
      sources.push_back(view(input).broadcast(layer.output.dims()));
    Step& step = steps_.map(operation_of(layer), std::move(sources), place(layer.output));
    step.job.activation = activation_of(layer);
    return;
  }
  // With all its inputs in memory, any such layer fits.
  std::optional<Expression> result = try_elementwise(layer);
  for (auto input = layer.inputs.rbegin(); !result; ++input) {
    view(*input);
    result = try_elementwise(layer);
  }
  define(layer.output, std::move(*result));
}

void Lowering::lower_reshape(const Layer& layer) {
  const sdk::Value& input = layer.inputs[0];
  if (!pending_[input]) {
    views_[layer.output] = view(input).reshaped(layer.output.dims());
    if (views_[layer.output]) return;
  }
  if (layer.output.type() == TANDEM_FLOAT32) {
    Expression expression = expression_of(input);
    expression.reshape(layer.output.dims());
    return define(layer.output, std::move(expression));
  }
  const View& source = view(input);
  const View dense = dense_scratch(layer.output, source.dims);
  steps_.copy(source, dense);
  views_[layer.output] = dense.reshaped(layer.output.dims());
}

template <class Change>
void Lowering::define_as_view(const Layer& layer, const Change& change) {
  if (!pending_[layer.inputs[0]]) {
    views_[layer.output] = change(view(layer.inputs[0]));
    return;
  }
  Expression expression = expression_in_shape(layer.inputs[0]);
  expression.transform(change);
  define(layer.output, std::move(expression));
}

void Lowering::lower_transpose(const Layer& layer) {
  const sdk::Value& input = layer.inputs[0];
  if (pending_[input] && pending_[input]->keeps_rows() &&
      layer.permutation.back() + 1 != std::ssize(layer.permutation))
    view(input);
  define_as_view(layer, [&](const View& source) { return source.permuted(layer.permutation); });
}

void Lowering::lower_slice(const Layer& layer) {
  const sdk::Value& input = layer.inputs[0];
  const auto part_of = [&](View part) {
    for (std::size_t axis = 0; axis < part.rank(); ++axis)
      part = part.sliced(axis, layer.starts[axis], layer.output.dim(axis), layer.steps[axis]);
    return part;
  };
  // Only copies walk backwards.
  if (std::ranges::any_of(layer.steps, [](std::int64_t step) { return step < 0; })) {
    const View part = part_of(view(input));
    steps_.copy(part, place(layer.output));
    return;
  }
  if (pending_[input] && pending_[input]->keeps_rows() &&
      layer.output.dims().back() != input.dims().back())
    view(input);
  define_as_view(layer, part_of);
}

/// Whether the value is read only by slices along one axis, which are then joined along it again
/// and with nothing else.
bool Lowering::is_reordered(const sdk::Value& value) const {
  const auto readers = fused_.readers(value);
  const auto joiner = fused_.sole_reader(fused_.layers[readers[0]].output);
  if (fused_.is_output(value) || value.type() != TANDEM_FLOAT32 || !joiner) return false;
  const Layer& concat = fused_.layers[*joiner];
  if (concat.op != Op::kConcat || concat.inputs.size() != readers.size()) return false;
  return std::ranges::all_of(readers, [&](std::uint32_t reader) {
    const Layer& slice = fused_.layers[reader];
    if (slice.op != Op::kSlice || fused_.sole_reader(slice.output) != joiner) return false;
    Dims whole = slice.output.dims();
    whole[concat.axis] = value.dim(concat.axis);
    return whole == Dims(value.dims()) &&
           std::ranges::count(slice.steps, 1) == std::ssize(slice.steps);
  });
}

bool Lowering::lower_reordering(const Layer& concat) {
  if (postponed_[concat.inputs[0]] == nullptr) return false;
  std::vector<Expression::Range> ranges;
  ranges.reserve(concat.inputs.size());
  for (const sdk::Value& part : concat.inputs)
    ranges.push_back({postponed_[part]->starts[concat.axis], part.dim(concat.axis)});
  const sdk::Value& whole = postponed_[concat.inputs[0]]->inputs[0];
  Expression expression = expression_of(whole);
  if (expression.reorder(whole.dims(), concat.axis, ranges)) {
    define(concat.output, std::move(expression));
    return true;
  }
  view(whole);
  for (const sdk::Value& part : concat.inputs) lower_slice(*postponed_[part]);
  return false;
}

void Lowering::lower_concat(const Layer& layer) {
  if (lower_reordering(layer)) return;
  const bool can_wait =
      layer.inputs.size() > kMaxJobsPerLevel && fused_.readers(layer.output).empty();
  std::int64_t begin = 0;
  for (const sdk::Value& input : layer.inputs) {
    const View part = place(layer.output).sliced(layer.axis, begin, input.dim(layer.axis));
    begin += input.dim(layer.axis);
    const std::optional<Expression>& pending = pending_[input];
    if (const auto target = pending ? part.reshaped(pending->dims()) : std::nullopt) {
      pending->write(steps_, *target);
    } else if (view(input) != part) {
      steps_.copy(view(input), part).can_wait = can_wait;
    }
  }
}

}  // namespace tandem::gpu
