#include "gpu/layer.hpp"

#include <algorithm>
#include <bit>
#include <string>
#include <utility>

namespace tandem::gpu {
namespace {

using common::Function;

// Kernels index with 32 bits, and padding may widen a tensor.
constexpr std::size_t kMaxElements = std::size_t{1} << 30;

// clang-format off
constexpr std::pair<Op, int> kOperations[] = {
    {Op::kAdd, kAdd}, {Op::kSub, kSubtract}, {Op::kMul, kMultiply}, {Op::kDiv, kDivide},
    {Op::kPow, kPower}, {Op::kMin, kMinimum}, {Op::kMax, kMaximum}, {Op::kPRelu, kPRelu},
    {Op::kWhere, kWhere}, {Op::kEqual, kEqual}, {Op::kLess, kLess},
    {Op::kLessOrEqual, kLessOrEqual}, {Op::kAnd, kAnd}, {Op::kOr, kOr}, {Op::kCast, kCopy},
    {Op::kReduceSum, kAdd}, {Op::kReduceMean, kMean}, {Op::kReduceMax, kMaximum},
    {Op::kReduceMin, kMinimum}, {Op::kReduceProd, kMultiply}, {Op::kMaxPool, kMaxPool},
    {Op::kAveragePool, kAveragePool}, {Op::kQAveragePool, kAveragePool},
    {Op::kLayerNorm, kNormalise}, {Op::kRmsNorm, kNormaliseSquares},
    {Op::kConvTranspose, kAddPatches}, {Op::kResize, kBlend}, {Op::kQConv, kConvolve},
    {Op::kQMatMul, kConvolve}, {Op::kQuantize, kQuantize}, {Op::kDequantize, kDequantize},
    {Op::kLookup, kTable}, {Op::kQAdd, kByteSum}, {Op::kQMul, kByteProduct}};
// clang-format on

static_assert(static_cast<int>(Function::kClamp) == kClamp);

/// Any other function would burden every kernel, and is an operation of its own.
bool has_common_activation(const Layer& layer) {
  return common::info(layer.activation.function).is_activation;
}

bool can_compute(const Layer& layer) {
  if (layer.op == Op::kQConv || layer.op == Op::kQMatMul)
    return layer.addend && std::ranges::equal(layer.addend->dims(), layer.output.dims());
  if (layer.has(common::kQuantised) || layer.output.type() != TANDEM_FLOAT32 ||
      !has_common_activation(layer)) {
    return false;
  }
  switch (layer.op) {
    case Op::kConv:
      return !layer.addend || (!has_computed_bias(layer) &&
                               std::ranges::equal(layer.addend->dims(), layer.output.dims()));
    case Op::kConvTranspose: return !layer.addend;
    // A computed bias can be the addend.
    case Op::kBlockMatMul:
    case Op::kMatMul: return !has_computed_bias(layer);
    case Op::kGemm:
    case Op::kBatchNorm: return true;
    // Longer runs of element-wise layers become an Expression, which also follows views.
    default: return layer.has(common::kReduction) || (is_float_map(layer) && layer.chain.empty());
  }
}

void require_kernel(const Layer& layer) {
  for (const Op op : {Op::kRoiAlign, Op::kBitCast, Op::kTopK, Op::kScatterElements, Op::kCumSum,
                      Op::kCumProd, Op::kRecurrence, Op::kDynamicQuantize}) {
    if (layer.op == op)
      throw sdk::Unsupported("has no kernel for the operator " + std::string(layer.node.op()));
  }
  const bool takes_integers =
      computes_bytes(layer) || layer.has(common::kMovesData) || layer.op == Op::kBlockMatMul ||
      layer.op == Op::kBlockGather ||
      (layer.has(common::kElementwise) && !is_float_map(layer) && layer.op != Op::kFunction);
  if (layer.op == Op::kFunction) operation_of(layer);
  if (layer.has(common::kWindowed)) window_of(layer);
  if (!takes_integers) return layer.node.require_type(TANDEM_FLOAT32, "float32");
  layer.for_each_operand(element_type);
  element_type(layer.output);
}

/// The kernel for attention computes the scores again for each 128 numbers of a value, so very wide
/// heads go through it only where the scores would take much memory.
bool is_faster_in_pieces(const Layer& attention) {
  const sdk::Value& queries = attention.inputs[0];
  const std::int64_t past = attention.further_outputs.empty() ? 0 : attention.inputs[4].dim(2);
  const double scores = static_cast<double>(product(queries.dims().first(3))) *
                        static_cast<double>(past + attention.inputs[1].dim(2));
  return std::max(queries.dim(3), attention.output.dim(3)) > 256 && scores < 0x1p26;
}

/// The planner also compares these between two APIs for one GPU, so they tell what each lacks.
double estimate_ns(const Layer& layer, double work, bool half, const Limits& limits) {
  const bool may_fuse = layer.op == Op::kFunction && is_float_map(layer);
  const bool has_matrices = half && limits.matrix_units;
  const bool needs_a_routine = layer.has(common::kReduction) || layer.op == Op::kAttention ||
                               layer.op == Op::kLayerNorm || layer.op == Op::kRmsNorm ||
                               layer.op == Op::kMul;
  // Vulkan's chains gain less from their routines than OpenCL's.
  const bool is_slow_routine = needs_a_routine && limits.matrix_units && !limits.chains_attention;
  const double launches = may_fuse || layer.has(common::kViewOnly) ? 0.1 : is_slow_routine ? 4 : 1;
  const double launch_ns = launches * (limits.chains ? 2500 : 5000);
  const double flops_per_ns = limits.emulated       ? 4
                              : has_matrices        ? (limits.warpgroups ? 3000 : 1800)
                              : limits.matrix_units ? 200
                                                    : 30;
  const double bytes_per_ns = limits.emulated ? 2 : limits.matrix_units ? 20 : 2;
  return launch_ns +
         (work / flops_per_ns + layer.output.bytes() / bytes_per_ns) / limits.compute_units;
}

}  // namespace

Divisor make_divisor(std::int64_t value) {
  if (value == 1) return {1, 1, 0};
  const auto divisor = static_cast<std::uint64_t>(value);
  const int shift = std::bit_width(divisor - 1);
  const std::uint64_t excess = (std::uint64_t{1} << shift) - divisor;
  return {static_cast<int>(value), static_cast<unsigned>((excess << 32) / divisor + 1), shift};
}

Window pointwise_window(std::int64_t rows) {
  const Divisor one = make_divisor(1);
  return {static_cast<int>(rows), 1, make_divisor(rows), one, 1, one, 1, 1, 1, 1};
}

bool is_plain_square(const Window& window, int size) {
  return window.kernel_height == size && window.kernel_width.value == size &&
         window.stride_y == 1 && window.stride_x == 1 && window.dilation_y == 1 &&
         window.dilation_x == 1;
}

int operation_of(const Layer& layer) {
  if (layer.op == Op::kFunction) return has_common_activation(layer) ? kCopy : kFunction;
  const auto* found = std::ranges::find(kOperations, layer.op, &std::pair<Op, int>::first);
  if (found == std::end(kOperations)) throw sdk::Unsupported("no kernel computes this operator");
  return layer.counts_padding ? kPaddedAveragePool : found->second;
}

bool is_float_map(const Layer& layer) {
  return layer.has(common::kElementwise) && layer.op != Op::kCast && operation_of(layer) < kLookUp;
}

bool slides(const Layer& layer) {
  return layer.op == Op::kQConv && layer.inputs[1].dim(1) == 1 &&
         layer.output.dim(1) == layer.inputs[0].dim(1);
}

bool is_global(const Layer& pool) {
  const auto& [y, x] = pool.window;
  const sdk::Value& image = pool.inputs[0];
  return !pool.window.is_padded() && std::cmp_equal(y.taps, image.dim(2)) &&
         std::cmp_equal(x.taps, image.dim(3)) && pool.output.dim(2) * pool.output.dim(3) == 1 &&
         y.dilation * x.dilation == 1;
}

Activation activation_of(const Layer& layer) {
  const auto& [function, alpha, beta] = layer.activation;
  return {static_cast<int>(function), alpha, beta};
}

Window window_of(const Layer& layer) {
  const auto narrow = [](std::size_t n) {
    if (n >= 1 << 24) throw sdk::Unsupported("a side, stride or padding reaches 2^24");
    return static_cast<int>(n);
  };
  const auto& [y, x] = layer.window;
  return {.height = narrow(layer.inputs[0].dim(2)),
          .width = narrow(layer.inputs[0].dim(3)),
          .output_height = make_divisor(layer.output.dim(2)),
          .output_width = make_divisor(layer.output.dim(3)),
          .kernel_height = narrow(y.taps),
          .kernel_width = make_divisor(narrow(x.taps)),
          .stride_y = narrow(y.stride),
          .stride_x = narrow(x.stride),
          .dilation_y = narrow(y.dilation),
          .dilation_x = narrow(x.dilation),
          .pad_top = narrow(y.pad),
          .pad_left = narrow(x.pad),
          .pad_bottom = narrow(y.pad_end),
          .pad_right = narrow(x.pad_end)};
}

int element_type(const sdk::Value& value) {
  switch (value.type()) {
    case TANDEM_FLOAT32: return kFloat;
    case TANDEM_INT64: return kInt64;
    case TANDEM_INT32: return kInt32;
    case TANDEM_UINT8: return kUint8;
    case TANDEM_INT8: return kInt8;
    case TANDEM_BOOL: return kBool;
    default:
      throw sdk::Unsupported("takes only float32, int64, int32, int8, uint8 and bool tensors");
  }
}

LayerGraph fused_layers(const sdk::Graph& graph) {
  LayerGraph fused(graph, can_compute);
  for (const Layer& layer : fused.layers) require_kernel(layer);
  return fused;
}

void check_size(const sdk::Value& value, const Limits& limits) {
  const std::size_t elements = value.elements();
  const std::size_t bytes = elements * sdk::element_size(value.type());
  if (elements <= kMaxElements && bytes <= limits.max_buffer_bytes) return;
  throw sdk::Unsupported("'" + std::string(value.name()) +
                         "' is larger than the device's largest buffer");
}

void check_results(const Layer& layer, const Limits& limits) {
  check_size(layer.output, limits);
  for (const sdk::Value& output : layer.further_outputs) check_size(output, limits);
  if (layer.op != Op::kConvTranspose) return;
  const std::int64_t pixels = product(layer.inputs[0].dims()) / layer.inputs[0].dim(1);
  const std::int64_t patch = layer.output.dim(1) * product(layer.inputs[1].dims().subspan(2));
  if (static_cast<double>(pixels) * static_cast<double>(patch) >
      std::min(kMaxElements, limits.max_buffer_bytes / sizeof(float))) {
    throw sdk::Unsupported("its products are larger than the device's largest buffer");
  }
}

bool wants_half(const sdk::Graph& graph) {
  for (std::uint32_t i = 0; i < graph.node_count(); ++i) {
    if (graph.node(i).hint("precision") != "f16") return false;
  }
  return true;
}

const char* obstacle(const Layer& layer, Method method, bool half, const Limits& limits) {
  if (layer.op != Op::kConv) return "only a float convolution has a choice of methods";
  if (method == Method::kDirect) return nullptr;
  if (layer.is_depthwise()) return "a depthwise convolution is always computed directly";
  if (method == Method::kGemm) {
    return limits.local_bytes >= 8192 && limits.max_threads >= 64
               ? nullptr
               : "gemm needs 8 KiB of local memory and work-groups of 64";
  }
  if (!is_plain_square(window_of(layer), 3) || layer.groups != 1) {
    return "Winograd needs a 3x3 kernel with one group, and no stride or dilation";
  }
  if (!layer.inputs[1].is_constant()) return "Winograd needs constant weights";
  return half ? "Winograd's transforms lose too much in half precision" : nullptr;
}

sdk::Support support(const sdk::Node& node, const Limits& limits) {
  const Layer layer(node);
  require_kernel(layer);
  layer.for_each_operand([&](const sdk::Value& operand) { check_size(operand, limits); });
  check_results(layer, limits);
  if (layer.op == Op::kAttention && is_faster_in_pieces(layer))
    return sdk::Support::no("with such wide heads and so few scores, two products are faster");
  const bool asks_half = node.hint("precision") == "f16";
  auto answer = sdk::Support::yes(estimate_ns(layer, node.work(), asks_half, limits));
  const auto judge = [&](const char* hint, const char* reason) {
    if (!node.hint(hint)) return;
    if (reason == nullptr) return answer.followed_hints.push_back(hint);
    answer.reason.append(answer.reason.empty() ? "" : "; ").append(reason);
  };
  judge("precision", asks_half ? nullptr : "the only reduced precision is f16");
  judge("method", layer.op == Op::kConv && layer.method == Method::kAny
                      ? "the method is unknown"
                      : obstacle(layer, layer.method, asks_half, limits));
  return answer;
}

}  // namespace tandem::gpu
