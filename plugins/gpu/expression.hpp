// Element-wise work that has not been written to memory yet. Views apply to its sources, and more
// arithmetic makes it longer, so that a whole run of such layers ends up as one step.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <variant>
#include <vector>

#include "gpu/steps.hpp"

namespace tandem::gpu {

/// `x = activation(operation(x, operand))`
struct Link {
  static constexpr int kNumber = -1;
  static constexpr int kSaved = -2;  ///< What x was at the last kSave.

  int operation = kCopy;
  int operand = kNumber;     ///< The index of a source, or one of the above.
  bool is_reversed = false;  ///< The operand comes first.
  float number = 0;          ///< For a normalisation, its epsilon.
  Activation activation = kIdentity;
};

/// x starts as the first source, and goes through the links. Its shape may split the axes of the
/// tensor that it stands for, where no strides would follow a reshape.
class Expression {
 public:
  /// Rows along one axis, for `reorder`.
  struct Range {
    std::int64_t begin, count;
  };

  using Choice = std::variant<float, Expression>;

  Expression(const View& source) : sources_{source} {}
  /// Empty if the two shapes have no common form.
  static std::optional<Expression> combined(int operation, Expression a, Expression b);
  /// A Where. Empty unless all have one shape, and one of the choices is a number or a view.
  static std::optional<Expression> chosen(Expression condition, const Choice& if_true,
                                          const Choice& if_false);

  const Dims& dims() const { return sources_[0].dims; }
  std::span<const View> sources() const { return sources_; }
  std::span<const Link> links() const { return links_; }
  bool is_view() const { return links_.empty() && !offsets_; }
  /// Whether it gathers or normalises rows. Its last axis must then stay as it is.
  bool keeps_rows() const;
  /// Whether one step can compute it. An expression that has grown too far is to be dropped.
  bool fits_a_step() const;
  /// Whether the step of a reduction can compute it on the way.
  bool is_prologue() const;
  /// Whether it is its first source times its second, with or without kNormaliseSquares before.
  bool is_scaling() const;

  Expression& apply(int operation, float number, bool is_reversed = false);
  /// The operand has the expression's shape.
  Expression& apply(int operation, const View& operand, bool is_reversed = false);
  Expression& activate(const Activation& activation);
  /// Along the last axis; `operation` is kNormalise or kNormaliseSquares.
  Expression& normalise(int operation, float epsilon);

  /// Replaces each view by what `change` makes of it.
  template <class Change>
  void transform(const Change& change) {
    for (View& source : sources_) source = change(source);
    if (offsets_) offsets_->places = change(offsets_->places);
  }
  /// These two return false, and change nothing, if the data would have to move first.
  bool reshape(const Dims& to);
  /// Makes it the concatenation of these ranges of an axis of `shape`, as in a roll.
  bool reorder(const Dims& shape, std::size_t axis, std::span<const Range> ranges);

  /// Adds the step that writes it to a view of its shape. A normalisation also leaves its input in
  /// `kept`.
  void write(Steps& steps, const View& target, const std::optional<View>& kept = {}) const;
  /// Adds the step that reduces an axis of a prologue.
  void reduce(Steps& steps, int operation, std::size_t axis, const View& target) const;

 private:
  /// How far from its place in the first source each row really lies.
  struct Offsets {
    std::shared_ptr<const std::vector<int>> table;
    View places;
  };

  bool is_bare() const;
  /// Sets x aside, and goes on with a bare expression.
  void start_anew(const Expression& next);
  int index_of(const View& source);
  bool is_sum_of_products() const;
  std::size_t normalisation() const;
  bool is_prologue(const Link& link) const;
  void add_offsets(Steps& steps, std::vector<RoleView>& operands) const;
  void bound_offsets(Step& step) const;
  Step map_step(Steps& steps, const View& target) const;
  Step normalising_step(Steps& steps, const View& target, const std::optional<View>& kept) const;

  std::vector<View> sources_;
  std::vector<Link> links_;
  std::optional<Offsets> offsets_;
};

}  // namespace tandem::gpu
