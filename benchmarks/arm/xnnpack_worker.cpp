#include <cpuinfo.h>
#include <xnnpack.h>

#include <cmath>
#include <cstdint>

#include "worker.hpp"

namespace {

void check(xnn_status status) {
  require(status == xnn_status_success, "XNNPACK's status is " + std::to_string(status));
}

std::string core_name() {
  switch (cpuinfo_get_core(0)->uarch) {
    case cpuinfo_uarch_cortex_a53: return "cortex-a53";
    case cpuinfo_uarch_cortex_a55: return "cortex-a55";
    case cpuinfo_uarch_cortex_a76: return "cortex-a76";
    default: return "unknown";
  }
}

/// `terms` are the arguments of `create` between the shape and the flags.
template <class Number, class... Terms>
void convolve(const Layer& layer, auto create, auto reshape, auto setup, Terms... terms) {
  const unsigned pad = layer.taps / 2;
  xnn_operator_t convolution = nullptr;
  check(create(pad, pad, pad, pad, layer.taps, layer.taps, layer.stride, layer.stride, 1, 1,
               layer.groups, layer.inputs / layer.groups, layer.outputs / layer.groups,
               layer.inputs, layer.outputs, terms...,
               layer.groups == 1 ? 0 : XNN_FLAG_DEPTHWISE_CONVOLUTION, nullptr, nullptr,
               &convolution));
  size_t bytes = 0;
  size_t alignment = 0;
  check(reshape(convolution, 1, layer.height, layer.width, &bytes, &alignment, nullptr, nullptr,
                nullptr));
  void* const workspace = std::aligned_alloc(64, bytes + 64);
  const std::vector<char> input = layer.read(".input");
  std::vector<char> output(layer.output_bytes());
  check(setup(convolution, workspace, reinterpret_cast<const Number*>(input.data()),
              reinterpret_cast<Number*>(output.data())));
  layer.count([&] { check(xnn_run_operator(convolution, nullptr)); });
  layer.write_output(output.data(), output.size());
  check(xnn_delete_operator(convolution));
  std::free(workspace);
}

}  // namespace

int main(int argc, char** argv) {
  check(xnn_initialize(nullptr));
  require(cpuinfo_initialize(), "cpuinfo does not start");
  for_each_layer(argc, argv, core_name(), [](const Layer& layer) {
    const std::vector<char> weights = layer.read(".weights");
    const std::vector<char> bias = layer.read(".bias");
    if (layer.precision == "f32") {
      convolve<float>(layer, xnn_create_convolution2d_nhwc_f32, xnn_reshape_convolution2d_nhwc_f32,
                      xnn_setup_convolution2d_nhwc_f32,
                      reinterpret_cast<const float*>(weights.data()),
                      reinterpret_cast<const float*>(bias.data()), 0.F, INFINITY);
    } else if (layer.precision == "f16") {
      convolve<char>(layer, xnn_create_convolution2d_nhwc_f16, xnn_reshape_convolution2d_nhwc_f16,
                     xnn_setup_convolution2d_nhwc_f16, weights.data(), bias.data(), 0.F, INFINITY);
    } else {
      const std::vector<float> scales(layer.outputs, kWeightScale);
      convolve<std::int8_t>(
          layer, xnn_create_convolution2d_nhwc_qs8_qc8w, xnn_reshape_convolution2d_nhwc_qs8_qc8w,
          xnn_setup_convolution2d_nhwc_qs8_qc8w, kInputZero, 1.F, scales.data(),
          reinterpret_cast<const std::int8_t*>(weights.data()),
          reinterpret_cast<const std::int32_t*>(bias.data()), kOutputZero, 1.F, INT8_MIN, INT8_MAX);
    }
  });
}
