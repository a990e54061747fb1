/* A plugin on the C ABI alone. Device 0 works in host memory, inside `run`. Device 1 has memory of
 * its own and a queue. Both run Relu, Add of equal shapes, and org.example's Polynomial. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tandem/plugin.h>

_Static_assert(TANDEM_ABI_MAJOR == 1 && TANDEM_ABI_MINOR >= 0, "versions");
_Static_assert(TANDEM_OK == 0 && TANDEM_FAILED == 1 && TANDEM_INVALID_ARGUMENT == 2 &&
                   TANDEM_UNSUPPORTED == 3 && TANDEM_OUT_OF_MEMORY == 4 &&
                   TANDEM_DEVICE_LOST == 5 && TANDEM_TIMED_OUT == 6,
               "statuses");
_Static_assert(TANDEM_FLOAT32 == 1 && TANDEM_UINT8 == 2 && TANDEM_INT8 == 3 && TANDEM_UINT16 == 4 &&
                   TANDEM_INT16 == 5 && TANDEM_INT32 == 6 && TANDEM_INT64 == 7 &&
                   TANDEM_BOOL == 9 && TANDEM_FLOAT16 == 10 && TANDEM_FLOAT64 == 11 &&
                   TANDEM_UINT32 == 12 && TANDEM_UINT64 == 13 && TANDEM_BFLOAT16 == 16,
               "element types");
_Static_assert(TANDEM_LAYOUT_DENSE == 0 && TANDEM_LAYOUT_CHANNELS_LAST == 1, "layouts");
_Static_assert(TANDEM_ATTRIBUTE_INT == 1 && TANDEM_ATTRIBUTE_FLOAT == 2 &&
                   TANDEM_ATTRIBUTE_STRING == 3 && TANDEM_ATTRIBUTE_INTS == 4 &&
                   TANDEM_ATTRIBUTE_FLOATS == 5,
               "attribute types");
_Static_assert(TANDEM_KIND_CPU == 1 && TANDEM_KIND_GPU == 2 && TANDEM_KIND_ACCELERATOR == 3 &&
                   TANDEM_MEMORY_HOST == 1 && TANDEM_MEMORY_DEVICE == 2 &&
                   TANDEM_MEMORY_SHARED == 3 && TANDEM_DEVICE_CHANNELS_LAST == 1 &&
                   TANDEM_DEVICE_ONLY_WHEN_NAMED == 2,
               "devices");
_Static_assert(TANDEM_LOG_DEBUG == 1 && TANDEM_LOG_INFO == 2 && TANDEM_LOG_WARNING == 3 &&
                   TANDEM_LOG_ERROR == 4,
               "log levels");
_Static_assert(TANDEM_ACCESS_READ == 1 && TANDEM_ACCESS_WRITE == 2 &&
                   TANDEM_WAIT_FOREVER == UINT64_MAX && TANDEM_NO_VALUE == UINT32_MAX,
               "other constants");

enum { MOST_TERMS = 4 };

typedef struct {
  enum { RELU, ADD, POLYNOMIAL } op;
  uint32_t x, other, y; /* Indices of values. */
  size_t elements;
  float gain, coefficients[MOST_TERMS];
  int64_t powers[MOST_TERMS];
} Step;

struct TandemDevice {
  int has_own_memory;
};

/* A host that took the handle for an address would overwrite the pointer. */
struct TandemBuffer {
  float* cells;
};

struct TandemProgram {
  int has_own_memory;
  uint32_t value_count, step_count;
  Step* steps;
  uint32_t* edges;   /* The values of a run's inputs, then of its outputs. */
  float** constants; /* By value. */
};

struct TandemInstance {
  const TandemProgram* program;
  float** scratch;   /* By value. */
  float** addresses; /* By value, for the run in flight. */
};

/* A run if it has an instance, and otherwise a copy. */
typedef struct {
  const TandemInstance* instance;
  void* to;
  const void* from;
  size_t bytes;
} Command;

/* Nothing happens before `signal`, so a host that leaves that out gets wrong results. */
struct TandemQueue {
  Command* commands;
  size_t count;
  uint64_t tickets;
};

static void* zeroed(size_t count, size_t size) {
  void* memory = calloc(count + 1, size);
  if (memory == NULL) abort();
  return memory;
}

static TandemStatus fail(TandemStatus status, TandemText* error, const char* cause) {
  snprintf(error->text, sizeof error->text, "%s", cause);
  return status;
}

static size_t elements_of(const TandemValue* value) {
  size_t count = 1;
  for (uint32_t axis = 0; axis < value->rank; ++axis) count *= (size_t)value->dims[axis];
  return count;
}

static int is_like(const TandemValue* a, const TandemValue* b) {
  if (a->type != TANDEM_FLOAT32 || b->type != TANDEM_FLOAT32 || a->rank != b->rank) return 0;
  for (uint32_t axis = 0; axis < a->rank; ++axis) {
    if (a->dims[axis] != b->dims[axis]) return 0;
  }
  return a->layout == TANDEM_LAYOUT_DENSE && b->layout == TANDEM_LAYOUT_DENSE;
}

static int is(const TandemAttribute* attribute, const char* name, int32_t type) {
  return strcmp(attribute->name, name) == 0 && attribute->type == type &&
         (type == TANDEM_ATTRIBUTE_STRING || attribute->count <= MOST_TERMS);
}

/* y = gain * sum(coefficients[i] * x^powers[i]). Its attributes are one of each type. */
static int read_polynomial(const TandemAttribute* attribute, Step* step) {
  if (is(attribute, "coefficients", TANDEM_ATTRIBUTE_FLOATS)) {
    memcpy(step->coefficients, attribute->data, attribute->count * sizeof(float));
  } else if (is(attribute, "powers", TANDEM_ATTRIBUTE_INTS)) {
    memcpy(step->powers, attribute->data, attribute->count * sizeof(int64_t));
  } else if (is(attribute, "gain", TANDEM_ATTRIBUTE_FLOAT)) {
    step->gain = *(const float*)attribute->data;
  } else if (is(attribute, "repeats", TANDEM_ATTRIBUTE_INT)) {
    return *(const int64_t*)attribute->data == 1;
  } else {
    return is(attribute, "kind", TANDEM_ATTRIBUTE_STRING) && strcmp(attribute->data, "plain") == 0;
  }
  return 1;
}

/* Returns why the node is declined, or NULL. */
static const char* parse(const TandemGraph* graph, const TandemNode* node, Step* step) {
  const int is_core = node->domain[0] == '\0';
  memset(step, 0, sizeof *step);
  if (is_core && strcmp(node->op, "Relu") == 0) {
    step->op = RELU;
  } else if (is_core && strcmp(node->op, "Add") == 0) {
    step->op = ADD;
  } else if (strcmp(node->domain, "org.example") == 0 && strcmp(node->op, "Polynomial") == 0) {
    step->op = POLYNOMIAL;
  } else {
    return "released-c lacks this operator";
  }
  if (node->input_count != (step->op == ADD ? 2U : 1U) || node->output_count != 1) {
    return "released-c expects other operands";
  }
  const TandemValue* y = graph->values[node->outputs[0]];
  for (uint32_t i = 0; i < node->input_count; ++i) {
    if (node->inputs[i] == TANDEM_NO_VALUE || !is_like(graph->values[node->inputs[i]], y)) {
      return "released-c takes float32 tensors of one shape";
    }
  }
  for (uint32_t i = 0; i < node->attribute_count; ++i) {
    if (step->op != POLYNOMIAL || !read_polynomial(node->attributes[i], step)) {
      return "released-c does not know an attribute";
    }
  }
  step->x = node->inputs[0];
  step->other = node->inputs[node->input_count - 1];
  step->y = node->outputs[0];
  step->elements = elements_of(y);
  return NULL;
}

static float compute(const Step* step, float x, float other) {
  if (step->op == RELU) return x < 0 ? 0 : x;
  if (step->op == ADD) return x + other;
  float sum = 0;
  for (int i = 0; i < MOST_TERMS; ++i) {
    float term = step->coefficients[i];
    for (int64_t power = 0; power < step->powers[i]; ++power) term *= x;
    sum += term;
  }
  return step->gain * sum;
}

static void execute(const TandemInstance* instance) {
  float* const* at = instance->addresses;
  for (uint32_t index = 0; index < instance->program->step_count; ++index) {
    const Step* step = &instance->program->steps[index];
    for (size_t i = 0; i < step->elements; ++i) {
      at[step->y][i] = compute(step, at[step->x][i], at[step->other][i]);
    }
  }
}

static TandemStatus create(const TandemHost* host, const TandemOption* const* options,
                           uint32_t option_count, TandemPlugin** plugin, TandemText* error) {
  *plugin = NULL;
  if (!TANDEM_HAS_FIELD(TandemHost, host, cache_store)) {
    return fail(TANDEM_FAILED, error, "the host's table is too short");
  }
  if (option_count == 0) return TANDEM_OK;
  snprintf(error->text, sizeof error->text, "unknown option '%s'", options[0]->name);
  return TANDEM_INVALID_ARGUMENT;
}

static void destroy(TandemPlugin* plugin) {}

static uint32_t count_devices(TandemPlugin* plugin) { return 2; }

static TandemStatus describe_device(TandemPlugin* plugin, uint32_t index, TandemDeviceInfo* info,
                                    TandemText* error) {
  if (index > 1) return fail(TANDEM_INVALID_ARGUMENT, error, "there is no such device");
  info->kind = index == 0 ? TANDEM_KIND_CPU : TANDEM_KIND_ACCELERATOR;
  info->memory = index == 0 ? TANDEM_MEMORY_HOST : TANDEM_MEMORY_DEVICE;
  info->flags = 0;
  info->description = (TandemText){"Written in C"};
  info->hardware = index == 0 ? (TandemText){"cpu"} : (TandemText){"released-c"};
  return TANDEM_OK;
}

static TandemStatus query(TandemPlugin* plugin, uint32_t index, const TandemGraph* graph,
                          TandemSupport* const* answers, TandemText* error) {
  if (index > 1) return fail(TANDEM_INVALID_ARGUMENT, error, "there is no such device");
  for (uint32_t i = 0; i < graph->node_count; ++i) {
    Step step;
    const char* refusal = parse(graph, graph->nodes[i], &step);
    if (refusal != NULL) {
      fail(TANDEM_UNSUPPORTED, &answers[i]->reason, refusal);
    } else {
      answers[i]->supported = 1;
      answers[i]->cost_ns = 1000 + graph->nodes[i]->work;
    }
  }
  return TANDEM_OK;
}

static TandemStatus open_device(TandemPlugin* plugin, uint32_t index, TandemDevice** device,
                                TandemText* error) {
  if (index > 1) return fail(TANDEM_INVALID_ARGUMENT, error, "there is no such device");
  *device = zeroed(1, sizeof **device);
  (*device)->has_own_memory = index == 1;
  return TANDEM_OK;
}

static void close_device(TandemDevice* device) { free(device); }

static void destroy_program(TandemProgram* program) {
  for (uint32_t i = 0; i < program->value_count; ++i) free(program->constants[i]);
  free(program->constants);
  free(program->steps);
  free(program->edges);
  free(program);
}

static TandemStatus keep_constant(const TandemGraph* graph, uint32_t value, TandemProgram* program,
                                  TandemText* error) {
  if (graph->values[value]->constant_id == 0 || program->constants[value] != NULL) return TANDEM_OK;
  program->constants[value] = zeroed(elements_of(graph->values[value]), sizeof(float));
  return graph->read_constant(graph, value, program->constants[value], error);
}

static TandemStatus compile(TandemDevice* device, const TandemGraph* graph, TandemProgram** result,
                            TandemText* error) {
  TandemProgram* program = zeroed(1, sizeof *program);
  *program = (TandemProgram){device->has_own_memory,
                             graph->value_count,
                             graph->node_count,
                             zeroed(graph->node_count, sizeof(Step)),
                             zeroed(graph->input_count + graph->output_count, sizeof(uint32_t)),
                             zeroed(graph->value_count, sizeof(float*))};
  uint32_t* edge = program->edges;
  for (uint32_t i = 0; i < graph->input_count; ++i) *edge++ = graph->inputs[i];
  for (uint32_t i = 0; i < graph->output_count; ++i) *edge++ = graph->outputs[i];
  for (uint32_t i = 0; i < graph->node_count; ++i) {
    Step* step = &program->steps[i];
    const char* refusal = parse(graph, graph->nodes[i], step);
    TandemStatus status = refusal == NULL ? TANDEM_OK : fail(TANDEM_UNSUPPORTED, error, refusal);
    if (status == TANDEM_OK) status = keep_constant(graph, step->x, program, error);
    if (status == TANDEM_OK) status = keep_constant(graph, step->other, program, error);
    if (status != TANDEM_OK) {
      destroy_program(program);
      return status;
    }
  }
  *result = program;
  return TANDEM_OK;
}

static TandemStatus create_instance(TandemProgram* program, TandemInstance** result,
                                    TandemText* error) {
  TandemInstance* instance = *result = zeroed(1, sizeof *instance);
  *instance = (TandemInstance){program, zeroed(program->value_count, sizeof(float*)),
                               zeroed(program->value_count, sizeof(float*))};
  memcpy(instance->addresses, program->constants, program->value_count * sizeof(float*));
  for (uint32_t i = 0; i < program->step_count; ++i) {
    const Step* step = &program->steps[i];
    instance->addresses[step->y] = instance->scratch[step->y] =
        zeroed(step->elements, sizeof(float));
  }
  return TANDEM_OK;
}

static void destroy_instance(TandemInstance* instance) {
  for (uint32_t i = 0; i < instance->program->value_count; ++i) free(instance->scratch[i]);
  free(instance->scratch);
  free(instance->addresses);
  free(instance);
}

static TandemStatus push(TandemQueue* queue, Command command) {
  queue->commands = realloc(queue->commands, (queue->count + 1) * sizeof command);
  if (queue->commands == NULL) abort();
  queue->commands[queue->count++] = command;
  return TANDEM_OK;
}

static TandemStatus run(TandemInstance* instance, const TandemArguments* arguments,
                        TandemText* error) {
  const TandemProgram* program = instance->program;
  const uint32_t inputs = arguments->input_count;
  for (uint32_t i = 0; i < inputs + arguments->output_count; ++i) {
    TandemBuffer* buffer = i < inputs ? arguments->inputs[i] : arguments->outputs[i - inputs];
    instance->addresses[program->edges[i]] =
        program->has_own_memory ? buffer->cells : (float*)buffer;
  }
  if (program->has_own_memory) return push(arguments->queue, (Command){.instance = instance});
  execute(instance);
  return TANDEM_OK;
}

static TandemStatus create_queue(TandemDevice* device, TandemQueue** queue, TandemText* error) {
  *queue = device->has_own_memory ? zeroed(1, sizeof **queue) : NULL;
  return TANDEM_OK;
}

static void destroy_queue(TandemQueue* queue) {
  free(queue->commands);
  free(queue);
}

static TandemStatus signal_queue(TandemQueue* queue, uint64_t* ticket, TandemText* error) {
  for (size_t i = 0; i < queue->count; ++i) {
    const Command* command = &queue->commands[i];
    if (command->instance != NULL) {
      execute(command->instance);
    } else {
      memcpy(command->to, command->from, command->bytes);
    }
  }
  queue->count = 0;
  *ticket = ++queue->tickets;
  return TANDEM_OK;
}

static TandemStatus wait_for(TandemQueue* queue, uint64_t ticket, uint64_t timeout_ns,
                             TandemText* error) {
  return TANDEM_OK;
}

static TandemStatus allocate_buffer(TandemDevice* device, uint64_t bytes, TandemBuffer** buffer,
                                    TandemText* error) {
  if (bytes > 1U << 30) return fail(TANDEM_OUT_OF_MEMORY, error, "a buffer holds 1 GiB at most");
  *buffer = zeroed(1, sizeof **buffer);
  (*buffer)->cells = zeroed(bytes, 1);
  return TANDEM_OK;
}

static void free_buffer(TandemBuffer* buffer) {
  free(buffer->cells);
  free(buffer);
}

static TandemStatus write_buffer(TandemQueue* queue, TandemBuffer* buffer, const void* source,
                                 uint64_t bytes, TandemText* error) {
  return push(queue, (Command){.to = buffer->cells, .from = source, .bytes = bytes});
}

static TandemStatus read_buffer(TandemQueue* queue, TandemBuffer* buffer, void* destination,
                                uint64_t bytes, TandemText* error) {
  return push(queue, (Command){.to = destination, .from = buffer->cells, .bytes = bytes});
}

const TandemPluginApi* tandem_plugin_entry(void) {
  static const TandemPluginApi api = {
      .size = sizeof api,
      .abi_major = TANDEM_ABI_MAJOR,
      .abi_minor = TANDEM_ABI_MINOR,
      .name = "released-c",
      .version = "1.2.3",
      .create = create,
      .destroy = destroy,
      .count_devices = count_devices,
      .describe_device = describe_device,
      .query = query,
      .open_device = open_device,
      .close_device = close_device,
      .compile = compile,
      .destroy_program = destroy_program,
      .create_instance = create_instance,
      .destroy_instance = destroy_instance,
      .run = run,
      .create_queue = create_queue,
      .destroy_queue = destroy_queue,
      .signal = signal_queue,
      .wait = wait_for,
      .allocate_buffer = allocate_buffer,
      .free_buffer = free_buffer,
      .write = write_buffer,
      .read = read_buffer,
  };
  return &api;
}
