// Edge cases of the operators whose weights are quantised by blocks.
#include <optional>
#include <utility>

#include "check_plugin/cases/case.hpp"
#include "graph/decomposition.hpp"

namespace tandem::check {
namespace {

struct BlockForm {
  std::string name;
  std::int64_t bits;
  std::int64_t block;
  std::optional<DataType> zeros;
  bool may_round = false;
};

/// Rounding must change nothing, or no tolerance would fit. So the scales have few digits, and each
/// group of inputs has only zeros and one magnitude.
const Fill kShortScales = one_of({0.125F, -0.09375F, 0.015625F, 0.21875F, 0});
const Fill kRoundInputs = one_of({-0.7F, 0, 0.7F});

std::vector<ValueId> block_operands(Case& c, ValueId first, const BlockForm& form,
                                    std::int64_t rows, std::int64_t width) {
  const std::int64_t blocks = (width + form.block - 1) / form.block;
  std::vector inputs{first,
                     c.constant({rows, blocks * form.block * form.bits / 8}, {}, DataType::kUint8),
                     c.constant({rows, blocks}, form.may_round ? kShortScales : Fill{-0.1F, 0.1F})};
  if (form.zeros == DataType::kFloat32) inputs.push_back(c.constant({rows, blocks}, {0, 15}));
  if (form.zeros == DataType::kUint8) {
    const Fill fill = form.bits == 4 ? one_of({0, 3, 8, 9, 15}) : Fill{};
    inputs.push_back(c.constant({rows, blocks}, fill, DataType::kUint8));
  }
  return inputs;
}

ValueId block_product(Case& c, ValueId x, const BlockForm& form, std::int64_t columns) {
  return c.op("BlockMatMul", block_operands(c, x, form, columns, c.graph.values[x].shape.back()),
              {{"bits", form.bits}, {"block", form.block}, {"may_round", form.may_round ? 1 : 0}});
}

void add_block_graphs(Cases& cases, const BlockForm& form, std::int64_t rows) {
  const auto start = [&](const std::string& name) -> Case& {
    return cases.emplace_back("BlockMatMul", name + "-" + form.name + "-" + std::to_string(rows),
                              Accuracy::kSummed);
  };
  Case& gated = start("swiglu");
  ValueId x = gated.input({1, rows, 64}, kRoundInputs);
  const ValueId gate = gated.op("Add", {block_product(gated, x, form, 75), gated.constant({75})});
  const ValueId swish = gated.op("Mul", {gate, gated.op("Sigmoid", {gate})});
  gated.output(gated.op("Mul", {swish, block_product(gated, x, form, 75)}));

  Case& siblings = start("siblings");
  x = siblings.input({rows, 96}, kRoundInputs);
  const ValueId biased =
      siblings.op("Add", {block_product(siblings, x, form, 96), siblings.constant({96})});
  siblings.output(siblings.op("Add", {biased, x}));
  siblings.output(siblings.op("Relu", {block_product(siblings, x, form, 19)}));
  siblings.output(block_product(siblings, x, form, 40));

  Case& tied = start("tied");
  std::vector<ValueId> operands =
      block_operands(tied, tied.input({rows}, one_of({0, 17, 36}), DataType::kInt64), form, 37, 64);
  const Attributes layout{{"bits", form.bits}, {"block", form.block}};
  Attributes attributes = layout;
  attributes["width"] = 64;
  tied.output(tied.op("BlockGather", operands, attributes));
  operands[0] =
      tied.op("Transpose", {tied.input({64, rows}, kRoundInputs)}, {{"perm", Ints{1, 0}}});
  attributes = layout;
  attributes["may_round"] = form.may_round ? 1 : 0;
  tied.output(tied.op("BlockMatMul", operands, attributes));
}

}  // namespace

void add_block_cases(Cases& cases) {
  const std::vector<BlockForm> forms{{"4-bit", 4, 32, {}},
                                     {"4-bit-rounded", 4, 32, {}, true},
                                     {"4-bit-zeros", 4, 24, DataType::kUint8},
                                     {"4-bit-zeros-rounded", 4, 64, DataType::kUint8, true},
                                     {"4-bit-real-zeros", 4, 16, DataType::kFloat32, true},
                                     {"8-bit", 8, 16, {}},
                                     {"8-bit-rounded", 8, 32, {}, true},
                                     {"8-bit-zeros-rounded", 8, 128, DataType::kUint8, true}};
  for (const BlockForm& form : forms) {
    for (const auto& [input, columns] :
         {std::pair<Shape, std::int64_t>{{1, 160}, 133}, {{3, 1, 77}, 5}, {{2, 11, 141}, 35}}) {
      Case& c =
          cases.emplace_back("BlockMatMul", form.name + "-" + to_string(input), Accuracy::kSummed);
      c.output(
          block_product(c, c.input(input, form.may_round ? kRoundInputs : Fill{}), form, columns));
    }
    Case& c = cases.emplace_back("BlockGather", form.name, Accuracy::kPointwise);
    const ValueId indices = c.input({2, 3}, one_of({0, 1, 20, 34, -1, -35}),
                                    form.bits == 4 ? DataType::kInt64 : DataType::kInt32);
    c.output(c.op("BlockGather", block_operands(c, indices, form, 35, 77),
                  {{"bits", form.bits}, {"block", form.block}, {"width", 77}}));
    if (form.zeros != DataType::kUint8) continue;
    for (const std::size_t i : {cases.size() - 2, cases.size() - 1}) {
      Case& parts = cases.emplace_back(cases[i]);
      parts.name = "decomposed-" + std::exchange(parts.group, kGraphs) + "-" + parts.name;
      graph::decompose_all(parts.graph);
    }
  }
  for (const std::int64_t rows : {1, 13}) {
    add_block_graphs(cases, forms[0], rows);
    add_block_graphs(cases, forms[1], rows);
  }
}

}  // namespace tandem::check
