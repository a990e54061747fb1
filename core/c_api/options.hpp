// From the C API's lists of names and values to the settings of the C++ API.
#pragma once

#include <tandem/config.hpp>
#include <tandem/context.hpp>
#include <tandem/network.hpp>

namespace tandem::c_api {

struct ModelOptions {
  InputShapes shapes;
  LoadOptions load;
};

Config runtime_options(const char* const* list);
ModelOptions model_options(const char* const* list);
ContextOptions context_options(const char* const* list);

}  // namespace tandem::c_api
