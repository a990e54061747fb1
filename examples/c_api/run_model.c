/* Runs a model that has one float32 input on a ramp, and prints the start of each output.
 * Usage: run_model MODEL [OPTION VALUE]... */
#include <stdio.h>
#include <stdlib.h>
#include <tandem/tandem.h>

enum { MOST_AXES = 8, SHOWN = 5 };

static void check(TandemError* error) {
  if (error == NULL) return;
  fprintf(stderr, "%s\n", tandem_error_text(error));
  tandem_error_free(error);
  exit(1);
}

static void print(const TandemArray* output) {
  printf("%s [", output->name);
  for (size_t axis = 0; axis < output->rank; ++axis) printf(" %ld", (long)output->shape[axis]);
  printf(" ]");
  if (output->type == TANDEM_FLOAT32) {
    const float* values = output->data;
    for (size_t i = 0; i < SHOWN && i < output->size / sizeof(float); ++i) printf(" %g", values[i]);
  }
  printf("\n");
}

int main(int argc, char** argv) {
  if (argc < 2) {
    fprintf(stderr, "usage: run_model MODEL [OPTION VALUE]...\n");
    return 2;
  }
  const char* const* options = (const char* const*)argv + 2;

  TandemRuntime* runtime;
  TandemModel* model;
  check(tandem_runtime_create(options, &runtime));
  check(tandem_model_load(runtime, argv[1], NULL, &model));

  const TandemArray* port = tandem_model_input(model, 0);
  if (port == NULL || port->rank > MOST_AXES) {
    fprintf(stderr, "%s has no input that this example can fill\n", argv[1]);
    return 1;
  }
  int64_t shape[MOST_AXES];
  size_t count = 1;
  for (size_t axis = 0; axis < port->rank; ++axis) {
    shape[axis] = port->shape[axis] < 0 ? 1 : port->shape[axis];
    count *= (size_t)shape[axis];
  }
  float* ramp = calloc(count + 1, sizeof(float));
  if (ramp == NULL) abort();
  for (size_t i = 0; i < count; ++i) ramp[i] = (float)i;

  const TandemArray input = {.data = ramp,
                             .size = count * sizeof(float),
                             .shape = shape,
                             .rank = port->rank,
                             .type = TANDEM_FLOAT32};
  TandemResults* results;
  check(tandem_model_run(model, &input, 1, &results));
  for (size_t i = 0; tandem_result(results, i) != NULL; ++i) print(tandem_result(results, i));
  tandem_results_free(results);

  free(ramp);
  tandem_model_free(model);
  tandem_runtime_free(runtime);
  return 0;
}
