// Reads and packs constants, once for all the programs of a device.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <tandem/sdk/host.hpp>

#include "simd/runtime/schedule.hpp"

namespace tandem::simd {

/// The constants of one program, each in the forms that its steps read. They serve every shape.
class Constants {
 public:
  /// Whether the value has been packed by `packing_format(kind, ...)`.
  bool has(std::uint32_t value, std::string_view kind) const;
  /// Null if the first shape did not read the value in this format.
  const float* find(std::uint32_t value, std::string_view format) const;
  /// The buffers of the graph's constants, with which each further shape starts.
  const std::vector<Buffer>& plain() const { return plain_; }
  /// Gives the first shape's constant buffers their data, and drops the recipes.
  void bind(Schedule& schedule);

 private:
  friend class ConstantStore;

  struct Form {
    std::string format;
    std::shared_ptr<const float> data;
  };
  std::span<const Form> forms_of(std::uint32_t value) const;

  std::vector<std::vector<Form>> by_value_;
  std::vector<Buffer> plain_;
};

/// Throws sdk::Unsupported if a further shape reads a constant in a form that was not packed.
void require_constants(const Schedule& schedule, const sdk::Graph& graph);

class ConstantStore {
 public:
  /// `packer` holds all that packings depend on besides their formats. If it is empty, nothing is
  /// cached on disk.
  explicit ConstantStore(std::string packer) : packer_(std::move(packer)) {}

  /// Reads and packs each constant that a phase reads, unless another program or an earlier process
  /// has done so.
  Constants load(const Schedule& schedule, sdk::Host host);
  /// Whether a living program has the constant packed by `packing_format(kind, ...)`.
  bool has(const sdk::Value& constant, std::string_view kind);

 private:
  std::string packer_;
  std::mutex mutex_;
  std::map<std::string, std::weak_ptr<const float>> loaded_;
  size_t size_after_sweep_ = 0;
};

}  // namespace tandem::simd
