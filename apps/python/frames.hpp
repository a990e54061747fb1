// The native side of tandem.Frames.
#pragma once

#include <pybind11/pybind11.h>

namespace tandem::app {

void bind_frames(pybind11::module_& module);

}  // namespace tandem::app
