/* The Tandem plugin ABI: all that passes between the runtime (the host) and a backend.
 *
 * Growth. A struct starts with its size in bytes and only grows at its end, so a reader checks
 * TANDEM_HAS_FIELD before it touches a field newer than ABI 1.0. Arrays of structs are arrays of
 * pointers. Constants are never renumbered, and a plugin declines what it does not recognise.
 *
 * Lifetime. Whoever allocates frees. What the host passes to a call is valid only during that call,
 * unless its comment says otherwise. The host destroys an object before the one that made it, and
 * never while queued work uses it. A library is never unloaded.
 *
 * Threads. Any entry may be called from any thread, and concurrently, except that an instance has
 * one run in flight and a queue takes one command at a time (`wait` may overlap its commands).
 *
 * Strings are UTF-8, end in a zero byte, and are never NULL. No exception may cross. */
#ifndef TANDEM_PLUGIN_H
#define TANDEM_PLUGIN_H

/* NOLINTBEGIN(modernize-*): this header is C. */
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define TANDEM_ABI_MAJOR 1 /* Must equal the host's. */
#define TANDEM_ABI_MINOR 1 /* Rises with each addition; any two minors work together. */

#define TANDEM_HAS_FIELD(type, object, field) \
  ((object)->size >= offsetof(type, field) + sizeof(((type*)0)->field))

/* ---- Results ---- */

typedef int32_t TandemStatus;
enum {
  TANDEM_OK = 0,
  TANDEM_FAILED = 1,
  TANDEM_INVALID_ARGUMENT = 2,
  TANDEM_UNSUPPORTED = 3,
  TANDEM_OUT_OF_MEMORY = 4,
  TANDEM_DEVICE_LOST = 5,
  TANDEM_TIMED_OUT = 6
};

/* A sentence for people, in the caller's storage. A call that fails writes its cause in one. */
typedef struct TandemText {
  char text[512];
} TandemText;

/* ---- Graphs ---- */

/* Element types, numbered as in ONNX. */
enum {
  TANDEM_FLOAT32 = 1,
  TANDEM_UINT8 = 2,
  TANDEM_INT8 = 3,
  TANDEM_UINT16 = 4,
  TANDEM_INT16 = 5,
  TANDEM_INT32 = 6,
  TANDEM_INT64 = 7,
  TANDEM_BOOL = 9,
  TANDEM_FLOAT16 = 10,
  TANDEM_FLOAT64 = 11,
  TANDEM_UINT32 = 12,
  TANDEM_UINT64 = 13,
  TANDEM_BFLOAT16 = 16
};

enum {
  TANDEM_LAYOUT_DENSE = 0,        /* Row-major in the order of `dims`. */
  TANDEM_LAYOUT_CHANNELS_LAST = 1 /* `dims` is N, C, H, W; memory is N, H, W, C, unpadded. */
};

/* Stands for an optional input that was left out. */
#define TANDEM_NO_VALUE UINT32_MAX

typedef struct TandemValue {
  uint32_t size;
  int32_t type;
  const char* name;
  const int64_t* dims; /* All known and positive. */
  uint32_t rank;
  /* Dense, except at a partition's edge on a device with TANDEM_DEVICE_CHANNELS_LAST. */
  int32_t layout;
  /* 0 unless the value is a constant. Within a process, equal ids mean equal bytes, so a device
   * can pack a constant once for all its programs. */
  uint64_t constant_id;
} TandemValue;

enum {
  TANDEM_ATTRIBUTE_INT = 1,    /* int64_t */
  TANDEM_ATTRIBUTE_FLOAT = 2,  /* float */
  TANDEM_ATTRIBUTE_STRING = 3, /* `count` chars, then a zero byte */
  TANDEM_ATTRIBUTE_INTS = 4,   /* `count` int64_t */
  TANDEM_ATTRIBUTE_FLOATS = 5  /* `count` float */
};

typedef struct TandemAttribute {
  uint32_t size;
  int32_t type;
  const char* name;
  const void* data;
  uint64_t count;
} TandemAttribute;

/* A named setting: a plugin option from the user's config, or a hint on a node. */
typedef struct TandemOption {
  uint32_t size;
  uint32_t reserved;
  const char* name;
  const char* value;
} TandemOption;

typedef struct TandemNode {
  uint32_t size;
  uint32_t input_count;
  uint32_t output_count;
  uint32_t attribute_count;
  uint32_t hint_count; /* At most 32. */
  uint32_t reserved;
  const char* name;
  const char* domain; /* Empty for the core operators of docs/operators.md. */
  const char* op;
  const uint32_t* inputs; /* Indices into the graph's values. */
  const uint32_t* outputs;
  /* These decide the result: a plugin declines a node that has one it does not know. */
  const TandemAttribute* const* attributes;
  /* These may be ignored: "method" (gemm, direct, winograd) and "precision" (f16, bf16). */
  const TandemOption* const* hints;
  /* The host's count of arithmetic operations, as a start for a cost estimate; 0 if unknown. */
  double work;
} TandemNode;

typedef struct TandemGraph TandemGraph;
struct TandemGraph {
  uint32_t size;
  uint32_t value_count;
  uint32_t node_count;
  uint32_t input_count;
  uint32_t output_count;
  uint32_t reserved;
  const TandemValue* const* values;
  const TandemNode* const* nodes; /* Each after those whose outputs it reads. */
  const uint32_t* inputs;         /* Distinct, and never constants. */
  /* For `compile`: distinct, and each written by a node. Other nodes may read them too. */
  const uint32_t* outputs;
  /* Copies a constant's dense bytes to `destination`; safe from several threads. The host reads
   * them from their file each time, so take one, pack it, and drop the copy. */
  TandemStatus (*read_constant)(const TandemGraph* graph, uint32_t value, void* destination,
                                TandemText* error);
  void* host_data;
};

/* A plugin's answer for one node. The host zeroes it, which means no. */
typedef struct TandemSupport {
  uint32_t size;
  uint32_t supported;
  /* Nodes that share a number other than 0 are taken together or not at all. When a pin splits a
   * group, the host asks again about a graph without the nodes that went elsewhere. */
  uint32_t group;
  uint32_t followed_hints; /* Bit i: hint i will be followed. The host reports the others. */
  double cost_ns;          /* An estimate of one run; a group costs the sum over its nodes. */
  TandemText reason;       /* Why not; or, with a yes, why a hint is not followed. */
} TandemSupport;

/* ---- Devices ---- */

enum { TANDEM_KIND_CPU = 1, TANDEM_KIND_GPU = 2, TANDEM_KIND_ACCELERATOR = 3 };

enum {
  /* A TandemBuffer* is the address of the data, aligned only to its element type. */
  TANDEM_MEMORY_HOST = 1,
  /* The device has memory of its own. Needs the queue entries, `allocate_buffer`, `free_buffer`,
   * `write` and `read`. */
  TANDEM_MEMORY_DEVICE = 2,
  /* Buffers lie in host memory but change hands explicitly. Needs all that TANDEM_MEMORY_DEVICE
   * does, with `map` and `unmap`; `import_buffer` is optional. */
  TANDEM_MEMORY_SHARED = 3
};

enum {
  TANDEM_DEVICE_CHANNELS_LAST = 1,   /* Takes and gives channels-last tensors at partition edges. */
  TANDEM_DEVICE_ONLY_WHEN_NAMED = 2, /* Never a default: a GPU API emulated on the CPU, say. */
  TANDEM_DEVICE_CALIBRATED = 4       /* Since ABI 1.1: its `cost_ns` fit this hardware. */
};

/* The host zeroes it and sets `size`; the plugin fills in the rest. */
typedef struct TandemDeviceInfo {
  uint32_t size;
  int32_t kind;
  int32_t memory;
  uint32_t flags;
  TandemText description;
  /* Equal for one chip seen through two plugins: "cpu", or a PCI address or UUID. */
  TandemText hardware;
} TandemDeviceInfo;

/* ---- What the host lends; valid until the plugin's `destroy` returns ---- */

enum { TANDEM_LOG_DEBUG = 1, TANDEM_LOG_INFO = 2, TANDEM_LOG_WARNING = 3, TANDEM_LOG_ERROR = 4 };

typedef struct TandemHost TandemHost;
struct TandemHost {
  uint32_t size;
  uint32_t abi_minor;
  void* host_data;
  void (*log)(const TandemHost* host, int32_t level, const char* message);
  /* The most bodies that `parallel_for` runs at once; the same in a device's `compile`,
   * `create_instance` and `run`. */
  uint32_t (*thread_count)(const TandemHost* host);
  /* Calls body(context, i) for each i below `count`, and returns when all have. They may all run on
   * the calling thread, one after another: a body may wait only for work that has started. */
  void (*parallel_for)(const TandemHost* host, uint64_t count,
                       void (*body)(void* context, uint64_t index), void* context);
  /* A disk cache, private to the plugin. The key must hold all that the bytes depend on. `receive`
   * is called once if a whole, undamaged entry exists. A store that fails is logged. */
  void (*cache_load)(const TandemHost* host, const void* key, uint64_t key_bytes,
                     void (*receive)(void* context, const void* data, uint64_t bytes),
                     void* context);
  void (*cache_store)(const TandemHost* host, const void* key, uint64_t key_bytes, const void* data,
                      uint64_t bytes);
  /* Since ABI 1.1. Gives the table of the host's extension of that name, or NULL. */
  const void* (*get_extension)(const TandemHost* host, const char* name);
};

/* The host's extension that keeps packed weights on disk for later processes; since ABI 1.1. */
#define TANDEM_EXTENSION_WEIGHT_CACHE "tandem.weight_cache"

/* Names a block of packed weights. The host adds its own build and the plugin's. */
typedef struct TandemWeightsKey {
  uint32_t size;
  uint32_t constant_count;
  const uint64_t* constant_ids; /* Of all the constants that the block is made from, in order. */
  const void* format;           /* All else that its bytes depend on. */
  uint64_t format_bytes;
  uint64_t bytes; /* The block's size. */
} TandemWeightsKey;

/* The blocks that it gives are read-only, start on a page, and are valid until `release`. */
typedef struct TandemWeightCacheApi {
  uint32_t size;
  uint32_t reserved;
  /* NULL unless a whole, undamaged entry exists. */
  const void* (*load)(const TandemHost* host, const TandemWeightsKey* key);
  /* Gives a copy of `data` to use in its place. NULL if the host does not keep it, as when a later
   * process could not recognise the constants. */
  const void* (*store)(const TandemHost* host, const TandemWeightsKey* key, const void* data);
  void (*release)(const void* block, uint64_t bytes);
} TandemWeightCacheApi;

/* ---- What a plugin provides ---- */

typedef struct TandemPlugin TandemPlugin;     /* One for each runtime that uses the library. */
typedef struct TandemDevice TandemDevice;     /* Opened when first needed. */
typedef struct TandemProgram TandemProgram;   /* A compiled partition; immutable. */
typedef struct TandemInstance TandemInstance; /* One request's scratch memory for a program. */
typedef struct TandemBuffer TandemBuffer;     /* Usable on all the queues of its device. */
/* Runs commands in order. A command may return before it is done, and the host keeps its memory
 * valid until a later ticket has been waited for. Once one fails, so does each later `wait`. */
typedef struct TandemQueue TandemQueue;

enum { TANDEM_ACCESS_READ = 1, TANDEM_ACCESS_WRITE = 2 };

#define TANDEM_WAIT_FOREVER UINT64_MAX

/* Buffers come in the order of the compiled graph's inputs and outputs. They may differ from run to
 * run and be larger than their tensors. No output overlaps another buffer; inputs are read-only. */
typedef struct TandemArguments {
  uint32_t size;
  uint32_t input_count;
  uint32_t output_count;
  uint32_t reserved;
  TandemQueue* queue; /* NULL on a device without queues, where `run` does the work itself. */
  TandemBuffer* const* inputs;
  TandemBuffer* const* outputs;
} TandemArguments;

typedef struct TandemPluginApi {
  uint32_t size;
  uint32_t abi_major;
  uint32_t abi_minor;
  uint32_t reserved;
  const char* name; /* Lower-case letters, digits, '_' and '-'. Users call devices NAME:INDEX. */
  const char* version;

  /* Required. */

  /* Fails on an option that it does not know. Absent hardware is no failure: count no devices. */
  TandemStatus (*create)(const TandemHost* host, const TandemOption* const* options,
                         uint32_t option_count, TandemPlugin** plugin, TandemText* error);
  void (*destroy)(TandemPlugin* plugin);
  /* Best device first: the plugin's bare name means device 0. */
  uint32_t (*count_devices)(TandemPlugin* plugin);
  TandemStatus (*describe_device)(TandemPlugin* plugin, uint32_t index, TandemDeviceInfo* info,
                                  TandemText* error);
  /* Fills in answers[i] for node i. The device may not be open. */
  TandemStatus (*query)(TandemPlugin* plugin, uint32_t index, const TandemGraph* graph,
                        TandemSupport* const* answers, TandemText* error);
  TandemStatus (*open_device)(TandemPlugin* plugin, uint32_t index, TandemDevice** device,
                              TandemText* error);
  void (*close_device)(TandemDevice* device);
  /* Takes any set of nodes that `query` accepted, connected or not. */
  TandemStatus (*compile)(TandemDevice* device, const TandemGraph* graph, TandemProgram** program,
                          TandemText* error);
  void (*destroy_program)(TandemProgram* program);
  TandemStatus (*create_instance)(TandemProgram* program, TandemInstance** instance,
                                  TandemText* error);
  void (*destroy_instance)(TandemInstance* instance);
  TandemStatus (*run)(TandemInstance* instance, const TandemArguments* arguments,
                      TandemText* error);

  /* Queues. A synchronous device on host memory leaves these NULL, or gives a NULL queue. */

  TandemStatus (*create_queue)(TandemDevice* device, TandemQueue** queue, TandemText* error);
  /* Finishes or abandons what is queued: afterwards nothing touches its memory. */
  void (*destroy_queue)(TandemQueue* queue);
  /* Starts the commands so far, and gives a ticket for their end. */
  TandemStatus (*signal)(TandemQueue* queue, uint64_t* ticket, TandemText* error);
  /* After TANDEM_TIMED_OUT the ticket can be waited for again. */
  TandemStatus (*wait)(TandemQueue* queue, uint64_t ticket, uint64_t timeout_ns, TandemText* error);

  /* Memory. A device on host memory leaves these NULL. Ranges start at a buffer's first byte. */

  TandemStatus (*allocate_buffer)(TandemDevice* device, uint64_t bytes, TandemBuffer** buffer,
                                  TandemText* error);
  /* The buffer may still be mapped. */
  void (*free_buffer)(TandemBuffer* buffer);
  TandemStatus (*write)(TandemQueue* queue, TandemBuffer* buffer, const void* source,
                        uint64_t bytes, TandemText* error);
  TandemStatus (*read)(TandemQueue* queue, TandemBuffer* buffer, void* destination, uint64_t bytes,
                       TandemText* error);
  /* Sets *address at once; the host uses it after waiting for a later ticket, and until `unmap`.
   * Runs may read a buffer that is mapped for reading. Mapping for writing discards the content. */
  TandemStatus (*map)(TandemQueue* queue, TandemBuffer* buffer, int32_t access, void** address,
                      TandemText* error);
  TandemStatus (*unmap)(TandemQueue* queue, TandemBuffer* buffer, TandemText* error);
  /* Wraps host memory, which outlives the buffer, for the device to read or to write (`access`).
   * What the device wrote is at `address` once the buffer is mapped. On TANDEM_UNSUPPORTED, for a
   * misaligned address say, the host copies instead. */
  TandemStatus (*import_buffer)(TandemDevice* device, void* address, uint64_t bytes, int32_t access,
                                TandemBuffer** buffer, TandemText* error);

  /* Optional. Gives the table of the named extension, or NULL. */
  const void* (*get_extension)(const char* name);
} TandemPluginApi;

/* Host memory that `write` and `read` move faster than any other. */
#define TANDEM_EXTENSION_PINNED_MEMORY "tandem.pinned_memory"
typedef struct TandemPinnedMemoryApi {
  uint32_t size;
  uint32_t reserved;
  /* Aligned to 128 bytes or more. On TANDEM_UNSUPPORTED the host uses ordinary memory. */
  TandemStatus (*allocate)(TandemDevice* device, uint64_t bytes, void** address, TandemText* error);
  void (*release)(TandemDevice* device, void* address);
} TandemPinnedMemoryApi;

/* Copies within a device, by which a key-value cache grows in place there; since ABI 1.1. */
#define TANDEM_EXTENSION_BUFFER_COPY "tandem.buffer_copy"
typedef struct TandemBufferCopyApi {
  uint32_t size;
  uint32_t reserved;
  /* A command of the queue, between two different buffers that are not mapped. Other queues may
   * meanwhile read other bytes of `target`. A device that cannot do it always gives
   * TANDEM_UNSUPPORTED. */
  TandemStatus (*copy)(TandemQueue* queue, TandemBuffer* source, uint64_t source_offset,
                       TandemBuffer* target, uint64_t target_offset, uint64_t bytes,
                       TandemText* error);
} TandemBufferCopyApi;

/* Times of the steps inside a program. */
#define TANDEM_EXTENSION_PROFILE "tandem.profile"
typedef struct TandemProfileApi {
  uint32_t size;
  uint32_t reserved;
  /* Does what `run` does, waits for it, and reports each step in order: the indices of the nodes
   * fused in it (none for a change of layout), a name for the method, and its time. */
  TandemStatus (*profile)(TandemInstance* instance, const TandemArguments* arguments,
                          void (*report)(void* context, const uint32_t* nodes, uint32_t node_count,
                                         const char* method, double nanoseconds),
                          void* context, TandemText* error);
} TandemProfileApi;

/* One program for many shapes; since ABI 1.1. Without it, the host compiles for each shape. */
#define TANDEM_EXTENSION_SHAPES "tandem.shapes"

/* An extent that changes from run to run. It stays within these bounds, which include their ends.
 */
typedef struct TandemOpenDimension {
  uint32_t size;
  uint32_t reserved;
  int64_t min; /* 1 or more. */
  int64_t max; /* INT64_MAX if no bound is known. */
} TandemOpenDimension;

/* What may change in a graph. Ranks, types, layouts and constants never do. */
typedef struct TandemOpenShapes {
  uint32_t size;
  uint32_t dimension_count;
  const TandemOpenDimension* const* dimensions;
  /* axes[value][axis] is 0 for a fixed extent, and else n for dimensions[n - 1]. Axes with the same
   * n are equal in every shape. Axes with different ones may be equal in some shapes or in all. */
  const uint32_t* const* axes;
  /* attributes[node][i] is 0 unless the integers of the node's attribute i may change. Their count
   * never does, and neither does an attribute of any other type. */
  const uint32_t* const* attributes;
} TandemOpenShapes;

typedef struct TandemShapesApi {
  uint32_t size;
  uint32_t reserved;
  /* Does what `compile` does, for a graph at one typical shape, which is also the first shape of
   * each instance. All packing of weights and building of kernels belongs here. On
   * TANDEM_UNSUPPORTED the host uses `compile` for each shape instead. */
  TandemStatus (*compile_open)(TandemDevice* device, const TandemGraph* graph,
                               const TandemOpenShapes* open, TandemProgram** program,
                               TandemText* error);
  /* Sets the shape of the later runs of an instance whose program came from `compile_open`. `graph`
   * is the one that was compiled, with the same indices, and with other numbers in its open axes
   * and attributes; `work` is not updated. Each node is valid for its operator, but an open extent
   * may become 1 and be broadcast, and `query` has not been asked about the shape.
   *
   * The host calls it only while the instance has no run in flight, and may never run a shape.
   * Other instances of the program keep their own shapes and may be running. It lies on the path
   * of a request, so it should pack and build nothing, and the instance's memory should not grow
   * beyond what its largest shape needs. `thread_count` is the same as in `compile_open`.
   *
   * On TANDEM_UNSUPPORTED the host uses `compile` for this shape. After that or any other failure,
   * it runs the instance again only once a later `reshape` has succeeded. */
  TandemStatus (*reshape)(TandemInstance* instance, const TandemGraph* graph, TandemText* error);
} TandemShapesApi;

/* The results of custom operators, for models that do not declare them; since ABI 1.1. */
#define TANDEM_EXTENSION_CUSTOM_RESULTS "tandem.custom_results"
typedef struct TandemCustomResultsApi {
  uint32_t size;
  uint32_t reserved;
  /* `graph` has one node, of a custom domain, whose outputs have the type 0 and the rank 0. Calls
   * `report` once for each of those, in order, with positive extents. The answer may depend on the
   * attributes, the inputs' types and shapes and the constants, and on nothing else.
   *
   * Gives TANDEM_UNSUPPORTED for an operator that it does not know, and TANDEM_INVALID_ARGUMENT for
   * inputs that the operator does not take. The device may not be open. The host calls it for each
   * new shape of a model's inputs, so it should be quick. */
  TandemStatus (*describe_results)(TandemPlugin* plugin, uint32_t index, const TandemGraph* graph,
                                   void (*report)(void* context, int32_t type, const int64_t* dims,
                                                  uint32_t rank),
                                   void* context, TandemText* error);
} TandemCustomResultsApi;

/* A limit on a device's memory; since ABI 1.1. Without it, the host goes by its own estimate. */
#define TANDEM_EXTENSION_MEMORY_LIMIT "tandem.memory_limit"
typedef struct TandemMemoryLimitApi {
  uint32_t size;
  uint32_t reserved;
  /* From now on, a call fails with TANDEM_OUT_OF_MEMORY if the device's programs, instances and
   * buffers would hold more than `most` bytes, or more than the device has. Sets *left to what they
   * may still take. On TANDEM_UNSUPPORTED the host goes by its estimate. */
  TandemStatus (*limit)(TandemDevice* device, uint64_t most, uint64_t* left, TandemText* error);
} TandemMemoryLimitApi;

/* The one exported symbol. The table lives as long as the library. */
__attribute__((visibility("default"))) const TandemPluginApi* tandem_plugin_entry(void);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*) */

#endif
