// A network for the example plugins, and its answer.
#pragma once

#include <vector>

#include "support/networks.hpp"

namespace tandem::test {

/// Conv (x - 2), Relu twice, Cube twice (scales 1 and 0.5), and Add of the Conv, on 1x1x1x5.
inline Network cube_network() {
  GraphMaker maker;
  const Shape shape{1, 1, 1, 5};
  const auto cube = [&](const char* name, graph::ValueId x, const graph::Attributes& attributes) {
    return maker.graph.add_custom_node({name, "Cube", {x}, attributes, "com.example"},
                                       {{name, DataType::kFloat32, shape}})[0];
  };
  const auto x = maker.input(shape);
  const auto shifted = maker.op("Conv", {x, maker.constant(float_tensor({1, 1, 1, 1}, {1})),
                                         maker.constant(float_tensor({1}, {-2}))});
  const auto positive = maker.op("Relu", {maker.op("Relu", {shifted})});
  const auto cubed = cube("second_cube", cube("first_cube", positive, {}), {{"scale", 0.5F}});
  return maker.finish({maker.op("Add", {cubed, shifted})});
}

inline const std::vector<float> kCubeInput{0, 1, 2, 3, 4};
inline const std::vector<float> kCubeOutput{-2, -1, 0, 1.5F, 258};

}  // namespace tandem::test
