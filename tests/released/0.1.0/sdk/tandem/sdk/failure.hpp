// How failures cross the ABI: an exception inside the plugin, a status and a text outside.
#pragma once

#include <tandem/plugin.h>

#include <new>
#include <stdexcept>
#include <string>
#include <string_view>

namespace tandem::sdk {

/// An error with a chosen status. Any other exception becomes TANDEM_FAILED.
class Failure : public std::runtime_error {
 public:
  Failure(TandemStatus status, const std::string& message)
      : std::runtime_error(message), status_(status) {}
  TandemStatus status() const { return status_; }

 private:
  TandemStatus status_;
};

/// Thrown inside Backend::query, this declines the node, so that one parser can serve both `query`
/// and `compile`.
class Unsupported : public Failure {
 public:
  explicit Unsupported(const std::string& reason) : Failure(TANDEM_UNSUPPORTED, reason) {}
};

namespace detail {

inline void set_text(TandemText& destination, std::string_view text) {
  destination.text[text.copy(destination.text, sizeof destination.text - 1)] = '\0';
}

template <class Body>
TandemStatus guarded(TandemText* error, const Body& body) noexcept {
  try {
    body();
    return TANDEM_OK;
  } catch (const Failure& failure) {
    set_text(*error, failure.what());
    return failure.status();
  } catch (const std::bad_alloc&) {
    set_text(*error, "out of memory");
    return TANDEM_OUT_OF_MEMORY;
  } catch (const std::exception& exception) {
    set_text(*error, exception.what());
  } catch (...) {
    set_text(*error, "an exception that is no std::exception");
  }
  return TANDEM_FAILED;
}

}  // namespace detail
}  // namespace tandem::sdk
