#include "context.hpp"

#include <pybind11/stl.h>

#include <tandem/context.hpp>

#include "arrays.hpp"
#include "common/json.hpp"
#include "common/reports.hpp"
#include "loaded_model.hpp"

namespace tandem::app {
namespace {

/// Its members are touched only under the GIL. A run works on a copy of the context, so that one
/// which Ctrl-C leaves behind changes nothing.
class PythonContext {
 public:
  explicit PythonContext(const Context& context) : context_(context) {}

  Context& idle() {
    if (is_running_) throw Error("another thread is running this context; give each its own");
    return context_;
  }

  std::vector<Tensor> run(const std::vector<pybind11::buffer>& arrays) {
    const Inputs inputs(idle().inputs(), arrays);
    const auto step = [before = idle(), pace = pace_,
                       tensors = inputs.tensors()](const std::stop_token& stop) {
      const Stopwatch stopwatch;
      Context after = before;
      std::vector<Tensor> outputs = for_python(after.run(tensors, stop));
      pace->record(tensors, stopwatch.milliseconds());
      return std::pair(after, std::move(outputs));
    };
    is_running_ = true;
    try {
      auto [after, outputs] = pace_->is_quick(inputs.tensors())
                                  ? unlocked([&] { return step(exit_token()); })
                                  : interruptibly(step);
      is_running_ = false;
      context_ = after;
      return std::move(outputs);
    } catch (...) {
      is_running_ = false;
      throw;
    }
  }

  std::string port_names() const {
    const auto names = [](const std::vector<TensorInfo>& ports) {
      Json::Array all;
      for (const TensorInfo& port : ports) all.emplace_back(port.name);
      return all;
    };
    return json_text(
        {{"inputs", names(context_.inputs())}, {"outputs", names(context_.outputs())}});
  }

 private:
  Context context_;
  std::shared_ptr<Pace> pace_ = std::make_shared<Pace>();
  bool is_running_ = false;
};

}  // namespace

void bind_context(pybind11::module_& module) {
  pybind11::class_<PythonContext>(module, "Context")
      .def(pybind11::init([](const LoadedModel& loaded, decltype(ContextOptions::pairs) pairs,
                             std::optional<std::int64_t> capacity, std::string token_device) {
        return PythonContext(
            Context(loaded.model(), {std::move(pairs), capacity, std::move(token_device)}));
      }))
      .def("run", &PythonContext::run)
      .def("port_names", &PythonContext::port_names)
      .def("copy", [](PythonContext& self) { return PythonContext(self.idle()); })
      .def("length", [](PythonContext& self) { return self.idle().length(); })
      .def("reset", [](PythonContext& self) { self.idle().reset(); })
      .def("truncate",
           [](PythonContext& self, std::int64_t length) { self.idle().truncate(length); });
}

}  // namespace tandem::app
