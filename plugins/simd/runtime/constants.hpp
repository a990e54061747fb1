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
  bool has(const sdk::Value& value, std::string_view kind) const;
  /// Gives its data to each constant buffer that a phase reads, and drops the recipes. Throws
  /// sdk::Unsupported if the schedule needs a form that is not here.
  void bind(Schedule& schedule) const;

 private:
  friend class ConstantStore;

  struct Form {
    std::string format;
    std::shared_ptr<const float> data;
  };
  std::span<const Form> forms_of(const sdk::Value& value) const;

  std::vector<std::vector<Form>> by_value_;
};

class ConstantStore {
 public:
  /// `packer` holds all that packings depend on besides their formats. If it is empty, nothing is
  /// cached on disk.
  explicit ConstantStore(std::string packer) : packer_(std::move(packer)) {}

  /// Reads and packs each constant that a phase reads, unless another program or an earlier process
  /// has done so.
  Constants load(const Schedule& schedule, sdk::Host host);

 private:
  std::string packer_;
  std::mutex mutex_;
  std::map<std::string, std::weak_ptr<const float>> loaded_;
  size_t size_after_sweep_ = 0;
};

}  // namespace tandem::simd
