// Fills the C table from the classes in backend.hpp.
#pragma once

#include <tandem/plugin.h>

#include <algorithm>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <tandem/sdk/backend.hpp>
#include <tandem/sdk/failure.hpp>
#include <tandem/sdk/graph.hpp>
#include <tandem/sdk/host.hpp>
#include <vector>

/// Defines the library's entry symbol. Use it once, outside any namespace.
#define TANDEM_PLUGIN(BackendClass, name, version)                                                 \
  extern "C" const TandemPluginApi* tandem_plugin_entry(void) {                                    \
    static const TandemPluginApi api = tandem::sdk::detail::make_api<BackendClass>(name, version); \
    return &api;                                                                                   \
  }

namespace tandem::sdk::detail {

struct Plugin {
  std::unique_ptr<Backend> backend;
  std::vector<DeviceInfo> devices;

  const DeviceInfo& device(std::uint32_t index) const {
    if (index < devices.size()) return devices[index];
    throw Failure(TANDEM_INVALID_ARGUMENT, "there is no device " + std::to_string(index));
  }
};

inline Plugin& object(TandemPlugin* handle) { return *reinterpret_cast<Plugin*>(handle); }
inline Device& object(TandemDevice* handle) { return *reinterpret_cast<Device*>(handle); }
inline Program& object(TandemProgram* handle) { return *reinterpret_cast<Program*>(handle); }
inline Instance& object(TandemInstance* handle) { return *reinterpret_cast<Instance*>(handle); }
inline Queue& object(TandemQueue* handle) { return *reinterpret_cast<Queue*>(handle); }
inline Buffer& object(TandemBuffer* handle) { return *reinterpret_cast<Buffer*>(handle); }

template <class Handle, class Class>
void hand_over(std::unique_ptr<Class> created, Handle** handle) {
  *handle = reinterpret_cast<Handle*>(created.release());
}

template <class Handle>
void destroy(Handle* handle) {
  delete &object(handle);
}

inline Support ask(Backend& backend, std::uint32_t device, const TandemGraph& graph,
                   std::uint32_t index) {
  const TandemNode& node = *graph.nodes[index];
  std::vector<bool> read(node.attribute_count);
  try {
    Support support = backend.query(device, Graph(graph), Node(graph, index, &read));
    for (std::uint32_t i = 0; support.supported && i < node.attribute_count; ++i) {
      if (read[i]) continue;
      return Support::no("unknown attribute '" + std::string(node.attributes[i]->name) + "'");
    }
    return support;
  } catch (const Unsupported& refusal) {
    return Support::no(refusal.what());
  }
}

inline void write_answer(const Support& support, const TandemNode& node, TandemSupport& answer) {
  answer.supported = support.supported ? 1 : 0;
  answer.group = support.group;
  answer.cost_ns = support.cost_ns;
  set_text(answer.reason, support.reason);
  for (std::uint32_t i = 0; i < node.hint_count; ++i) {
    if (std::ranges::count(support.followed_hints, node.hints[i]->name) != 0) {
      answer.followed_hints |= 1U << i;
    }
  }
}

inline void add_device_entries(TandemPluginApi& api) {
  api.count_devices = [](TandemPlugin* plugin) {
    return static_cast<std::uint32_t>(object(plugin).devices.size());
  };
  api.describe_device = [](TandemPlugin* plugin, std::uint32_t index, TandemDeviceInfo* info,
                           TandemText* error) {
    return guarded(error, [&] {
      const DeviceInfo& device = object(plugin).device(index);
      info->kind = device.kind;
      info->memory = device.memory;
      info->flags = device.flags;
      set_text(info->description, device.description);
      set_text(info->hardware, device.hardware);
    });
  };
  api.query = [](TandemPlugin* plugin, std::uint32_t index, const TandemGraph* graph,
                 TandemSupport* const* answers, TandemText* error) {
    return guarded(error, [&] {
      object(plugin).device(index);
      for (std::uint32_t i = 0; i < graph->node_count; ++i) {
        write_answer(ask(*object(plugin).backend, index, *graph, i), *graph->nodes[i], *answers[i]);
      }
    });
  };
  api.open_device = [](TandemPlugin* plugin, std::uint32_t index, TandemDevice** device,
                       TandemText* error) {
    return guarded(error, [&] {
      object(plugin).device(index);
      hand_over(object(plugin).backend->open(index), device);
    });
  };
  api.close_device = destroy;
}

inline void add_program_entries(TandemPluginApi& api) {
  api.compile = [](TandemDevice* device, const TandemGraph* graph, TandemProgram** program,
                   TandemText* error) {
    return guarded(error, [&] { hand_over(object(device).compile(Graph(*graph)), program); });
  };
  api.destroy_program = destroy;
  api.create_instance = [](TandemProgram* program, TandemInstance** instance, TandemText* error) {
    return guarded(error, [&] { hand_over(object(program).instantiate(), instance); });
  };
  api.destroy_instance = destroy;
  api.run = [](TandemInstance* instance, const TandemArguments* arguments, TandemText* error) {
    return guarded(error, [&] { object(instance).run(Arguments(*arguments)); });
  };
}

inline void add_queue_entries(TandemPluginApi& api) {
  api.create_queue = [](TandemDevice* device, TandemQueue** queue, TandemText* error) {
    return guarded(error, [&] { hand_over(object(device).create_queue(), queue); });
  };
  api.destroy_queue = destroy;
  api.signal = [](TandemQueue* queue, std::uint64_t* ticket, TandemText* error) {
    return guarded(error, [&] { *ticket = object(queue).signal(); });
  };
  api.wait = [](TandemQueue* queue, std::uint64_t ticket, std::uint64_t timeout_ns,
                TandemText* error) {
    return guarded(error, [&] {
      if (!object(queue).wait(ticket, timeout_ns)) throw Failure(TANDEM_TIMED_OUT, "timed out");
    });
  };
}

inline void add_memory_entries(TandemPluginApi& api) {
  api.allocate_buffer = [](TandemDevice* device, std::uint64_t bytes, TandemBuffer** buffer,
                           TandemText* error) {
    return guarded(error, [&] { hand_over(object(device).allocate(bytes), buffer); });
  };
  api.free_buffer = destroy;
  api.write = [](TandemQueue* queue, TandemBuffer* buffer, const void* source, std::uint64_t bytes,
                 TandemText* error) {
    return guarded(error, [&] { object(queue).write(object(buffer), source, bytes); });
  };
  api.read = [](TandemQueue* queue, TandemBuffer* buffer, void* destination, std::uint64_t bytes,
                TandemText* error) {
    return guarded(error, [&] { object(queue).read(object(buffer), destination, bytes); });
  };
  api.map = [](TandemQueue* queue, TandemBuffer* buffer, std::int32_t access, void** address,
               TandemText* error) {
    return guarded(error, [&] { *address = object(queue).map(object(buffer), access); });
  };
  api.unmap = [](TandemQueue* queue, TandemBuffer* buffer, TandemText* error) {
    return guarded(error, [&] { object(queue).unmap(object(buffer)); });
  };
  api.import_buffer = [](TandemDevice* device, void* address, std::uint64_t bytes,
                         std::int32_t access, TandemBuffer** buffer, TandemText* error) {
    return guarded(error,
                   [&] { hand_over(object(device).import(address, bytes, access), buffer); });
  };
}

inline const void* get_extension(const char* name) {
  static const TandemPinnedMemoryApi pinned_memory{
      sizeof(TandemPinnedMemoryApi), 0,
      [](TandemDevice* device, std::uint64_t bytes, void** address, TandemText* error) {
        return guarded(error, [&] { *address = object(device).allocate_pinned(bytes); });
      },
      [](TandemDevice* device, void* address) { object(device).release_pinned(address); }};
  static const TandemBufferCopyApi buffer_copy{
      sizeof(TandemBufferCopyApi), 0,
      [](TandemQueue* queue, TandemBuffer* source, std::uint64_t source_offset,
         TandemBuffer* target, std::uint64_t target_offset, std::uint64_t bytes,
         TandemText* error) {
        return guarded(error, [&] {
          object(queue).copy(object(source), source_offset, object(target), target_offset, bytes);
        });
      }};
  static const TandemProfileApi profile{
      sizeof(TandemProfileApi), 0,
      [](TandemInstance* instance, const TandemArguments* arguments,
         void (*report)(void*, const std::uint32_t*, std::uint32_t, const char*, double),
         void* context, TandemText* error) {
        return guarded(error, [&] {
          for (const StepTime& step : object(instance).profile(Arguments(*arguments))) {
            report(context, step.nodes.data(), static_cast<std::uint32_t>(step.nodes.size()),
                   step.method.c_str(), step.nanoseconds);
          }
        });
      }};
  static const TandemShapesApi shapes{
      sizeof(TandemShapesApi), 0,
      [](TandemDevice* device, const TandemGraph* graph, const TandemOpenShapes* open,
         TandemProgram** program, TandemText* error) {
        return guarded(error, [&] {
          hand_over(object(device).compile_open(Graph(*graph), OpenShapes(*graph, *open)), program);
        });
      },
      [](TandemInstance* instance, const TandemGraph* graph, TandemText* error) {
        return guarded(error, [&] { object(instance).reshape(Graph(*graph)); });
      }};
  static const TandemCustomResultsApi custom_results{
      sizeof(TandemCustomResultsApi), 0,
      [](TandemPlugin* plugin, std::uint32_t index, const TandemGraph* graph,
         void (*report)(void*, std::int32_t, const std::int64_t*, std::uint32_t), void* context,
         TandemText* error) {
        return guarded(error, [&] {
          object(plugin).device(index);
          for (const auto& [type, dims] :
               object(plugin).backend->describe_results(index, Node(*graph, 0))) {
            report(context, type, dims.data(), static_cast<std::uint32_t>(dims.size()));
          }
        });
      }};
  static const TandemMemoryLimitApi memory_limit{
      sizeof(TandemMemoryLimitApi), 0,
      [](TandemDevice* device, std::uint64_t most, std::uint64_t* left, TandemText* error) {
        return guarded(error, [&] { *left = object(device).limit_memory(most); });
      }};
  if (std::string_view(name) == TANDEM_EXTENSION_MEMORY_LIMIT) return &memory_limit;
  if (std::string_view(name) == TANDEM_EXTENSION_CUSTOM_RESULTS) return &custom_results;
  if (std::string_view(name) == TANDEM_EXTENSION_BUFFER_COPY) return &buffer_copy;
  if (std::string_view(name) == TANDEM_EXTENSION_SHAPES) return &shapes;
  if (std::string_view(name) == TANDEM_EXTENSION_PINNED_MEMORY) return &pinned_memory;
  if (std::string_view(name) == TANDEM_EXTENSION_PROFILE) return &profile;
  return nullptr;
}

template <class BackendClass>
TandemPluginApi make_api(const char* name, const char* version) {
  TandemPluginApi api{};
  api.size = sizeof api;
  api.abi_major = TANDEM_ABI_MAJOR;
  api.abi_minor = TANDEM_ABI_MINOR;
  api.name = name;
  api.version = version;
  api.create = [](const TandemHost* host, const TandemOption* const* given, std::uint32_t count,
                  TandemPlugin** handle, TandemText* error) {
    return guarded(error, [&] {
      Options options({given, count});
      auto plugin = std::make_unique<Plugin>();
      plugin->backend = std::make_unique<BackendClass>(Host(*host), options);
      options.reject_unknown();
      plugin->devices = plugin->backend->devices();
      hand_over(std::move(plugin), handle);
    });
  };
  api.destroy = destroy;
  add_device_entries(api);
  add_program_entries(api);
  add_queue_entries(api);
  add_memory_entries(api);
  api.get_extension = get_extension;
  return api;
}

}  // namespace tandem::sdk::detail
