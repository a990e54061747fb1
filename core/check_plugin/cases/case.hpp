// Small graphs with seeded data, on which a plugin is compared with the reference.
#pragma once

#include <cstdint>
#include <deque>
#include <string>
#include <tandem/tensor.hpp>
#include <vector>

#include "graph/graph.hpp"

namespace tandem::check {

using graph::Attributes;
using graph::Ints;
using graph::ValueId;

/// What a tensor holds: draws from `values`, or else uniform floats, or any bits of another type.
struct Fill {
  float low = -1;
  float high = 1;
  std::vector<float> values;
};

inline Fill one_of(std::vector<float> values) { return {.values = std::move(values)}; }

enum class Accuracy {
  kExact,      ///< Elements are only moved or chosen, or the arithmetic is fixed.
  kPointwise,  ///< Each element is right on its own scale.
  kSummed,     ///< Terms may cancel, so errors are measured against the whole tensor's scale.
};

/// The window of a convolution or a pooling, height first.
struct WindowAttributes {
  Ints kernel{1, 1};
  Ints strides{1, 1};
  Ints pads{0, 0, 0, 0};
  Ints dilations{1, 1};
};

inline WindowAttributes square(std::int64_t kernel, std::int64_t stride = 1, std::int64_t pad = 0) {
  return {{kernel, kernel}, {stride, stride}, {pad, pad, pad, pad}};
}

struct Filters {
  std::int64_t count = 1;
  std::int64_t groups = 1;
  bool bias = true;
};

class Case {
 public:
  Case(std::string its_group, std::string its_name, Accuracy its_accuracy);

  ValueId input(const Shape& shape, const Fill& fill = {}, DataType type = DataType::kFloat32);
  ValueId constant(const Shape& shape, const Fill& fill = {}, DataType type = DataType::kFloat32);
  ValueId op(const std::string& op_name, const std::vector<ValueId>& inputs,
             const Attributes& attributes = {});
  /// These make their own constants, scaled so that the result is about as large as the input.
  ValueId conv(ValueId x, const Filters& filters, const WindowAttributes& window);
  ValueId dense(ValueId x, std::int64_t outputs);
  ValueId batch_norm(ValueId x, float epsilon = 1e-5F);
  ValueId pool(const std::string& op_name, ValueId x, const WindowAttributes& window,
               Attributes attributes = {});
  Case& output(ValueId value);

  /// An input's or constant's content, which differs from round to round and nowhere else.
  Tensor content(ValueId value, const Shape& shape, std::uint32_t round) const;

  std::string group;  ///< An operator, kGraphs or kQuantisedGraphs.
  std::string name;
  Accuracy accuracy;
  /// Also tried with mixed layouts, with its constants as inputs, and in lower precisions.
  bool thorough = false;
  /// Has no lower precision to be tried in.
  bool is_quantised = false;
  /// The values of the "method" hint with which it is tried.
  std::vector<std::string> methods;
  graph::Graph graph;

 private:
  std::vector<Fill> fills_;  ///< By value.
};

/// The group of the cases that have several operators, which a plugin may fuse.
inline constexpr const char* kGraphs = "Graphs";
inline constexpr const char* kQuantisedGraphs = "QuantisedGraphs";

/// A deque, so that a case stays where it is while others are added.
using Cases = std::deque<Case>;

/// Awkward shapes, all small enough for an emulator.
void add_window_cases(Cases& cases);
void add_tensor_cases(Cases& cases);
void add_block_cases(Cases& cases);
void add_graph_cases(Cases& cases);
void add_index_cases(Cases& cases);
void add_recurrent_cases(Cases& cases);
void add_resampling_cases(Cases& cases);
void add_transformer_cases(Cases& cases);
/// Takes the shapes of the float cases before it.
void add_quantised_cases(Cases& cases);
void add_arithmetic_cases(Cases& cases);
const Cases& edge_cases();

/// Layers of well-known networks at their real sizes.
const Cases& layer_cases();
void add_quantised_layers(Cases& cases);

}  // namespace tandem::check
