// Which kernels the GPUs of Arm boards get. None has been timed, so the choice follows what Mesa's
// compilers report of each kernel; scripts/board_statistics.py prints that.
#pragma once

#include "gpu/variants.hpp"

namespace tandem::gpu {

/// Whether the kernel neither spills nor leaves the GPU less than half occupied. True off a board.
bool suits_board(const Kernel& kernel, const Limits& limits);

/// Gives a direct product's kernel the arithmetic and the path to its weights that the device has.
void use_board_features(Kernel& kernel, const Batch& batch, const Limits& limits);

/// Replaces the estimates, which are for a desktop's GPU. Variants that do not suit come last.
void estimate_for_board(Variants& list, const Batch& batch, const Limits& limits);

}  // namespace tandem::gpu
