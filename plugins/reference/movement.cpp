// Operators that only move elements, of any type.
#include <algorithm>
#include <cstring>
#include <string>
#include <utility>

#include "numbers.hpp"

namespace tandem::reference {
namespace {

Index element_bytes(const sdk::Node& node) {
  const auto size = static_cast<Index>(sdk::element_size(node.output().type()));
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
  node.acknowledge(node.is("BitCast") ? "to" : "shape");
  return [bytes = node.output().elements() * element_bytes(node)](const Operands& operands) {
    std::memcpy(operands.output, operands.inputs[0], bytes);
  };
}

Kernel copy(const sdk::Node& node, const IndexMap& source, Index origin = 0) {
  return [source, origin, size = element_bytes(node)](const Operands& operands) {
    const Index length = source.row_length();
    for (Index first = 0, count = product(source.dims); first < count; first += length) {
      const std::byte* row = operands.inputs[0] + (origin + source.offset(first)) * size;
      for (Index i = 0; i < length; ++i) {
        std::memcpy(operands.output + (first + i) * size, row + i * source.step() * size, size);
      }
    }
  };
}

Kernel transpose(const sdk::Node& node) {
  const Dims strides = strides_of(node.input(0));
  IndexMap source{dims_of(node.output()), {}};
  for (const Index axis : node.integers("perm")) source.strides.push_back(strides[axis]);
  return copy(node, source);
}

Kernel expand(const sdk::Node& node) {
  return copy(node, IndexMap::broadcast(node.input(0).dims(), node.integers("shape")));
}

Kernel slice(const sdk::Node& node) {
  node.acknowledge("shape");
  const auto starts = node.integers("starts");
  const auto steps = node.integers("steps");
  IndexMap source{dims_of(node.output()), strides_of(node.input(0))};
  Index origin = 0;
  for (std::size_t axis = 0; axis < starts.size(); ++axis) {
    origin += starts[axis] * source.strides[axis];
    source.strides[axis] *= steps[axis];
  }
  return copy(node, source, origin);
}

Kernel pad(const sdk::Node& node) {
  const auto pads = node.integers("pads");
  const IndexMap place{dims_of(node.input(0)), strides_of(node.output())};
  Index origin = 0;
  for (std::size_t axis = 0; axis < place.dims.size(); ++axis) {
    origin += pads[axis] * place.strides[axis];
  }
  std::vector<std::byte> filler(element_bytes(node));
  Numbers(node.output()).write(filler.data(), 0, node.real("value"));
  return [place, origin, filler, count = product(node.output().dims())](const Operands& operands) {
    const Index size = std::ssize(filler);
    for (Index i = 0; i < count; ++i) std::memcpy(operands.output + i * size, filler.data(), size);
    for (Index first = 0; first < product(place.dims); first += place.row_length()) {
      std::memcpy(operands.output + (origin + place.offset(first)) * size,
                  operands.inputs[0] + first * size, place.row_length() * size);
    }
  };
}

Kernel gather(const sdk::Node& node) {
  const AroundAxis shape(node.input(0).dims(), node.integer("axis"));
  return [shape, indices = Indices(node), count = product(node.input(1).dims()),
          run = shape.inner * element_bytes(node)](const Operands& operands) {
    for (Index i = 0; i < shape.outer * count; ++i) {
      const Index source = i / count * shape.extent + indices.at(operands, i % count);
      std::memcpy(operands.output + i * run, operands.inputs[0] + source * run, run);
    }
  };
}

Kernel gather_elements(const sdk::Node& node) {
  IndexMap source{dims_of(node.output()), strides_of(node.input(0))};
  const Index step = std::exchange(source.strides[node.integer("axis")], 0);
  return [source, step, indices = Indices(node),
          size = element_bytes(node)](const Operands& operands) {
    for (Index i = 0, count = product(source.dims); i < count; ++i) {
      const Index offset = source.offset(i) + indices.at(operands, i) * step;
      std::memcpy(operands.output + i * size, operands.inputs[0] + offset * size, size);
    }
  };
}

Kernel where(const sdk::Node& node) {
  std::vector<IndexMap> views;
  for (const std::size_t i : {0, 1, 2}) {
    views.push_back(IndexMap::broadcast(node.input(i).dims(), node.output().dims()));
  }
  return [views, size = element_bytes(node)](const Operands& operands) {
    for (Index i = 0, count = product(views[0].dims); i < count; ++i) {
      const std::size_t chosen = operands.inputs[0][views[0].offset(i)] != std::byte{0} ? 1 : 2;
      std::memcpy(operands.output + i * size,
                  operands.inputs[chosen] + views[chosen].offset(i) * size, size);
    }
  };
}

}  // namespace

KernelTable movement_kernels() {
  return {{"Concat", concat},
          {"Reshape", reshape},
          {"BitCast", reshape},
          {"Transpose", transpose},
          {"Expand", expand},
          {"Slice", slice},
          {"Pad", pad},
          {"Gather", gather},
          {"GatherElements", gather_elements},
          {"Where", where}};
}

}  // namespace tandem::reference
