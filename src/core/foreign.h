// NEAP_KERNEL_FOREIGN: a launch of code that is not neap's, but a host program's function or a script's CUDA
// source.
#pragma once

#include "core/kernel.h"

enum { NEAP_MAX_FOREIGN_VALUES = 40 }; // inputs and outputs together

typedef enum neap_foreign_kind {
  NEAP_FOREIGN_NIL,
  NEAP_FOREIGN_NUMBER,
  NEAP_FOREIGN_TENSOR
} neap_foreign_kind;

typedef struct neap_foreign_value {
  void *data;
  neap_scalar number;
  int64_t shape[NEAP_MAX_DIMS];
  neap_foreign_kind kind;
  neap_dtype dtype;
  int64_t ndim;
} neap_foreign_value;

// All that a host's function is told. It has no padding, so a graph can compare it as bytes.
typedef struct neap_foreign_call {
  const struct neap_host_code *code;
  const char *device;
  int64_t role; // 0 for the op itself, or the argument whose gradient is wanted
  int inputs, outputs;
  neap_foreign_value values[NEAP_MAX_FOREIGN_VALUES]; // the inputs, and then the outputs
} neap_foreign_call;

// It lasts as long as the context. The functions return NULL, or the cause of their failure.
typedef struct neap_host_code {
  const char *name;
  bool may_be_captured;
  // Given the inputs, without their data, it sets the outputs' dtypes and shapes.
  const char *(*describe)(neap_foreign_call *call);
  const char *(*run)(const neap_foreign_call *call, void *stream);
} neap_host_code;

// The source is part of the options, so a trace that outlives a script's kernel still has it.
typedef struct neap_foreign_options {
  int inputs, outputs;
  int leader;     // the output that has changed places with the first, which may be empty
  bool is_filled; // the outputs have values already

  const neap_host_code *code; // NULL for CUDA source
  int role;

  unsigned grid[3], block[3], shared_bytes;
  uint64_t hash; // of the source
  size_t length;
  char source[]; // with a NUL after it
} neap_foreign_options;

// The inputs count from 0, and the outputs follow them.
static inline int neap_foreign_place(const neap_foreign_options *options, int value) {
  int output = value - options->inputs;
  if (output < 0) return options->outputs + value;
  return output == 0 ? options->leader : output == options->leader ? 0 : output;
}

// All but its address.
void neap_describe_foreign_value(neap_foreign_value *value, const neap_array *array);
// Returns how many of the call's bytes are in use.
size_t neap_gather_foreign_call(neap_foreign_call *call, const neap_array *const *arrays,
                                const neap_foreign_options *options);
