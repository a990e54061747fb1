// The exceptions that Tandem throws.
#pragma once

#include <stdexcept>

#define TANDEM_API __attribute__((visibility("default")))

namespace tandem {

/// Its message names the file, layer or device, and the cause.
class TANDEM_API Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// Ends a request whose stop token was triggered.
class TANDEM_API Cancelled : public Error {
 public:
  Cancelled() : Error("the request was cancelled") {}
};

}  // namespace tandem
