#include <arm_compute/core/utils/DataTypeUtils.h>
#include <arm_compute/runtime/NEON/functions/NEConvolutionLayer.h>
#include <arm_compute/runtime/NEON/functions/NEDepthwiseConvolutionLayer.h>
#include <arm_compute/runtime/Scheduler.h>
#include <arm_compute/runtime/Tensor.h>

#include <cstring>

#include "worker.hpp"

namespace {

namespace acl = arm_compute;

std::string core_name() {
  const acl::CPUInfo& info = acl::CPUInfo::get();
  switch (info.get_cpu_model()) {
    case acl::CPUModel::A53: return "cortex-a53";
    case acl::CPUModel::A55r1: return "cortex-a55";
    // The library has no name of its own for this core.
    case acl::CPUModel::GENERIC_FP16_DOT: return "cortex-a76";
    default: return "unknown";
  }
}

void describe(acl::Tensor& tensor, const acl::TensorShape& shape, acl::DataType type,
              const acl::QuantizationInfo& quantisation) {
  acl::TensorInfo info(shape, 1, type, acl::DataLayout::NHWC);
  if (acl::is_data_type_quantized(type)) info.set_quantization_info(quantisation);
  tensor.allocator()->init(info);
}

void fill(acl::Tensor& tensor, const std::vector<char>& bytes) {
  tensor.allocator()->allocate();
  require(tensor.info()->total_size() == bytes.size(), "the library padded a tensor");
  std::memcpy(tensor.buffer(), bytes.data(), bytes.size());
}

void convolve(const Layer& layer) {
  const bool is_quantised = layer.precision == "int8";
  const acl::DataType type = is_quantised ? acl::DataType::QASYMM8_SIGNED : acl::DataType::F32;
  acl::Tensor input, weights, bias, output;
  describe(input, {layer.inputs, layer.width, layer.height}, type, {1, kInputZero});
  describe(weights, {layer.inputs, layer.taps, layer.taps, layer.groups == 1 ? layer.outputs : 1},
           is_quantised ? acl::DataType::QSYMM8_PER_CHANNEL : type,
           {std::vector<float>(layer.outputs, kWeightScale)});
  describe(bias, {layer.outputs}, is_quantised ? acl::DataType::S32 : type, {});
  describe(output, {layer.outputs, layer.output_size(layer.width), layer.output_size(layer.height)},
           type, {1, kOutputZero});
  const acl::PadStrideInfo window(layer.stride, layer.stride, layer.taps / 2, layer.taps / 2);
  acl::ActivationLayerInfo relu;
  if (!is_quantised) relu = {acl::ActivationLayerInfo::ActivationFunction::RELU};
  acl::NEConvolutionLayer dense;
  acl::NEDepthwiseConvolutionLayer depthwise;
  if (layer.groups == 1) {
    // It allows Winograd's larger tiles, which Tandem uses too.
    const bool fast_math = !is_quantised;
    dense.configure(&input, &weights, &bias, &output, window, {}, {1, 1}, relu, fast_math);
  } else {
    depthwise.configure(&input, &weights, &bias, &output, window, 1, relu);
  }
  fill(input, layer.read(".input"));
  fill(weights, layer.read(".weights"));
  fill(bias, layer.read(".bias"));
  fill(output, std::vector<char>(layer.output_bytes()));
  layer.groups == 1 ? dense.prepare() : depthwise.prepare();
  layer.count([&] { layer.groups == 1 ? dense.run() : depthwise.run(); });
  layer.write_output(output.buffer(), layer.output_bytes());
}

}  // namespace

int main(int argc, char** argv) {
  acl::Scheduler::set(acl::Scheduler::Type::ST);
  for_each_layer(argc, argv, core_name(), convolve);
}
