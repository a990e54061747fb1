// A tensor of the layer that is being lowered, so that a formula can be written as one.
#pragma once

#include <string>
#include <vector>

#include "formats/file_layer.hpp"

namespace tandem {

/// Each operation adds core operators to the layer. A plain number takes the other operand's type.
class Term {
 public:
  Term(FileLayer& layer, graph::ValueId value) : layer_(&layer), id_(value) {}

  FileLayer& layer() const { return *layer_; }
  graph::ValueId id() const { return id_; }
  Dims dims() const { return layer_->dims(id_); }
  std::int64_t rank() const { return std::ssize(dims()); }
  DataType type() const { return layer_->type(id_); }
  bool is_constant() const { return layer_->constant(id_).has_value(); }
  /// A negative axis counts from the end, here and below. One out of range refuses the layer.
  Dim dim(std::int64_t axis) const { return dims()[positive(axis)]; }
  std::int64_t positive(std::int64_t axis) const { return layer_->positive_axis(axis, rank()); }

  /// Scalars of this tensor's type.
  Term number(double value) const;
  Term size(const Dim& value) const;

  /// The core operator whose first input is this tensor.
  Term apply(const std::string& op, graph::Attributes attributes = {}) const;
  Term combine(const std::string& op, const std::vector<Term>& others,
               graph::Attributes attributes = {}) const;

  Term cast(DataType to) const { return with(layer_->cast(id_, to)); }
  Term reshape(const Dims& shape) const { return with(layer_->reshape(id_, shape)); }
  Term expand(const Dims& shape) const { return with(layer_->expand(id_, shape)); }
  Term transpose(const graph::Ints& order) const;
  /// These add and drop an axis of size 1. The added one is `axis` of the result.
  Term unsqueeze(std::int64_t axis) const;
  Term squeeze(std::int64_t axis) const;
  Term slice(std::int64_t axis, const Dim& start, const Dim& count, std::int64_t step = 1) const;
  /// One index of the axis, which is dropped.
  Term at(std::int64_t axis, std::int64_t index) const;
  Term gather(std::int64_t axis, const Term& indices) const;
  Term concat(std::int64_t axis, const Term& next) const;
  Term pad(std::int64_t axis, const Dim& before, const Dim& after, double filler = 0) const;
  /// The axis keeps a size of 1.
  Term reduce(const std::string& op, std::int64_t axis) const;
  Term reduce_marked(const std::string& op, const std::vector<bool>& axes) const;

  void set_as_output(std::size_t index = 0) const { layer_->set_result(id_, index); }

 private:
  Term with(graph::ValueId value) const { return {*layer_, value}; }

  FileLayer* layer_;
  graph::ValueId id_;
};

inline Term operator+(const Term& a, const Term& b) { return a.combine("Add", {b}); }
inline Term operator-(const Term& a, const Term& b) { return a.combine("Sub", {b}); }
inline Term operator*(const Term& a, const Term& b) { return a.combine("Mul", {b}); }
inline Term operator/(const Term& a, const Term& b) { return a.combine("Div", {b}); }
inline Term operator+(const Term& a, double b) { return b == 0 ? a : a + a.number(b); }
inline Term operator-(const Term& a, double b) { return b == 0 ? a : a - a.number(b); }
inline Term operator*(const Term& a, double b) { return b == 1 ? a : a * a.number(b); }
inline Term operator-(double a, const Term& b) { return b.number(a) - b; }

inline Term less(const Term& a, const Term& b) { return a.combine("Less", {b}); }
inline Term at_most(const Term& a, const Term& b) { return a.combine("LessOrEqual", {b}); }
inline Term equal(const Term& a, const Term& b) { return a.combine("Equal", {b}); }
inline Term where(const Term& condition, const Term& then, const Term& otherwise) {
  return condition.combine("Where", {then, otherwise});
}

/// The list 0, step, 2 step...
Term counting(FileLayer& layer, const Dim& count, DataType type, const Dim& step = 1);

/// The sizes of the axes from `first` up to `end`, or up to the last.
Dims axes_of(const Dims& shape, std::size_t first, std::size_t end = SIZE_MAX);
Dims joined(Dims front, const Dims& back);

}  // namespace tandem
