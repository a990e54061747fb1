/* A plugin in plain C for an operator that Tandem does not know: com.example's Cube,
 * y = scale * x^3. It works in host memory, inside the call to `run`. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tandem/plugin.h>

typedef struct {
  uint32_t input, output; /* Indices of values. */
  size_t elements;
  float scale;
} Step;

/* The ABI leaves these types for the plugin to define. This one needs no plugin or device state. */
struct TandemProgram {
  uint32_t value_count, step_count;
  Step* steps;
  uint32_t* edges; /* The values of a run's inputs, then of its outputs. */
};

struct TandemInstance {
  const TandemProgram* program;
  float** addresses; /* By value. */
  float* scratch;    /* For the values that stay inside the partition. */
};

static TandemStatus fail(TandemStatus status, TandemText* error, const char* cause) {
  snprintf(error->text, sizeof error->text, "%s", cause);
  return status;
}

/* Returns why the node is no Cube, or NULL. */
static const char* recognise(const TandemNode* node) {
  if (strcmp(node->domain, "com.example") != 0 || strcmp(node->op, "Cube") != 0) {
    return "it runs only com.example's Cube";
  }
  if (node->input_count != 1 || node->output_count != 1 || node->inputs[0] == TANDEM_NO_VALUE) {
    return "Cube has one input and one output";
  }
  return NULL;
}

/* Serves both `query` and `compile`. Returns why the node is declined, or NULL. */
static const char* parse(const TandemGraph* graph, const TandemNode* node, Step* step) {
  const char* refusal = recognise(node);
  if (refusal != NULL) return refusal;
  const TandemValue* x = graph->values[node->inputs[0]];
  const TandemValue* y = graph->values[node->outputs[0]];
  if (x->type != TANDEM_FLOAT32 || y->type != TANDEM_FLOAT32) return "it takes only float32";
  if (x->constant_id != 0) return "it takes no constants";
  if (x->rank != y->rank) return "Cube keeps its input's shape";

  *step = (Step){node->inputs[0], node->outputs[0], 1, 1.0F};
  for (uint32_t i = 0; i < x->rank; ++i) {
    if (x->dims[i] != y->dims[i]) return "Cube keeps its input's shape";
    step->elements *= (size_t)x->dims[i];
  }
  for (uint32_t i = 0; i < node->attribute_count; ++i) {
    const TandemAttribute* attribute = node->attributes[i];
    if (strcmp(attribute->name, "scale") != 0 || attribute->type != TANDEM_ATTRIBUTE_FLOAT) {
      return "its only attribute is the float 'scale'";
    }
    step->scale = *(const float*)attribute->data;
  }
  return NULL;
}

static TandemStatus create(const TandemHost* host, const TandemOption* const* options,
                           uint32_t option_count, TandemPlugin** plugin, TandemText* error) {
  *plugin = NULL;
  if (option_count == 0) return TANDEM_OK;
  snprintf(error->text, sizeof error->text, "unknown option '%s'", options[0]->name);
  return TANDEM_INVALID_ARGUMENT;
}

static void destroy(TandemPlugin* plugin) {}

static uint32_t count_devices(TandemPlugin* plugin) { return 1; }

static TandemStatus describe_device(TandemPlugin* plugin, uint32_t index, TandemDeviceInfo* info,
                                    TandemText* error) {
  info->kind = TANDEM_KIND_CPU;
  info->memory = TANDEM_MEMORY_HOST;
  info->description = (TandemText){"Cubes on the processor"};
  info->hardware = (TandemText){"cpu"};
  return TANDEM_OK;
}

static TandemStatus query(TandemPlugin* plugin, uint32_t index, const TandemGraph* graph,
                          TandemSupport* const* answers, TandemText* error) {
  for (uint32_t i = 0; i < graph->node_count; ++i) {
    Step step;
    const char* refusal = parse(graph, graph->nodes[i], &step);
    if (refusal != NULL) {
      snprintf(answers[i]->reason.text, sizeof answers[i]->reason.text, "%s", refusal);
    } else {
      answers[i]->supported = 1;
      answers[i]->cost_ns = (double)step.elements;
    }
  }
  return TANDEM_OK;
}

static TandemStatus open_device(TandemPlugin* plugin, uint32_t index, TandemDevice** device,
                                TandemText* error) {
  *device = NULL;
  return TANDEM_OK;
}

static void close_device(TandemDevice* device) {}

static void destroy_program(TandemProgram* program) {
  free(program->steps);
  free(program->edges);
  free(program);
}

static TandemStatus compile(TandemDevice* device, const TandemGraph* graph, TandemProgram** result,
                            TandemText* error) {
  TandemProgram* program = malloc(sizeof *program);
  if (program == NULL) return fail(TANDEM_OUT_OF_MEMORY, error, "out of memory");
  *program = (TandemProgram){graph->value_count, graph->node_count,
                             calloc(graph->node_count, sizeof(Step)),
                             calloc(graph->input_count + graph->output_count, sizeof(uint32_t))};
  if (program->steps == NULL || program->edges == NULL) {
    destroy_program(program);
    return fail(TANDEM_OUT_OF_MEMORY, error, "out of memory");
  }
  for (uint32_t i = 0; i < graph->node_count; ++i)
    parse(graph, graph->nodes[i], &program->steps[i]);
  memcpy(program->edges, graph->inputs, graph->input_count * sizeof(uint32_t));
  memcpy(program->edges + graph->input_count, graph->outputs,
         graph->output_count * sizeof(uint32_t));
  *result = program;
  return TANDEM_OK;
}

static void destroy_instance(TandemInstance* instance) {
  free(instance->addresses);
  free(instance->scratch);
  free(instance);
}

static TandemStatus create_instance(TandemProgram* program, TandemInstance** result,
                                    TandemText* error) {
  size_t elements = 0;
  for (uint32_t i = 0; i < program->step_count; ++i) elements += program->steps[i].elements;
  TandemInstance* instance = malloc(sizeof *instance);
  if (instance == NULL) return fail(TANDEM_OUT_OF_MEMORY, error, "out of memory");
  *instance = (TandemInstance){program, calloc(program->value_count, sizeof(float*)),
                               calloc(elements, sizeof(float))};
  if (instance->addresses == NULL || instance->scratch == NULL) {
    destroy_instance(instance);
    return fail(TANDEM_OUT_OF_MEMORY, error, "out of memory");
  }
  float* next = instance->scratch;
  for (uint32_t i = 0; i < program->step_count; next += program->steps[i++].elements) {
    instance->addresses[program->steps[i].output] = next;
  }
  *result = instance;
  return TANDEM_OK;
}

static TandemStatus run(TandemInstance* instance, const TandemArguments* arguments,
                        TandemText* error) {
  const TandemProgram* program = instance->program;
  float** addresses = instance->addresses;
  const uint32_t* edge = program->edges;
  for (uint32_t i = 0; i < arguments->input_count; ++i) {
    addresses[*edge++] = (float*)arguments->inputs[i];
  }
  for (uint32_t i = 0; i < arguments->output_count; ++i) {
    addresses[*edge++] = (float*)arguments->outputs[i];
  }
  for (const Step* step = program->steps; step < program->steps + program->step_count; ++step) {
    const float* x = addresses[step->input];
    float* y = addresses[step->output];
    for (size_t i = 0; i < step->elements; ++i) y[i] = step->scale * x[i] * x[i] * x[i];
  }
  return TANDEM_OK;
}

static TandemStatus describe_results(TandemPlugin* plugin, uint32_t index, const TandemGraph* graph,
                                     void (*report)(void*, int32_t, const int64_t*, uint32_t),
                                     void* context, TandemText* error) {
  const char* refusal = recognise(graph->nodes[0]);
  if (refusal != NULL) return fail(TANDEM_UNSUPPORTED, error, refusal);
  const TandemValue* x = graph->values[graph->nodes[0]->inputs[0]];
  report(context, x->type, x->dims, x->rank);
  return TANDEM_OK;
}

static const void* get_extension(const char* name) {
  static const TandemCustomResultsApi results = {sizeof results, 0, describe_results};
  return strcmp(name, TANDEM_EXTENSION_CUSTOM_RESULTS) == 0 ? &results : NULL;
}

const TandemPluginApi* tandem_plugin_entry(void) {
  static const TandemPluginApi api = {
      .size = sizeof api,
      .abi_major = TANDEM_ABI_MAJOR,
      .abi_minor = TANDEM_ABI_MINOR,
      .name = "cube",
      .version = "1.0",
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
      .get_extension = get_extension,
  };
  return &api;
}
