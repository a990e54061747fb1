// Describes each core operator, except the element-wise functions that functions.cpp lists.
#include "graph/block_operators.hpp"
#include "graph/functions.hpp"
#include "graph/operators.hpp"
#include "graph/quantisation.hpp"
#include "graph/recurrent_operators.hpp"
#include "graph/transformer_operators.hpp"

namespace tandem::graph {
namespace {

using rules::Shapes;

constexpr std::int64_t kZero = 0;
constexpr std::int64_t kOne = 1;
constexpr std::int64_t kLastAxis = -1;

double conv_work(const Node& /*node*/, const Shapes& inputs) {
  return 2.0 * static_cast<double>(inputs[1][1] * inputs[1][2] * inputs[1][3]);
}
double gemm_work(const Node& node, const Shapes& inputs) {
  return 2.0 * static_cast<double>(inputs[0][1 - node.get<std::int64_t>("transA")]);
}
double mat_mul_work(const Node& /*node*/, const Shapes& inputs) {
  return 2.0 * static_cast<double>(inputs[0].back());
}
double pool_work(const Node& node, const Shapes& /*inputs*/) {
  const auto& kernel = node.sample_of("kernel_shape");
  return static_cast<double>(kernel[0] * kernel[1]);
}
double conv_transpose_work(const Node& node, const Shapes& inputs) {
  const auto& strides = node.get<Ints>("strides");
  const std::int64_t weights =
      inputs[0][1] / node.get<std::int64_t>("group") * inputs[1][2] * inputs[1][3];
  return 2.0 * static_cast<double>(weights) / static_cast<double>(strides[0] * strides[1]);
}
double axis_work(const Node& node, const Shapes& inputs) {
  return static_cast<double>(inputs[0][node.get<std::int64_t>("axis")]);
}

Attributes with_window(Attributes own) {
  own.insert({{"strides", Ints{1, 1}}, {"dilations", Ints{1, 1}}, {"pads", Ints{0, 0, 0, 0}}});
  return own;
}

void add_products(OperatorTable& table) {
  const auto product = [](std::size_t most_inputs, auto shape, Work work,
                          const Attributes& defaults) {
    return Operator{.least_inputs = 2,
                    .most_inputs = most_inputs,
                    .defaults = defaults,
                    .shape = shape,
                    .work = work,
                    .traits = Trait::kProduct | Trait::kAveragesErrors};
  };
  table["Conv"] = product(3, rules::conv, conv_work, with_window({{"group", kOne}}));
  table["ConvTranspose"] = product(3, rules::conv_transpose, conv_transpose_work,
                                   with_window({{"group", kOne}, {"output_padding", Ints{0, 0}}}));
  table["Gemm"] = product(3, rules::gemm, gemm_work,
                          {{"alpha", 1.F}, {"beta", 1.F}, {"transA", kZero}, {"transB", kZero}});
  table["MatMul"] = product(2, rules::mat_mul, mat_mul_work, {});
  table["Attention"] = describe_attention();
  for (const RecurrentCell& cell : kRecurrentCells) table[cell.op] = describe_recurrence(cell);
}

void add_image_operators(OperatorTable& table) {
  table["MaxPool"] = {.defaults = with_window({{"ceil_mode", kZero}}),
                      .required_attribute = "kernel_shape",
                      .type = rules::floats_or_8_bit,
                      .shape = rules::pool,
                      .work = pool_work,
                      .traits = Trait::kSelectsFromFirst};
  table["AveragePool"] = {
      .defaults = with_window({{"ceil_mode", kZero}, {"count_include_pad", kZero}}),
      .required_attribute = "kernel_shape",
      .shape = rules::pool,
      .work = pool_work};
  table["Resize"] = {.defaults = {{"mode", std::string("nearest")},
                                  {"coordinate_transformation_mode", std::string("half_pixel")},
                                  {"nearest_mode", std::string("round_prefer_floor")}},
                     .required_attribute = "sizes",
                     .shape = rules::resize,
                     .work = fixed_work<4>};
  table["RoiAlign"] = {.least_inputs = 3,
                       .most_inputs = 3,
                       .defaults = {{"mode", std::string("avg")},
                                    {"coordinate_transformation_mode", std::string("half_pixel")},
                                    {"output_height", kOne},
                                    {"output_width", kOne},
                                    {"sampling_ratio", kZero},
                                    {"spatial_scale", 1.F}},
                       .type = rules::boxed,
                       .shape = rules::roi_align,
                       .work = fixed_work<32>};
}

void add_normalisations(OperatorTable& table) {
  table["LRN"] = {.defaults = {{"alpha", 1e-4F}, {"beta", 0.75F}, {"bias", 1.F}},
                  .required_attribute = "size",
                  .shape = rules::lrn,
                  .work = fixed_work<16>};
  table["BatchNormalization"] = {.least_inputs = 5,
                                 .most_inputs = 5,
                                 .defaults = {{"epsilon", 1e-5F}},
                                 .shape = rules::batch_norm,
                                 .work = fixed_work<2>,
                                 .traits = Trait::kModestRange};
  table["LayerNormalization"] = {.most_inputs = 3,
                                 .defaults = {{"axis", kLastAxis}, {"epsilon", 1e-5F}},
                                 .shape = rules::layer_norm,
                                 .work = fixed_work<6>,
                                 .traits = Trait::kModestRange | Trait::kAveragesErrors};
  table["RMSNormalization"] = describe_rms_normalisation();
  table["Softmax"] = {.defaults = {{"axis", kLastAxis}},
                      .shape = rules::along_axis,
                      .work = fixed_work<4>,
                      .traits = Trait::kUnitRange};
}

void add_elementwise_operators(OperatorTable& table) {
  for (const Function& function : functions()) table[function.name] = function.description;
  const auto binary = [](auto type, Trait traits, const Attributes& defaults = {}) {
    return Operator{.least_inputs = 2,
                    .most_inputs = 2,
                    .defaults = defaults,
                    .type = type,
                    .shape = rules::broadcast,
                    .traits = traits};
  };
  for (const char* name : {"Add", "Sub", "Mul", "Div", "Pow", "Min", "Max"}) {
    table[name] = binary(rules::numbers, Trait::kElementwise);
  }
  table["PRelu"] = binary(rules::floats, Trait::kElementwise);
  table["Mod"] = binary(rules::numbers, Trait::kDiscontinuous, {{"fmod", kZero}});
  for (const char* name : {"Equal", "Less", "LessOrEqual"}) {
    table[name] = binary(rules::compared, Trait::kDiscontinuous);
  }
  for (const char* name : {"And", "Or"}) table[name] = binary(rules::truths, Trait::kNone);
  table["Where"] = {.least_inputs = 3,
                    .most_inputs = 3,
                    .type = rules::selected,
                    .shape = rules::broadcast,
                    .traits = Trait::kMovesData};
  table["Cast"] = {.required_attribute = "to", .type = rules::converted};
  table["BitCast"] = {.required_attribute = "to",
                      .type = rules::reinterpreted,
                      .work = fixed_work<0>,
                      .traits = Trait::kDiscontinuous | Trait::kHugeRange,
                      .onnx_opset = 26};
}

void add_movements(OperatorTable& table) {
  const auto moving = [](auto shape, Trait traits, const char* required,
                         const Attributes& defaults = {}) {
    return Operator{.defaults = defaults,
                    .required_attribute = required,
                    .type = rules::any_type,
                    .shape = shape,
                    .work = fixed_work<0>,
                    .traits = traits};
  };
  table["Concat"] = moving(rules::concat, Trait::kMovesData, "axis");
  table["Concat"].most_inputs = SIZE_MAX;
  table["Reshape"] = moving(rules::reshape, Trait::kRearranges, "shape");
  table["Transpose"] = moving(rules::transpose, Trait::kRearranges, nullptr, {{"perm", Ints{}}});
  table["Expand"] = moving(rules::expand, Trait::kSelectsFromFirst, "shape");
  table["Slice"] = moving(rules::slice, Trait::kSelectsFromFirst, "shape",
                          {{"starts", Ints{}}, {"steps", Ints{}}});
  table["Pad"] = moving(rules::pad, Trait::kSelectsFromFirst, "pads", {{"value", 0.F}});
  table["Pad"].type = rules::floats_or_8_bit;

  const auto gathering = [](auto shape) {
    return Operator{.least_inputs = 2,
                    .most_inputs = 2,
                    .defaults = {{"axis", kZero}},
                    .type = rules::indexed,
                    .shape = shape,
                    .work = fixed_work<0>,
                    .traits = Trait::kSelectsFromFirst};
  };
  table["Gather"] = gathering(rules::gather);
  table["GatherElements"] = gathering(rules::gather_elements);
  table["ScatterElements"] = {.least_inputs = 3,
                              .most_inputs = 3,
                              .defaults = {{"axis", kZero}, {"reduction", std::string("none")}},
                              .type = rules::scattered,
                              .shape = rules::scatter_elements,
                              .onnx_opset = 18};
}

void add_reductions(OperatorTable& table) {
  for (const char* name : {"ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceProd"}) {
    table[name] = {.required_attribute = "axis",
                   .type = rules::numbers,
                   .shape = rules::reduce,
                   .work = axis_work,
                   .traits = Trait::kReduces};
  }
  table["ReduceProd"].traits = Trait::kReduces | Trait::kHugeRange;
  table["CumSum"] = {
      .required_attribute = "axis", .type = rules::numbers, .shape = rules::along_axis};
  table["CumProd"] = table["CumSum"];
  table["CumProd"].traits = Trait::kHugeRange;
  table["CumProd"].onnx_opset = 26;
  table["TopK"] = {.defaults = {{"axis", kLastAxis}, {"largest", kOne}},
                   .required_attribute = "k",
                   .type = rules::ranked,
                   .shape = rules::top_k,
                   .work = axis_work,
                   .traits = Trait::kDiscontinuous};
}

/// Those that requantise are their float operators with more attributes.
void add_quantised_operators(OperatorTable& table) {
  const std::vector<float> no_floats;
  const Attributes scales{{"scale", no_floats}, {"zero", Ints{}}, {"axis", kZero}};
  table["Quantize"] = {.defaults = scales,
                       .required_attribute = "to",
                       .type = rules::quantize,
                       .work = fixed_work<2>,
                       .traits = Trait::kConvertsQuantisation};
  table["Dequantize"] = {.defaults = scales,
                         .type = rules::dequantize,
                         .work = fixed_work<2>,
                         .traits = Trait::kConvertsQuantisation};
  table["BlockMatMul"] = describe_block_product();
  table["BlockGather"] = describe_block_gather();
  table["DynamicQuantizeLinear"] = describe_dynamic_quantisation();
  table["Lookup"] = {
      .defaults = {{"table", Ints{}}}, .required_attribute = "to", .type = rules::lookup};

  const auto derive = [&](const char* name, const char* from, auto type, Attributes own) {
    Operator entry = table.at(from);
    own.insert({{"multiplier", no_floats},
                {"y_zero", kZero},
                {"min", kZero},
                {"max", kZero},
                {"to", kZero}});
    entry.defaults.merge(own);
    entry.type = type;
    entry.traits = Trait::kRequantises;
    table[name] = entry;
  };
  const Attributes product{{"x_zero", kZero}, {"w_zero", Ints{}}};
  derive("QConv", "Conv", rules::integer_product, product);
  derive("QMatMul", "MatMul", rules::integer_product, product);
  table["QMatMul"].most_inputs = 3;
  derive("QAdd", "Add", rules::integer_pair,
         {{"a_zero", kZero}, {"b_zero", kZero}, {"a_factor", kZero}, {"b_factor", kZero}});
  derive("QMul", "Mul", rules::integer_pair, {{"a_zero", kZero}, {"b_zero", kZero}});
  derive("QAveragePool", "AveragePool", rules::integer_average, {{"x_zero", kZero}});
}

}  // namespace

OperatorTable make_operator_table() {
  OperatorTable table;
  add_products(table);
  add_image_operators(table);
  add_normalisations(table);
  add_elementwise_operators(table);
  add_movements(table);
  add_reductions(table);
  add_quantised_operators(table);
  return table;
}

}  // namespace tandem::graph
