#include "graph/node.h"

#include <string.h>

#include "core/batch.h"
#include "core/spares.h"
#include "graph/history.h"

void neap_slot_describe(neap_slot *slot, const neap_array *array) {
  slot->value.kind = NEAP_VALUE_TENSOR;
  slot->dtype = array->dtype;
  slot->device = array->device;
  slot->offset = array->offset;
  slot->ndim = array->ndim;
  for (int axis = 0; axis < array->ndim; axis++) {
    slot->geometry[axis] = array->shape[axis];
    slot->geometry[array->ndim + axis] = array->strides[axis];
  }
}

neap_array neap_slot_layout(const neap_slot *slot) {
  neap_array array = {
      .device = slot->device, .offset = slot->offset, .dtype = slot->dtype, .ndim = slot->ndim};
  for (int axis = 0; axis < slot->ndim; axis++) {
    array.shape[axis] = slot->geometry[axis];
    array.strides[axis] = slot->geometry[slot->ndim + axis];
  }
  return array;
}

void neap_slot_save(neap_slot *slot, const neap_tensor *tensor) {
  slot->storage = neap_storage_retain(tensor->array.storage);
  slot->version = neap_storage_version(slot->storage);
}

static size_t integers_kept(const neap_op *op, neap_value value) {
  if (op == &neap_op_leaf) return 2 * (size_t)NEAP_MAX_DIMS; // assigning to .data may change its shape
  if (neap_is_tensor(value)) return 2 * (size_t)value.tensor->array.ndim;
  return value.kind == NEAP_VALUE_INTEGERS ? (size_t)value.count : 0;
}

static void remember(neap_slot *slot, neap_value value, int64_t *room) {
  *slot = (neap_slot){.geometry = room};
  if (neap_is_tensor(value)) {
    neap_slot_describe(slot, &value.tensor->array);
  } else if (value.kind == NEAP_VALUE_INTEGERS) {
    for (int i = 0; i < value.count; i++) room[i] = value.integers[i];
    slot->value = neap_integers(value.count, room);
  } else if (value.kind < NEAP_VALUE_TENSORS) {
    slot->value = value;
  }
}

static void count_node(const neap_node *node) {
  node->context->live_nodes++;
  node->context->record_bytes += node->bytes;
  node->context->sites.entries[node->site].nodes++;
}

neap_node *neap_node_new(neap_context *context, const neap_op *op, const neap_value *arguments, int count,
                         neap_tensor *const *outputs, int output_count, unsigned saves) {
  size_t integers = 0, slot_count = (size_t)count + (size_t)output_count;
  for (int i = 0; i < count; i++) {
    neap_edge edge;
    // Done first, so that any node that this makes is older than the new one.
    if (neap_is_tensor(arguments[i]) && !neap_current_edge(arguments[i].tensor, &edge)) return NULL;
    integers += integers_kept(op, arguments[i]);
  }
  neap_batch batch;
  for (int i = 0; i < output_count; i++) {
    integers += integers_kept(op, neap_tensor_value(outputs[i]));
    if (!outputs[i]->array.storage->proxy) continue;
    neap_batch_of(outputs[i]->array.storage, &batch);
    integers += (size_t)batch.count;
  }
  size_t bytes = sizeof(neap_node) + slot_count * sizeof(neap_slot) + integers * sizeof(int64_t);
  neap_node *node = neap_take_record(context, bytes);
  if (!node) return NULL;
  *node = (neap_node){.count = 1,
                      .bytes = bytes,
                      .context = context,
                      .op = op,
                      .sequence = ++context->nodes_made,
                      .site = context->site,
                      .origin = context->origin,
                      .argument_count = count,
                      .output_count = output_count};
  count_node(node);

  int64_t *room = (int64_t *)&node->slots[slot_count];
  for (int i = 0; i < (int)slot_count; i++) {
    neap_value value = i < count ? arguments[i] : neap_tensor_value(outputs[i - count]);
    batch.count = 0;
    if (i >= count && value.tensor->array.storage->proxy) neap_batch_of(value.tensor->array.storage, &batch);
    for (int level = 0; level < batch.count; level++) *room++ = (int64_t)batch.axes[level].level;
    remember(&node->slots[i], value, room);
    node->slots[i].level_count = batch.count;
    room += integers_kept(op, value);
    if (i >= count || !neap_is_tensor(value)) continue;
    if (value.tensor->requires_grad) node->slots[i].edge = value.tensor->edge;
    neap_node_retain(node->slots[i].edge.node);
    if (i < NEAP_MAX_ARGUMENTS && saves & NEAP_INPUT(i)) neap_slot_save(&node->slots[i], value.tensor);
  }
  return node;
}

static int64_t *room_of(const neap_node *node) {
  return (int64_t *)&node->slots[node->argument_count + node->output_count];
}

// The copy's header is set. It gets the node's last `count` slots.
static void copy_slots(neap_node *copy, const neap_node *node, int count) {
  const int64_t *old = room_of(node);
  int64_t *room = room_of(copy);
  memcpy(room, old, node->bytes - (size_t)((const char *)old - (const char *)node));
  for (neap_slot *slot = (neap_slot *)room - count; count > 0; slot++, count--) {
    *slot = ((const neap_slot *)old)[-count];
    slot->edge.node = NULL, slot->sink = NULL, slot->is_recomputed = false;
    if (slot->geometry) slot->geometry = room + (slot->geometry - old);
    if (slot->value.kind == NEAP_VALUE_INTEGERS) slot->value.integers = slot->geometry;
  }
}

neap_node *neap_model_of(const neap_node *node, int blank_count) {
  int count = blank_count < 0 ? node->argument_count : blank_count;
  size_t bytes = node->bytes + ((size_t)count - (size_t)node->argument_count) * sizeof(neap_slot);
  neap_node *model = neap_allocate(node->context, bytes);
  if (!model) return NULL;
  memset(model, 0, bytes);
  *model = *node;
  model->count = 1, model->bytes = bytes, model->argument_count = count;
  model->attachments = NULL, model->number = 0, model->visits = 0;
  copy_slots(model, node, node->output_count + (blank_count < 0 ? count : 0));
  return model;
}

neap_node *neap_node_from_model(const neap_node *model) {
  neap_node *node = neap_take_record(model->context, model->bytes);
  if (!node) return NULL;
  *node = *model;
  node->sequence = ++model->context->nodes_made;
  copy_slots(node, model, model->argument_count + model->output_count);
  count_node(node);
  return node;
}

void neap_node_release_saved(neap_node *node) {
  for (int i = 0; i < node->argument_count + node->output_count; i++) {
    if (!node->slots[i].storage && !node->slots[i].is_recomputed) continue;
    node->slots[i].is_recomputed = false;
    neap_storage_release(node->slots[i].storage);
    node->slots[i].storage = NULL;
    node->is_released = true;
    node->released_at = node->context->site;
  }
  neap_closure *checkpoint = neap_attached(node, NEAP_RECOMPUTES);
  if (checkpoint) neap_detach(node, checkpoint);
}

void neap_node_forget_recomputed(neap_node *node) {
  for (int i = 0; i < node->argument_count + node->output_count; i++) {
    if (!node->slots[i].is_recomputed) continue;
    neap_storage_release(node->slots[i].storage);
    node->slots[i].storage = NULL;
  }
}

void neap_node_release(neap_node *node) {
  if (!node || --node->count > 0) return;
  node->next_dead = NULL;
  while (node) {
    neap_node *next = node->next_dead;
    for (int i = 0; i < node->argument_count; i++) {
      neap_node *input = node->slots[i].edge.node;
      if (!input || --input->count > 0) continue;
      input->next_dead = next;
      next = input;
    }
    neap_node_release_saved(node);
    if (node->attachments) neap_detach(node, NULL);
    node->context->live_nodes--;
    node->context->record_bytes -= node->bytes;
    node->context->sites.entries[node->site].nodes--;
    neap_recycle(node->context, node, node->bytes);
    node = next;
  }
}

void neap_set_edge(neap_tensor *tensor, neap_edge edge) {
  neap_edge old = tensor->edge;
  neap_node_retain(edge.node);
  if (old.node && neap_output_slot(old)->sink == tensor) {
    neap_output_slot(old)->sink = NULL;
    old.node->was_frozen = !tensor->requires_grad;
    if (edge.node && !neap_is_leaf_node(old.node)) neap_output_slot(edge)->sink = tensor;
  }
  tensor->edge = edge;
  tensor->requires_grad = edge.node != NULL;
  neap_node_release(old.node);
}

bool neap_fail_released(const neap_node *node) {
  return neap_fail(
      node->context,
      "this graph was already freed by the backward pass at %s; pass retain_graph = true there to "
      "go through it again",
      neap_site_format(&node->context->sites, node->released_at).text);
}

static bool is_intact(const neap_node *node, const neap_slot *slot) {
  neap_context *context = node->context;
  neap_closure *checkpoint =
      !slot->storage && slot->is_recomputed ? neap_attached(node, NEAP_RECOMPUTES) : NULL;
  const char *reader = context->last_reader; // a refill's checksums are no part of the rule that asks
  if (context->failed || (checkpoint && !checkpoint->refill(checkpoint))) return false;
  context->last_reader = reader;
  if (!slot->storage && node->is_released) return neap_fail_released(node);
  if (!slot->storage) return neap_fail(context, "its gradient reads a tensor that its record does not save");
  return neap_check_unmodified(context, slot);
}

bool neap_check_unmodified(neap_context *context, const neap_slot *slot) {
  if (neap_storage_is_revoked(slot->storage))
    return neap_fail(context, "a %s tensor that it needs was lent by the host program, which has revoked it",
                     neap_format_sizes(slot->ndim, slot->geometry).text);
  if (slot->version == neap_storage_version(slot->storage)) return true;
  return neap_fail(context, "a %s tensor that it needs was modified in place, by %s",
                   neap_format_sizes(slot->ndim, slot->geometry).text,
                   neap_format_last_write(context, slot->storage).text);
}

neap_value neap_recall(neap_node *node, int slot_index) {
  const neap_slot *slot = &node->slots[slot_index];
  if (!neap_is_tensor(slot->value)) return slot->value;
  if (!is_intact(node, slot)) return neap_tensor_value(NULL);
  neap_array array = neap_slot_layout(slot);
  array.storage = slot->storage;
  neap_tensor *tensor = neap_alias(node->context, &array);
  // An output is saved without its edge, which would be a cycle; without it, higher derivatives would be cut.
  int output = slot_index - node->argument_count;
  if (tensor && neap_is_differentiable(slot->dtype))
    neap_set_edge(tensor, output < 0 ? slot->edge : (neap_edge){node, output});
  return neap_tensor_value(tensor);
}
