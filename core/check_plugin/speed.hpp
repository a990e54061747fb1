// Timing a layer, and the peak that its rate is set against.
#pragma once

#include <string>

#include "check_plugin/execution.hpp"
#include "check_plugin/session.hpp"

namespace tandem::check {

/// The median time from the start of a run to the end of its wait, with the tensors on the device.
Timing time_runs(const Session& session, Execution& execution, const Trial& trial);

struct Peak {
  double gflops = 0;  ///< 0 if it could not be measured.
  std::string method;
};

Peak measure_peak(const Session& session);

}  // namespace tandem::check
