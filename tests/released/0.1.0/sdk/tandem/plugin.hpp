// The C++ wrapper over the plugin ABI. Derive from the classes in sdk/backend.hpp, and name the
// backend once with TANDEM_PLUGIN. Any method may throw: the wrapper turns that into a status.
#pragma once

#include <tandem/sdk/backend.hpp>
#include <tandem/sdk/entry.hpp>
#include <tandem/sdk/graph.hpp>
#include <tandem/sdk/host.hpp>
