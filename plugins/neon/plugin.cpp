#include <tandem/plugin.hpp>

#include "neon/table.hpp"
#include "simd/backend.hpp"

namespace tandem::neon {
namespace {

class Backend : public simd::Backend {
 public:
  Backend(sdk::Host host, sdk::Options& options) : simd::Backend(host, options, kNeon) {}
};

}  // namespace
}  // namespace tandem::neon

TANDEM_PLUGIN(tandem::neon::Backend, "neon", TANDEM_VERSION)
