// Calling ops, and adding them. neap.h has the rules for errors, threads and ownership.
#ifndef NEAP_OP_H
#define NEAP_OP_H

#include "tensor.h"

#ifdef __cplusplus
extern "C" {
#endif

// Like lua_pcall, for the function that scripts know as neap.NAME, or else as the method x:NAME: "matmul",
// "add_", "nn.functional.conv2d", "backward". It pops the top `arguments` values, of which the last may be a
// table of keywords, and pushes `results` values, or all of them for LUA_MULTRET. History is recorded as it
// would be for a script.
NEAP_API neap_status neap_call_op(struct lua_State *L, const char *name, int arguments, int results);

enum {
  // What the gradient reads. Tensors that it does not read are not kept, and it finds nil in their places.
  NEAP_READS_ARGUMENTS = 1 << 0,
  NEAP_READS_RESULTS = 1 << 1,
  // The gradient is made only with neap_call_op, so it works at every order. Without this flag,
  // differentiating
  // it raises.
  NEAP_GRADIENT_USES_OPS = 1 << 2
};

// An op of the host's. Its functions run on the script's thread, are given contiguous tensors, which they
// must not write to, and have LUA_MINSTACK free slots. To fail, return the status of a call that failed, or
// that of neap_set_error. They must not yield or throw.
typedef struct neap_host_op {
  const char *name;
  int arguments; // how many it takes: tensors or any other values; those left out are nil
  int results;   // how many tensors it returns
  unsigned flags;
  // The stack holds the arguments. It pushes the results, and records no history.
  neap_status (*forward)(struct lua_State *L, void *data);
  // The stack holds the arguments, the results, and then the results' gradients. It pushes the gradient for
  // one argument, which counts from 1, and is asked only for those that are wanted. NULL if there is none.
  neap_status (*gradient)(struct lua_State *L, int argument, void *data);
  void *data; // it must last until lua_close
} neap_host_op;

// Copies the definition, and gives scripts the op as neap.ops.NAME.
NEAP_API neap_status neap_register_op(struct lua_State *L, const neap_host_op *op);

// The forward rule is made only with neap_call_op. Without this flag, differentiating it raises.
enum { NEAP_JVP_USES_OPS = 1 << 8 };

// What an op does under jvp and vmap. The functions are called like the op's own, and with its data.
typedef struct neap_host_rules {
  unsigned flags;
  // The stack holds the arguments, the results, and then a tangent for each argument, which is nil unless
  // that is a floating tensor. It pushes a tangent for each result, or nil for zero. If it is NULL, jvp
  // transposes a gradient that uses ops, and otherwise raises.
  neap_status (*jvp)(struct lua_State *L, void *data);
  // The stack holds the arguments, and then a boolean for each: whether it has a new first dimension, along
  // which the examples lie. It pushes the results, all with that dimension, and records no history. If it is
  // NULL, vmap calls `forward` for each example, as it always does the other functions.
  neap_status (*vmap)(struct lua_State *L, void *data);
} neap_host_rules;

// Like neap_register_op. It copies the rules too, which may be NULL.
NEAP_API neap_status neap_register_op_with_rules(struct lua_State *L, const neap_host_op *op,
                                                 const neap_host_rules *rules);

// An argument of a stream op: a tensor, a number, or neither for nil.
typedef struct neap_stream_value {
  neap_layout tensor; // row-major, with NULL for its strides; its dtype is NULL unless this is a tensor
  bool is_number;     // a boolean is 0 or 1
  double number;
  int64_t integer; // the number, truncated; exact for an integer
} neap_stream_value;

typedef struct neap_result_type {
  const char *dtype;
  int ndim;
  int64_t shape[10];
} neap_result_type;

// On a GPU, the op's functions do nothing but queue work on their stream, as CUDA's stream capture needs. A
// compiled step may then repeat that work from its graph, with no call, while the layouts and numbers stay
// the same.
enum { NEAP_MAY_BE_CAPTURED = 1 << 3 };

// An op that never waits for the device, and that compiled functions replay. Its functions run on the
// script's thread, must not use the Lua state or any call but neap_set_error, and fail by returning that
// one's status.
//
// `stream` is neap's CUstream (a cudaStream_t), with its device's primary context current; on the CPU it is
// NULL, and the work is done on return. The inputs are ready, and all the data stays valid, only for work in
// that stream's order. Under neap.compile the call comes later than the script's, and perhaps not if nothing
// uses its outputs; nor does it come if all of them are empty. So it must have no other effects.
typedef struct neap_stream_op {
  const char *name;
  int arguments;  // up to 16: tensors on one device, numbers, booleans or nil
  int results;    // from 1 to 8
  unsigned flags; // NEAP_READS_ARGUMENTS, NEAP_READS_RESULTS and NEAP_MAY_BE_CAPTURED
  // Refuses what the op cannot take, and sets the results' types, which start as that of the first tensor.
  // Tensors have no data yet. Its answer must follow from the arguments alone.
  neap_status (*describe)(const neap_stream_value *arguments, neap_result_type *results, void *data);
  // Writes every element of the results.
  neap_status (*forward)(void *stream, const neap_stream_value *arguments, const neap_layout *results,
                         void *data);
  // `values` has the arguments, the results, and then the results' gradients. It writes every element of the
  // gradient for one argument, which counts from 1. NULL if there is none. A second derivative raises.
  neap_status (*gradient)(void *stream, const neap_stream_value *values, int argument,
                          const neap_layout *gradient, void *data);
  void *data; // it must last until lua_close
} neap_stream_op;

// Copies the definition, and gives scripts the op as neap.ops.NAME.
NEAP_API neap_status neap_register_stream_op(struct lua_State *L, const neap_stream_op *op);

// Leaves a copy of the message for neap_last_error, and returns NEAP_FAILED.
NEAP_API neap_status neap_set_error(const char *message);

#ifdef __cplusplus
}
#endif

#endif
