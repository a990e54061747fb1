// Lowers what classical machine learning brings to ONNX: decision trees, n-gram counts and the
// selection of features.
#include <algorithm>
#include <cmath>
#include <set>

#include "base/elements.hpp"
#include "base/fail.hpp"
#include "formats/onnx/term.hpp"

namespace tandem::onnx {
namespace {

using graph::Ints;

template <class T>
Term list_of(OnnxLayer& layer, const std::vector<T>& items) {
  return {layer, layer.add_constant(constant_of(items, {std::ssize(items)}))};
}

void lower_feature_extractor(OnnxLayer& layer) {
  const Term x = operand(layer, 0);
  const Term indices = operand(layer, 1);
  (x.rank() == 1 ? x.unsqueeze(0) : x)
      .gather(-1, indices.reshape({indices.dims().count()}))
      .set_as_output();
}

void lower_binariser(OnnxLayer& layer) {
  const Term x(layer, layer.as_float(layer.input(0)));
  less(x.number(layer.take<float>("threshold").value_or(0)), x)
      .cast(layer.input_type(0))
      .set_as_output();
}

// ---- Trees ----

std::vector<double> take_tensor_numbers(OnnxLayer& layer, const char* attribute) {
  const auto taken = layer.take_any(attribute);
  if (!taken) return {};
  if (!std::holds_alternative<graph::Constant>(*taken))
    layer.refuse(fmt::format("its attribute '{}' is no tensor", attribute));
  const Tensor content = std::get<graph::Constant>(*taken).converted(DataType::kFloat64).read();
  const auto numbers = content.values<double>();
  return {numbers.begin(), numbers.end()};
}

/// All the trees as one table of places, at each of which a feature is compared with a number. The
/// leaves come first, and lead to themselves.
class Forest {
 public:
  /// Of a comparison, in the order of a place's entries in `next`.
  enum Outcome : std::uint8_t { kBelow, kEqual, kAbove, kMissing, kOutcomes };

  Forest(OnnxLayer& layer, std::int64_t leaves) : layer_(layer), leaves_(leaves) {
    features = layer.require<Ints>("nodes_featureids");
    nodes_ = std::ssize(features);
    splits = take_tensor_numbers(layer, "nodes_splits");
    const std::vector<double> modes = take_tensor_numbers(layer, "nodes_modes");
    const Ints yes = take_branches("nodes_truenodeids", "nodes_trueleafs");
    const Ints no = take_branches("nodes_falsenodeids", "nodes_falseleafs");
    const Ints missing = layer.take<Ints>("nodes_missing_value_tracks_true").value_or(Ints(nodes_));
    members_ = take_tensor_numbers(layer, "membership_values");
    for (const std::size_t size : {splits.size(), modes.size(), missing.size()})
      require_one_each(size);
    for (const std::int64_t root : layer.require<Ints>("tree_roots"))
      roots.push_back(place_of(root, false));

    features.insert(features.begin(), leaves, 0);
    splits.insert(splits.begin(), leaves, 0);
    next.resize(features.size() * kOutcomes);
    for (std::int64_t leaf = 0; leaf < leaves; ++leaf)
      std::fill_n(&next[leaf * kOutcomes], kOutcomes, leaf);
    for (std::int64_t i = 0; i < nodes_; ++i)
      add_node(leaves + i, modes[i], yes[i], no[i], missing[i] != 0);
  }

  /// The most steps from a root to a leaf.
  int depth() const {
    constexpr int kDeepest = 1024;
    std::set<std::int64_t> places(roots.begin(), roots.end());
    for (int steps = 0; steps <= kDeepest; ++steps) {
      places.erase(places.begin(), places.lower_bound(leaves_));
      if (places.empty()) return steps;
      std::set<std::int64_t> reached;
      for (const std::int64_t place : places)
        reached.insert(next.begin() + place * kOutcomes, next.begin() + (place + 1) * kOutcomes);
      places = std::move(reached);
    }
    layer_.refuse(fmt::format("a tree has a cycle, or takes more than {} comparisons", kDeepest));
  }

  Ints roots;
  Ints features;
  std::vector<double> splits;
  Ints next;

 private:
  void require_one_each(std::size_t size) const {
    if (std::cmp_not_equal(size, nodes_)) layer_.refuse("its lists of nodes differ in length");
  }

  std::int64_t place_of(std::int64_t id, bool is_leaf) const {
    if (id < 0 || id >= (is_leaf ? leaves_ : nodes_))
      layer_.refuse(fmt::format("it has no {} {}", is_leaf ? "leaf" : "node", id));
    return is_leaf ? id : leaves_ + id;
  }

  Ints take_branches(const char* ids, const char* flags) {
    Ints places = layer_.require<Ints>(ids);
    const auto are_leaves = layer_.require<Ints>(flags);
    for (const std::size_t size : {places.size(), are_leaves.size()}) require_one_each(size);
    for (std::size_t i = 0; i < places.size(); ++i)
      places[i] = place_of(places[i], are_leaves[i] != 0);
    return places;
  }

  void add_node(std::int64_t place, double mode, std::int64_t yes, std::int64_t no,
                bool is_missing_true) {
    // A bit for each outcome that takes the true branch, for <=, <, >=, >, ==, != and membership.
    constexpr unsigned kTrueOutcomes[] = {0b0011, 0b0001, 0b0110, 0b0100, 0b0010, 0b1101, 0b0010};
    constexpr double kMembership = 6;
    if (!(mode >= 0 && mode <= kMembership))
      layer_.refuse(fmt::format("a node has the mode {}", mode));
    const unsigned truths =
        kTrueOutcomes[static_cast<int>(mode)] | (is_missing_true ? 1U << kMissing : 0U);
    const auto link = [&](std::int64_t otherwise) {
      for (unsigned outcome = 0; outcome < kOutcomes; ++outcome)
        next[place * kOutcomes + outcome] = (truths >> outcome & 1U) != 0 ? yes : otherwise;
    };
    if (mode != kMembership) return link(no);
    // A chain of tests for equality. It ends at the NaN after the set, which nothing equals.
    for (;; ++member_) {
      splits[place] = member_ < members_.size() ? members_[member_] : NAN;
      if (std::isnan(splits[place])) break;
      link(std::ssize(features));
      features.push_back(features[place]);
      splits.push_back(0);
      next.resize(features.size() * kOutcomes);
      place = std::ssize(features) - 1;
    }
    ++member_;
    std::fill_n(&next[place * kOutcomes], kOutcomes, no);
  }

  OnnxLayer& layer_;
  std::int64_t leaves_;
  std::int64_t nodes_ = 0;
  std::vector<double> members_;
  std::size_t member_ = 0;
};

/// The leaf that each sample reaches in each tree. All go down together, a level at a time.
Term find_leaves(OnnxLayer& layer, const Term& x, const Forest& forest) {
  if (forest.roots.empty() || std::ranges::min(forest.features) < 0 ||
      x.dim(1) <= std::ranges::max(forest.features))
    layer.refuse(fmt::format("its trees do not fit the features {}", to_string(x.dims())));
  const Term features = list_of(layer, forest.features);
  const Term splits = list_of(layer, forest.splits).cast(x.type());
  const Term next = list_of(layer, forest.next);
  Term places = list_of(layer, forest.roots).expand({x.dim(0), std::ssize(forest.roots)});
  for (int steps = forest.depth(); steps > 0; --steps) {
    const Term value = x.combine("GatherElements", {features.gather(0, places)}, {{"axis", 1}});
    const Term split = splits.gather(0, places);
    const Term order =
        at_most(split, value).cast(DataType::kInt64) + less(split, value).cast(DataType::kInt64);
    const Term outcome = where(equal(value, value), order, order.number(Forest::kMissing));
    places = next.gather(0, places * double{Forest::kOutcomes} + outcome);
  }
  return places;
}

void lower_tree_ensemble(OnnxLayer& layer) {
  const Term x = operand(layer, 0, 2);
  const std::vector<double> weights = take_tensor_numbers(layer, "leaf_weights");
  const auto targets = layer.require<Ints>("leaf_targetids");
  const auto target_count = layer.require<std::int64_t>("n_targets");
  if (targets.empty() || targets.size() != weights.size() || std::ranges::min(targets) < 0 ||
      std::ranges::max(targets) >= target_count)
    layer.refuse("its leaves do not fit its targets");
  layer.take_any("nodes_hitrates");
  const Term leaves = find_leaves(layer, x, Forest(layer, std::ssize(weights)));
  const Term votes = list_of(layer, weights).cast(x.type()).gather(0, leaves);
  const Term chosen = list_of(layer, targets).gather(0, leaves);
  const auto tally = [&](double start, const char* reduction) {
    return x.number(start)
        .expand({x.dim(0), target_count})
        .combine("ScatterElements", {chosen, votes},
                 {{"axis", 1}, {"reduction", std::string(reduction)}});
  };
  const auto extreme = [&](double start, const char* reduction) {
    const Term found = tally(start, reduction);
    return where(equal(found, x.number(start)), x.number(0), found);
  };
  const std::int64_t aggregate = layer.take_int("aggregate_function", 1);
  const std::int64_t transform = layer.take_int("post_transform", 0);
  if (aggregate < 0 || aggregate > 3 || transform < 0 || transform > 2)
    layer.refuse("its aggregate_function or its post_transform is not supported");
  Term y = aggregate == 2   ? extreme(INFINITY, "min")
           : aggregate == 3 ? extreme(-INFINITY, "max")
                            : tally(0, "add");
  if (aggregate == 0) y = y / y.size(leaves.dim(1));
  if (transform == 1) y = y.apply("Softmax", {{"axis", 1}});
  if (transform == 2) y = y.number(1) / (y.apply("Neg").apply("Exp") + 1);
  y.set_as_output();
  layer.keep_in_float32();
}

// ---- N-grams ----

/// How often each row of `grams` occurs in each row of `tokens`, with tokens `distance` apart.
Term count_grams(const Term& tokens, const Term& grams, std::int64_t distance) {
  const std::int64_t length = grams.dim(1).pin();
  const Dim starts = tokens.dim(1) - (length - 1) * distance;
  const auto matches_at = [&](std::int64_t i) {
    return equal(tokens.slice(1, i * distance, starts).unsqueeze(2), grams.at(1, i));
  };
  Term matches = matches_at(0);
  for (std::int64_t i = 1; i < length; ++i) matches = matches.combine("And", {matches_at(i)});
  return matches.cast(DataType::kFloat32).reduce("ReduceSum", 1).squeeze(1);
}

void lower_tf_idf(OnnxLayer& layer) {
  const Term input = operand(layer, 0).cast(DataType::kInt64);
  const Term tokens = input.rank() == 1 ? input.unsqueeze(0) : input;
  const auto pool = layer.require<Ints>("pool_int64s");
  const auto places = layer.require<Ints>("ngram_indexes");
  auto bounds = layer.require<Ints>("ngram_counts");
  bounds.push_back(std::ssize(pool));
  const auto shortest = layer.require<std::int64_t>("min_gram_length");
  const auto longest = layer.require<std::int64_t>("max_gram_length");
  const auto most_skipped = layer.require<std::int64_t>("max_skip_count");
  if (tokens.rank() != 2 || places.empty() || std::ranges::min(places) < 0 || bounds[0] < 0 ||
      !std::ranges::is_sorted(bounds) || most_skipped < 0)
    layer.refuse("its attributes do not describe n-grams of its input");

  const std::string mode = layer.take_choice("mode", {"TF", "IDF", "TFIDF"});
  const auto weights = layer.take<std::vector<float>>("weights");
  const Dim width = Dim(std::ranges::max(places)) + 1;
  Term y = Term(layer, layer.scalar(0)).expand({tokens.dim(0), width});
  std::int64_t first = 0;
  for (std::int64_t length = 1; length < std::ssize(bounds); ++length) {
    const std::int64_t count = (bounds[length] - bounds[length - 1]) / length;
    first += count;
    if (count == 0 || length < shortest || length > longest) continue;
    const Term grams =
        list_of(layer, pool).slice(0, bounds[length - 1], count * length).reshape({count, length});
    Term found = y.number(0).expand({tokens.dim(0), count});
    for (std::int64_t skipped = 0; skipped <= (length == 1 ? 0 : most_skipped); ++skipped) {
      if (tokens.dim(1) <= (length - 1) * (skipped + 1)) break;
      found = found + count_grams(tokens, grams, skipped + 1);
    }
    if (mode == "IDF") found = found.apply("Sign");
    if (weights && mode != "TF")
      found = found * list_of(layer, *weights).slice(0, first - count, count);
    const Term columns = list_of(layer, places).slice(0, first - count, count).expand(found.dims());
    y = y.combine("ScatterElements", {columns, found},
                  {{"axis", 1}, {"reduction", std::string("add")}});
  }
  (input.rank() == 1 ? y.squeeze(0) : y).set_as_output();
}

}  // namespace

OperatorTable n_gram_operators() { return {{"TfIdfVectorizer", {lower_tf_idf}}}; }

OperatorTable machine_learning_operators() {
  return {{"ArrayFeatureExtractor", {lower_feature_extractor}},
          {"Binarizer", {lower_binariser}},
          {"TreeEnsemble", {lower_tree_ensemble}}};
}

}  // namespace tandem::onnx
