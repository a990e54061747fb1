// Keeps a pass from making a changed copy of a shared weight for each of its readers.
#pragma once

#include <cstdint>
#include <string>
#include <unordered_map>
#include <unordered_set>

#include "base/elements.hpp"
#include "graph/constant.hpp"

namespace tandem::passes {

/// A device packs each distinct constant, so all that is made from one weight may together be only
/// as large as that weight.
class WeightBudget {
 public:
  /// Whether a variant of this many elements may be made. Equal `variant`s are made only once.
  bool admits(const graph::Constant& weight, const std::string& variant, std::size_t elements) {
    constexpr std::size_t kNegligibleElements = 1 << 12;
    const std::size_t whole = element_count(weight.shape());
    if (whole <= kNegligibleElements) return true;
    Account& account = accounts_[weight.id()];
    if (account.variants.contains(variant)) return true;
    if (account.elements + elements > whole) return false;
    account.variants.insert(variant);
    account.elements += elements;
    return true;
  }
  /// For a variant as large as the weight.
  bool admits(const graph::Constant& weight, const graph::Constant& variant) {
    return admits(weight, std::to_string(variant.id()), element_count(variant.shape()));
  }

 private:
  struct Account {
    std::unordered_set<std::string> variants;
    std::size_t elements = 0;
  };
  std::unordered_map<std::uint64_t, Account> accounts_;
};

}  // namespace tandem::passes
