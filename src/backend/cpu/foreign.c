#include "core/foreign.h"

#include "backend/cpu/cpu.h"

bool neap_cpu_foreign(neap_device *device, const neap_array *const *arrays, const void *options) {
  neap_foreign_call call;
  neap_gather_foreign_call(&call, arrays, options);
  const char *cause = call.code->run(&call, NULL);
  return !cause || neap_fail(device->context, "%s", cause);
}
