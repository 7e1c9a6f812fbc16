#include "autograd/checksums.h"

#include "core/complex.h"

#include "core/bytes.h"
#include "kernels/checksum.h"

// Neighbours often save one value, as an activation and the product after it do.
enum { RECENT_VALUES = 8 };

typedef struct summed_value {
  neap_array value, total;
  uint64_t first_place;
} summed_value;

typedef struct summer {
  summed_value recent[RECENT_VALUES];
  size_t summed;
} summer;

static const neap_array *recent_total(const summer *self, const neap_array *value, uint64_t first_place) {
  for (const summed_value *old = self->recent; old < self->recent + RECENT_VALUES; old++)
    if (old->value.storage == value->storage && old->value.offset == value->offset &&
        neap_numel(&old->value) == neap_numel(value) && old->first_place == first_place)
      return &old->total;
  return NULL;
}

static size_t count_bits(uint64_t bits) {
  size_t count = 0;
  for (; bits; bits &= bits - 1) count++;
  return count;
}

// A value has a sum of its own, so it does not matter which of them share memory in either run.
static size_t count_sums(const neap_closure *closure) {
  size_t count = 0;
  for (size_t i = 0; i < closure->member_count; i++) count += count_bits(closure->members[i].recomputed);
  return count;
}

static neap_array sums_in(neap_storage *storage, size_t count) {
  return (neap_array){
      storage, storage->owner, .dtype = NEAP_INT64, .ndim = 1, .shape = {(int64_t)count}, .strides = {1}};
}

// The sums of one device's values.
static neap_storage *sums_for(neap_storage **all, neap_device *device, size_t count) {
  while (*all && (*all)->owner != device) all++;
  if (*all) return *all;
  *all = neap_storage_new(device, count * sizeof(uint64_t));
  return *all && neap_array_fill((neap_array[]){sums_in(*all, count)}, 0) ? *all : NULL;
}

// The same bytes are another value when they are transposed, or repeated along other axes.
static uint64_t hash_arrangement(const neap_array *dense, const neap_array *whole) {
  bool is_in_order = neap_is_contiguous(dense);
  uint64_t hash = 0;
  for (int axis = 0; axis < dense->ndim; axis++)
    if (dense->shape[axis] != whole->shape[axis] || (!is_in_order && dense->shape[axis] > 1))
      hash +=
          neap_checksum_part(dense->shape[axis] > 1 ? (uint64_t)dense->strides[axis] : 0, (uint64_t)axis + 1);
  return hash;
}

// `rank` tells apart the slots that share a bit, and so a total. It is 0 for the others.
static bool add_value(summer *self, neap_array total, const neap_slot *slot, uint64_t rank) {
  neap_array whole = neap_slot_layout(slot), value = whole, packed = {0};
  value.storage = slot->storage;
  if (!neap_as_pairs(&value) || !neap_as_pairs(&whole)) return false;
  for (int axis = 0; axis < value.ndim; axis++)
    if (value.strides[axis] == 0 && value.shape[axis] > 1) value.shape[axis] = 1;
  if (neap_numel(&value) == 0) return true;
  bool is_dense = neap_is_dense(&value), can_repeat = is_dense && rank == 0;
  if (!is_dense && !neap_array_pack(&packed, &value, value.dtype)) return false;
  const neap_array *dense = is_dense ? &value : &packed;
  uint64_t first_place = hash_arrangement(dense, &whole) + rank * NEAP_MAX_ELEMENTS;
  const neap_array *known = can_repeat ? recent_total(self, &value, first_place) : NULL;
  if (known) return neap_array_copy(&total, known);
  if (can_repeat) self->recent[self->summed++ % RECENT_VALUES] = (summed_value){value, total, first_place};
  bool ok = neap_launch(NEAP_KERNEL_CHECKSUM, NEAP_ARRAYS(&total, dense), &first_place);
  neap_array_release(&packed);
  return ok;
}

static bool sum_members(const neap_closure *closure, neap_node *const *nodes, neap_storage **all) {
  summer self = {0};
  size_t count = count_sums(closure), first = 0;
  for (size_t member = 0; member < closure->member_count; member++) {
    const neap_node *node = nodes[member];
    uint64_t recomputed = closure->members[member].recomputed;
    for (int i = 0; i < node->argument_count + node->output_count; i++) {
      const neap_slot *slot = &node->slots[i];
      uint64_t bit = neap_slot_bit(i);
      if (!slot->storage || !(recomputed & bit)) continue;
      neap_storage *sums = sums_for(all, slot->device, count);
      if (!sums) return false;
      neap_array total = sums_in(sums, 1);
      total.offset = (int64_t)(first + count_bits(recomputed & (bit - 1)));
      if (!add_value(&self, total, slot, bit == neap_slot_bit(i + 1) ? (uint64_t)i : 0)) return false;
    }
    first += count_bits(recomputed);
  }
  return true;
}

// The check is no part of what the function computes, so a tracer sees neither half of it.
bool neap_note_checksums(neap_closure *closure, neap_node *const *nodes) {
  const struct neap_tracer *tracer = closure->context->tracer;
  closure->context->tracer = NULL;
  bool ok = sum_members(closure, nodes, closure->checksums);
  closure->context->tracer = tracer;
  return ok;
}

static const neap_node *earliest_change(const neap_closure *closure, neap_node *const *nodes,
                                        neap_storage *before, neap_storage *after, const neap_node *found) {
  neap_context *context = closure->context;
  size_t count = count_sums(closure);
  neap_array sums[] = {sums_in(before, count), sums_in(after, count)};
  neap_tensor *differ = OP(cast, OP(ne, neap_alias(context, &sums[0]), neap_alias(context, &sums[1])),
                           NEAP_NONE, neap_cpu(context));
  const bool *differs = differ ? neap_readable_bytes(&differ->array) : NULL;
  for (size_t i = 0; differs && i < closure->member_count; i++)
    for (size_t left = count_bits(closure->members[i].recomputed); left > 0; left--)
      if (*differs++ && (!found || nodes[i]->sequence < found->sequence)) found = nodes[i];
  return found;
}

bool neap_compare_checksums(const neap_closure *closure, neap_node *const *nodes) {
  neap_context *context = closure->context;
  neap_storage *again[NEAP_MAX_DEVICES] = {0};
  const neap_node *changed = NULL;
  const struct neap_tracer *tracer = context->tracer;
  context->tracer = NULL;
  bool ok = sum_members(closure, nodes, again);
  for (int i = 0; ok && i < NEAP_MAX_DEVICES && closure->checksums[i]; i++) {
    neap_storage *after = sums_for(again, closure->checksums[i]->owner, count_sums(closure));
    if (after) changed = earliest_change(closure, nodes, closure->checksums[i], after, changed);
  }
  for (int i = 0; i < NEAP_MAX_DEVICES; i++) neap_storage_release(again[i]);
  context->tracer = tracer;
  if (!changed) return !context->failed;
  return neap_fail(context,
                   "%s (%s) met other values when the function was run again, so a variable, a buffer or a "
                   "math.random has changed; pass what changes as an argument",
                   neap_node_name(changed), neap_site_format(&context->sites, changed->site).text);
}
