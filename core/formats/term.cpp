#include "formats/term.hpp"

#include <algorithm>

namespace tandem {

Term Term::number(double value) const {
  return with(layer_->add_constant(constant_of<double>({value}, {}))).cast(type());
}

Term Term::size(const Dim& value) const { return with(layer_->sizes({value}, {})).cast(type()); }

Term Term::apply(const std::string& op, graph::Attributes attributes) const {
  return combine(op, {}, std::move(attributes));
}

Term Term::combine(const std::string& op, const std::vector<Term>& others,
                   graph::Attributes attributes) const {
  std::vector<graph::ValueId> inputs{id_};
  for (const Term& other : others) inputs.push_back(other.id_);
  return with(layer_->add(op, std::move(inputs), std::move(attributes)));
}

Term Term::transpose(const graph::Ints& order) const {
  const bool moves_nothing = std::ssize(order) == rank() && std::ranges::is_sorted(order);
  return moves_nothing ? *this : apply("Transpose", {{"perm", order}});
}

Term Term::unsqueeze(std::int64_t axis) const {
  Dims shape = dims();
  shape.insert(shape.begin() + layer_->positive_axis(axis, rank() + 1), 1);
  return reshape(shape);
}

Term Term::squeeze(std::int64_t axis) const {
  Dims shape = dims();
  shape.erase(shape.begin() + positive(axis));
  return reshape(shape);
}

Term Term::slice(std::int64_t axis, const Dim& start, const Dim& count, std::int64_t step) const {
  return with(layer_->slice_axis(id_, positive(axis), start, count, step));
}

Term Term::at(std::int64_t axis, std::int64_t index) const {
  return slice(axis, index, 1).squeeze(axis);
}

Term Term::gather(std::int64_t axis, const Term& indices) const {
  return with(layer_->gather(id_, positive(axis), indices.id_));
}

Term Term::concat(std::int64_t axis, const Term& next) const {
  return combine("Concat", {next}, {{"axis", axis}});
}

Term Term::pad(std::int64_t axis, const Dim& before, const Dim& after, double filler) const {
  Dims pads(2 * rank(), 0);
  pads[positive(axis)] = before;
  pads[rank() + positive(axis)] = after;
  return with(layer_->pad(id_, pads, number(filler).id_));
}

Term Term::reduce(const std::string& op, std::int64_t axis) const {
  return apply(op, {{"axis", axis}});
}

Term Term::reduce_marked(const std::string& op, const std::vector<bool>& axes) const {
  return with(layer_->reduce(op, id_, axes));
}

Term counting(FileLayer& layer, const Dim& count, DataType type, const Dim& step) {
  return Term(layer, layer.range(count, 0, step)).cast(type);
}

Dims axes_of(const Dims& shape, std::size_t first, std::size_t end) {
  return Dims(shape.begin() + first, shape.begin() + std::min(end, shape.size()));
}

Dims joined(Dims front, const Dims& back) {
  front.insert(front.end(), back.begin(), back.end());
  return front;
}

}  // namespace tandem
