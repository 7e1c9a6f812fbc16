#include "core/kernel.h"

#include <inttypes.h>

#include "core/address.h"
#include "core/batch.h"
#include "core/bytes.h"
#include "core/complex.h"
#include "core/deferral.h"
#include "core/kernel_table.h"
#include "core/loop.h"
#include "core/profile.h"
#include "core/tracer.h"

bool neap_launch_part(neap_kernel_id kernel, const neap_array *const *arrays, const void *options) {
  neap_device *device = arrays[0]->device;
  int64_t count = neap_numel(arrays[0]);
  if (count == 0) return true;
  if (NEAP_CHECKS_LAUNCHES && !neap_check_launch(kernel, arrays, options)) return false;
  neap_kernel *run = device->backend->kernels[kernel];
  if (!run) return neap_fail(device->context, "this is not implemented on %s", device->name);
  device->context->work += neap_launch_nanoseconds(device, count);
  if (arrays[0]->storage->queued_uploads && !neap_writable_bytes(arrays[0])) return false;
  return run(device, arrays, options);
}

bool neap_launch(neap_kernel_id kernel, const neap_array *const *arrays, const void *options) {
  const neap_device *device = arrays[0]->device;
  if (device->context->tracer) return device->context->tracer->launch(kernel, arrays, options);
  if ((device->proxy_count || device->context->vmaps) && neap_needs_batching(kernel, arrays, options))
    return neap_launch_batched(kernel, arrays, options);
  return neap_launch_plain(kernel, arrays, options);
}

bool neap_launch_plain(neap_kernel_id kernel, const neap_array *const *arrays, const void *options) {
  neap_context *context = arrays[0]->device->context;
  if (arrays[0]->device->lost_count || context->collecting)
    for (int i = neap_array_count(kernel, options); i-- > 0;)
      if (arrays[i] && !neap_check_computed(arrays[i])) return false;
  if (context->launching == NEAP_DEFERS) return context->deferral->launch(kernel, arrays, options);
  context->launches++;
  neap_estimate *estimate = neap_kernels[kernel].cost;
  if (!estimate || neap_numel(arrays[0]) == 0) return neap_launch_part(kernel, arrays, options);
  neap_kernel_cost cost = estimate(arrays, options);
  if (arrays[0]->device->backend->is_host) context->work += cost.host_nanoseconds;
  if (!neap_launch_part(kernel, arrays, options)) return false;
  if (context->span) context->span->flops += cost.flops;
  return true;
}

bool neap_fail_index(neap_context *context, int64_t index, int64_t size, bool is_label) {
  return neap_fail(context, "%s %" PRId64 " is out of range for size %" PRId64 "%s",
                   is_label ? "label" : "index", index, size,
                   index != 0 ? ""
                   : is_label ? " (labels count from 1)"
                              : " (indices count from 1)");
}

bool neap_check_indices(const neap_array *index, int64_t size, bool are_labels) {
  neap_array distinct = *index;
  for (int axis = 0; axis < index->ndim; axis++)
    if (index->strides[axis] == 0) distinct.shape[axis] = 1;
  neap_loop loop;
  neap_plan_loop(&loop, NEAP_ARRAYS(&distinct), 1);
  int64_t lowest = are_labels ? 1 : -size;
  for (int64_t row = 0, rows = neap_loop_count(&loop, 1); row < rows; row++) {
    const int64_t *values = (const int64_t *)neap_array_data(index) + neap_loop_offset(&loop, 0, 1, row);
    for (int64_t i = 0; i < loop.shape[0]; i++) {
      int64_t value = values[i * loop.strides[0][0]];
      if (value < lowest || value > size || value == 0)
        return neap_fail_index(index->device->context, value, size, are_labels);
    }
  }
  return true;
}

bool neap_fail_requirement(neap_context *context, neap_requirement requirement) {
  if (requirement == NEAP_NEEDS_VARIANCES) return neap_fail(context, "var cannot be negative");
  if (requirement == NEAP_NEEDS_VALID_DISTRIBUTION)
    return neap_fail(context,
                     "a distribution was given an invalid parameter, or a value outside its support");
  if (requirement == NEAP_NEEDS_COVERING_WINDOWS)
    return neap_fail(context, "the windows give some elements no weight, so they cannot be recovered");
  if (requirement == NEAP_NEEDS_OFFSETS)
    return neap_fail(context, "offsets must start at 1, never fall, and go at most one past the input's end");
  if (requirement == NEAP_NEEDS_LENGTHS)
    return neap_fail(context,
                     "each length must be from 0 to its dimension's size, and targets that lie end to "
                     "end must have as many labels as their lengths add up to");
  if (requirement == NEAP_NEEDS_NO_BLANK)
    return neap_fail(context,
                     "a target cannot hold the blank (labels count from 1, and blank is 1 by default)");
  if (requirement == NEAP_NEEDS_SOUND_RANKS)
    return neap_fail(context, "another rank's gradients rest on a bad index or value");
  return neap_fail(context, "the input must be probabilities between 0 and 1; for logits, use "
                            "binary_cross_entropy_with_logits");
}

// Both are dense, with one layout and dtype, and exactly one is on the host.
static bool transfer(const neap_array *to, const neap_array *from) {
  size_t bytes = (size_t)neap_numel(to) * neap_dtype_size(to->dtype);
  const void *source = neap_readable_bytes(from);
  void *target = source ? neap_writable_bytes(to) : NULL;
  if (!target) return false;
  if (neap_storage_is_pinned(from->storage))
    return to->device->backend->upload_pinned(to->device, target, source, bytes, from->storage);
  if (from->device->backend->is_host) return to->device->backend->upload(to->device, target, source, bytes);
  return from->device->backend->download(from->device, target, source, bytes);
}

static bool copy_between_devices(const neap_array *to, const neap_array *from) {
  bool through_host = !to->device->backend->is_host && !from->device->backend->is_host;
  bool is_dense = neap_is_dense(from);
  if (!through_host && is_dense && to->dtype == from->dtype && neap_same_layout(to, from))
    return transfer(to, from);
  // Each stage removes one obstacle: first the gaps, then the device; the last copy converts and broadcasts.
  neap_array stage = *from;
  neap_set_strides_like(&stage, from);
  if (is_dense) stage.device = through_host ? neap_cpu(to->device->context) : to->device;
  bool ok = neap_array_allocate(&stage) && neap_array_copy(&stage, from) && neap_array_copy(to, &stage);
  neap_array_release(&stage);
  return ok;
}

static bool copy_complex(const neap_array *to, const neap_array *from) {
  if (!neap_is_complex(to->dtype))
    return neap_fail(to->device->context,
                     "converting %s to %s would lose the imaginary parts; take .real or :abs() first",
                     neap_dtype_name(from->dtype), neap_dtype_name(to->dtype));
  neap_array target = *to, source = *from;
  if (neap_is_complex(from->dtype) || (!from->storage && from->number.integer == 0))
    return neap_as_pairs(&target) && neap_as_pairs(&source) && neap_array_copy(&target, &source);
  neap_array reals = neap_part_of(to, NEAP_REAL_PART), rest = neap_part_of(to, NEAP_IMAGINARY_PART);
  return neap_array_copy(&reals, from) && neap_array_fill(&rest, 0);
}

bool neap_array_copy(const neap_array *to, const neap_array *from) {
  if (neap_is_complex(to->dtype) || neap_is_complex(from->dtype)) return copy_complex(to, from);
  if (from->storage && from->device != to->device && neap_numel(to) > 0)
    return to->storage->proxy || from->storage->proxy
               ? neap_launch_batched(NEAP_KERNEL_COPY, NEAP_ARRAYS(to, from), NULL)
               : copy_between_devices(to, from);
  return neap_launch(NEAP_KERNEL_COPY, NEAP_ARRAYS(to, from), NULL);
}

bool neap_array_fill(const neap_array *array, double value) {
  neap_array number = {.device = array->device, .number = {.real = value}, .dtype = NEAP_FLOAT64};
  return neap_array_copy(array, &number);
}

bool neap_array_pack(neap_array *packed, const neap_array *from, neap_dtype dtype) {
  if (from->storage && from->dtype == dtype && neap_is_contiguous(from)) {
    *packed = *from;
    neap_set_contiguous(packed);
    neap_storage_retain(packed->storage);
    return true;
  }
  return neap_array_new(packed, from->device, dtype, from->ndim, from->shape) &&
         neap_array_copy(packed, from);
}
