// Attention, one query at a time.
#include <algorithm>
#include <cmath>
#include <limits>

#include "kernel.hpp"

namespace tandem::reference {
namespace {

class Attention {
 public:
  explicit Attention(const sdk::Node& node)
      : batch_(node.input(kQuery).dim(0)),
        heads_(node.input(kQuery).dim(1)),
        key_heads_(node.input(kKey).dim(1)),
        queries_(node.input(kQuery).dim(2)),
        past_(node.has_input(kPastKey) ? node.input(kPastKey).dim(2) : 0),
        keys_(past_ + node.input(kKey).dim(2)),
        key_size_(node.input(kKey).dim(3)),
        value_size_(node.input(kValue).dim(3)),
        scale_(node.real("scale")),
        softcap_(node.real("softcap")),
        is_causal_(node.integer("is_causal") != 0),
        has_nan_guard_(node.integer("nan_guard") != 0) {
    if (!node.has_input(kMask)) return;
    const auto dims = node.input(kMask).dims();
    const Index period = dims.size() == 4 ? dims[0] : 1;
    mask_ = IndexMap::broadcast(dims, Dims{period, heads_, queries_, keys_});
    mask_rows_ = period * heads_ * queries_;
  }

  void operator()(const Operands& operands) const {
    const float* keys = present(operands, kKey, kPastKey, key_size_);
    const float* values = present(operands, kValue, kPastValue, value_size_);
    operands.host.parallel_for(batch_ * heads_ * queries_, [&](Index row) {
      const Index key_head = row / queries_ / (heads_ / key_heads_);
      const std::vector<double> weights = weigh(operands, row, keys + key_head * keys_ * key_size_);
      const float* head_values = values + key_head * keys_ * value_size_;
      for (Index d = 0; d < value_size_; ++d) {
        double sum = 0;
        for (Index j = 0; j < keys_; ++j) sum += weights[j] * head_values[j * value_size_ + d];
        operands.result()[row * value_size_ + d] = static_cast<float>(sum);
      }
    });
  }

 private:
  enum Input : std::size_t { kQuery, kKey, kValue, kMask, kPastKey, kPastValue };

  /// The past keys or values with the new ones after them, which are also an output.
  const float* present(const Operands& operands, Input added, Input past, Index size) const {
    if (past_ == 0) return operands.floats(added);
    auto* const joined = reinterpret_cast<float*>(operands.further_outputs[added - kKey]);
    float* to = joined;
    for (Index head = 0; head < batch_ * key_heads_; ++head) {
      const Index added_length = (keys_ - past_) * size;
      to = std::copy_n(operands.floats(past) + head * past_ * size, past_ * size, to);
      to = std::copy_n(operands.floats(added) + head * added_length, added_length, to);
    }
    return joined;
  }

  /// The softmax of one query's scores, or zeros if the masks hide all keys from it.
  std::vector<double> weigh(const Operands& operands, Index row, const float* keys) const {
    constexpr double kHidden = -std::numeric_limits<double>::infinity();
    const float* query = operands.floats(kQuery) + row * key_size_;
    const float* mask = operands.floats(kMask);
    std::vector<double> weights(keys_);
    double largest = kHidden;
    bool sees_a_key = !has_nan_guard_;
    for (Index j = 0; j < keys_; ++j) {
      double score = 0;
      for (Index d = 0; d < key_size_; ++d) score += double{query[d]} * keys[j * key_size_ + d];
      score *= scale_;
      if (softcap_ != 0) score = softcap_ * std::tanh(score / softcap_);
      double bias = mask != nullptr ? mask[mask_.offset(row % mask_rows_ * keys_ + j)] : 0;
      if (is_causal_ && j > row % queries_ + past_) bias += kHidden;
      sees_a_key = sees_a_key || bias != kHidden;
      // A large mask leaves nothing of the score, as in a sum of floats.
      weights[j] = bias == 0 ? score : static_cast<float>(score + bias);
      largest = maximum(largest, weights[j]);
    }
    double total = 0;
    for (double& weight : weights) total += weight = std::exp(weight - largest);
    for (double& weight : weights) weight = sees_a_key ? weight / total : 0;
    return weights;
  }

  Index batch_, heads_, key_heads_, queries_, past_, keys_, key_size_, value_size_;
  double scale_, softcap_;
  bool is_causal_, has_nan_guard_;
  IndexMap mask_;
  Index mask_rows_ = 1;  ///< The mask repeats after so many queries.
};

}  // namespace

Kernel attention(const sdk::Node& node) { return Attention(node); }

}  // namespace tandem::reference
