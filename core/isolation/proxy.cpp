#include "isolation/proxy.hpp"

#include <string_view>
#include <tandem/error.hpp>

#include "isolation/remote_program.hpp"

namespace tandem::isolation {
namespace {

using sdk::detail::guarded;

RemotePlugin& remote(TandemPlugin* handle) { return *reinterpret_cast<RemotePlugin*>(handle); }
RemoteDevice& remote(TandemDevice* handle) { return *reinterpret_cast<RemoteDevice*>(handle); }
RemoteProgram& remote(TandemProgram* handle) { return *reinterpret_cast<RemoteProgram*>(handle); }
RemoteInstance& remote(TandemInstance* handle) {
  return *reinterpret_cast<RemoteInstance*>(handle);
}
RemoteQueue& remote(TandemQueue* handle) { return *reinterpret_cast<RemoteQueue*>(handle); }
RemoteBuffer& remote(TandemBuffer* handle) { return *reinterpret_cast<RemoteBuffer*>(handle); }

template <class Handle, class... Arguments>
TandemStatus make_remote(Handle** handle, TandemText* error, Arguments&&... arguments) {
  using Object = std::remove_reference_t<decltype(remote(*handle))>;
  return guarded(error, [&] {
    *handle = reinterpret_cast<Handle*>(new Object(std::forward<Arguments>(arguments)...));
  });
}

template <class Handle>
void destroy_remote(Handle* handle) {
  delete &remote(handle);
}

void add_device_entries(TandemPluginApi& api) {
  api.destroy = destroy_remote;
  api.count_devices = [](TandemPlugin* plugin) {
    return static_cast<std::uint32_t>(remote(plugin).devices().size());
  };
  api.describe_device = [](TandemPlugin* plugin, std::uint32_t index, TandemDeviceInfo* info,
                           TandemText* error) {
    return guarded(error, [&] { *info = remote(plugin).devices().at(index); });
  };
  api.query = [](TandemPlugin* plugin, std::uint32_t index, const TandemGraph* graph,
                 TandemSupport* const* answers, TandemText* error) {
    return guarded(error, [&] { remote(plugin).query(index, *graph, answers); });
  };
  api.open_device = [](TandemPlugin* plugin, std::uint32_t index, TandemDevice** device,
                       TandemText* error) {
    return make_remote(device, error, remote(plugin), index);
  };
  api.close_device = destroy_remote;
}

void add_program_entries(TandemPluginApi& api) {
  api.compile = [](TandemDevice* device, const TandemGraph* graph, TandemProgram** program,
                   TandemText* error) {
    return make_remote(program, error, remote(device), *graph);
  };
  api.destroy_program = destroy_remote;
  api.create_instance = [](TandemProgram* program, TandemInstance** instance, TandemText* error) {
    return make_remote(instance, error, remote(program));
  };
  api.destroy_instance = destroy_remote;
  api.run = [](TandemInstance* instance, const TandemArguments* arguments, TandemText* error) {
    return guarded(error, [&] { remote(instance).run(*arguments); });
  };
}

void add_queue_entries(TandemPluginApi& api) {
  api.create_queue = [](TandemDevice* device, TandemQueue** queue, TandemText* error) {
    *queue = nullptr;
    if (remote(device).has_host_memory()) return TandemStatus{TANDEM_OK};
    return make_remote(queue, error, remote(device).current());
  };
  api.destroy_queue = destroy_remote;
  api.signal = [](TandemQueue* queue, std::uint64_t* ticket, TandemText* error) {
    return guarded(error, [&] { *ticket = remote(queue).signal(); });
  };
  api.wait = [](TandemQueue* queue, std::uint64_t ticket, std::uint64_t timeout_ns,
                TandemText* error) {
    return guarded(error, [&] { remote(queue).wait(ticket, timeout_ns); });
  };
}

void add_memory_entries(TandemPluginApi& api) {
  api.allocate_buffer = [](TandemDevice* device, std::uint64_t bytes, TandemBuffer** buffer,
                           TandemText* error) {
    const OpenDevice open = remote(device).current();
    return make_remote(buffer, error, open->process,
                       Message::of(Call::kAllocateBuffer, open->handle, bytes), Call::kFreeBuffer);
  };
  api.free_buffer = destroy_remote;
  api.write = [](TandemQueue* queue, TandemBuffer* buffer, const void* source, std::uint64_t bytes,
                 TandemText* error) {
    return guarded(error, [&] { remote(queue).write(remote(buffer), source, bytes); });
  };
  api.read = [](TandemQueue* queue, TandemBuffer* buffer, void* destination, std::uint64_t bytes,
                TandemText* error) {
    return guarded(error, [&] { remote(queue).read(remote(buffer), destination, bytes); });
  };
}

const void* get_extension(const char* name) {
  static const TandemPinnedMemoryApi pinned_memory{
      sizeof(TandemPinnedMemoryApi), 0,
      [](TandemDevice* device, std::uint64_t bytes, void** address, TandemText* error) {
        return guarded(error, [&] { *address = remote(device).allocate_pinned(bytes); });
      },
      [](TandemDevice* device, void* address) { remote(device).release_pinned(address); }};
  static const TandemBufferCopyApi buffer_copy{
      sizeof(TandemBufferCopyApi), 0,
      [](TandemQueue* queue, TandemBuffer* source, std::uint64_t source_offset,
         TandemBuffer* target, std::uint64_t target_offset, std::uint64_t bytes,
         TandemText* error) {
        return guarded(error, [&] {
          RemoteQueue& own = remote(queue);
          own.add(Message::of(Call::kCopy, own.handle(), remote(source).within(own.process()),
                              source_offset, remote(target).within(own.process()), target_offset,
                              bytes));
        });
      }};
  static const TandemProfileApi profile{
      sizeof(TandemProfileApi), 0,
      [](TandemInstance* instance, const TandemArguments* arguments,
         void (*report)(void*, const std::uint32_t*, std::uint32_t, const char*, double),
         void* context, TandemText* error) {
        return guarded(error, [&] {
          for (Message steps = remote(instance).profile(*arguments); !steps.is_read();) {
            const std::span nodes = steps.get_array<std::uint32_t>();
            const char* method = steps.get_text();
            report(context, nodes.data(), static_cast<std::uint32_t>(nodes.size()), method,
                   steps.get<double>());
          }
        });
      }};
  static const TandemShapesApi shapes{
      sizeof(TandemShapesApi), 0,
      [](TandemDevice* device, const TandemGraph* graph, const TandemOpenShapes* open,
         TandemProgram** program,
         TandemText* error) { return make_remote(program, error, remote(device), *graph, open); },
      [](TandemInstance* instance, const TandemGraph* graph, TandemText* error) {
        return guarded(error, [&] { remote(instance).reshape(*graph); });
      }};
  static const TandemCustomResultsApi custom_results{
      sizeof(TandemCustomResultsApi), 0,
      [](TandemPlugin* plugin, std::uint32_t index, const TandemGraph* graph,
         void (*report)(void*, std::int32_t, const std::int64_t*, std::uint32_t), void* context,
         TandemText* error) {
        return guarded(error, [&] {
          for (Message results = remote(plugin).describe_results(index, *graph);
               !results.is_read();) {
            const auto type = results.get<std::int32_t>();
            const std::span dims = results.get_array<std::int64_t>();
            report(context, type, dims.data(), static_cast<std::uint32_t>(dims.size()));
          }
        });
      }};
  static const TandemMemoryLimitApi memory_limit{
      sizeof(TandemMemoryLimitApi), 0,
      [](TandemDevice* device, std::uint64_t most, std::uint64_t* left, TandemText* error) {
        return guarded(error, [&] { *left = remote(device).limit_memory(most); });
      }};
  if (std::string_view(name) == TANDEM_EXTENSION_MEMORY_LIMIT) return &memory_limit;
  if (std::string_view(name) == TANDEM_EXTENSION_CUSTOM_RESULTS) return &custom_results;
  if (std::string_view(name) == TANDEM_EXTENSION_BUFFER_COPY) return &buffer_copy;
  if (std::string_view(name) == TANDEM_EXTENSION_SHAPES) return &shapes;
  if (std::string_view(name) == TANDEM_EXTENSION_PINNED_MEMORY) return &pinned_memory;
  if (std::string_view(name) == TANDEM_EXTENSION_PROFILE) return &profile;
  return nullptr;
}

}  // namespace

Library inspect(const Library& library) {
  try {
    return ChildProcess(library, {}).library();
  } catch (const sdk::Failure& failure) {
    throw Error(failure.what());
  }
}

TandemPluginApi proxy_table(const Library& library) {
  TandemPluginApi api{.size = sizeof api,
                      .abi_major = TANDEM_ABI_MAJOR,
                      .abi_minor = TANDEM_ABI_MINOR,
                      .name = library.name.c_str(),
                      .version = library.version.c_str()};
  add_device_entries(api);
  add_program_entries(api);
  add_queue_entries(api);
  add_memory_entries(api);
  api.get_extension = get_extension;
  return api;
}

TandemStatus create_proxy(const Launch* launch, TandemPlugin** plugin, TandemText* error) {
  return make_remote(plugin, error, *launch);
}

}  // namespace tandem::isolation
