// Keeping a first load short: kernels without the code that a network does not need, and no more
// kernels than repay their building.
#pragma once

#include <vector>

#include "gpu/variants.hpp"

namespace tandem::gpu {

/// The parts of a kernel that it needs, as job.h's bits from kMapCode on.
int code_needed(const Step& step);
/// The parts that none of a partition's steps needs. Small partitions come in numbers, and omit
/// nothing so as to share their kernels.
int code_to_omit(const std::vector<Step>& steps);

/// An estimate, for NVIDIA's OpenCL driver on one core of a server.
double build_seconds(const Kernel& kernel);

/// As cheapest_sequence, but it does without some kernels if they all would take over `seconds` to
/// build, as far as that costs a run no more than a few percent.
std::vector<Variant> cheapest_within(double seconds, const std::vector<Variants>& batches,
                                     const Catalogue& costs);

}  // namespace tandem::gpu
