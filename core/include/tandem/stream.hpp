// Writes a network as its diagram reads: `stream << Convolution{...} << Activation{...}`.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <tandem/builder.hpp>
#include <tandem/error.hpp>
#include <tandem/layers.hpp>
#include <vector>

namespace tandem {

namespace layers {

struct Concat;
struct Elementwise;

/// A unit of several layers, such as a convolution with its batch norm and ReLU.
using Layers = std::vector<Layer>;

/// The device hint for the layers that follow in a stream. `Device{}` clears it.
struct Device {
  std::string name = {};
};

}  // namespace layers

/// A place in a network, and the hints in force there.
class TANDEM_API Stream {
 public:
  /// Starts an empty network.
  Stream();

  /// A sub-stream: it goes on from here with the same hints, and leaves this stream where it is.
  Stream branch() const { return *this; }

  /// These move the stream to a new start.
  Stream& operator<<(const layers::Input& input);
  Stream& operator<<(const layers::Constant& constant);

  Stream& operator<<(const layers::Layer& layer);
  Stream& operator<<(const layers::Layers& unit);
  Stream& operator<<(const layers::Concat& join);
  Stream& operator<<(const layers::Elementwise& join);
  /// More layers may follow.
  Stream& operator<<(const layers::Output& output);

  Stream& operator<<(const layers::Device& device);
  Stream& operator<<(layers::Method method);

  /// Of the last layer's result.
  const Shape& shape() const { return tail().shape(); }
  Network network() const { return builder_->network(); }

 private:
  const Builder::Value& tail() const;

  std::shared_ptr<Builder> builder_;
  std::optional<Builder::Value> tail_;
  layers::Hints hints_;
};

namespace layers {

struct Concat {
  std::string name;
  std::vector<Stream> branches;
  std::int64_t axis = 1;
};

struct Elementwise {
  std::string name;
  Operation operation = Operation::kAdd;
  Stream left;
  Stream right;
};

}  // namespace layers
}  // namespace tandem
