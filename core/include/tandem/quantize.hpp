// Making a quantised copy of a float network. docs/quantisation.md describes the methods.
#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <tandem/runtime.hpp>
#include <vector>

namespace tandem {

/// Learns the range of each tensor from sample inputs. One thread at a time may use it.
class TANDEM_API Quantizer {
 public:
  /// Throws if the network is open, is quantised already, or has no layer that would gain.
  Quantizer(const Runtime& runtime, const Network& network);
  Quantizer(const Quantizer&) = delete;
  Quantizer& operator=(const Quantizer&) = delete;
  ~Quantizer();

  /// Runs the float network on one set of inputs.
  void observe(const std::vector<Tensor>& inputs);

  /// In the QDQ form, for the ranges seen so far. The tensors between layers are uint8 or int8, and
  /// weights are int8 with a scale for each channel.
  Network network(DataType activations = DataType::kUint8) const;

 private:
  class State;

  std::unique_ptr<State> state_;
};

/// Copies a float ONNX file, with its large matrices in blocks of 4 or 8 bits. It needs no samples,
/// and open dimensions stay open. A copy of over 2 GiB has its weights in `file` + ".data".
TANDEM_API void quantize_weights(const std::filesystem::path& source,
                                 const std::filesystem::path& file, int bits = 4);

struct TensorError {
  std::string name;
  double error = 0;  ///< Relative L2.
};

/// For each output of a QDQ network, and each tensor that it rounds, the error against the tensor
/// of that name in the float network.
TANDEM_API std::vector<TensorError> quantization_errors(const Network& quantized,
                                                        const Network& original,
                                                        const Config& config,
                                                        const std::vector<Tensor>& inputs);

}  // namespace tandem
