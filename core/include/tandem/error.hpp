// The one exception that Tandem throws.
#pragma once

#include <stdexcept>

#define TANDEM_API __attribute__((visibility("default")))

namespace tandem {

/// Its message names the file, layer or device, and the cause.
class TANDEM_API Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace tandem
