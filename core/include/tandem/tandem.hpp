// All that an application needs to load and run a model.
#pragma once

#include <tandem/context.hpp>
#include <tandem/runtime.hpp>
