// Calls that leave Python's lock (the GIL), and what Ctrl-C and the interpreter's exit do to them.
#pragma once

#include <pybind11/pybind11.h>

#include <functional>
#include <memory>
#include <optional>
#include <stop_token>
#include <type_traits>
#include <utility>

namespace tandem::app {

/// Call it once, as the module is imported.
void prepare_native_calls();

/// Its token is triggered when Python has ended while native work goes on.
const std::stop_token& exit_token();

/// Calls `body` on this thread, without the GIL. If Python ends meanwhile, this never returns.
void call_unlocked(const std::function<void()>& body);

/// For work that may take long. When a signal handler raises, as Ctrl-C's does, so does this at
/// once, and `body` is left to end on another thread, with its token triggered. So it must own all
/// that it uses.
void call_interruptibly(std::function<void(const std::stop_token&)> body);

/// The same two, for a body with a result.
template <class Body>
auto unlocked(const Body& body) {
  std::optional<std::invoke_result_t<Body>> result;
  call_unlocked([&] { result.emplace(body()); });
  return *std::move(result);
}

template <class Body>
auto interruptibly(Body body) {
  const auto result =
      std::make_shared<std::optional<std::invoke_result_t<Body, std::stop_token>>>();
  call_interruptibly([result, body = std::move(body)](const std::stop_token& stop) {
    result->emplace(body(stop));
  });
  return std::move(*result).value();
}

/// An owner for a view of an array, which any thread may drop. The view is released by the next
/// `release_dropped_views`, which needs the GIL.
std::shared_ptr<void> share_view(pybind11::buffer_info view);
void release_dropped_views();

}  // namespace tandem::app
