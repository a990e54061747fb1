// A weight: a way to get its bytes, so that they need not stay in memory beside packed copies.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <tandem/tensor.hpp>

namespace tandem::graph {

class Constant {
 public:
  /// Fills its whole argument, with the same bytes each time. Several threads may call it at once.
  using Reader = std::function<void(std::span<std::byte>)>;

  Constant(DataType type, Shape shape, Reader reader);
  /// Shares the tensor's elements, which must not change afterwards.
  explicit Constant(const Tensor& content);

  /// A constant made from others, which gets the same id whenever it is made the same way, so that
  /// devices pack it once for all plans and shapes. `recipe` holds all that its bytes depend on.
  /// It names those others by their ids, and the result lasts only if `source`, one of them, does.
  static Constant derived(DataType type, Shape shape, std::string_view recipe, Reader reader,
                          const Constant* source = nullptr);
  /// Read from `offset` in the file of this InputFile::identity, which may be empty.
  static Constant stored(DataType type, Shape shape, std::string_view file_identity,
                         std::uint64_t offset, Reader reader);
  /// Its content is the recipe.
  static Constant derived(const Tensor& content);

  /// In one process, equal ids mean equal constants.
  std::uint64_t id() const { return id_; }
  /// Whether a later process will give the same constant this id too. No other id ever recurs.
  static bool is_lasting(std::uint64_t id);
  DataType type() const { return type_; }
  const Shape& shape() const { return shape_; }
  /// The 16-bit type that these floats were widened from, and so fit in exactly. Otherwise `type`.
  DataType stored_type() const { return stored_type_; }
  /// For a constant whose elements are all copies of those of `source`.
  void inherit_stored_type(const Constant& source) { stored_type_ = source.stored_type_; }

  void read_into(std::span<std::byte> destination) const;
  Tensor read() const;

  /// These read through this constant when they are read.
  Constant converted(DataType type) const;
  Constant reshaped(Shape shape) const;

 private:
  std::uint64_t id_;
  std::uint64_t unshaped_id_ = 0;  ///< Of the constant that this is a reshape of, if any.
  DataType type_;
  DataType stored_type_;
  Shape shape_;
  std::shared_ptr<const Reader> reader_;
};

}  // namespace tandem::graph
