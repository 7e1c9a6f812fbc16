// What the CUDA tests share: choosing the simulated device, and making arrays with awkward layouts.
#pragma once

#include <limits.h>
#include <string.h>
#include <unistd.h>

#include "backend/backends.h"
#include "check.h"
#include "core/address.h"
#include "core/kernel.h"

#define COUNT(list) ((int)(sizeof(list) / sizeof *(list)))

// The simulator is built beside the tests.
static inline const char *simulator_folder(void) {
  static char folder[PATH_MAX + 16];
  memset(folder, 0, sizeof folder);
  if (readlink("/proc/self/exe", folder, PATH_MAX) < 0) exit(EXIT_FAILURE);
  snprintf(strrchr(folder, '/'), 16, "/simulator");
  return folder;
}

static inline void require(neap_context *context, bool ok) {
  if (ok) return;
  printf("stopped: %s\n", context->error);
  exit(EXIT_FAILURE);
}

#ifdef NEAP_WITH_CUDA
#include "backend/cuda/libraries.h"

// neap cuts a child off from the driver, but the simulator's state is plain memory.
static inline pid_t fork_with_driver(neap_context *context) {
  neap_driver *driver = (neap_driver *)neap_load_driver(context), functions = *driver;
  pid_t child = fork();
  if (child == 0) *driver = functions;
  return child;
}
#endif

// Whether the pending error contains `text`. It clears the error.
static inline bool error_mentions(neap_context *context, const char *text) {
  bool found = context->failed && strstr(context->error, text);
  if (!found) printf("expected '%s' in '%s'\n", text, context->failed ? context->error : "no error");
  neap_clear_error(context);
  return found;
}

typedef struct shape {
  int ndim;
  int64_t sizes[NEAP_MAX_DIMS];
} shape;

#define SHAPE(...) ((shape){COUNT(((int64_t[]){__VA_ARGS__})), {__VA_ARGS__}})

// The first three are dense. Only inputs may be STRETCHED, which broadcasts the first axis.
typedef enum layout { CONTIGUOUS, CHANNELS_LAST, REVERSED, MISALIGNED, GAPPED, STRETCHED, LAYOUTS } layout;

static inline neap_array lay_out(neap_device *device, neap_dtype dtype, layout kind, shape extent) {
  neap_array array = {.device = device, .dtype = dtype, .ndim = extent.ndim};
  memcpy(array.shape, extent.sizes, sizeof array.shape);
  (kind == CHANNELS_LAST && array.ndim > 2 ? neap_set_channels_last : neap_set_contiguous)(&array);
  for (int axis = 0; axis < array.ndim; axis++) {
    if (kind == REVERSED) array.strides[axis] = axis ? array.strides[axis - 1] * array.shape[axis - 1] : 1;
    if (kind == GAPPED) array.strides[axis] *= 2;
  }
  if (kind == STRETCHED) array.strides[0] = 0;
  array.offset = kind == MISALIGNED || kind == GAPPED;
  array.storage =
      neap_storage_new(device, (size_t)(array.offset + neap_array_span(&array)) * neap_dtype_size(dtype));
  require(device->context, array.storage);
  return array;
}
