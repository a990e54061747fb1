// Writes small TFLite files. It goes by the format's numbers, and not by the importer's schema.
#pragma once

#include <map>
#include <string>
#include <tandem/tandem.hpp>
#include <variant>
#include <vector>

#include "support/paths.hpp"

namespace tandem::test {

// clang-format off
enum Code {
  kAdd = 0, kAveragePool = 1, kConcatenation = 2, kConv = 3, kDepthwiseConv = 4, kDepthToSpace = 5,
  kDequantize = 6, kFloor = 8, kFullyConnected = 9, kL2Normalization = 11, kL2Pool = 12, kLrn = 13,
  kLogistic = 14, kLshProjection = 15, kMaxPool = 17, kMul = 18, kRelu = 19, kReluN1To1 = 20, kRelu6 = 21,
  kReshape = 22, kResizeBilinear = 23, kSoftmax = 25, kSpaceToDepth = 26, kSvdf = 27,
  kTanh = 28, kCustom = 32,
  kPad = 34, kGather = 36, kBatchToSpace = 37, kSpaceToBatch = 38, kTranspose = 39, kMean = 40,
  kSub = 41, kDiv = 42, kSqueeze = 43, kStridedSlice = 45, kExp = 47, kTopK = 48, kSplit = 49,
  kLogSoftmax = 50, kCast = 53, kPrelu = 54, kMaximum = 55, kArgMax = 56, kMinimum = 57, kLess = 58,
  kNeg = 59, kPadV2 = 60, kGreater = 61, kGreaterEqual = 62, kLessEqual = 63, kSelect = 64,
  kSlice = 65, kSin = 66, kTransposeConv = 67, kTile = 69, kExpandDims = 70, kEqual = 71,
  kNotEqual = 72, kLog = 73, kSum = 74, kSqrt = 75, kRsqrt = 76, kShape = 77, kPow = 78,
  kArgMin = 79, kReduceProd = 81, kReduceMax = 82, kPack = 83, kLogicalOr = 84, kLogicalAnd = 86,
  kLogicalNot = 87, kUnpack = 88, kReduceMin = 89, kFloorDiv = 90, kSquare = 92, kFill = 94,
  kFloorMod = 95, kResizeNearest = 97, kLeakyRelu = 98, kSquaredDifference = 99, kMirrorPad = 100,
  kAbs = 101, kSplitV = 102, kCeil = 104, kReverse = 105, kAddN = 106, kCos = 108, kElu = 111,
  kRound = 116, kHardSwish = 117, kSelectV2 = 123, kBatchMatMul = 126,
  kBroadcastTo = 130, kGelu = 150, kRelu0To1 = 152, kSign = 158,
};

enum OptionsKind {
  kNoOptions = 0, kConvOptions = 1, kDepthwiseOptions = 2, kPoolOptions = 5, kSvdfOptions = 6,
  kFullyConnectedOptions = 8, kSoftmaxOptions = 9, kConcatenationOptions = 10, kAddOptions = 11,
  kLrnOptions = 13, kBilinearOptions = 15, kSpaceToDepthOptions = 19, kGatherOptions = 23,
  kReducerOptions = 27, kStridedSliceOptions = 32, kTransposeConvOptions = 49, kPackOptions = 59,
  kUnpackOptions = 64, kNearestOptions = 74, kLeakyReluOptions = 75, kMirrorPadOptions = 77,
  kDepthToSpaceOptions = 94, kBatchMatMulOptions = 101, kGeluOptions = 116,
};
// clang-format on

constexpr int kSame = 0;
constexpr int kValid = 1;

struct Options {
  OptionsKind kind = kNoOptions;
  std::vector<std::variant<int, float>> fields;  ///< In the format's order.
};

/// Tensors are named by their numbers: "t0", "t1".
class FileMaker {
 public:
  struct TensorEntry {
    Shape shape;
    DataType type = DataType::kFloat32;
    std::string name;
    std::string content;
    Shape signature;
    bool has_scale = false;
    bool is_variable = false;
  };
  struct OperatorEntry {
    int code = 0;
    std::vector<int> inputs;
    std::vector<int> outputs;
    Options options;
    std::string custom_name;
    std::string custom_options;
  };

  int tensor(const Shape& shape, DataType type = DataType::kFloat32);
  /// A dimension of -1 is open.
  int input(const Shape& shape);
  int constant(const Tensor& content);
  int numbers(const Shape& shape, const std::vector<float>& values);
  int list(const std::vector<float>& integers);
  /// With one output, which becomes the model's.
  int op(int code, const std::vector<int>& operands, const Options& options = {},
         DataType type = DataType::kFloat32);
  /// Changes nothing but the layout in which the importer holds an image.
  int channels_first(int image);

  std::string bytes() const;
  /// Where the two below write the file.
  std::filesystem::path path() const { return folder_ / "model.tflite"; }
  Network load(const InputShapes& shapes = {}) const;
  Network load_bytes(const std::string& content, const InputShapes& shapes = {}) const;

  std::vector<TensorEntry> tensors;
  std::vector<OperatorEntry> operators;
  std::vector<int> inputs;
  std::vector<int> outputs;
  int version = 3;
  /// After the flatbuffer, as in files of more than 2 GB.
  bool weights_outside = false;

 private:
  std::string flatbuffer(std::size_t weights_offset) const;

  TemporaryFolder folder_;
};

/// Of the core operator, in the network as imported.
std::size_t count_layers(const Network& network, const std::string& op);

}  // namespace tandem::test
