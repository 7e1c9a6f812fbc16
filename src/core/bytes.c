#include "core/bytes.h"

#include "core/address.h"
#include "core/batch.h"
#include "core/deferral.h"
#include "core/tracer.h"

bool neap_check_computed(const neap_array *array) {
  neap_context *context = array->device->context;
  if (context->launching == NEAP_RUNS_PLAN && context->collecting)
    return neap_fail(context, "a finalizer cannot use tensors while a compiled function is short of memory");
  const neap_storage *storage = array->storage ? neap_backing(array->storage) : NULL;
  return !storage || !storage->is_lost ||
         neap_fail(context, "the tensor made at %s has no values, since its compiled function failed",
                   neap_site_format(&context->sites, storage->made_at).text);
}

bool neap_share_storage(const neap_array *array) {
  const neap_tracer *tracer = array->device->context->tracer;
  if (tracer && !tracer->expose(array, false)) return false;
  if (!neap_drain(array->device->context, "hands a tensor to the host program") ||
      !neap_check_computed(array))
    return false;
  neap_backing(array->storage)->is_held_outside = true;
  return true;
}

static void *settled_address(const neap_array *array, bool writes) {
  neap_context *context = array->device->context;
  if (!neap_check_computed(array)) return NULL;
  return context->launching != NEAP_DEFERS || context->deferral->settle(array, writes)
             ? neap_array_data(array)
             : NULL;
}

static void *address_of(const neap_array *array, bool writes) {
  neap_context *context = array->device->context;
  if (context->failed || (context->tracer && !context->tracer->expose(array, writes))) return NULL;
  if (!array->storage->proxy) return settled_address(array, writes);
  if (!neap_check_not_escaped(array)) return NULL;
  if (neap_is_batched(array))
    return neap_fail(
        context,
        "this tensor has other values for each example of a vmap, so they cannot be read, or decide a size "
        "or a branch; use neap.where or a mask, or return it from the function and read it outside");
  neap_array plain = *array;
  plain.storage = neap_backing(array->storage);
  return settled_address(&plain, writes);
}

const void *neap_readable_bytes(const neap_array *array) { return address_of(array, false); }

void *neap_writable_bytes(const neap_array *array) {
  neap_context *context = array->device->context;
  // A write to pinned bytes must not overtake the copies that are queued from them.
  for (int slot = 1; neap_backing(array->storage)->queued_uploads && slot < NEAP_MAX_DEVICES; slot++) {
    neap_device *gpu = context->devices[slot];
    if (gpu && !gpu->backend->synchronize(gpu)) return NULL;
  }
  return address_of(array, true);
}
