// BlockMatMul and BlockGather. The input of a product is never rounded here.
#include "numbers.hpp"

namespace tandem::reference {
namespace {

class BlockRows {
 public:
  BlockRows(const sdk::Node& node, Index width)
      : bits_(node.integer("bits")),
        block_(node.integer("block")),
        blocks_(node.input(2).dim(1)),
        width_(width) {
    if (node.has_input(3)) zeros_.emplace(node.input(3));
  }

  std::vector<double> read(const Operands& operands, Index row) const {
    const auto* bytes = reinterpret_cast<const std::uint8_t*>(operands.inputs[1]);
    std::vector<double> weights(width_);
    for (Index k = 0; k < width_; ++k) {
      const Index bit = (row * blocks_ * block_ + k) * bits_;
      const int number = bytes[bit / 8] >> bit % 8 & ((1 << bits_) - 1);
      const Index block = row * blocks_ + k / block_;
      const double zero =
          zeros_ ? static_cast<double>(zeros_->read(operands.inputs[3], block)) : 1 << (bits_ - 1);
      weights[k] = (number - zero) * operands.floats(2)[block];
    }
    return weights;
  }

 private:
  Index bits_;
  Index block_;
  Index blocks_;
  Index width_;
  std::optional<Numbers> zeros_;
};

Kernel block_product(const sdk::Node& node) {
  node.acknowledge("may_round");
  const Index depth = node.input(0).dims().back();
  const Index columns = node.output().dims().back();
  const Index rows = product(node.output().dims()) / columns;
  return [=, table = BlockRows(node, depth)](const Operands& operands) {
    operands.host.parallel_for(columns, [&](Index column) {
      const std::vector<double> weights = table.read(operands, column);
      for (Index row = 0; row < rows; ++row) {
        double sum = 0;
        for (Index k = 0; k < depth; ++k) sum += operands.floats(0)[row * depth + k] * weights[k];
        operands.result()[row * columns + column] = static_cast<float>(sum);
      }
    });
  };
}

Kernel block_gather(const sdk::Node& node) {
  const Index width = node.integer("width");
  return [width, count = product(node.input(0).dims()), table = BlockRows(node, width),
          indices = Indices(node, 0, node.input(1).dim(0))](const Operands& operands) {
    for (Index i = 0; i < count; ++i) {
      std::ranges::transform(table.read(operands, indices.at(operands, i)),
                             operands.result() + i * width,
                             [](double weight) { return static_cast<float>(weight); });
    }
  };
}

}  // namespace

KernelTable block_kernels() {
  return {{"BlockGather", block_gather}, {"BlockMatMul", block_product}};
}

}  // namespace tandem::reference
