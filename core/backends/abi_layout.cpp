// The released layout of the plugin ABI on 64-bit platforms. Lines are added here, never changed.
#include <tandem/plugin.h>

#define FIELD(type, field, offset, bytes) \
  static_assert(offsetof(type, field) == (offset) && sizeof(decltype(type::field)) == (bytes))

static_assert(sizeof(void*) == 8 && TANDEM_ABI_MAJOR == 1);
static_assert(sizeof(TandemText) == 512 && sizeof(TandemStatus) == 4);

FIELD(TandemValue, size, 0, 4);
FIELD(TandemValue, type, 4, 4);
FIELD(TandemValue, name, 8, 8);
FIELD(TandemValue, dims, 16, 8);
FIELD(TandemValue, rank, 24, 4);
FIELD(TandemValue, layout, 28, 4);
FIELD(TandemValue, constant_id, 32, 8);

FIELD(TandemAttribute, size, 0, 4);
FIELD(TandemAttribute, type, 4, 4);
FIELD(TandemAttribute, name, 8, 8);
FIELD(TandemAttribute, data, 16, 8);
FIELD(TandemAttribute, count, 24, 8);

FIELD(TandemOption, size, 0, 4);
FIELD(TandemOption, name, 8, 8);
FIELD(TandemOption, value, 16, 8);

FIELD(TandemNode, size, 0, 4);
FIELD(TandemNode, input_count, 4, 4);
FIELD(TandemNode, output_count, 8, 4);
FIELD(TandemNode, attribute_count, 12, 4);
FIELD(TandemNode, hint_count, 16, 4);
FIELD(TandemNode, name, 24, 8);
FIELD(TandemNode, domain, 32, 8);
FIELD(TandemNode, op, 40, 8);
FIELD(TandemNode, inputs, 48, 8);
FIELD(TandemNode, outputs, 56, 8);
FIELD(TandemNode, attributes, 64, 8);
FIELD(TandemNode, hints, 72, 8);
FIELD(TandemNode, work, 80, 8);

FIELD(TandemGraph, size, 0, 4);
FIELD(TandemGraph, value_count, 4, 4);
FIELD(TandemGraph, node_count, 8, 4);
FIELD(TandemGraph, input_count, 12, 4);
FIELD(TandemGraph, output_count, 16, 4);
FIELD(TandemGraph, values, 24, 8);
FIELD(TandemGraph, nodes, 32, 8);
FIELD(TandemGraph, inputs, 40, 8);
FIELD(TandemGraph, outputs, 48, 8);
FIELD(TandemGraph, read_constant, 56, 8);
FIELD(TandemGraph, host_data, 64, 8);

FIELD(TandemSupport, size, 0, 4);
FIELD(TandemSupport, supported, 4, 4);
FIELD(TandemSupport, group, 8, 4);
FIELD(TandemSupport, followed_hints, 12, 4);
FIELD(TandemSupport, cost_ns, 16, 8);
FIELD(TandemSupport, reason, 24, 512);

FIELD(TandemDeviceInfo, size, 0, 4);
FIELD(TandemDeviceInfo, kind, 4, 4);
FIELD(TandemDeviceInfo, memory, 8, 4);
FIELD(TandemDeviceInfo, flags, 12, 4);
FIELD(TandemDeviceInfo, description, 16, 512);
FIELD(TandemDeviceInfo, hardware, 528, 512);

FIELD(TandemHost, size, 0, 4);
FIELD(TandemHost, abi_minor, 4, 4);
FIELD(TandemHost, host_data, 8, 8);
FIELD(TandemHost, log, 16, 8);
FIELD(TandemHost, thread_count, 24, 8);
FIELD(TandemHost, parallel_for, 32, 8);
FIELD(TandemHost, cache_load, 40, 8);
FIELD(TandemHost, cache_store, 48, 8);
FIELD(TandemHost, get_extension, 56, 8);

FIELD(TandemWeightsKey, size, 0, 4);
FIELD(TandemWeightsKey, constant_count, 4, 4);
FIELD(TandemWeightsKey, constant_ids, 8, 8);
FIELD(TandemWeightsKey, format, 16, 8);
FIELD(TandemWeightsKey, format_bytes, 24, 8);
FIELD(TandemWeightsKey, bytes, 32, 8);

FIELD(TandemWeightCacheApi, size, 0, 4);
FIELD(TandemWeightCacheApi, load, 8, 8);
FIELD(TandemWeightCacheApi, store, 16, 8);
FIELD(TandemWeightCacheApi, release, 24, 8);

FIELD(TandemArguments, size, 0, 4);
FIELD(TandemArguments, input_count, 4, 4);
FIELD(TandemArguments, output_count, 8, 4);
FIELD(TandemArguments, queue, 16, 8);
FIELD(TandemArguments, inputs, 24, 8);
FIELD(TandemArguments, outputs, 32, 8);

FIELD(TandemPluginApi, size, 0, 4);
FIELD(TandemPluginApi, abi_major, 4, 4);
FIELD(TandemPluginApi, abi_minor, 8, 4);
FIELD(TandemPluginApi, name, 16, 8);
FIELD(TandemPluginApi, version, 24, 8);
FIELD(TandemPluginApi, create, 32, 8);
FIELD(TandemPluginApi, destroy, 40, 8);
FIELD(TandemPluginApi, count_devices, 48, 8);
FIELD(TandemPluginApi, describe_device, 56, 8);
FIELD(TandemPluginApi, query, 64, 8);
FIELD(TandemPluginApi, open_device, 72, 8);
FIELD(TandemPluginApi, close_device, 80, 8);
FIELD(TandemPluginApi, compile, 88, 8);
FIELD(TandemPluginApi, destroy_program, 96, 8);
FIELD(TandemPluginApi, create_instance, 104, 8);
FIELD(TandemPluginApi, destroy_instance, 112, 8);
FIELD(TandemPluginApi, run, 120, 8);
FIELD(TandemPluginApi, create_queue, 128, 8);
FIELD(TandemPluginApi, destroy_queue, 136, 8);
FIELD(TandemPluginApi, signal, 144, 8);
FIELD(TandemPluginApi, wait, 152, 8);
FIELD(TandemPluginApi, allocate_buffer, 160, 8);
FIELD(TandemPluginApi, free_buffer, 168, 8);
FIELD(TandemPluginApi, write, 176, 8);
FIELD(TandemPluginApi, read, 184, 8);
FIELD(TandemPluginApi, map, 192, 8);
FIELD(TandemPluginApi, unmap, 200, 8);
FIELD(TandemPluginApi, import_buffer, 208, 8);
FIELD(TandemPluginApi, get_extension, 216, 8);

FIELD(TandemPinnedMemoryApi, size, 0, 4);
FIELD(TandemPinnedMemoryApi, allocate, 8, 8);
FIELD(TandemPinnedMemoryApi, release, 16, 8);

FIELD(TandemProfileApi, size, 0, 4);
FIELD(TandemProfileApi, profile, 8, 8);

FIELD(TandemOpenDimension, size, 0, 4);
FIELD(TandemOpenDimension, min, 8, 8);
FIELD(TandemOpenDimension, max, 16, 8);

FIELD(TandemOpenShapes, size, 0, 4);
FIELD(TandemOpenShapes, dimension_count, 4, 4);
FIELD(TandemOpenShapes, dimensions, 8, 8);
FIELD(TandemOpenShapes, axes, 16, 8);
FIELD(TandemOpenShapes, attributes, 24, 8);

FIELD(TandemShapesApi, size, 0, 4);
FIELD(TandemShapesApi, compile_open, 8, 8);
FIELD(TandemShapesApi, reshape, 16, 8);

FIELD(TandemBufferCopyApi, size, 0, 4);
FIELD(TandemBufferCopyApi, copy, 8, 8);

FIELD(TandemCustomResultsApi, size, 0, 4);
FIELD(TandemCustomResultsApi, describe_results, 8, 8);
FIELD(TandemMemoryLimitApi, size, 0, 4);
FIELD(TandemMemoryLimitApi, limit, 8, 8);

static_assert(TANDEM_OK == 0 && TANDEM_FAILED == 1 && TANDEM_INVALID_ARGUMENT == 2 &&
              TANDEM_UNSUPPORTED == 3 && TANDEM_OUT_OF_MEMORY == 4 && TANDEM_DEVICE_LOST == 5 &&
              TANDEM_TIMED_OUT == 6);
static_assert(TANDEM_FLOAT32 == 1 && TANDEM_UINT8 == 2 && TANDEM_INT8 == 3 && TANDEM_UINT16 == 4 &&
              TANDEM_INT16 == 5 && TANDEM_INT32 == 6 && TANDEM_INT64 == 7 && TANDEM_BOOL == 9 &&
              TANDEM_FLOAT16 == 10 && TANDEM_FLOAT64 == 11 && TANDEM_UINT32 == 12 &&
              TANDEM_UINT64 == 13 && TANDEM_BFLOAT16 == 16);
static_assert(TANDEM_LAYOUT_DENSE == 0 && TANDEM_LAYOUT_CHANNELS_LAST == 1);
static_assert(TANDEM_ATTRIBUTE_INT == 1 && TANDEM_ATTRIBUTE_FLOAT == 2 &&
              TANDEM_ATTRIBUTE_STRING == 3 && TANDEM_ATTRIBUTE_INTS == 4 &&
              TANDEM_ATTRIBUTE_FLOATS == 5);
static_assert(TANDEM_KIND_CPU == 1 && TANDEM_KIND_GPU == 2 && TANDEM_KIND_ACCELERATOR == 3);
static_assert(TANDEM_MEMORY_HOST == 1 && TANDEM_MEMORY_DEVICE == 2 && TANDEM_MEMORY_SHARED == 3);
static_assert(TANDEM_DEVICE_CHANNELS_LAST == 1 && TANDEM_DEVICE_ONLY_WHEN_NAMED == 2);
static_assert(TANDEM_LOG_DEBUG == 1 && TANDEM_LOG_INFO == 2 && TANDEM_LOG_WARNING == 3 &&
              TANDEM_LOG_ERROR == 4);
static_assert(TANDEM_ACCESS_READ == 1 && TANDEM_ACCESS_WRITE == 2);
static_assert(TANDEM_NO_VALUE == 0xFFFFFFFF && TANDEM_WAIT_FOREVER == 0xFFFFFFFFFFFFFFFF);
