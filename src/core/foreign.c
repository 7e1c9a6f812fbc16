#include "core/foreign.h"

#include <string.h>

#include "core/address.h"

void neap_describe_foreign_value(neap_foreign_value *value, const neap_array *array) {
  *value = (neap_foreign_value){0};
  if (!array) return;
  value->kind = array->storage ? NEAP_FOREIGN_TENSOR : NEAP_FOREIGN_NUMBER;
  value->dtype = array->dtype, value->ndim = array->ndim;
  if (!array->storage) value->number = array->number;
  memcpy(value->shape, array->shape, (size_t)array->ndim * sizeof *value->shape);
}

size_t neap_gather_foreign_call(neap_foreign_call *call, const neap_array *const *arrays,
                                const neap_foreign_options *options) {
  call->code = options->code, call->device = arrays[0]->device->name, call->role = options->role;
  call->inputs = options->inputs, call->outputs = options->outputs;
  int count = options->inputs + options->outputs;
  for (int i = 0; i < count; i++) {
    const neap_array *array = arrays[neap_foreign_place(options, i)];
    neap_describe_foreign_value(&call->values[i], array);
    if (array && array->storage && neap_numel(array)) call->values[i].data = neap_array_data(array);
  }
  return offsetof(neap_foreign_call, values) + (size_t)count * sizeof *call->values;
}
