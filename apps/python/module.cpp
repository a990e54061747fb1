// tandem.lib._native. The package's interface is the Python code around it.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>
#include <pybind11/stl/filesystem.h>

#include <tandem/npy.hpp>
#include <tandem/profile.hpp>
#include <tandem/quantize.hpp>

#include "arrays.hpp"
#include "common/reports.hpp"
#include "context.hpp"
#include "frames.hpp"
#include "io/picture_stream.hpp"
#include "loaded_model.hpp"
#include "native_calls.hpp"
#include "networks/built_in.hpp"

namespace tandem::app {
namespace {

namespace py = pybind11;

std::vector<Tensor> timed_run(const Model& model, Pace& pace, const std::vector<Tensor>& inputs,
                              const std::stop_token& stop) {
  const Stopwatch stopwatch;
  std::vector<Tensor> outputs = model.run(inputs, stop);
  pace.record(inputs, stopwatch.milliseconds());
  return for_python(std::move(outputs));
}

std::vector<Tensor> run(const LoadedModel& loaded, const std::vector<py::buffer>& arrays) {
  const Model& model = loaded.model();
  const Inputs inputs(model.inputs(), arrays);
  // A quick run is over before Ctrl-C is missed, and would feel the change of threads.
  if (loaded.pace()->is_quick(inputs.tensors()))
    return unlocked(
        [&] { return timed_run(model, *loaded.pace(), inputs.tensors(), exit_token()); });
  return interruptibly(
      [model, pace = loaded.pace(), tensors = inputs.tensors()](const std::stop_token& stop) {
        return timed_run(model, *pace, tensors, stop);
      });
}

/// A submitted request.
class Pending {
 public:
  Pending(const LoadedModel& loaded, const std::vector<py::buffer>& arrays)
      : model_(loaded.model()), pace_(loaded.pace()), inputs_(model_.inputs(), arrays) {
    const auto submit = [model = model_, tensors = inputs_.tensors(),
                         request = stop_](const std::stop_token& stop) {
      const std::stop_callback pass_on(stop, [&] { std::stop_source(request).request_stop(); });
      return model.submit(tensors, request.get_token());
    };
    outputs_ = pace_->is_quick(inputs_.tensors()) ? unlocked([&] { return submit(exit_token()); })
                                                  : interruptibly(submit);
  }
  Pending(const Pending&) = delete;
  Pending& operator=(const Pending&) = delete;
  ~Pending() { cancel(); }

  void cancel() { stop_.request_stop(); }
  std::vector<Tensor> wait() {
    return unlocked([&] {
      const std::stop_callback at_exit(exit_token(), [&] { cancel(); });
      std::vector<Tensor> outputs = outputs_.get();
      // With its time in the queue, which is also what the next submit may have to wait.
      pace_->record(inputs_.tensors(), since_submitted_.milliseconds());
      return for_python(std::move(outputs));
    });
  }

 private:
  Model model_;
  std::shared_ptr<Pace> pace_;
  Stopwatch since_submitted_;
  Inputs inputs_;
  std::stop_source stop_;
  std::future<std::vector<Tensor>> outputs_;
};

/// Names from files need not be UTF-8.
py::str python_text(std::string_view text) {
  return py::bytes(text.data(), text.size()).attr("decode")("utf-8", "backslashreplace");
}

void translate_error(std::exception_ptr thrown) {
  try {
    std::rethrow_exception(std::move(thrown));
  } catch (const Error& error) {
    const py::object type = py::module_::import("tandem._error").attr("Error");
    PyErr_SetObject(type.ptr(), python_text(error.what()).ptr());
  }
}

void load_samples(Config& config, const std::vector<std::vector<std::filesystem::path>>& samples) {
  config.samples.clear();
  for (const auto& files : samples) {
    std::vector<Tensor>& inputs = config.samples.emplace_back();
    for (const std::filesystem::path& file : files) inputs.push_back(load_npy(file));
  }
}

void bind_config(py::module_& module) {
  py::class_<Pin>(module, "Pin").def(py::init<std::string, std::string>());
  py::enum_<Precision>(module, "Precision")
      .value("f32", Precision::kFloat32)
      .value("f16", Precision::kFloat16)
      .value("bf16", Precision::kBfloat16);
  py::enum_<Goal>(module, "Goal")
      .value("latency", Goal::kLatency)
      .value("throughput", Goal::kThroughput)
      .value("listed", Goal::kListed);
  py::class_<Config>(module, "Config")
      .def(py::init())
      .def_static("load", &Config::load)
      .def_readwrite("devices", &Config::devices)
      .def_readwrite("pins", &Config::pins)
      .def_readwrite("precision", &Config::precision)
      .def_readwrite("goal", &Config::goal)
      .def_readwrite("threads", &Config::threads)
      .def_readwrite("plan_file", &Config::plan_file)
      .def_readwrite("adapt", &Config::adapt)
      .def_readwrite("max_error", &Config::max_error)
      .def("limit_memory", &Config::limit_memory)
      .def("load_samples", &load_samples);
  py::enum_<LogLevel>(module, "LogLevel")
      .value("debug", LogLevel::kDebug)
      .value("info", LogLevel::kInfo)
      .value("warning", LogLevel::kWarning)
      .value("error", LogLevel::kError)
      .value("off", LogLevel::kOff);
  module.def("set_log_level", &set_log_level);
  module.def("devices", [](const Config& config) {
    return interruptibly([config](const std::stop_token& /*stop*/) {
      return json_text(devices_json(Runtime(config).plugins()));
    });
  });
}

void bind_pictures(py::module_& module) {
  py::enum_<io::ChannelOrder>(module, "ChannelOrder")
      .value("rgb", io::ChannelOrder::kRgb)
      .value("bgr", io::ChannelOrder::kBgr);
  py::enum_<io::Filter>(module, "Filter")
      .value("bilinear", io::Filter::kBilinear)
      .value("bicubic", io::Filter::kBicubic);
  py::class_<io::Preprocessing>(module, "Preprocessing")
      .def_readwrite("mean", &io::Preprocessing::mean)
      .def_readwrite("scale", &io::Preprocessing::scale)
      .def_readwrite("order", &io::Preprocessing::order)
      .def_readwrite("crop", &io::Preprocessing::crop)
      .def_readwrite("filter", &io::Preprocessing::filter);
  module.def("pictures_in", [](const std::filesystem::path& folder) {
    return unlocked([&] { return io::pictures_in(folder); });
  });
  module.def("example_folder", &example_folder);
}

void bind_tensor(py::module_& module) {
  py::class_<Tensor>(module, "Tensor", py::buffer_protocol())
      .def_property_readonly("type", [](const Tensor& tensor) { return to_string(tensor.type()); })
      .def_property_readonly("shape", &Tensor::shape)
      .def_buffer([](Tensor& tensor) {
        return py::buffer_info(reinterpret_cast<std::uint8_t*>(tensor.bytes().data()),
                               std::ssize(tensor.bytes()));
      });
}

std::unique_ptr<LoadedModel> load(const std::filesystem::path& model,
                                  const std::optional<std::filesystem::path>& weights,
                                  const InputShapes& shapes, const LoadOptions& options,
                                  const Config& config, const std::optional<FrameOptions>& frames) {
  return interruptibly([=](const std::stop_token& stop) {
    return std::make_unique<LoadedModel>(ModelRequest{model, weights, shapes, options}, config,
                                         frames, stop);
  });
}

std::string profile_json(const LoadedModel& loaded, const std::vector<py::buffer>& arrays) {
  const Inputs inputs(loaded.model().inputs(), arrays);
  return interruptibly([loaded, tensors = inputs.tensors()](const std::stop_token& /*stop*/) {
    const std::vector<StepProfile> steps = profile(loaded.model(), tensors);
    Json::Array entries;
    for (const StepProfile& step : steps) {
      entries.emplace_back(Json::Object{{"layers", step.layers},
                                        {"device", step.device},
                                        {"method", step.method},
                                        {"ms", step.nanoseconds / 1e6},
                                        {"work", step.work}});
    }
    return json_text({{"steps", entries}});
  });
}

std::string verify_json(const LoadedModel& loaded, const std::vector<py::buffer>& arrays,
                        std::optional<double> tolerance) {
  const Inputs inputs(loaded.model().inputs(), arrays);
  return interruptibly([=, tensors = inputs.tensors()](const std::stop_token& /*stop*/) {
    return json_text(verdict_json(verify(loaded.network(), loaded.config(), tensors, tolerance)));
  });
}

py::dict errors_against(const LoadedModel& quantized, const LoadedModel& original,
                        const std::vector<py::buffer>& arrays) {
  const Inputs inputs(original.model().inputs(), arrays);
  const auto compare = [=, tensors = inputs.tensors()](const std::stop_token& /*stop*/) {
    return quantization_errors(quantized.network(), original.network(), quantized.config(),
                               tensors);
  };
  py::dict errors;
  for (const auto& [name, error] : interruptibly(compare)) errors[python_text(name)] = error;
  return errors;
}

/// A Quantizer for the shapes of the first sample.
class Calibration {
 public:
  explicit Calibration(LoadedModel loaded) : loaded_(std::move(loaded)) {}

  void observe(const std::vector<py::buffer>& arrays) {
    const Inputs inputs(loaded_.model().inputs(), arrays);
    quantizer_ = interruptibly([loaded = loaded_, quantizer = quantizer_,
                                tensors = inputs.tensors()](const std::stop_token& /*stop*/) {
      std::shared_ptr<Quantizer> observer = quantizer ? quantizer : start(loaded, tensors);
      observer->observe(tensors);
      return observer;
    });
  }

  void save(const std::filesystem::path& file, bool is_signed) const {
    if (!quantizer_) throw Error("quantising needs at least one sample of the inputs");
    call_interruptibly([=, quantizer = quantizer_](const std::stop_token& stop) {
      const Network network = quantizer->network(is_signed ? DataType::kInt8 : DataType::kUint8);
      if (!stop.stop_requested()) network.save(file);
    });
  }

 private:
  static std::shared_ptr<Quantizer> start(const LoadedModel& loaded,
                                          const std::vector<Tensor>& inputs) {
    std::map<std::string, Tensor> values;
    for (std::size_t i = 0; i < inputs.size(); ++i)
      values.emplace(loaded.model().inputs()[i].name, inputs[i]);
    return std::make_shared<Quantizer>(loaded.runtime(), loaded.network().fixed_for(values));
  }

  LoadedModel loaded_;
  std::shared_ptr<Quantizer> quantizer_;
};

void bind_tools(py::module_& module) {
  module.def("profile", &profile_json);
  module.def("verify", &verify_json);
  module.def("quantize_weights",
             [](const std::filesystem::path& source, const std::filesystem::path& file, int bits) {
               call_interruptibly(
                   [=](const std::stop_token& /*stop*/) { quantize_weights(source, file, bits); });
             });
  module.def("quantization_errors", &errors_against);
  module.def("require_onnx_name", &require_onnx_name);
  py::class_<Calibration>(module, "Calibration")
      .def(py::init<LoadedModel>())
      .def("observe", &Calibration::observe)
      .def("save", &Calibration::save);
}

void bind_model(py::module_& module) {
  py::class_<DimensionRange>(module, "DimensionRange").def(py::init<std::int64_t, std::int64_t>());
  py::class_<LoadOptions>(module, "LoadOptions")
      .def(py::init<Dimensions, std::vector<std::string>, std::vector<std::string>, std::string>());
  py::class_<LoadedModel>(module, "LoadedModel")
      .def(py::init(&load))
      .def("run", &run)
      .def("ports", &LoadedModel::ports)
      .def("frame_mapping", &LoadedModel::frame_mapping)
      .def("labels", &LoadedModel::labels)
      .def("preprocessing", &LoadedModel::preprocessing)
      .def("read_picture",
           [](const LoadedModel& loaded, const std::filesystem::path& file,
              const io::Preprocessing& steps) {
             return unlocked([&] { return for_python({loaded.read_picture(file, steps)})[0]; });
           })
      .def("plan",
           [](const LoadedModel& loaded) { return json_text(plan_json(loaded.model().plan())); })
      .def("save_plan", [](const LoadedModel& loaded,
                           const std::filesystem::path& file) { loaded.model().plan().save(file); })
      .def("fallbacks", [](const LoadedModel& loaded) {
        py::dict causes;
        for (const auto& [device, cause] : loaded.model().fallbacks())
          causes[python_text(device)] = python_text(cause);
        return causes;
      });
  py::class_<Pending>(module, "Pending")
      .def(py::init<const LoadedModel&, const std::vector<py::buffer>&>())
      .def("cancel", &Pending::cancel)
      .def("wait", &Pending::wait);
  module.def("is_built_in", [](const std::filesystem::path& name) {
    return networks::find_built_in(name.string()) != nullptr;
  });
}

}  // namespace
}  // namespace tandem::app

PYBIND11_MODULE(_native, module) {
  pybind11::register_local_exception_translator(tandem::app::translate_error);
  tandem::app::prepare_native_calls();
  tandem::app::bind_config(module);
  tandem::app::bind_pictures(module);
  tandem::app::bind_frames(module);
  tandem::app::bind_tensor(module);
  tandem::app::bind_model(module);
  tandem::app::bind_context(module);
  tandem::app::bind_tools(module);
}
