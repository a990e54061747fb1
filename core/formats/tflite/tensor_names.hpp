// A name of its own for each tensor of a subgraph.
#pragma once

#include <map>

#include "formats/tflite/model.hpp"

namespace tandem::tflite {

/// A file may repeat a name or leave it out. The first tensor of a name keeps it.
class TensorNames {
 public:
  explicit TensorNames(const Model& model) {
    for (const TensorRecord& record : model.tensors) {
      const auto id = static_cast<TensorId>(names_.size());
      std::string name = record.name;
      while (name.empty() || !ids_.emplace(name, id).second) name += fmt::format(" #{}", id);
      names_.push_back(std::move(name));
    }
  }

  std::vector<std::string> names(const std::vector<TensorId>& ids) const {
    std::vector<std::string> found;
    found.reserve(ids.size());
    for (const TensorId id : ids) found.push_back(id == kNoTensor ? "" : names_[id]);
    return found;
  }

  std::vector<TensorId> ids(const std::vector<std::string>& names) const {
    std::vector<TensorId> found;
    found.reserve(names.size());
    for (const std::string& name : names) found.push_back(ids_.at(name));
    return found;
  }

 private:
  std::vector<std::string> names_;
  std::map<std::string, TensorId> ids_;
};

}  // namespace tandem::tflite
