#include "graph/custom_results.hpp"

#include <mutex>

#include "base/fail.hpp"

namespace tandem::graph {
namespace {

/// Asks the rule once for a new shape, though each size of each result is a function of its own.
class OpenResults {
 public:
  OpenResults(Graph question, ResultRule rule, std::vector<TensorInfo> sample)
      : question_(std::move(question)), rule_(std::move(rule)), sample_(std::move(sample)) {}

  /// `sizes` has all the axes of all the inputs. It gives -1 if the rule rejects them, or gives
  /// other types or ranks for them.
  std::int64_t size(std::span<const std::int64_t> sizes, std::size_t output, std::size_t axis) {
    const std::lock_guard lock(mutex_);
    if (answer_.empty() || !std::ranges::equal(sizes, asked_)) ask(sizes);
    return answer_.empty() ? -1 : answer_[output].shape[axis];
  }

 private:
  void ask(std::span<const std::int64_t> sizes) {
    asked_.assign(sizes.begin(), sizes.end());
    auto next = sizes.begin();
    for (const Port& input : question_.inputs) {
      for (std::int64_t& size : question_.values[input.value].shape) size = *next++;
    }
    try {
      answer_ = rule_(question_).value_or(std::vector<TensorInfo>());
    } catch (const Error&) {
      answer_.clear();  // A graph is then built for these sizes, which reports the cause.
    }
    const auto is_alike = [](const TensorInfo& a, const TensorInfo& b) {
      return a.type == b.type && a.shape.size() == b.shape.size();
    };
    if (!std::ranges::equal(answer_, sample_, is_alike)) answer_.clear();
  }

  std::mutex mutex_;
  Graph question_;
  ResultRule rule_;
  std::vector<TensorInfo> sample_;
  Ints asked_;
  std::vector<TensorInfo> answer_;
};

}  // namespace

Graph question_about(const Graph& graph, const Node& node, std::size_t output_count) {
  Graph question;
  Node& alone = question.nodes.emplace_back(node);
  const auto add_value = [&](Value value) {
    question.values.push_back(std::move(value));
    return static_cast<ValueId>(question.values.size() - 1);
  };
  for (ValueId& input : alone.inputs) {
    if (input == kNoValue) continue;
    const Value& value = graph.values[input];
    if (value.is_empty()) fail("its input '{}' is empty", value.name);
    input = add_value({value.name, value.type, value.shape, value.constant});
    if (!value.constant) question.inputs.push_back({value.name, input, value.type});
  }
  alone.outputs.resize(output_count);
  for (ValueId& output : alone.outputs) {
    // NOLINTNEXTLINE(bugprone-invalid-enum-*): the ABI has the type 0 for one that is not known.
    output = add_value({node.name, DataType{}});
    question.outputs.push_back({node.name, output});
  }
  return question;
}

std::vector<Value> infer_custom_results(const Graph& graph, const Node& node,
                                        std::size_t output_count, const ResultRule& rule) {
  Dims sizes;
  for (const ValueId input : node.inputs) {
    if (input == kNoValue || graph.values[input].constant) continue;
    const Dims own = graph.values[input].dims();
    sizes.insert(sizes.end(), own.begin(), own.end());
  }
  Graph question = question_about(graph, node, output_count);
  const auto answer = rule ? rule(question) : std::nullopt;
  if (!answer) fail("neither the file nor a plugin gives the types and shapes of its outputs");

  const auto open = std::make_shared<OpenResults>(std::move(question), rule, *answer);
  std::vector<Value> results;
  for (const TensorInfo& result : *answer) {
    Dims dims = result.shape;
    for (std::size_t axis = 0, output = results.size(); !sizes.is_fixed() && axis < dims.size();
         ++axis) {
      dims[axis] = Dim::apply(
          fmt::format("size_{}_of_result_{}_of_{}", axis, output, node.name), sizes,
          [=](std::span<const std::int64_t> given) { return open->size(given, output, axis); });
      // This is also the guard against the sizes that the rule rejects.
      if (dims[axis] < 1) fail("its plugin gives no shape for its output {}", output);
    }
    results.push_back({{}, result.type});
    results.back().set_dims(dims);
  }
  return results;
}

}  // namespace tandem::graph
