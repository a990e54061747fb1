// A node of the host's graph with its attributes parsed, and with room for what is fused into it.
#pragma once

#include <tandem/common/functions.h>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <tandem/sdk/graph.hpp>
#include <vector>

namespace tandem::common {

/// The core operators. Later releases add more, so a `switch` should decline the rest.
// clang-format off
enum class Op {
  kConv, kConvTranspose, kGemm, kMatMul, kMaxPool, kAveragePool, kResize, kRoiAlign,
  kLrn, kBatchNorm, kLayerNorm, kSoftmax,
  kRecurrence,  ///< Of an LSTM, a GRU or an RNN. Its attributes and further outputs are in the node.
  kReduceSum, kReduceMean, kReduceMax, kReduceMin, kReduceProd,
  kFunction,  ///< Any function of one element. The layer's activation says which.
  kAdd, kSub, kMul, kDiv, kPow, kMin, kMax, kMod, kPRelu,
  kEqual, kLess, kLessOrEqual, kAnd, kOr, kWhere, kCast, kBitCast,
  kReshape, kTranspose, kSlice, kExpand, kConcat, kPad, kGather, kGatherElements,
  kQuantize, kDequantize, kLookup, kQConv, kQMatMul, kQAdd, kQMul, kQAveragePool,
  kTopK, kScatterElements, kCumSum, kCumProd, kAttention, kRmsNorm, kDynamicQuantize,
  kBlockMatMul, kBlockGather
};
// clang-format on

enum Trait : unsigned {
  kElementwise = 1U << 0U,  ///< Each result depends on one element of each broadcast input.
  kProduct = 1U << 1U,      ///< A convolution or a matrix product of its first two inputs.
  kWindowed = 1U << 2U,     ///< It slides a window over an image.
  kReduction = 1U << 3U,    ///< It reduces `axis` to one element.
  kMovesData = 1U << 4U,    ///< It copies elements and computes nothing.
  kViewOnly = 1U << 5U,     ///< Its output can be a view of its input.
  kQuantised = 1U << 6U,    ///< One of the quantised operators.
  kArithmetic = 1U << 7U    ///< It makes a number of two, and has no attributes.
};

/// What the hint `method` asks of a convolution.
enum class Method { kAny, kGemm, kDirect, kWinograd };

struct WindowAxis {
  std::size_t taps = 1;
  std::size_t stride = 1;
  std::size_t dilation = 1;
  std::size_t pad = 0;
  std::size_t pad_end = 0;

  bool is_trivial() const { return taps == 1 && stride == 1 && pad == 0 && pad_end == 0; }
};

struct Window {
  WindowAxis y;
  WindowAxis x;

  bool is_pointwise() const { return y.is_trivial() && x.is_trivial(); }
  bool is_padded() const { return y.pad + y.pad_end + x.pad + x.pad_end != 0; }
};

/// The attributes of the quantised operators.
struct Quantisation {
  int input_zeros[2] = {};
  int factors[2] = {};
  std::span<const float> scales;        ///< `scale` or `multiplier`.
  std::span<const std::int64_t> zeros;  ///< `zero` or `w_zero`.
  std::span<const std::int64_t> table;
  int output_zero = 0;
  int min = 0;
  int max = 0;
};

/// One step of an element-wise chain: `x = activation(op(x, operand))`.
struct Link {
  Op op = Op::kFunction;              ///< With the trait kArithmetic, or else kFunction.
  std::optional<sdk::Value> operand;  ///< None for kFunction. It broadcasts to the output.
  bool is_reversed = false;           ///< The operand comes first: `op(operand, x)`.
  Activation activation;
};

/// Computes `activation(op(inputs) + bias + addend)`, and then its chain. It holds no sizes: those
/// are in its values. Like them, it refers to the host's graph, and can be read only during the
/// host's call.
struct Layer {
  /// Reads all the node's attributes. Throws sdk::Unsupported for an operator that Op lacks.
  explicit Layer(const sdk::Node& source);

  bool has(Trait trait) const { return (traits & trait) != 0; }
  /// Whether it is a convolution with several groups, each of one input channel.
  bool is_depthwise() const {
    return op != Op::kConvTranspose && groups > 1 && inputs[1].dim(1) == 1;
  }

  /// Calls `visit` with each of the inputs, then the bias, the addend and the chain's operands.
  template <class Visit>
  void for_each_operand(const Visit& visit) const {
    for (const sdk::Value& input : inputs) visit(input);
    if (bias) visit(*bias);
    if (addend) visit(*addend);
    for (const Link& link : chain) {
      if (link.operand) visit(*link.operand);
    }
  }

  Op op = Op::kFunction;
  unsigned traits = 0;
  sdk::Node node;                    ///< The one that `op` and the attributes come from.
  std::vector<std::uint32_t> nodes;  ///< That one, then those fused into it.
  std::vector<sdk::Value> inputs;  ///< Without a product's third, which is the bias or the addend.
  sdk::Value output;
  std::vector<sdk::Value> further_outputs;  ///< Such as Attention's present keys and values.

  /// One element for each output channel of a convolution, or each column of a matrix product.
  std::optional<sdk::Value> bias;
  /// It broadcasts to the output. A quantised layer adds it as the QAdd that ends `nodes` does.
  std::optional<sdk::Value> addend;
  Activation activation;
  std::vector<Link> chain;  ///< Only an element-wise layer with a float32 result has one.

  // The attributes. Each operator sets its own.
  Window window;
  std::size_t groups = 1;
  Method method = Method::kAny;
  bool counts_padding = false;
  bool transposes_left = false;
  bool transposes_right = false;
  bool is_fmod = false;
  bool takes_largest = false;   ///< Of TopK.
  std::optional<Op> reduction;  ///< What ScatterElements does to an element and its update.
  float product_scale = 1;      ///< Gemm's alpha.
  float addend_scale = 1;       ///< Gemm's beta.
  float epsilon = 0;
  float fill = 0;  ///< Pad's value.
  std::size_t axis = 0;
  struct {
    std::size_t size;
    float alpha, beta, bias;
  } lrn{};
  struct {
    float scale, softcap;
    bool is_causal, has_nan_guard;
  } attention{};
  struct {
    std::size_t bits, length;
    bool may_round;
  } blocks{};
  std::span<const std::int64_t> permutation;
  std::span<const std::int64_t> starts;
  std::span<const std::int64_t> steps;
  std::span<const std::int64_t> pads;  ///< Of Pad. A window has its own.
  Quantisation quantisation;
};

}  // namespace tandem::common
