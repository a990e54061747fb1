// The layers that a Builder or a Stream makes a network from. docs/builder.md gives their meanings.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <tandem/error.hpp>
#include <tandem/tensor.hpp>
#include <variant>
#include <vector>

namespace tandem {

namespace graph {
class Constant;
}

/// Where a weight comes from. Its layer decides its shape, and it is read when a device needs it.
class TANDEM_API Accessor {
 public:
  /// May be called more than once and from any thread, and must give the same values each time.
  using Callback = std::function<void(const Shape& shape, std::span<float> values)>;

  /// Its shape is checked when the layer is added. Leading dimensions of 1 do not count.
  static Accessor npy(std::filesystem::path file);
  static Accessor constant(float value);
  static Accessor uniform(float low, float high, std::uint64_t seed);
  /// Uniform about 0, and scaled so that a layer and its ReLU multiply magnitudes by `gain`.
  static Accessor random(std::uint64_t seed, float gain = 1);
  static Accessor callback(Callback fill);

 private:
  friend class WeightedLayerWriter;
  using Source = std::function<graph::Constant(const Shape&)>;
  explicit Accessor(Source source);

  Source source_;
};

namespace layers {

/// As a struct's first member, it makes `{7, 1}` an error, so height and width cannot be swapped.
struct NameTheFields {};

struct Size {
  [[no_unique_address]] NameTheFields name_the_fields = {};
  std::int64_t height = 1;
  std::int64_t width = 1;
};

struct Padding {
  [[no_unique_address]] NameTheFields name_the_fields = {};
  std::int64_t top = 0;
  std::int64_t left = 0;
  std::int64_t bottom = 0;
  std::int64_t right = 0;
};

constexpr Size square(std::int64_t side) { return {.height = side, .width = side}; }

constexpr Padding all_sides(std::int64_t pad) {
  return {.top = pad, .left = pad, .bottom = pad, .right = pad};
}

/// Keeps the size of a map under an odd `kernel` at stride 1.
constexpr Padding half_of(Size kernel) {
  const std::int64_t rows = kernel.height / 2;
  const std::int64_t columns = kernel.width / 2;
  return {.top = rows, .left = columns, .bottom = rows, .right = columns};
}

/// Float32. Pictures are N, C, H, W.
struct Input {
  std::string name;
  Shape shape;
};

struct Constant {
  std::string name;
  Shape shape;
  Accessor values;
};

struct Output {
  std::string name;
};

struct Convolution {
  std::string name;
  std::int64_t channels = 0;
  Size kernel = {};
  Size stride = {};
  Size dilation = {};
  Padding padding = {};
  std::int64_t groups = 1;
  Accessor weights;  ///< (channels, input channels / groups, height, width)
  std::optional<Accessor> bias = {};
};

struct DepthwiseConvolution {
  std::string name;
  Size kernel = {};
  Size stride = {};
  Size dilation = {};
  Padding padding = {};
  std::int64_t multiplier = 1;
  Accessor weights;  ///< (input channels * multiplier, height, width)
  std::optional<Accessor> bias = {};
};

/// Flattens its input, in C, H, W order.
struct FullyConnected {
  std::string name;
  std::int64_t outputs = 0;
  Accessor weights;  ///< (outputs, inputs)
  std::optional<Accessor> bias = {};
};

struct BatchNormalization {
  std::string name;
  Accessor mean;
  Accessor variance;
  Accessor gamma = Accessor::constant(1);
  Accessor beta = Accessor::constant(0);
  float epsilon = 0.001F;
};

enum class Function {
  kRelu,
  kBoundedRelu,            ///< min(a, max(0, x))
  kLowerUpperBoundedRelu,  ///< min(a, max(b, x))
  kLeakyRelu,              ///< a * x below 0
  kLogistic,
  kTanh,      ///< a * tanh(b * x); both are 1 by default
  kSoftRelu,  ///< log(1 + exp(x))
  kElu,       ///< a * (exp(x) - 1) below 0; a is 1 by default
  kAbs,
  kSquare,
  kSqrt,
  kLinear,  ///< a * x + b; b is 0 by default
  kHardSwish,
  kSwish,  ///< x * logistic(a * x); a is 1 by default
  kGelu,
};

struct Activation {
  std::string name;
  Function function = Function::kRelu;
  std::optional<float> a = {};
  std::optional<float> b = {};
};

enum class Pool { kMax, kAverage, kL2 };
enum class Rounding { kFloor, kCeil };

struct Pooling {
  std::string name;
  Pool type = Pool::kMax;
  Size kernel = {};
  Size stride = {};
  Padding padding = {};
  Rounding rounding = Rounding::kFloor;
  bool exclude_padding = false;  ///< From the divisor of an average.
};

struct GlobalPooling {
  std::string name;
  Pool type = Pool::kAverage;
};

enum class Region { kAcrossChannels, kWithinRow, kWithinMap };

/// x / (kappa + alpha * m)^beta, where m is the mean of the squares in a centred window.
struct LocalResponseNormalization {
  std::string name;
  Region region = Region::kAcrossChannels;
  std::int64_t size = 5;
  float alpha = 1e-4F;
  float beta = 0.5F;
  float kappa = 1;
};

/// Keeps the batch.
struct Flatten {
  std::string name;
};

/// The shape includes the batch. 0 keeps a dimension, and -1 takes what is left.
struct Reshape {
  std::string name;
  Shape shape;
};

/// Of beta * x.
struct Softmax {
  std::string name;
  float beta = 1;
  std::int64_t axis = 1;
};

/// Any layer with one input.
using Layer =
    std::variant<Convolution, DepthwiseConvolution, FullyConnected, BatchNormalization, Activation,
                 Pooling, GlobalPooling, LocalResponseNormalization, Flatten, Reshape, Softmax>;

enum class Operation { kAdd, kSubtract, kMultiply };

/// How a Convolution is to be computed. The plan reports a method that its device does not follow.
enum class Method { kDefault, kGemm, kDirect, kWinograd };

struct Hints {
  std::string device = {};  ///< Any pin overrides it; empty leaves the choice to the planner.
  Method method = Method::kDefault;
};

}  // namespace layers
}  // namespace tandem
