#include "gpu/layer.hpp"

#include <algorithm>
#include <bit>
#include <string>
#include <string_view>
#include <utility>

#include "gpu/operator_table.hpp"

namespace tandem::gpu {
namespace {

using Named = std::pair<std::string_view, int>;

// Kernels index with 32 bits, and padding may widen a tensor.
constexpr std::size_t kMaxElements = std::size_t{1} << 30;

std::optional<int> find_op(const sdk::Node& node, std::initializer_list<Named> table) {
  for (const auto& [name, code] : table) {
    if (node.is(name)) return code;
  }
  return std::nullopt;
}

std::optional<Activation> read_activation(const sdk::Node& node) {
  if (node.is("Relu")) return Activation{kClamp, 0, kInfinity};
  if (node.is("Clip")) return Activation{kClamp, node.real("min"), node.real("max")};
  if (node.is("Neg")) return Activation{kScale, -1};
  if (node.is("LeakyRelu")) return Activation{kLeakyRelu, node.real("alpha")};
  if (node.is("Elu")) return Activation{kElu, node.real("alpha")};
  if (node.is("HardSigmoid")) {
    return Activation{kHardSigmoid, node.real("alpha"), node.real("beta")};
  }
  if (node.is("Gelu")) return Activation{node.text("approximate") == "tanh" ? kGeluTanh : kGelu};
  const auto kind = find_op(node, {{"Sigmoid", kSigmoid},
                                   {"Tanh", kTanh},
                                   {"Softplus", kSoftplus},
                                   {"HardSwish", kHardSwish},
                                   {"Abs", kAbs},
                                   {"Sqrt", kSqrt},
                                   {"Exp", kExp},
                                   {"Log", kLog},
                                   {"Erf", kErf}});
  return kind ? std::optional(Activation{*kind}) : std::nullopt;
}

std::optional<int> read_arithmetic(const sdk::Node& node) {
  return find_op(node, {{"Add", kAdd},
                        {"Sub", kSubtract},
                        {"Mul", kMultiply},
                        {"Div", kDivide},
                        {"Pow", kPower},
                        {"Min", kMinimum},
                        {"Max", kMaximum},
                        {"PRelu", kPRelu}});
}

Window read_window(const sdk::Node& node, std::span<const std::int64_t> kernel) {
  const auto narrow = [](std::int64_t n) {
    if (n >= 1 << 24) throw sdk::Unsupported("a side, stride or padding reaches 2^24");
    return static_cast<int>(n);
  };
  const auto strides = node.integers("strides");
  const auto dilations = node.integers("dilations");
  const auto pads = node.integers("pads");
  return {.height = narrow(node.input(0).dim(2)),
          .width = narrow(node.input(0).dim(3)),
          .output_height = make_divisor(node.output().dim(2)),
          .output_width = make_divisor(node.output().dim(3)),
          .kernel_height = narrow(kernel[0]),
          .kernel_width = make_divisor(narrow(kernel[1])),
          .stride_y = narrow(strides[0]),
          .stride_x = narrow(strides[1]),
          .dilation_y = narrow(dilations[0]),
          .dilation_x = narrow(dilations[1]),
          .pad_top = narrow(pads[0]),
          .pad_left = narrow(pads[1]),
          .pad_bottom = narrow(pads[2]),
          .pad_right = narrow(pads[3])};
}

Method read_method(const sdk::Node& node) {
  const auto hint = node.hint("method");
  if (hint == "gemm") return Method::kGemm;
  if (hint == "direct") return Method::kDirect;
  return hint == "winograd" ? Method::kWinograd : Method::kAny;
}

void check_sizes(const Layer& layer, const Limits& limits) {
  std::vector<sdk::Value> values = layer.inputs;
  values.push_back(layer.output);
  for (const sdk::Value& value : values) {
    if (value.elements() <= kMaxElements && value.bytes() <= limits.max_buffer_bytes) continue;
    throw sdk::Unsupported("'" + std::string(value.name()) +
                           "' is larger than the device's largest buffer");
  }
  if (patch_elements(layer) > std::min(kMaxElements, limits.max_buffer_bytes / sizeof(float))) {
    throw sdk::Unsupported("its products are larger than the device's largest buffer");
  }
}

double estimate_ns(const Layer& layer, double work, const Limits& limits) {
  const double launch_ns = layer.op == Op::kUnary || layer.op == Op::kReshape ? 500 : 5000;
  const double flops_per_ns = limits.emulated ? 4 : limits.matrix_units ? 200 : 30;
  const double bytes_per_ns = limits.emulated ? 2 : limits.matrix_units ? 10 : 2;
  return launch_ns +
         (work / flops_per_ns + layer.output.bytes() / bytes_per_ns) / limits.compute_units;
}

}  // namespace

Divisor make_divisor(std::int64_t value) {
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

Layer::Layer(const sdk::Node& node) : nodes{node.index()}, output(node.output()) {
  for (std::size_t i = 0; node.has_input(i); ++i) inputs.push_back(node.input(i));
  if (const auto function = read_activation(node)) {
    activation = *function;
  } else if (const auto arithmetic = read_arithmetic(node)) {
    op = Op::kBinary;
    operation = *arithmetic;
  } else if (node.is("Conv")) {
    op = Op::kConv;
    window = read_window(node, node.input(1).dims().subspan(2));
    groups = node.integer("group");
    method = read_method(node);
  } else if (node.is("Gemm")) {
    op = Op::kGemm;
    alpha = node.real("alpha");
    beta = node.real("beta");
    // C then does not count, even where it is not a number.
    if (beta == 0 && inputs.size() > 2) inputs.pop_back();
    transpose_a = node.integer("transA") != 0;
    transpose_b = node.integer("transB") != 0;
  } else if (node.is("MatMul")) {
    op = Op::kMatMul;
  } else if (node.is("MaxPool") || node.is("AveragePool") || node.is("QAveragePool")) {
    op = sdk::element_size(output.type()) == 1 ? Op::kBytePool : Op::kPool;
    window = read_window(node, node.integers("kernel_shape"));
    node.acknowledge("ceil_mode");
    operation = kMaxPool;
    if (!node.is("MaxPool")) {
      operation = node.integer("count_include_pad") != 0 ? kPaddedAveragePool : kAveragePool;
    }
  } else if (node.is("LRN")) {
    op = Op::kLrn;
    size = node.integer("size");
    alpha = node.real("alpha");
    beta = node.real("beta");
    gamma = node.real("bias");
  } else if (node.is("BatchNormalization")) {
    op = Op::kBatchNorm;
    gamma = node.real("epsilon");
  } else if (node.is("Concat") || node.is("Softmax")) {
    op = node.is("Concat") ? Op::kConcat : Op::kSoftmax;
    axis = node.integer("axis");
  } else if (node.is("Reshape")) {
    op = Op::kReshape;
    node.acknowledge("shape");
  } else if (node.is("Transpose")) {
    op = Op::kTranspose;
    permutation.assign(node.integers("perm").begin(), node.integers("perm").end());
  } else {
    read_from_table(node, *this);
    if (op == Op::kConvTranspose || op == Op::kByteConv)
      window = read_window(node, node.input(1).dims().subspan(2));
  }
  if (op >= Op::kByteConv) acknowledge_quantisation(node);
  check_types(node, *this);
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
  if (!is_plain_square(layer.window, 3) || layer.groups != 1) {
    return "Winograd needs a 3x3 kernel with one group, and no stride or dilation";
  }
  if (!layer.inputs[1].is_constant()) return "Winograd needs constant weights";
  return half ? "Winograd's transforms lose too much in half precision" : nullptr;
}

sdk::Support support(const sdk::Node& node, const Limits& limits) {
  const Layer layer(node);
  check_sizes(layer, limits);
  auto answer = sdk::Support::yes(estimate_ns(layer, node.work(), limits));
  const auto judge = [&](const char* hint, const char* reason) {
    if (!node.hint(hint)) return;
    if (reason == nullptr) return answer.followed_hints.push_back(hint);
    answer.reason.append(answer.reason.empty() ? "" : "; ").append(reason);
  };
  const bool asks_half = node.hint("precision") == "f16";
  judge("precision", asks_half ? nullptr : "the only reduced precision is f16");
  const Method method = read_method(node);
  judge("method", method == Method::kAny ? "the method is unknown"
                                         : obstacle(layer, method, asks_half, limits));
  return answer;
}

}  // namespace tandem::gpu
