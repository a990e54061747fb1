// A weight that stays in its .npy file until it is needed.
#pragma once

#include <filesystem>

#include "graph/constant.hpp"

namespace tandem::io {

/// Reads only the header, and checks the file's length. The file is not kept open, since a network
/// has hundreds; reading the constant fails if the file has changed by then.
graph::Constant npy_constant(const std::filesystem::path& file);

}  // namespace tandem::io
