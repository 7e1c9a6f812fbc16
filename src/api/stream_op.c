// The host's ops that work on neap's stream. They are launches like any other; see core/foreign.h.
#include <string.h>

#include "api/op.h"
#include "core/foreign.h"

enum {
  MAX_ARGUMENTS = 16,
  MAX_RESULTS = 8,
  KNOWN_FLAGS = NEAP_READS_ARGUMENTS | NEAP_READS_RESULTS | NEAP_MAY_BE_CAPTURED
};

_Static_assert(MAX_ARGUMENTS + 2 * MAX_RESULTS < NEAP_MAX_FOREIGN_VALUES, "a gradient has the most values");
_Static_assert(sizeof(neap_result_type){0}.shape == sizeof(neap_foreign_value){0}.shape,
               "any shape must fit");

typedef struct definition {
  neap_host_code code; // first, so that it leads back here
  neap_stream_op op;
  char name[];
} definition;

static const neap_stream_op *op_of(const neap_foreign_call *call) {
  return &((const definition *)call->code)->op;
}

static neap_layout layout_of(const neap_foreign_call *call, int place) {
  const neap_foreign_value *value = &call->values[place];
  return (neap_layout){.data = value->data,
                       .dtype = neap_dtype_name(value->dtype),
                       .device = call->device,
                       .ndim = (int)value->ndim,
                       .shape = value->shape,
                       .is_read_only = place < call->inputs};
}

static void show_inputs(const neap_foreign_call *call, neap_stream_value *shown) {
  for (int i = 0; i < call->inputs; i++) {
    const neap_foreign_value *value = &call->values[i];
    shown[i] = (neap_stream_value){.is_number = value->kind == NEAP_FOREIGN_NUMBER};
    if (value->kind == NEAP_FOREIGN_TENSOR) shown[i].tensor = layout_of(call, i);
    if (!shown[i].is_number) continue;
    bool is_real = neap_is_floating(value->dtype);
    double real = shown[i].number = is_real ? value->number.real : (double)value->number.integer;
    shown[i].integer = !is_real                           ? value->number.integer
                       : real >= -0x1p63 && real < 0x1p63 ? (int64_t)real
                                                          : 0;
  }
}

static const char *cause_of(neap_status status) {
  return status == NEAP_OK ? NULL : *neap_last_error() ? neap_last_error() : "it failed without a message";
}

static const char *describe(neap_foreign_call *call) {
  const neap_stream_op *op = op_of(call);
  neap_stream_value arguments[MAX_ARGUMENTS];
  neap_result_type results[MAX_RESULTS], model = {.dtype = "float32"};
  show_inputs(call, arguments);
  for (int i = call->inputs; i-- > 0;) {
    if (!arguments[i].tensor.dtype) continue;
    model.dtype = arguments[i].tensor.dtype, model.ndim = arguments[i].tensor.ndim;
    memcpy(model.shape, call->values[i].shape, sizeof model.shape);
  }
  for (int i = 0; i < op->results; i++) results[i] = model;
  neap_set_error(NULL);
  const char *cause = cause_of(op->describe(arguments, results, op->data));
  call->outputs = op->results;
  for (int i = 0; !cause && i < op->results; i++) {
    neap_foreign_value *output = &call->values[call->inputs + i];
    if (!results[i].dtype || !neap_dtype_from_name(results[i].dtype, &output->dtype))
      return "the host's function gave a result an unknown dtype";
    if (results[i].ndim < 0 || results[i].ndim > NEAP_MAX_DIMS)
      return "the host's function gave a result an impossible number of dimensions";
    output->ndim = results[i].ndim;
    memcpy(output->shape, results[i].shape, sizeof output->shape);
  }
  return cause;
}

static const char *run(const neap_foreign_call *call, void *stream) {
  const neap_stream_op *op = op_of(call);
  neap_stream_value inputs[NEAP_MAX_FOREIGN_VALUES];
  neap_layout outputs[MAX_RESULTS];
  show_inputs(call, inputs);
  for (int i = 0; i < call->outputs; i++) outputs[i] = layout_of(call, call->inputs + i);
  neap_set_error(NULL);
  return cause_of(call->role ? op->gradient(stream, inputs, (int)call->role, outputs, op->data)
                             : op->forward(stream, inputs, outputs, op->data));
}

static int register_op(lua_State *L, neap_state *state, void *data) {
  (void)state;
  const neap_stream_op *op = data;
  size_t size = strlen(op->name) + 1;
  definition *self = neap_new_record(L, sizeof *self + size, NULL);
  memcpy(self->name, op->name, size);
  self->op = *op;
  self->code = (neap_host_code){self->name, op->flags & NEAP_MAY_BE_CAPTURED, describe, run};
  neap_begin_host_op(L, op->name, op->arguments, op->results, op->flags);
  lua_pushlightuserdata(L, &self->code);
  lua_setfield(L, -2, "code");
  neap_set_boolean(L, "has_gradient", op->gradient != NULL);
  lua_call(L, 3, 0);
  return 0;
}

neap_status neap_register_stream_op(lua_State *L, const neap_stream_op *op) {
  if (!op->name || !op->describe || !op->forward)
    return neap_host_fail("neap_register_stream_op: an op needs a name, and describe and forward functions");
  if (op->arguments < 0 || op->arguments > MAX_ARGUMENTS || op->results < 1 || op->results > MAX_RESULTS)
    return neap_host_fail(
        "neap_register_stream_op: an op takes 0 to %d arguments and returns 1 to %d results, not %d and %d",
        MAX_ARGUMENTS, MAX_RESULTS, op->arguments, op->results);
  if (op->flags & ~(unsigned)KNOWN_FLAGS)
    return neap_host_fail("neap_register_stream_op: unknown flags %#x", op->flags);
  neap_stream_op copy = *op;
  return neap_host_call(L, register_op, &copy, 0);
}
