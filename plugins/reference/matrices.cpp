// Gemm and MatMul.
#include <algorithm>
#include <array>

#include "kernel.hpp"

namespace tandem::reference {
namespace {

/// The steps between a stored matrix's rows and between its columns.
struct MatrixStrides {
  Index row;
  Index column;
};

/// Y = alpha A B + beta C, where A is rows x depth and B is depth x columns.
struct Product {
  Index rows;
  Index columns;
  Index depth;
  MatrixStrides a;
  MatrixStrides b;
  MatrixStrides c{};
  double alpha = 1;
  double beta = 0;
};

void multiply(const sdk::Host& host, const Product& p, const float* a, const float* b,
              const float* c, float* y) {
  // Several sums advance together, so that none waits for its own last addition.
  constexpr Index kColumns = 16;
  host.parallel_for(divide_up(p.columns, kColumns), [&](Index block) {
    const Index first = block * kColumns;
    const Index count = std::min(kColumns, p.columns - first);
    for (Index row = 0; row < p.rows; ++row) {
      std::array<double, kColumns> sums{};
      for (Index k = 0; k < p.depth; ++k) {
        const double factor = a[row * p.a.row + k * p.a.column];
        const float* from = b + k * p.b.row + first * p.b.column;
        for (Index j = 0; j < count; ++j) sums[j] += factor * from[j * p.b.column];
      }
      for (Index j = 0; j < count; ++j) {
        const double addend =
            c && p.beta != 0 ? p.beta * c[row * p.c.row + (first + j) * p.c.column] : 0;
        y[row * p.columns + first + j] = static_cast<float>(p.alpha * sums[j] + addend);
      }
    }
  });
}

MatrixStrides stored(const sdk::Value& matrix, bool transposed) {
  const Index width = matrix.dims().back();
  return transposed ? MatrixStrides{1, width} : MatrixStrides{width, 1};
}

Kernel gemm(const sdk::Node& node) {
  const bool transposed_a = node.integer("transA") != 0;
  Product p{.rows = node.output().dim(0),
            .columns = node.output().dim(1),
            .depth = node.input(0).dim(transposed_a ? 0 : 1),
            .a = stored(node.input(0), transposed_a),
            .b = stored(node.input(1), node.integer("transB") != 0),
            .alpha = node.real("alpha"),
            .beta = node.real("beta")};
  if (node.has_input(2)) {
    const IndexMap addend = IndexMap::broadcast(node.input(2).dims(), node.output().dims());
    p.c = {addend.strides[0], addend.strides[1]};
  }
  return [p](const Operands& operands) {
    multiply(operands.host, p, operands.floats(0), operands.floats(1), operands.floats(2),
             operands.result());
  };
}

Kernel matmul(const sdk::Node& node) {
  const auto leading = [](const sdk::Value& value) { return value.dims().first(value.rank() - 2); };
  const sdk::Value y = node.output();
  const Product p{.rows = y.dim(y.rank() - 2),
                  .columns = y.dims().back(),
                  .depth = node.input(0).dims().back(),
                  .a = stored(node.input(0), false),
                  .b = stored(node.input(1), false)};
  const IndexMap a = IndexMap::broadcast(leading(node.input(0)), leading(y));
  const IndexMap b = IndexMap::broadcast(leading(node.input(1)), leading(y));
  return [p, a, b](const Operands& operands) {
    for (Index i = 0; i < product(a.dims); ++i) {
      multiply(operands.host, p, operands.floats(0) + a.offset(i) * p.rows * p.depth,
               operands.floats(1) + b.offset(i) * p.depth * p.columns, nullptr,
               operands.result() + i * p.rows * p.columns);
    }
  };
}

}  // namespace

KernelTable matrix_kernels() { return {{"Gemm", gemm}, {"MatMul", matmul}}; }

}  // namespace tandem::reference
