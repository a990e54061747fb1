#include "native_calls.hpp"

#include <unistd.h>

#include <atomic>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <exception>
#include <future>
#include <thread>

namespace tandem::app {
namespace {

using namespace std::chrono_literals;

constexpr auto kSignalPeriod = 20ms;
constexpr auto kPatienceAtExit = 500ms;

struct HeldView {
  pybind11::buffer_info buffer;
  HeldView* next_dropped = nullptr;
};

struct Interpreter {
  const pid_t process = getpid();
  unsigned long main_thread = 0;
  std::stop_source ending;
  const std::stop_token ended = ending.get_token();
  std::atomic<int> busy_threads = 0;
  std::atomic<HeldView*> dropped_views = nullptr;
};

// Never destroyed, since threads use it during exit.
Interpreter& interpreter() {
  static auto* const instance = new Interpreter;
  return *instance;
}

/// Python has ended. Next come the destructors of statics, the drivers' among them, which would
/// crash a thread that is still at work. So if one does not stop, they are left out.
void stop_native_work() {
  Interpreter& python = interpreter();
  if (python.process != getpid()) return;  // A forked child has none of the threads.
  python.ending.request_stop();
  const auto deadline = std::chrono::steady_clock::now() + kPatienceAtExit;
  while (python.busy_threads != 0 && std::chrono::steady_clock::now() < deadline) {
    std::this_thread::sleep_for(1ms);
  }
  if (python.busy_threads == 0) return;
  const auto leave_at_once = [](int status, void* /*argument*/) {
    if (interpreter().busy_threads == 0) return;
    std::fflush(stdout);
    _exit(status);
  };
  on_exit(leave_at_once, nullptr);  // The last to be registered runs first.
}

/// Once it is finalising, Python unwinds any other thread that asks for the GIL. The C++ frames
/// above would abort on that, or drop Python objects without the GIL, so the thread stays here.
void take_gil_or_stay(PyThreadState* thread) {
  try {
    PyEval_RestoreThread(thread);
  } catch (...) {
    for (;;) pause();
  }
}

}  // namespace

void prepare_native_calls() {
  const auto main_thread = pybind11::module_::import("threading").attr("main_thread")();
  interpreter().main_thread = main_thread.attr("ident").cast<unsigned long>();
  Py_AtExit(stop_native_work);
}

const std::stop_token& exit_token() { return interpreter().ended; }

void call_unlocked(const std::function<void()>& body) {
  ++interpreter().busy_threads;
  PyThreadState* const thread = PyEval_SaveThread();
  std::exception_ptr failure;
  try {
    body();
  } catch (...) {
    failure = std::current_exception();
  }
  --interpreter().busy_threads;
  take_gil_or_stay(thread);
  if (failure) std::rethrow_exception(failure);
}

void call_interruptibly(std::function<void(const std::stop_token&)> body) {
  // It owns the body, so that what the body holds is freed within the call, without the GIL.
  // NOLINTNEXTLINE(performance-unnecessary-value-param)
  const auto call = [](auto own_body, const std::stop_token& stop) { own_body(stop); };
  // Only the main thread handles signals.
  if (PyThread_get_thread_ident() != interpreter().main_thread) {
    return call_unlocked([&] { call(std::move(body), exit_token()); });
  }

  std::stop_source interruption;
  std::packaged_task<void()> task(
      [call, body = std::move(body), stop = interruption.get_token()]() mutable {
        call(std::exchange(body, nullptr), stop);
      });
  std::future<void> outcome = task.get_future();
  std::thread worker([task = std::move(task)]() mutable {
    std::exchange(task, {})();
    --interpreter().busy_threads;
  });
  ++interpreter().busy_threads;
  const auto is_done = [&] { return outcome.wait_for(kSignalPeriod) == std::future_status::ready; };
  while (!unlocked(is_done)) {
    if (PyErr_CheckSignals() == 0) continue;
    interruption.request_stop();
    worker.detach();
    throw pybind11::error_already_set();
  }
  worker.join();
  outcome.get();
}

std::shared_ptr<void> share_view(pybind11::buffer_info view) {
  const auto drop = [](HeldView* dropped) {
    std::atomic<HeldView*>& first = interpreter().dropped_views;
    while (!first.compare_exchange_weak(dropped->next_dropped, dropped)) {
    }
  };
  return {new HeldView{std::move(view)}, drop};
}

void release_dropped_views() {
  for (HeldView* view = interpreter().dropped_views.exchange(nullptr); view != nullptr;) {
    delete std::exchange(view, view->next_dropped);
  }
}

}  // namespace tandem::app
