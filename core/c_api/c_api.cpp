// tandem.h, in terms of the public C++ API.
#include <tandem/tandem.h>

#include <algorithm>
#include <tandem/tandem.hpp>

#include "base/fail.hpp"
#include "c_api/options.hpp"

namespace tandem::c_api {
namespace {

TandemArray describe(const TensorInfo& port) {
  return {.name = port.name.c_str(),
          .shape = port.shape.data(),
          .rank = port.shape.size(),
          .type = static_cast<std::int32_t>(port.type),
          .scale = port.scale,
          .zero_point = port.zero_point};
}

const TandemArray* element_or_null(const std::vector<TandemArray>& arrays, std::size_t index) {
  return index < arrays.size() ? &arrays[index] : nullptr;
}

/// Inputs or outputs, with descriptions that point into them.
struct Ports {
  explicit Ports(std::vector<TensorInfo> given) : infos(std::move(given)) {
    for (const TensorInfo& port : infos) descriptions.push_back(describe(port));
  }
  Ports(const Ports&) = delete;

  std::vector<TensorInfo> infos;
  std::vector<TandemArray> descriptions;
};

/// A model or a context.
template <class Runner>
struct Runnable {
  explicit Runnable(const Runner& given)
      : runner(given),
        inputs(runner.inputs()),
        outputs(std::make_shared<const Ports>(runner.outputs())) {}

  Runner runner;
  Ports inputs;
  std::shared_ptr<const Ports> outputs;
};

}  // namespace
}  // namespace tandem::c_api

struct TandemError {
  std::string text;
};
struct TandemRuntime {
  tandem::Runtime runtime;
};
struct TandemModel : tandem::c_api::Runnable<tandem::Model> {
  using Runnable::Runnable;
};
struct TandemContext : tandem::c_api::Runnable<tandem::Context> {
  using Runnable::Runnable;
};
struct TandemResults {
  std::shared_ptr<const tandem::c_api::Ports> ports;  ///< Owns the names.
  std::vector<tandem::Tensor> tensors;
  std::vector<TandemArray> arrays;
};

namespace tandem::c_api {
namespace {

/// For when not even the error can be allocated. Its text is short enough to need no memory.
TandemError out_of_memory{"out of memory"};

template <class Body>
TandemError* error_of(const Body& body) {
  try {
    try {
      body();
      return nullptr;
    } catch (const std::bad_alloc&) {
      throw;
    } catch (const std::exception& error) {
      return new TandemError{error.what()};
    } catch (...) {
      return new TandemError{"an exception of an unknown type was thrown"};
    }
  } catch (const std::bad_alloc&) {
    return &out_of_memory;
  }
}

template <class T>
T* required(T* pointer, std::string_view role) {
  if (pointer == nullptr) fail("{} is NULL", role);
  return pointer;
}

template <class Handle, class Make>
TandemError* create(Handle** handle, const Make& make) {
  return error_of([&] {
    *required(handle, "the place for the handle") = nullptr;
    *handle = make().release();
  });
}

Tensor view_of(const TandemArray& array, const TensorInfo& port) {
  if (array.type != static_cast<std::int32_t>(port.type)) {
    fail("its type must be {}, which is number {}, but is number {}", to_string(port.type),
         static_cast<int>(port.type), array.type);
  }
  if (array.rank != 0) required(array.shape, "its shape");
  if (array.size != 0) required(array.data, "its data");
  // A run never writes to its inputs.
  auto* const memory = static_cast<std::byte*>(const_cast<void*>(array.data));
  return {port.type, Shape(array.shape, array.shape + array.rank), {memory, array.size}};
}

std::vector<Tensor> arrange(const std::vector<TensorInfo>& ports, const TandemArray* arrays,
                            std::size_t count) {
  if (count != ports.size()) fail("it takes {} input(s), but was given {}", ports.size(), count);
  if (count != 0) required(arrays, "the list of inputs");
  std::vector<Tensor> tensors;
  tensors.reserve(count);
  for (const TensorInfo& port : ports) {
    const TandemArray* const in_place = arrays + tensors.size();
    const auto is_named = [&](const TandemArray& array) {
      return array.name != nullptr && array.name == port.name;
    };
    const TandemArray* const found = in_place->name == nullptr || is_named(*in_place)
                                         ? in_place
                                         : std::find_if(arrays, arrays + count, is_named);
    if (found == arrays + count) fail("input '{}' was not given", port.name);
    try {
      tensors.push_back(view_of(*found, port));
    } catch (const Error& error) {
      fail("input '{}': {}", port.name, error.what());
    }
  }
  return tensors;
}

template <class Handle>
std::unique_ptr<TandemResults> run(Handle& handle, const TandemArray* inputs, std::size_t count) {
  auto results = std::make_unique<TandemResults>();
  results->ports = handle.outputs;
  results->tensors = handle.runner.run(arrange(handle.inputs.infos, inputs, count));
  results->arrays = handle.outputs->descriptions;
  for (std::size_t i = 0; i < results->arrays.size(); ++i) {
    const Tensor& tensor = results->tensors.at(i);
    TandemArray& array = results->arrays[i];
    array.data = tensor.bytes().data();
    array.size = tensor.bytes().size();
    array.shape = tensor.shape().data();
    array.rank = tensor.shape().size();
    array.type = static_cast<std::int32_t>(tensor.type());
  }
  return results;
}

}  // namespace
}  // namespace tandem::c_api

using namespace tandem::c_api;

const char* tandem_version() { return TANDEM_VERSION; }

const char* tandem_error_text(const TandemError* error) {
  return error == nullptr ? "" : error->text.c_str();
}

void tandem_error_free(TandemError* error) {
  if (error != &out_of_memory) delete error;
}

TandemError* tandem_runtime_create(const char* const* options, TandemRuntime** runtime) {
  return create(runtime, [&] {
    return std::make_unique<TandemRuntime>(
        TandemRuntime{tandem::Runtime(runtime_options(options))});
  });
}

void tandem_runtime_free(TandemRuntime* runtime) { delete runtime; }

TandemError* tandem_model_load(const TandemRuntime* runtime, const char* file,
                               const char* const* options, TandemModel** model) {
  return create(model, [&] {
    const auto [shapes, load] = model_options(options);
    const auto network = tandem::Network::load(required(file, "the file's name"), shapes, load);
    return std::make_unique<TandemModel>(required(runtime, "the runtime")->runtime.load(network));
  });
}

void tandem_model_free(TandemModel* model) { delete model; }

const TandemArray* tandem_model_input(const TandemModel* model, size_t index) {
  return model == nullptr ? nullptr : element_or_null(model->inputs.descriptions, index);
}

const TandemArray* tandem_model_output(const TandemModel* model, size_t index) {
  return model == nullptr ? nullptr : element_or_null(model->outputs->descriptions, index);
}

TandemError* tandem_model_run(const TandemModel* model, const TandemArray* inputs, size_t count,
                              TandemResults** results) {
  return create(results, [&] { return run(*required(model, "the model"), inputs, count); });
}

const TandemArray* tandem_result(const TandemResults* results, size_t index) {
  return results == nullptr ? nullptr : element_or_null(results->arrays, index);
}

void tandem_results_free(TandemResults* results) { delete results; }

TandemError* tandem_context_create(const TandemModel* model, const char* const* options,
                                   TandemContext** context) {
  return create(context, [&] {
    return std::make_unique<TandemContext>(
        tandem::Context(required(model, "the model")->runner, context_options(options)));
  });
}

void tandem_context_free(TandemContext* context) { delete context; }

const TandemArray* tandem_context_input(const TandemContext* context, size_t index) {
  return context == nullptr ? nullptr : element_or_null(context->inputs.descriptions, index);
}

const TandemArray* tandem_context_output(const TandemContext* context, size_t index) {
  return context == nullptr ? nullptr : element_or_null(context->outputs->descriptions, index);
}

TandemError* tandem_context_run(TandemContext* context, const TandemArray* inputs, size_t count,
                                TandemResults** results) {
  return create(results, [&] { return run(*required(context, "the context"), inputs, count); });
}

TandemError* tandem_context_reset(TandemContext* context) {
  return error_of([&] { required(context, "the context")->runner.reset(); });
}
