#include "gpu/expression.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "gpu/packing.hpp"
#include "gpu/routines.hpp"

namespace tandem::gpu {
namespace {

constexpr std::array<int, 5> kSourceRoles{kSource, kWeights, kAddend, kFourth, kFifth};
/// A tensor that is read twice repeats its links, so their number could grow exponentially.
constexpr std::size_t kMostLinks = 32;

bool commutes(int operation) { return operation == kAdd || operation == kMultiply; }

bool saves(std::span<const Link> links) {
  return std::ranges::count(links, int{kSave}, &Link::operation) > 0;
}

LinkWords encoded(const Link& link, int type) {
  const int role = link.operand == Link::kNumber  ? kScales
                   : link.operand == Link::kSaved ? kPartials
                                                  : kSourceRoles[link.operand];
  return {.operation = static_cast<float>(link.operation),
          .role = static_cast<float>(role),
          .is_reversed = link.is_reversed ? 1.F : 0.F,
          .number = link.number,
          .function = static_cast<float>(link.activation.kind),
          .alpha = link.activation.alpha,
          .beta = link.activation.beta,
          .type = static_cast<float>(type)};
}

/// An axis other than `reduced`, along which all the views are aligned quads.
std::optional<std::size_t> axis_of_quads(std::span<const View> views, std::size_t reduced) {
  for (std::size_t axis = 0; axis < views[0].rank(); ++axis) {
    const auto has_quads = [&](const View& view) { return is_in_quads(view, axis); };
    if (axis != reduced && std::ranges::all_of(views, has_quads)) return axis;
  }
  return std::nullopt;
}

}  // namespace

std::size_t Expression::normalisation() const {
  const auto normalises = [](const Link& link) {
    return link.operation == kNormalise || link.operation == kNormaliseSquares;
  };
  return std::ranges::find_if(links_, normalises) - links_.begin();
}

bool Expression::keeps_rows() const { return offsets_ || normalisation() < links_.size(); }

/// Whether it can be evaluated in the middle of another.
bool Expression::is_bare() const { return !keeps_rows() && !saves(links_); }

bool Expression::is_prologue(const Link& link) const {
  const bool is_square = link.operation == kMultiply && link.operand == 0;
  return is_identity(link.activation) &&
         (is_square || (commutes(link.operation) && link.operand > 0));
}

bool Expression::is_prologue() const {
  return !offsets_ && (links_.empty() || (links_.size() == 1 && is_prologue(links_[0])));
}

bool Expression::is_scaling() const {
  const bool is_normalised = links_.size() == 2 && links_[0].operation == kNormaliseSquares;
  return !offsets_ && (links_.size() == 1 || is_normalised) &&
         std::ranges::all_of(links_, is_identity, &Link::activation) &&
         links_.back().operation == kMultiply && links_.back().operand == 1;
}

/// `a * b + c * d` or `a * b - c * d`, of its four sources in their order.
bool Expression::is_sum_of_products() const {
  const auto is = [&](std::size_t link, int operation, int operand, bool is_reversed = false) {
    return links_[link].operation == operation && links_[link].operand == operand &&
           links_[link].is_reversed == is_reversed;
  };
  return !offsets_ && links_.size() == 4 &&
         std::ranges::all_of(links_, is_identity, &Link::activation) && is(0, kMultiply, 1) &&
         is(1, kSave, 2) && is(2, kMultiply, 3) &&
         (is(3, kAdd, Link::kSaved) || is(3, kSubtract, Link::kSaved, true));
}

bool Expression::fits_a_step() const {
  if (sources_.size() > kSourceRoles.size() || links_.size() > kMostLinks) return false;
  std::size_t next = normalisation();
  if (next == links_.size()) return true;
  if (next > 1 || (next == 1 && !is_prologue(links_[0]))) return false;
  // A scale and a bias may follow, with an activation after the last of them.
  for (const int operation : {kMultiply, kAdd}) {
    if (next + 1 < links_.size() && is_identity(links_[next].activation) &&
        links_[next + 1].operation == operation && links_[next + 1].operand > 0)
      ++next;
  }
  return next + 1 == links_.size();
}

int Expression::index_of(const View& source) {
  const auto found = std::find(sources_.begin() + (keeps_rows() ? 1 : 0), sources_.end(), source);
  const auto index = static_cast<int>(found - sources_.begin());
  if (found == sources_.end()) sources_.push_back(source);
  return index;
}

void Expression::start_anew(const Expression& next) {
  links_.push_back({kSave, index_of(next.sources_[0])});
  for (Link link : next.links_) {
    if (link.operand >= 0) link.operand = index_of(next.sources_[link.operand]);
    links_.push_back(link);
  }
}

std::optional<Expression> Expression::chosen(Expression condition, const Choice& if_true,
                                             const Choice& if_false) {
  const auto is_operand = [](const Choice& choice) {
    return choice.index() == 0 || std::get<Expression>(choice).is_view();
  };
  const bool is_reversed = !is_operand(if_false);
  const Choice& first = is_reversed ? if_false : if_true;
  const Choice& second = is_reversed ? if_true : if_false;
  for (const Choice* choice : {&first, &second}) {
    const auto* tensor = std::get_if<Expression>(choice);
    if (tensor != nullptr && (!tensor->is_bare() || tensor->dims() != condition.dims()))
      return std::nullopt;
  }
  if (!is_operand(second)) return std::nullopt;
  if (const auto* tensor = std::get_if<Expression>(&first)) {
    condition.start_anew(*tensor);
  } else {
    condition.apply(kSave, std::get<float>(first));
  }
  if (const auto* tensor = std::get_if<Expression>(&second))
    return std::move(condition.apply(kWhere, tensor->sources_[0], is_reversed));
  return std::move(condition.apply(kWhere, std::get<float>(second), is_reversed));
}

std::optional<Expression> Expression::combined(int operation, Expression a, Expression b) {
  if (a.dims() != b.dims() && !b.reshape(a.dims()) && !a.reshape(b.dims())) return std::nullopt;
  // The simpler of the two is evaluated second.
  const bool is_reversed = !b.is_view() && (a.is_view() || !b.is_bare());
  if (is_reversed) std::swap(a, b);
  if (!b.is_bare()) return std::nullopt;
  if (b.is_view()) return std::move(a.apply(operation, b.sources_[0], is_reversed));
  a.start_anew(b);
  a.links_.push_back({operation, Link::kSaved, !is_reversed && !commutes(operation)});
  return a;
}

Expression& Expression::apply(int operation, float number, bool is_reversed) {
  if (operation == kPower && number == 2 && !is_reversed && links_.empty()) {
    links_.push_back({kMultiply, 0});
  } else if (operation != kMultiply || number != 1) {
    links_.push_back({operation, Link::kNumber, is_reversed && !commutes(operation), number});
  }
  return *this;
}

Expression& Expression::apply(int operation, const View& operand, bool is_reversed) {
  links_.push_back({operation, index_of(operand), is_reversed && !commutes(operation)});
  return *this;
}

Expression& Expression::activate(const Activation& activation) {
  if (is_identity(activation)) return *this;
  if (links_.empty() || !is_identity(links_.back().activation)) links_.emplace_back();
  links_.back().activation = activation;
  return *this;
}

Expression& Expression::normalise(int operation, float epsilon) {
  // A scale and a bias mostly follow.
  sources_.reserve(sources_.size() + 2);
  links_.reserve(links_.size() + 3);
  links_.push_back({.operation = operation, .number = epsilon});
  return *this;
}

bool Expression::reshape(const Dims& to) {
  if (keeps_rows() && (to.empty() || to.back() != dims().back())) return false;
  const auto follows = [&](const View& view) { return view.reshaped(to).has_value(); };
  if (!std::ranges::all_of(sources_, follows) || (offsets_ && !follows(offsets_->places)))
    return false;
  transform([&](const View& view) { return *view.reshaped(to); });
  return true;
}

bool Expression::reorder(const Dims& shape, std::size_t axis, std::span<const Range> ranges) {
  // The table is to be small beside the tensor.
  constexpr std::int64_t kShortestRow = 16;
  constexpr std::int64_t kMostRows = 1 << 20;
  const std::int64_t length = shape.back();
  const std::int64_t rows = product(shape) / length;
  const std::size_t row_axes = dims().size() - 1;
  const auto is_one_row = [&](const View& view) { return view.joint_stride(0, row_axes) == 0; };
  if (axis + 1 == shape.size() || dims().back() != length || length < kShortestRow ||
      rows > kMostRows || sources_[0].strides.back() != 1 ||
      !std::all_of(sources_.begin() + 1, sources_.end(), is_one_row)) {
    return false;
  }
  const std::int64_t inner = product({shape.begin() + axis + 1, shape.end() - 1});
  std::vector<int> table;
  for (std::int64_t start = 0; start < rows; start += shape[axis] * inner) {
    for (const auto& [begin, count] : ranges) {
      for (std::int64_t row = start + begin * inner; row < start + (begin + count) * inner; ++row) {
        std::int64_t offset = sources_[0].offset_of(row, row_axes);
        if (offsets_) {
          const View& places = offsets_->places;
          offset += (*offsets_->table)[places.place.offset + places.offset_of(row, row_axes)];
        }
        table.push_back(static_cast<int>(offset));
      }
    }
  }
  Dims result = shape;
  result[axis] = std::ssize(table) * shape[axis] / rows;
  for (View& source : sources_)
    source = source.permuted({static_cast<std::int64_t>(row_axes)}).broadcast(result);
  Dims entries = result;
  entries.back() = 1;
  offsets_ = {std::make_shared<const std::vector<int>>(std::move(table)),
              View::dense(0, entries).broadcast(result)};
  return true;
}

void Expression::add_offsets(Steps& steps, std::vector<RoleView>& operands) const {
  if (!offsets_) return;
  operands.push_back({kOffsets, offsets_->places});
  operands.back().view.place.buffer =
      steps.add_storage(table_for_shape(std::as_bytes(std::span(*offsets_->table))));
}

void Expression::bound_offsets(Step& step) const {
  if (!offsets_) return;
  step.job.source_strides[0] = std::ranges::max(*offsets_->table);
  if (std::ranges::any_of(*offsets_->table, [](int offset) { return offset % 4 != 0; }))
    step.job.aligned &= ~(1 << kSource);
}

Step Expression::map_step(Steps& steps, const View& target) const {
  std::vector<RoleView> operands;
  operands.reserve(sources_.size() + 1);
  for (std::size_t i = 0; i < sources_.size(); ++i)
    operands.push_back({kSourceRoles[i], sources_[i]});
  add_offsets(steps, operands);
  Step step = steps.walk(Kind::kMap, operands, target,
                         offsets_ ? target.rank() - 1 : innermost_axis(target));

  // The job itself can hold a first link that takes the second source, the only one, or none.
  std::span<const Link> rest = links_;
  if (!rest.empty() && !rest[0].is_reversed && rest[0].operation != kSave &&
      (rest[0].operation == kCopy || rest[0].operand == (sources_.size() > 1 ? 1 : 0))) {
    step.job.operation = rest[0].operation;
    step.job.activation = rest[0].activation;
    rest = rest.subspan(1);
  }
  const auto holds_floats = [&](const View& source) { return steps.type(source) == kFloat; };
  step.fits_a_chain = std::ranges::count(links_, int{kPower}, &Link::operation) == 0 &&
                      std::ranges::all_of(sources_, holds_floats);
  if (rest.empty()) return step;
  std::vector<LinkWords> words(rest.size());
  std::ranges::transform(rest, words.begin(), [&](const Link& link) {
    return encoded(link, link.operand >= 0 ? steps.type(sources_[link.operand]) : int{kFloat});
  });
  step.job.depth = static_cast<int>(words.size());
  const int table = steps.add_storage(table_for_shape(std::as_bytes(std::span(words))));
  steps.bind(step, kScales, start_of(table), 0);
  constexpr int kAllAligned = (2 << kFourth) - 1;
  if (is_sum_of_products() && (step.job.aligned & kAllAligned) == kAllAligned &&
      !suits_blocks(step.job))
    step.job.prologue = links_.back().operation;
  return step;
}

Step Expression::normalising_step(Steps& steps, const View& target,
                                  const std::optional<View>& kept) const {
  const std::size_t norm = normalisation();
  std::vector<RoleView> operands;
  operands.reserve(sources_.size() + 1);
  operands.push_back({kSource, sources_[0]});
  for (std::size_t i = 0; i < links_.size(); ++i) {
    const int role = i < norm ? kWeights : links_[i].operation == kAdd ? kAddend : int{kFourth};
    if (links_[i].operand > 0) operands.push_back({role, sources_[links_[i].operand]});
  }
  if (kept) operands.push_back({kKept, *kept});
  add_offsets(steps, operands);
  Step step = steps.walk(Kind::kRows, operands, target, target.rank() - 1);
  step.job.prologue = norm > 0 ? links_[0].operation : kCopy;
  step.job.operation = links_[norm].operation;
  step.job.gamma = links_[norm].number;
  step.job.activation = links_.back().activation;
  return step;
}

void Expression::write(Steps& steps, const View& target, const std::optional<View>& kept) const {
  std::optional<Expression> moved;
  if (std::ranges::any_of(sources_, [&](const View& view) { return steps.space(view) == kInput; }))
    steps.keep_one_input(moved.emplace(*this).sources_);
  const Expression& bound = moved ? *moved : *this;
  Step step = normalisation() < links_.size() ? bound.normalising_step(steps, target, kept)
                                              : bound.map_step(steps, target);
  bound_offsets(step);
  for (int role = 0; role < kWalkedRoles && step.kind == Kind::kRows; ++role) {
    const bool is_odd = step.has(role) && role != kOffsets && (step.job.aligned >> role & 1) == 0;
    if (is_odd || step.job.columns > kLongestHeldRow) step.fits_a_chain = false;
  }
  steps.list.push_back(std::move(step));
}

void Expression::reduce(Steps& steps, int operation, std::size_t axis, const View& target) const {
  std::vector<View> views = sources_;
  steps.keep_one_input(views);
  views.push_back(target.broadcast(dims()));
  const std::optional<std::size_t> across = axis_of_quads(views, axis);
  for (std::size_t i = 0; across && i < views.size(); ++i)
    views[i] = views[i].sliced(*across, 0, dims()[*across] / 4, 4);
  Step step = steps.walk(Kind::kRows, {views.begin(), views.end() - 1}, views.back(), axis);
  step.job.prologue = links_.empty() ? kCopy : links_[0].operation;
  step.job.operation = operation;
  if (across) {
    step.job.routine = kColumnRoutine;
    step.job.aligned = 1 << kSource | 1 << kWeights | 1 << kTarget;
  }
  steps.list.push_back(std::move(step));
}

}  // namespace tandem::gpu
