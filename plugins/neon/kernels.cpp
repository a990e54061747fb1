#include "neon/table.hpp"
#include "neon/vector_base.hpp"

namespace tandem::neon {
namespace {

struct Neon : NeonBase<Neon> {};

constexpr simd::Throughput kThroughput{.multiplications_per_ns = 14, .memory_bytes_per_ns = 7};

}  // namespace

constinit const simd::Kernels kNeon = simd::make_kernels<Neon>("neon", kThroughput);

}  // namespace tandem::neon
