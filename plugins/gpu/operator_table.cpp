#include "gpu/operator_table.hpp"

#include <algorithm>
#include <array>

namespace tandem::gpu {
namespace {

struct Entry {
  std::string_view name;
  Op op;
  int operation = kCopy;
  std::array<std::string_view, 5> attributes{};
};

constexpr Entry kEntries[] = {
    {"ConvTranspose",
     Op::kConvTranspose,
     kAddPatches,
     {"strides", "dilations", "pads", "group", "output_padding"}},
    {"Resize",
     Op::kResize,
     kBlend,
     {"sizes", "mode", "coordinate_transformation_mode", "nearest_mode"}},
    {"LayerNormalization", Op::kLayerNorm, kNormalise, {"axis", "epsilon"}},
    {"ReduceSum", Op::kReduce, kAdd, {"axis"}},
    {"ReduceMean", Op::kReduce, kMean, {"axis"}},
    {"ReduceMax", Op::kReduce, kMaximum, {"axis"}},
    {"ReduceMin", Op::kReduce, kMinimum, {"axis"}},
    {"ReduceProd", Op::kReduce, kMultiply, {"axis"}},
    {"Slice", Op::kSlice, kCopy, {"starts", "steps", "shape"}},
    {"Expand", Op::kExpand, kCopy, {"shape"}},
    {"Pad", Op::kPad, kCopy, {"pads", "value"}},
    {"Gather", Op::kGather, kLookUp, {"axis"}},
    {"GatherElements", Op::kGather, kLookUp, {"axis"}},
    {"Cast", Op::kPick, kCopy, {"to"}},
    {"Where", Op::kPick, kWhere},
    {"Equal", Op::kPick, kEqual},
    {"Less", Op::kPick, kLess},
    {"LessOrEqual", Op::kPick, kLessOrEqual},
    {"And", Op::kPick, kAnd},
    {"Or", Op::kPick, kOr},
    {"Sin", Op::kPick, kSine},
    {"Cos", Op::kPick, kCosine},
    {"Floor", Op::kPick, kFloor},
    {"Ceil", Op::kPick, kCeiling},
    {"Round", Op::kPick, kRound},
    {"Sign", Op::kPick, kSign},
    {"QConv", Op::kByteConv, kConvolve, {"group"}},
    {"QMatMul", Op::kByteMatMul, kConvolve},
    {"Quantize", Op::kByteMap, kQuantize, {"scale", "zero", "axis"}},
    {"Dequantize", Op::kByteMap, kDequantize, {"scale", "zero", "axis"}},
    {"Lookup", Op::kByteMap, kTable, {"table"}},
    {"QAdd", Op::kByteMap, kByteSum, {"a_zero", "b_zero", "a_factor", "b_factor"}},
    {"QMul", Op::kByteMap, kByteProduct, {"a_zero", "b_zero"}},
};

bool takes_integers(const Layer& layer) {
  constexpr std::array kMoves{Op::kConcat, Op::kReshape, Op::kTranspose, Op::kSlice,
                              Op::kExpand, Op::kGather,  Op::kPad};
  if (layer.op >= Op::kByteConv) return true;
  return layer.op == Op::kPick ? layer.operation < kSine : std::ranges::count(kMoves, layer.op) > 0;
}

}  // namespace

void read_from_table(const sdk::Node& node, Layer& layer) {
  const Entry* entry =
      std::ranges::find_if(kEntries, [&](const Entry& known) { return node.is(known.name); });
  if (entry == std::end(kEntries)) throw sdk::Unsupported("no kernel computes this operator");
  layer.op = entry->op;
  layer.operation = entry->operation;
  for (const std::string_view attribute : entry->attributes) node.acknowledge(attribute);
}

void acknowledge_quantisation(const sdk::Node& node) {
  for (const char* name : {"x_zero", "w_zero", "multiplier", "y_zero", "min", "max", "to"})
    node.acknowledge(name);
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

void check_types(const sdk::Node& node, const Layer& layer) {
  if (!takes_integers(layer)) return node.require_type(TANDEM_FLOAT32, "float32");
  for (const sdk::Value& input : layer.inputs) element_type(input);
  element_type(layer.output);
}

double patch_elements(const Layer& layer) {
  if (layer.op != Op::kConvTranspose) return 0;
  const sdk::Value& image = layer.inputs[0];
  const auto pixels = product(image.dims()) / image.dim(1);
  return static_cast<double>(pixels) *
         static_cast<double>(layer.output.dim(1) * product(layer.inputs[1].dims().subspan(2)));
}

}  // namespace tandem::gpu
