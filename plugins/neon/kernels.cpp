#include "neon/table.hpp"
#include "neon/vector_base.hpp"

namespace tandem::neon {
namespace {

struct Neon : NeonBase<Neon> {};

}  // namespace

constinit const simd::Kernels kNeon = simd::make_kernels<Neon>("neon", 14, 7);

}  // namespace tandem::neon
