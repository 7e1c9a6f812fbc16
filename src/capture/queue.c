// Taking launches and storages into the queue, and keeping the record of a call.
#include "capture/queue.h"

#include <stdlib.h>
#include <string.h>

#include "core/address.h"

// Past these, the queue runs what it has.
enum { MAX_LAUNCHES = 1 << 16, MAX_SLOTS = 1 << 17, MAX_WORDS = 1 << 24, MAX_INHERITED_BYTES = 256 << 20 };
// Past these, a call is not replayed.
enum { MAX_CHECKED_BYTES = 256, MAX_CONSTANT_BYTES = 1 << 20 };

void neap_queue_spoil(neap_queue *queue, bool splits, const char *cause) {
  if (cause && (splits || queue->recording)) neap_add_note(queue->plans, queue->context->site, splits, cause);
  if (queue->recording) queue->recording->is_spoilt = true;
  queue->recording = NULL;
}

bool neap_recording_add(neap_queue *queue, const uint32_t *launches, size_t count) {
  neap_recording *recording = queue->recording;
  if (!recording) return true;
  if (!neap_reserve_more(queue->context, &recording->order, recording->count + count, &recording->capacity,
                         sizeof *launches))
    return false;
  for (size_t i = 0; i < count; i++) recording->order[recording->count++] = launches[i];
  return true;
}

void neap_recording_free(neap_recording *recording) {
  for (size_t i = 0; i < recording->constant_count; i++)
    neap_storage_release(recording->constants[i].storage);
  free(recording->constants);
  free(recording->order);
  *recording = (neap_recording){0};
}

void neap_queue_detach(neap_queue *queue, neap_queue_slot *slot) {
  if (slot->is_inherited) queue->inherited_bytes -= slot->storage->bytes;
  slot->storage->slot = 0;
  slot->storage = NULL, slot->is_inherited = false;
}

static int32_t add_slot(neap_queue *queue, neap_storage *storage, neap_trace_slot described) {
  size_t index = queue->trace.slot_count;
  if (!neap_reserve_more(queue->context, &queue->slots, index + 1, &queue->slot_capacity,
                         sizeof *queue->slots) ||
      !neap_trace_slot_add(&queue->trace, described))
    return -1;
  queue->slots[index] =
      (neap_queue_slot){storage, storage ? storage->serial : 0, .is_fresh = !storage || storage->is_deferred};
  if (storage) storage->slot = (uint32_t)index + 1;
  return (int32_t)index;
}

static int32_t find_slot(neap_queue *queue, neap_storage *storage) {
  if (storage->slot) return (int32_t)storage->slot - 1;
  return add_slot(queue, storage,
                  (neap_trace_slot){storage->owner, storage->bytes, storage->made_at, .copy = 0});
}

static bool begin_launch(neap_queue *queue, neap_traced launch, const void *options) {
  const neap_origin *origin = &queue->context->origin;
  launch.site = queue->context->site;
  launch.name = origin->called ? origin->called : origin->op_name ? origin->op_name : "compile";
  size_t index = queue->trace.launch_count;
  if (!neap_reserve_more(queue->context, &queue->has_run, index + 1, &queue->has_run_capacity,
                         sizeof(bool)) ||
      !neap_trace_launch(&queue->trace, launch, options))
    return false;
  queue->has_run[index] = true;
  return true;
}

// For what has happened outside any plan, and a replay must do too. The arrays are an output and an input, or
// just an input.
static bool record(neap_queue *queue, neap_traced launch, const void *options, const neap_array *layout,
                   const int32_t *slots) {
  uint32_t index = (uint32_t)queue->trace.launch_count;
  if (!begin_launch(queue, launch, options)) return false;
  for (uint32_t i = 0; i < launch.count; i++)
    neap_trace_operand(&queue->trace, layout, slots[i],
                       i + 1 < launch.count ? NEAP_IS_WRITTEN : NEAP_IS_READ);
  return neap_recording_add(queue, &index, 1);
}

static bool record_constant(neap_queue *queue, int32_t slot) {
  neap_context *context = queue->context;
  neap_recording *recording = queue->recording;
  neap_storage *storage = queue->slots[slot].storage;
  recording->constant_bytes += storage->bytes;
  if (recording->constant_bytes > MAX_CONSTANT_BYTES) {
    neap_queue_spoil(queue, false,
                     "uses over 1 MB of tensors that were made from Lua values; make them outside");
    return true;
  }
  if (!neap_reserve(context, &recording->constants, recording->constant_count, &recording->constant_capacity,
                    sizeof(neap_constant)))
    return false;
  neap_array bytes = {storage, storage->owner, .dtype = NEAP_UINT8, 1, {(int64_t)storage->bytes}, {1}};
  neap_array copy = bytes;
  context->launching = NEAP_RUNS_PLAN;
  copy.storage = neap_storage_new(storage->owner, storage->bytes);
  bool ok = copy.storage && neap_array_copy(&copy, &bytes);
  context->launching = NEAP_DEFERS;
  if (copy.storage) copy.storage->made_at = storage->made_at;
  int32_t source = ok ? find_slot(queue, copy.storage) : -1;
  if (copy.storage)
    recording->constants[recording->constant_count++] = (neap_constant){(uint32_t)source, copy.storage};
  return source >= 0 && record(queue, (neap_traced){NEAP_KERNEL_COPY, .count = 2, .device = storage->owner},
                               NULL, &bytes, (int32_t[]){slot, source});
}

int32_t neap_queue_slot_of(neap_queue *queue, neap_storage *storage) {
  int32_t index = find_slot(queue, storage);
  if (index < 0) return -1;
  bool is_constant = queue->slots[index].is_filled_by_host && queue->recording;
  queue->slots[index].is_filled_by_host = false, queue->slots[index].is_used = true;
  return !is_constant || record_constant(queue, index) ? index : -1;
}

static bool adopt(neap_storage *storage) { return find_slot(storage->owner->context->queue, storage) >= 0; }

static bool inherit(neap_storage *storage) {
  neap_queue *queue = storage->owner->context->queue;
  neap_queue_slot *slot = &queue->slots[storage->slot - 1];
  if (!slot->waiting || storage->is_deferred) {
    neap_queue_detach(queue, slot);
    return false;
  }
  storage->count = 1;
  slot->is_inherited = true;
  queue->inherited_bytes += storage->bytes;
  return true;
}

static void forget_all(neap_queue *queue) {
  for (size_t i = 0; i < queue->trace.slot_count; i++)
    if (queue->slots[i].storage) neap_queue_detach(queue, &queue->slots[i]);
  neap_trace_clear(&queue->trace);
  queue->first_waiting = 0;
}

bool neap_queue_flush(neap_queue *queue) {
  bool ok = neap_queue_run(queue, NULL, false);
  if (!queue->recording) forget_all(queue);
  return ok;
}

static bool drain(neap_context *context, const char *cause) {
  neap_queue_spoil(context->queue, context->queue->waiting > 0, cause);
  return neap_queue_flush(context->queue);
}

static bool note_host_write(neap_queue *queue, const neap_storage *storage, bool splits) {
  neap_queue_slot *slot = storage->slot ? &queue->slots[storage->slot - 1] : NULL;
  if (slot && slot->is_fresh && !slot->is_used)
    slot->is_filled_by_host = true;
  else
    neap_queue_spoil(queue, splits, "has the host write to a tensor that is already in use");
  return true;
}

// Integers mostly come out the same again, as when an op checks its arguments, and floats do not.
static bool record_read(neap_queue *queue, const neap_array *array, int32_t slot, const void *values,
                        bool splits) {
  size_t bytes = (size_t)neap_array_span(array) * neap_dtype_size(array->dtype);
  if (neap_is_floating(array->dtype) || bytes > MAX_CHECKED_BYTES || !array->device->backend->is_host) {
    neap_queue_spoil(queue, splits, "reads a tensor's values; return the tensor, and read it outside");
    return true;
  }
  neap_traced check = {NEAP_CHECK_BYTES, .count = 1, .options_size = (uint32_t)bytes,
                       .device = array->device};
  return !queue->recording || record(queue, check, values, array, &slot);
}

static bool note_host_read(neap_queue *queue, const neap_array *array, bool splits) {
  neap_storage *storage = array->storage;
  if (storage->slot && queue->slots[storage->slot - 1].is_filled_by_host) return true;
  int32_t slot = queue->recording ? neap_queue_slot_of(queue, storage) : 0;
  neap_recording *recording = queue->recording;
  if (slot < 0) return false;
  if (!recording || !recording->excuses_read)
    return record_read(queue, array, slot, neap_array_data(array), splits);
  recording->excuses_read = false, recording->has_excused = true;
  recording->excused = *array, recording->excused.storage = NULL, recording->excused_slot = slot;
  if (array->device->backend->is_host)
    memcpy(&recording->excused_value, neap_array_data(array), neap_dtype_size(array->dtype));
  return true;
}

void neap_queue_unexcuse(neap_queue *queue) {
  neap_recording *recording = queue->recording;
  bool has_excused = recording->has_excused;
  recording->excuses_read = recording->has_excused = false;
  if (!has_excused ||
      record_read(queue, &recording->excused, recording->excused_slot, &recording->excused_value, false))
    return;
  neap_clear_error(queue->context);
  neap_queue_spoil(queue, false, NULL);
}

// A GPU reports its late errors at a read, so all its launches come first.
static bool settle(const neap_array *array, bool writes) {
  neap_queue *queue = array->device->context->queue;
  neap_storage *storage = array->storage;
  if (neap_numel(array) == 0 && !storage->is_deferred) return true;
  size_t waiting = queue->waiting;
  bool is_new =
      storage->slot && queue->slots[storage->slot - 1].is_fresh && !queue->slots[storage->slot - 1].is_used;
  bool is_aliased = storage->loan || (writes && storage->lender);
  bool needs_all = !is_new && (!array->device->backend->is_host || is_aliased);
  if (!neap_queue_run(queue, needs_all ? NULL : storage, writes)) return false;
  bool splits = queue->waiting < waiting;
  return writes ? note_host_write(queue, storage, splits) : note_host_read(queue, array, splits);
}

// Another thread, or a host function that the script calls next, could see or change these bytes.
static bool is_shared(const neap_storage *storage, unsigned access) {
  return storage->loan || storage->is_exposed || storage->is_held_outside ||
         (storage->lender && access & NEAP_IS_WRITTEN);
}

// So that a bad index raises at its own line, with nothing after it done.
static bool check_indices(neap_queue *queue, neap_kernel_id kernel, const neap_array *const *arrays,
                          const neap_index_options *options) {
  const neap_array *table = arrays[kernel == NEAP_KERNEL_GATHER], *index = arrays[2];
  neap_index_bounds bounds = {table->ndim ? table->shape[options->axis] : 1, options->are_labels};
  if (neap_numel(index) == 0) return true;
  if (!neap_queue_run(queue, index->storage, false)) return false;
  if (!neap_check_indices(index, bounds.size, bounds.are_labels)) {
    neap_queue_spoil(queue, false, "has an index out of range");
    return false;
  }
  int32_t slot = queue->recording ? neap_queue_slot_of(queue, index->storage) : 0;
  neap_traced check = {NEAP_CHECK_INDICES, .count = 1, .options_size = sizeof bounds,
                       .device = index->device};
  return slot >= 0 && (!queue->recording || record(queue, check, &bounds, index, &slot));
}

static void add_use(neap_queue *queue, const neap_operand *operand) {
  if (operand->slot < 0) return;
  neap_queue_slot *slot = &queue->slots[operand->slot];
  if (slot->waiting++ == 0) slot->first_waiting = (uint32_t)queue->trace.launch_count - 1;
  slot->waiting_writes += (operand->access & NEAP_IS_WRITTEN) != 0;
}

// The newest launch now waits.
static void enqueue(neap_queue *queue) {
  const neap_traced *launch = &queue->trace.launches[queue->trace.launch_count - 1];
  for (uint32_t i = 0; i < launch->count; i++) add_use(queue, neap_operands_of(&queue->trace, launch) + i);
  if (queue->waiting++ == 0) queue->first_waiting = queue->trace.launch_count - 1;
  queue->has_run[queue->trace.launch_count - 1] = false;
  queue->has_gpu_work |= !launch->device->backend->is_host;
}

static bool launch_at_once(neap_context *context, const char *cause, neap_kernel_id kernel,
                           const neap_array *const *arrays, const void *options) {
  if (!drain(context, cause)) return false;
  context->launching = NEAP_AT_ONCE;
  bool ok = neap_launch_plain(kernel, arrays, options);
  context->launching = NEAP_DEFERS;
  return ok;
}

static bool launch(neap_kernel_id kernel, const neap_array *const *arrays, const void *options) {
  neap_device *device = arrays[0]->device;
  neap_context *context = device->context;
  neap_queue *queue = context->queue;
  if (neap_numel(arrays[0]) == 0) return true;
  if (NEAP_CHECKS_LAUNCHES && !neap_check_launch(kernel, arrays, options)) return false;
  if (!neap_can_launch(device, kernel, options))
    return launch_at_once(context, NULL, kernel, arrays, options);
  if (context->collecting) neap_queue_spoil(queue, false, NULL);
  int count = neap_array_count(kernel, options);
  for (int i = 0; i < count; i++)
    if (arrays[i] && arrays[i]->storage &&
        is_shared(arrays[i]->storage, arrays[i]->storage->lender ? neap_access_of(kernel, options, i) : 0))
      return launch_at_once(context, "uses memory that the host program or a worker shares; pass in a clone",
                            kernel, arrays, options);
  if ((queue->trace.launch_count >= MAX_LAUNCHES || queue->trace.slot_count >= MAX_SLOTS ||
       queue->trace.word_count >= MAX_WORDS || queue->inherited_bytes >= MAX_INHERITED_BYTES) &&
      !drain(context, "fills the queue; compile one step, and loop outside"))
    return false;
  if (device->backend->is_host &&
      (kernel == NEAP_KERNEL_GATHER || kernel == NEAP_KERNEL_SCATTER ||
       kernel == NEAP_KERNEL_SCATTER_REDUCE) &&
      !check_indices(queue, kernel, arrays, options))
    return false;
  for (int i = 0; i < count; i++)
    if (arrays[i] && arrays[i]->storage && neap_queue_slot_of(queue, arrays[i]->storage) < 0) return false;
  neap_traced traced = {kernel, .count = (uint32_t)count,
                        .options_size = (uint32_t)neap_options_size(kernel, options), .device = device};
  if (!begin_launch(queue, traced, options)) return false;
  for (int i = 0; i < count; i++) {
    const neap_array *array = arrays[i];
    int32_t slot = !array           ? NEAP_ABSENT_SLOT
                   : array->storage ? (int32_t)array->storage->slot - 1
                                    : NEAP_NUMBER_SLOT;
    neap_trace_operand(&queue->trace, array, slot, neap_access_of(kernel, options, i));
  }
  enqueue(queue);
  return true;
}

bool neap_queue_add_trace(neap_queue *queue, const neap_trace *trace, neap_storage *const *storages) {
  if (!neap_reserve_more(queue->context, &queue->chosen, trace->slot_count, &queue->chosen_capacity,
                         sizeof(uint32_t)))
    return false;
  for (size_t i = 0; i < trace->slot_count; i++) {
    int32_t slot = storages[i] ? find_slot(queue, storages[i]) : add_slot(queue, NULL, trace->slots[i]);
    if (slot < 0) return false;
    queue->chosen[i] = (uint32_t)slot, queue->slots[slot].is_used = true;
  }
  for (size_t index = 0; index < trace->launch_count; index++) {
    if (!neap_reserve_more(queue->context, &queue->has_run, queue->trace.launch_count + 1,
                           &queue->has_run_capacity, sizeof(bool)) ||
        !neap_trace_copy(&queue->trace, trace, &trace->launches[index]))
      return false;
    neap_operand *end = queue->trace.operands + queue->trace.operand_count;
    for (neap_operand *operand = end - trace->launches[index].count; operand < end; operand++)
      if (operand->slot >= 0) operand->slot = (int32_t)queue->chosen[operand->slot];
    enqueue(queue);
  }
  return true;
}

static const neap_deferral deferral = {launch, adopt, inherit, settle, drain};

neap_queue *neap_queue_begin(neap_context *context, neap_plans *plans, neap_recording *recording) {
  if (!context->queue) {
    if (!(context->queue = neap_allocate(context, sizeof(neap_queue)))) return NULL;
    *context->queue = (neap_queue){.context = context};
    context->deferral = &deferral;
  }
  context->queue->plans = plans, context->queue->recording = recording;
  context->launching = NEAP_DEFERS;
  return context->queue;
}

static void free_lists(neap_queue *queue) {
  neap_trace_free(&queue->trace);
  neap_trace_free(&queue->extract);
  free(queue->slots);
  free(queue->has_run);
  free(queue->chosen);
  free(queue->storages);
  *queue = (neap_queue){.context = queue->context};
}

bool neap_queue_end(neap_queue *queue) {
  enum { SPARE_BYTES = 4 << 20 };
  queue->recording = NULL;
  bool ok = neap_queue_flush(queue);
  queue->context->launching = NEAP_AT_ONCE, queue->plans = NULL;
  if (neap_trace_bytes(&queue->trace) > SPARE_BYTES) free_lists(queue);
  return ok;
}

void neap_queue_free(neap_context *context) {
  if (context->queue) free_lists(context->queue);
  free(context->queue);
  context->queue = NULL;
}
