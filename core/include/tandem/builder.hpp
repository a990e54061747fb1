// Makes a network in code, one layer at a time. stream.hpp is a shorter way to write the same.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <tandem/error.hpp>
#include <tandem/layers.hpp>
#include <tandem/network.hpp>
#include <vector>

namespace tandem {

/// A layer that does not fit its input throws an Error that names it, and leaves the builder
/// usable.
class TANDEM_API Builder {
 public:
  /// The result of a layer. Only the builder that gave it takes it.
  class Value {
   public:
    const Shape& shape() const { return shape_; }

   private:
    friend class Builder;
    Value() = default;

    std::uint64_t builder_ = 0;
    std::uint32_t id_ = 0;
    Shape shape_;
  };

  Builder();
  Builder(const Builder&) = delete;
  Builder& operator=(const Builder&) = delete;
  ~Builder();

  Value input(const layers::Input& input);
  Value constant(const layers::Constant& constant);
  Value add(const Value& input, const layers::Layer& layer, const layers::Hints& hints = {});
  Value concat(const std::string& name, const std::vector<Value>& inputs, std::int64_t axis = 1,
               const layers::Hints& hints = {});
  /// Broadcasts as NumPy does.
  Value elementwise(const std::string& name, layers::Operation operation, const Value& left,
                    const Value& right, const layers::Hints& hints = {});
  void output(const Value& value, const layers::Output& output);

  /// The network as it stands. Later layers do not change it.
  Network network() const;

 private:
  struct State;
  Value wrap(std::uint32_t id) const;
  std::uint32_t unwrap(const Value& value) const;

  std::unique_ptr<State> state_;
};

}  // namespace tandem
