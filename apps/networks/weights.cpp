#include "networks/weights.hpp"

namespace tandem::networks {
namespace {

/// Unlike std::hash, the same in every standard library.
std::uint64_t seed_of(const std::string& name) {
  std::uint64_t seed = 0;
  for (const unsigned char letter : name) seed = seed * 131 + letter;
  return seed;
}

}  // namespace

Accessor Weights::kernel(const std::string& name, float gain) const {
  return file_or(name, Accessor::random(seed_of(name), gain));
}

Accessor Weights::offset(const std::string& name) const {
  return file_or(name, Accessor::uniform(-0.05F, 0.05F, seed_of(name)));
}

Accessor Weights::factor(const std::string& name, float gain) const {
  return file_or(name, Accessor::uniform(0.8F * gain, 1.2F * gain, seed_of(name)));
}

Accessor Weights::file_or(const std::string& name, Accessor random) const {
  return folder_ ? Accessor::npy(*folder_ / (name + ".npy")) : std::move(random);
}

}  // namespace tandem::networks
