// Operators that only move elements, of any type.
#include <cstring>

#include "kernel.hpp"

namespace tandem::reference {
namespace {

std::size_t element_bytes(const sdk::Node& node) {
  const std::size_t size = sdk::element_size(node.output().type());
  if (size == 0) throw sdk::Unsupported("unknown element type");
  return size;
}

Kernel concat(const sdk::Node& node) {
  const auto axis = static_cast<std::size_t>(node.integer("axis"));
  const AroundAxis whole(node.output().dims(), axis);
  std::vector<std::size_t> run_bytes(node.input_count());
  for (std::size_t i = 0; i < run_bytes.size(); ++i) {
    run_bytes[i] = node.input(i).dim(axis) * whole.inner * element_bytes(node);
  }
  return [whole, run_bytes](const Operands& operands) {
    std::byte* to = operands.output;
    for (Index outer = 0; outer < whole.outer; ++outer) {
      for (std::size_t i = 0; i < run_bytes.size(); ++i) {
        std::memcpy(to, operands.inputs[i] + outer * run_bytes[i], run_bytes[i]);
        to += run_bytes[i];
      }
    }
  };
}

Kernel reshape(const sdk::Node& node) {
  node.acknowledge("shape");
  return [bytes = node.output().elements() * element_bytes(node)](const Operands& operands) {
    std::memcpy(operands.output, operands.inputs[0], bytes);
  };
}

Kernel transpose(const sdk::Node& node) {
  View source{dims_of(node.output()), {}};
  for (const Index axis : node.integers("perm")) {
    source.strides.push_back(product(node.input(0).dims().subspan(axis + 1)));
  }
  return [source, size = element_bytes(node)](const Operands& operands) {
    const Index length = source.row_length();
    for (Index first = 0, count = product(source.dims); first < count; first += length) {
      const std::byte* row = operands.inputs[0] + source.offset(first) * size;
      for (Index i = 0; i < length; ++i) {
        std::memcpy(operands.output + (first + i) * size, row + i * source.step() * size, size);
      }
    }
  };
}

}  // namespace

KernelTable movement_kernels() {
  return {{"Concat", concat}, {"Reshape", reshape}, {"Transpose", transpose}};
}

}  // namespace tandem::reference
