/* Tandem's C API: load a model and run it, from C99 or through a foreign function interface.
 *
 * Growth. Functions and options are added, and none is changed or removed, so a program keeps
 * working with later releases of libtandem_c.so.1 without a rebuild.
 *
 * Errors. A function that can fail returns NULL on success. Otherwise it returns an error, which
 * the caller frees, and sets the handle that it would have made to NULL. No exception crosses.
 *
 * Lifetime. Handles may be freed in any order, and freeing NULL does nothing. What a function
 * returns as `const` lives as long as the handle that it came from. What the caller passes is read
 * only during the call.
 *
 * Threads. Any number of threads may share a runtime, a model or results. A context is for one
 * thread at a time.
 *
 * Options. A list of options is NULL, or names and values in turn with NULL at the end, as in
 * {"threads", "4", NULL}. An unknown name is an error. docs/c-api.md lists them. */
#ifndef TANDEM_TANDEM_H
#define TANDEM_TANDEM_H

/* NOLINTBEGIN(modernize-*): this header is C. */
#include <stddef.h>
#include <stdint.h>
#include <tandem/plugin.h> /* TANDEM_FLOAT32 and the other element types. */

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

typedef struct TandemError TandemError;
typedef struct TandemRuntime TandemRuntime;
typedef struct TandemModel TandemModel;
typedef struct TandemContext TandemContext;
typedef struct TandemResults TandemResults;

/* A dense, row-major array in host memory, or the description of one. It will never grow. */
typedef struct TandemArray {
  const char* name;     /* An input with NULL here is matched by its position. */
  const void* data;     /* Aligned for the type. NULL in a description. */
  size_t size;          /* Of `data`, in bytes. */
  const int64_t* shape; /* In a description, -1 is a size that is not known before a run. */
  size_t rank;
  int32_t type;       /* TANDEM_FLOAT32 and so on. */
  float scale;        /* Unless this is 0, an element q stands for (q - zero_point) * scale. */
  int32_t zero_point; /* A run reads neither of the two from its inputs. */
} TandemArray;

/* As in "0.2.0". */
const char* tandem_version(void);

/* Names the file, layer, input or device, and the cause. */
const char* tandem_error_text(const TandemError* error);
void tandem_error_free(TandemError* error);

/* ---- A runtime owns the threads and devices that its models share. ---- */

TandemError* tandem_runtime_create(const char* const* options, TandemRuntime** runtime);
void tandem_runtime_free(TandemRuntime* runtime);

/* ---- A model is an ONNX or TFLite file, compiled for its devices. ---- */

TandemError* tandem_model_load(const TandemRuntime* runtime, const char* file,
                               const char* const* options, TandemModel** model);
void tandem_model_free(TandemModel* model);

/* Descriptions, and NULL after the last. A run may give an open dimension another size. */
const TandemArray* tandem_model_input(const TandemModel* model, size_t index);
const TandemArray* tandem_model_output(const TandemModel* model, size_t index);

/* Takes one array for each input, and changes none. It keeps no state for the next run. */
TandemError* tandem_model_run(const TandemModel* model, const TandemArray* inputs, size_t count,
                              TandemResults** results);

/* ---- Results own the outputs of one run, in whatever shapes they turned out to have. ---- */

/* In the order of the outputs, and NULL after the last. */
const TandemArray* tandem_result(const TandemResults* results, size_t index);
void tandem_results_free(TandemResults* results);

/* ---- A context carries a model's state from run to run, for one stream of runs. ---- */

TandemError* tandem_context_create(const TandemModel* model, const char* const* options,
                                   TandemContext** context);
void tandem_context_free(TandemContext* context);

/* The model's, without those that carry the state. */
const TandemArray* tandem_context_input(const TandemContext* context, size_t index);
const TandemArray* tandem_context_output(const TandemContext* context, size_t index);

/* After an error, the context has the state from before the call, or refuses runs until a reset. */
TandemError* tandem_context_run(TandemContext* context, const TandemArray* inputs, size_t count,
                                TandemResults** results);
/* Starts another stream. */
TandemError* tandem_context_reset(TandemContext* context);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*) */

#endif
