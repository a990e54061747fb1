// The part of Lowering for element-wise layers. A whole chain of them is one step, whose kernel
// reads the links from a table.
#include <algorithm>
#include <cstring>
#include <string>

#include "gpu/lowering.hpp"

namespace tandem::gpu {
namespace {

/// `roles` has the operands that the step walks. The others are numbers in the table.
Storage link_table(const Layer& layer, const std::vector<sdk::Value>& roles) {
  std::vector<LinkWords> words;
  std::vector<std::optional<sdk::Value>> numbers;
  std::string key = "links";
  for (const common::Link& link : layer.chain) {
    const auto role = std::ranges::find(roles, link.operand);
    const auto& [function, alpha, beta] = link.activation;
    words.push_back(
        {.operation = static_cast<float>(operation_of(link)),
         .role = static_cast<float>(role == roles.end() ? int{kScales} : role - roles.begin()),
         .is_reversed = link.is_reversed ? 1.F : 0.F,
         .function = static_cast<float>(function),
         .alpha = alpha,
         .beta = beta});
    numbers.push_back(role == roles.end() ? link.operand : std::nullopt);
    key += ':' + std::to_string(numbers.back() ? numbers.back()->constant_id() : 0);
  }
  key.append(";").append(reinterpret_cast<const char*>(words.data()),
                         std::span(words).size_bytes());
  const auto elements = static_cast<std::int64_t>(std::span(words).size_bytes() / sizeof(float));
  auto fill = [words = std::move(words), numbers = std::move(numbers)](std::byte* target) {
    for (std::size_t i = 0; i < words.size(); ++i) {
      LinkWords link = words[i];
      if (numbers[i]) numbers[i]->read_into(&link.number);
      std::memcpy(target + i * sizeof link, &link, sizeof link);
    }
  };
  return {.space = kConstants, .elements = elements, .key = key, .fill = std::move(fill)};
}

/// Whether it is `a + b`, or `a * b` or `a / b` with perhaps a term added.
bool scales_and_adds(const Layer& layer) {
  if (!layer.activation.is_identity()) return false;
  if (layer.op != Op::kMul && layer.op != Op::kDiv)
    return layer.op == Op::kAdd && layer.chain.empty();
  return layer.chain.empty() || (layer.chain.size() == 1 && layer.chain[0].op == Op::kAdd &&
                                 layer.chain[0].activation.is_identity());
}

}  // namespace

void Lowering::lower_elementwise(const Layer& layer) {
  std::vector<View> sources;
  sources.reserve(kTarget);
  const auto add_source = [&](const sdk::Value& value) {
    sources.push_back(view(value).broadcast(layer.output.dims()));
  };
  if (scales_and_adds(layer) && feeds_softmax(layer.output)) {
    layer.for_each_operand(add_source);
    scores_[layer.output] = {operation_of(layer), std::move(sources)};
    return;
  }
  const std::vector<sdk::Value> roles = walked_operands(layer);
  std::ranges::for_each(roles, add_source);
  Step& step = steps_.map(operation_of(layer), std::move(sources), place(layer.output));
  step.job.activation = activation_of(layer);
  if (layer.chain.empty()) return;
  step.job.depth = static_cast<int>(layer.chain.size());
  steps_.bind(step, kScales, start_of(steps_.add_storage(link_table(layer, roles))), 0);
}

}  // namespace tandem::gpu
