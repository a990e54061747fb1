// Layers of well-known networks. A shape that a network repeats is there once, under its first
// name.
#include <set>

#include "check_plugin/cases/case.hpp"

namespace tandem::check {
namespace {

using Count = std::int64_t;

Shape image(Count channels, Count side) { return {1, channels, side, side}; }

struct LayerShape {
  std::string name;
  Count side;
  Count inputs;
  Count outputs;
  Count kernel;
  Count stride = 1;
};

std::vector<LayerShape> googlenet_convolutions() {
  struct Block {
    const char* name;
    Count side, point, narrow3, wide3, narrow5, wide5, projection;
  };
  constexpr Block kBlocks[] = {
      {"3a", 28, 64, 96, 128, 16, 32, 32},     {"3b", 28, 128, 128, 192, 32, 96, 64},
      {"4a", 14, 192, 96, 208, 16, 48, 64},    {"4b", 14, 160, 112, 224, 24, 64, 64},
      {"4c", 14, 128, 128, 256, 24, 64, 64},   {"4d", 14, 112, 144, 288, 32, 64, 64},
      {"4e", 14, 256, 160, 320, 32, 128, 128}, {"5a", 7, 256, 160, 320, 32, 128, 128},
      {"5b", 7, 384, 192, 384, 48, 128, 128}};
  std::vector<LayerShape> layers{{"conv1/7x7_s2", 224, 3, 64, 7, 2},
                                 {"conv2/3x3_reduce", 56, 64, 64, 1},
                                 {"conv2/3x3", 56, 64, 192, 3}};
  Count channels = 192;
  for (const Block& b : kBlocks) {
    const std::string prefix = "inception_" + std::string(b.name) + "/";
    layers.insert(layers.end(), {{prefix + "1x1", b.side, channels, b.point, 1},
                                 {prefix + "3x3_reduce", b.side, channels, b.narrow3, 1},
                                 {prefix + "3x3", b.side, b.narrow3, b.wide3, 3},
                                 {prefix + "5x5_reduce", b.side, channels, b.narrow5, 1},
                                 {prefix + "5x5", b.side, b.narrow5, b.wide5, 5},
                                 {prefix + "pool_proj", b.side, channels, b.projection, 1}});
    channels = b.point + b.wide3 + b.wide5 + b.projection;
  }
  return layers;
}

Case& add_conv(Cases& cases, const std::string& name, const Shape& input, const Filters& filters,
               const WindowAttributes& window) {
  Case& c = cases.emplace_back("Conv", name, Accuracy::kSummed);
  return c.output(c.conv(c.input(input), filters, window));
}

void add_relu(Cases& cases, const std::string& network, const Shape& shape) {
  Case& c = cases.emplace_back("Relu", network + "/" + to_string(shape), Accuracy::kExact);
  c.output(c.op("Relu", {c.input(shape)}));
}

void add_googlenet(Cases& cases) {
  std::set<Ints> seen;
  std::set<Shape> activations;
  for (const LayerShape& layer : googlenet_convolutions()) {
    if (!seen.insert({layer.side, layer.inputs, layer.outputs, layer.kernel}).second) continue;
    Case& c = add_conv(cases, "googlenet/" + layer.name, image(layer.inputs, layer.side),
                       {layer.outputs}, square(layer.kernel, layer.stride, layer.kernel / 2));
    c.methods = {"gemm"};
    if (layer.kernel <= 5) c.methods.emplace_back("direct");
    if (layer.kernel == 3) c.methods.emplace_back("winograd");
    activations.insert(image(layer.outputs, layer.side / layer.stride));
  }
  for (const Shape& shape : activations) add_relu(cases, "googlenet", shape);
}

void add_other_convolutions(Cases& cases) {
  const WindowAttributes end_padded{{3, 3}, {2, 2}, {0, 0, 1, 1}};
  add_conv(cases, "alexnet/conv1", image(3, 227), {96}, square(11, 4));
  add_conv(cases, "alexnet/conv2", image(96, 27), {256, 2}, square(5, 1, 2));
  add_conv(cases, "mobilenet_v1/Conv2d_0", image(3, 224), {32}, end_padded);
  add_conv(cases, "mobilenet_v1/Conv2d_1_depthwise", image(32, 112), {32, 32}, square(3, 1, 1));
  add_conv(cases, "mobilenet_v1/Conv2d_1_pointwise", image(32, 112), {64}, square(1));
  add_conv(cases, "mobilenet_v1/Conv2d_2_depthwise", image(64, 112), {64, 64}, end_padded);
  add_conv(cases, "mobilenet_v1/Conv2d_7_depthwise", image(512, 14), {512, 512}, square(3, 1, 1));
  add_conv(cases, "resnet50/layer2.0.conv2", image(128, 56), {128}, square(3, 2, 1));
  add_conv(cases, "resnet50/layer2.0.downsample", image(256, 56), {512}, square(1, 2));
  add_conv(cases, "resnet50/layer4.1.conv1", image(2048, 7), {512}, square(1));
  add_conv(cases, "resnet50/layer4.1.conv2", image(512, 7), {512}, square(3, 1, 1));
  add_conv(cases, "inception_v4/1x7", image(192, 17), {224}, {{1, 7}, {1, 1}, {0, 3, 0, 3}});
  add_conv(cases, "inception_v4/7x1", image(224, 17), {256}, {{7, 1}, {1, 1}, {3, 0, 3, 0}});
}

void add_other_layers(Cases& cases) {
  for (const Shape& shape :
       {image(96, 55), image(256, 27), image(384, 13), image(256, 13), Shape{1, 4096}}) {
    add_relu(cases, "alexnet", shape);
  }
  add_relu(cases, "lenet5", {1, 500});

  Case* c = &cases.emplace_back("Gemm", "resnet50/fc", Accuracy::kSummed);
  c->output(c->dense(c->input({1, 2048}), 1000));
  c = &cases.emplace_back("MaxPool", "googlenet/pool1", Accuracy::kExact);
  c->output(c->pool("MaxPool", c->input(image(64, 112)), square(3, 2), {{"ceil_mode", 1}}));
  c = &cases.emplace_back("AveragePool", "resnet50/global_pool", Accuracy::kSummed);
  c->output(c->pool("AveragePool", c->input(image(2048, 7)), square(7)));
  c = &cases.emplace_back("AveragePool", "inception_v4/3x3", Accuracy::kSummed);
  c->output(c->pool("AveragePool", c->input(image(384, 35)), square(3, 1, 1)));
  c = &cases.emplace_back("LRN", "alexnet/norm1", Accuracy::kPointwise);
  c->output(c->op("LRN", {c->input(image(96, 55), {0, 255})}, {{"size", 5}}));
  c = &cases.emplace_back("Add", "resnet50/layer1", Accuracy::kPointwise);
  c->output(c->op("Add", {c->input(image(256, 56)), c->input(image(256, 56))}));
}

}  // namespace

const Cases& layer_cases() {
  static const Cases all = [] {
    Cases cases;
    add_googlenet(cases);
    add_other_convolutions(cases);
    add_other_layers(cases);
    add_quantised_layers(cases);
    return cases;
  }();
  return all;
}

}  // namespace tandem::check
