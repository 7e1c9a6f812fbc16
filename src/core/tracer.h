// What the engine tells the tracer of an ONNX export; see docs/internals/onnx.md.
#pragma once

#include "core/kernel.h"

struct neap_call;

typedef struct neap_tracer {
  // These two stand in for neap_run and neap_launch, and do their work.
  struct neap_tensor *(*run)(struct neap_call *call);
  bool (*launch)(neap_kernel_id kernel, const neap_array *const *arrays, const void *options);
  // Before the host reads or writes an array's bytes. False, with an error, if it may not.
  bool (*expose)(const neap_array *array, bool writes);
} neap_tracer;
