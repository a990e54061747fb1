// The part of Lowering that changes an image's size: Resize and ConvTranspose.
#include <cstring>
#include <tandem/sdk/resize.hpp>

#include "gpu/lowering.hpp"

namespace tandem::gpu {
namespace {

/// Those of the rows, then those of the columns.
Storage resize_table(const sdk::Node& node) {
  static_assert(sizeof(sdk::ResizeTap) == 3 * sizeof(float));
  std::string key = "resize";
  for (const char* name : {"mode", "coordinate_transformation_mode", "nearest_mode"}) {
    key.append(":").append(node.text(name));
  }
  for (const sdk::Value& image : {node.input(0), node.output()}) {
    key += ':' + std::to_string(image.dim(2)) + 'x' + std::to_string(image.dim(3));
  }
  const auto fill = [node](std::byte* target) {
    for (const std::size_t axis : {0, 1}) {
      const std::vector<sdk::ResizeTap> taps = sdk::resize_taps(node, axis);
      const auto bytes = std::as_bytes(std::span(taps));
      std::memcpy(target, bytes.data(), bytes.size());
      target += bytes.size();
    }
  };
  return {.space = kConstants,
          .elements = 3 * (node.output().dim(2) + node.output().dim(3)),
          .key = key,
          .fill = fill,
          .depends_on_shape = true};
}

}  // namespace

void Lowering::resample(const Layer& layer, std::vector<View> sources, std::int64_t tap_stride) {
  // The kernel finds its own way along the source's height and width.
  const View& target = place(layer.output);
  View& image = sources[0];
  const std::array strides{std::exchange(image.strides[2], 0), std::exchange(image.strides[3], 0),
                           tap_stride};
  image.dims = target.dims;
  Step step = steps_.walk(Kind::kResample, sources, target, 1);
  Job& job = step.job;
  std::ranges::copy(strides, job.source_strides);
  if ((strides[0] | strides[1] | strides[2]) % 4 != 0) job.aligned &= ~(1 << kSource);
  job.operation = operation_of(layer);
  job.activation = activation_of(layer);
  if (layer.has(common::kWindowed)) job.window = window_of(layer);
  job.window.height = static_cast<int>(layer.inputs[0].dim(2));
  job.window.width = static_cast<int>(layer.inputs[0].dim(3));
  job.window.output_height = make_divisor(target.dims[2]);
  job.window.output_width = make_divisor(target.dims[3]);
  steps_.list.push_back(step);
}

void Lowering::lower_resize(const Layer& layer) {
  const View table = start_of(steps_.add_storage(resize_table(layer.node)));
  resample(layer, {view(layer.inputs[0]), table.broadcast(layer.output.dims())}, 0);
}

/// A product gives each input pixel's patch, and each output pixel adds up the patches that cover
/// it. No multiplication is spent on the zeros that a stride would put between the pixels.
void Lowering::lower_conv_transpose(const Layer& layer) {
  const auto groups = static_cast<std::int64_t>(layer.groups);
  const View& image = view(layer.inputs[0]);
  const View filters = flattened(view(layer.inputs[1]), 2);
  const std::int64_t channels = layer.output.dim(1);
  const std::int64_t taps = filters.dims[2];
  const Dims pixels{image.dims[0], image.dims[2], image.dims[3]};

  Product p{.batch_axes = 1, .window = pointwise_window(product(pixels))};
  View patches;  // Tap, N, H, W, channel.
  if (groups == 1 && channels >= 16) {
    // A product for each tap keeps the channels adjacent, which makes the sums cheaper.
    p.target = patches = steps_.scratch(Dims{taps, pixels[0], pixels[1], pixels[2], channels});
    const int chunk = uses_matrix_units(layer) ? steps_.chunk() : 4;
    const View source = as_matrix(image.permuted({0, 2, 3, 1}), 0, chunk).view;
    p.source = source.broadcast(Dims{taps, pixels[0], pixels[1], pixels[2], source.dims[3]});
    p.weights = filters.permuted({2, 1, 0});
  } else {
    const View columns = steps_.scratch(Dims{pixels[0], pixels[1], pixels[2], channels * taps});
    patches = columns.split(3, channels).permuted({4, 0, 1, 2, 3});
    p.target = columns.split(3, groups).permuted({3, 0, 1, 2, 4});
    p.source = image.split(1, groups).permuted({1, 0, 3, 4, 2});
    p.weights = flattened(filters, 1).split(0, groups).permuted({0, 2, 1});
  }
  Step step = product_step(layer, p);
  bind_bias(step, std::nullopt);
  steps_.list.push_back(step);

  std::vector<View> sources{patches.permuted({1, 4, 2, 3})};
  if (layer.bias) {
    const View bias = view(*layer.bias).split(0, channels).split(1, 1);
    sources.push_back(bias.broadcast(layer.output.dims()));
  }
  resample(layer, sources, patches.strides[0]);
}

}  // namespace tandem::gpu
