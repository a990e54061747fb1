// The native side of tandem.Context.
#pragma once

#include <pybind11/pybind11.h>

namespace tandem::app {

void bind_context(pybind11::module_& module);

}  // namespace tandem::app
