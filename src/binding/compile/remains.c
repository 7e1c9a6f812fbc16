#include "binding/compile/remains.h"

#include <stdlib.h>

#include "autograd/callbacks.h"
#include "graph/history.h"

enum { MAX_REMNANTS = 1000 };

typedef struct mark {
  bool is_result, is_needed;
  bool is_passable; // a gradient can go from it to a result or a leaf
  int32_t remnant;
  uint32_t seen_from; // 1 more than the last node whose search came by
} mark;

// While it lasts, a node's `visits` is its place in the list plus one.
typedef struct survey {
  neap_drafter *drafter;
  neap_node_list list; // oldest first
  mark *marks;
  uint32_t *stack;
  neap_remnant_input *found; // by the running search
  size_t found_count, found_capacity;
} survey;

static int oldest_first(const void *a, const void *b) {
  return (*(neap_node *const *)a)->sequence > (*(neap_node *const *)b)->sequence ? 1 : -1;
}

// The script's leaf that receives this node's gradient, or -1.
static int32_t place_of(const survey *self, const neap_node *node) {
  const neap_call_guard *guard = &self->drafter->replay->guard;
  for (size_t i = 0; node && neap_is_leaf_node(node) && i < guard->place_count; i++)
    if (neap_place_tensor(guard, i)->edge.node == node) return (int32_t)i;
  return -1;
}

static mark *mark_of(const survey *self, const neap_node *node) {
  return node && node->visits && !neap_is_leaf_node(node) ? &self->marks[node->visits - 1] : NULL;
}

static void choose_nodes(const survey *self) {
  for (size_t i = 0; i < self->list.count; i++) {
    const neap_node *node = self->list.nodes[i];
    for (int k = 0; k < node->argument_count && !node->is_released; k++) {
      const mark *input = mark_of(self, node->slots[k].edge.node);
      self->marks[i].is_passable |=
          input ? input->is_result || input->is_passable : place_of(self, node->slots[k].edge.node) >= 0;
    }
  }
  for (size_t i = self->list.count; i-- > 0;) {
    mark *own = &self->marks[i];
    own->is_needed |= own->is_result;
    for (int k = 0; own->is_needed && own->is_passable && k < self->list.nodes[i]->argument_count; k++) {
      mark *input = mark_of(self, self->list.nodes[i]->slots[k].edge.node);
      if (input) input->is_needed = true;
    }
  }
}

static neap_remnant_input input_for(const survey *self, neap_edge edge) {
  const mark *input = mark_of(self, edge.node);
  return (neap_remnant_input){input ? input->remnant : -1, place_of(self, edge.node), edge.output};
}

static bool add_found(survey *self, neap_remnant_input input) {
  if (!neap_reserve(&self->drafter->state->context, &self->found, self->found_count, &self->found_capacity,
                    sizeof input))
    return false;
  self->found[self->found_count++] = input;
  return true;
}

static bool has_found(const survey *self, neap_remnant_input input) {
  for (size_t i = 0; i < self->found_count; i++)
    if (self->found[i].remnant == input.remnant && self->found[i].place == input.place) return true;
  return false;
}

// Finds the results and leaves that a node leads to.
static bool find_ends(survey *self, uint32_t start, neap_site *released_at) {
  size_t height = 0;
  for (self->stack[height++] = start; height > 0;) {
    const neap_node *node = self->list.nodes[self->stack[--height]];
    if (node->is_released) *released_at = node->released_at;
    for (int k = 0; k < node->argument_count; k++) {
      neap_edge edge = node->slots[k].edge;
      mark *inner = mark_of(self, edge.node);
      if (inner && !inner->is_result) {
        if (inner->seen_from != start + 1) self->stack[height++] = (uint32_t)edge.node->visits - 1;
        inner->seen_from = start + 1;
        continue;
      }
      neap_remnant_input end = input_for(self, edge);
      if ((end.remnant >= 0 || end.place >= 0) && !has_found(self, end) && !add_found(self, end))
        return false;
    }
  }
  return true;
}

static bool add_remnant(survey *self, uint32_t index) {
  neap_replay *replay = self->drafter->replay;
  const neap_node *node = self->list.nodes[index];
  bool is_passable = self->marks[index].is_passable;
  neap_site released_at = node->site;
  if (is_passable && node->attachments)
    self->drafter->refusal = "returns a tensor with a hook or a custom function just behind it; detach it";
  if (replay->remnants_count == MAX_REMNANTS)
    self->drafter->refusal = "returns tensors with a large graph among them; detach them";
  for (int k = 0; is_passable && k < node->argument_count; k++)
    if (!add_found(self, input_for(self, node->slots[k].edge))) return false;
  if ((!is_passable && !find_ends(self, index, &released_at)) ||
      !neap_reserve(node->context, &replay->remnants, replay->remnants_count, &replay->remnants_capacity,
                    sizeof *replay->remnants))
    return false;
  neap_node *model = neap_model_of(node, is_passable ? -1 : (int)self->found_count);
  if (!model) return false;
  model->is_released = !is_passable, model->released_at = released_at;
  self->marks[index].remnant = (int32_t)replay->remnants_count;
  replay->remnants[replay->remnants_count++] = (neap_remnant){model, self->found, NULL};
  replay->bytes += model->bytes + self->found_capacity * sizeof *self->found;
  self->found = NULL, self->found_count = self->found_capacity = 0;
  return true;
}

static bool describe(survey *self) {
  neap_replay *replay = self->drafter->replay;
  neap_made_tensor *first = replay->made, *end = first + replay->made_count;
  for (const neap_made_tensor *made = first; made < end; made++)
    if (made->tensor) mark_of(self, made->tensor->edge.node)->is_result = true;
  choose_nodes(self);
  for (uint32_t i = 0; i < self->list.count && !self->drafter->refusal; i++)
    if (self->marks[i].is_needed && !add_remnant(self, i)) return false;
  for (neap_made_tensor *made = first; made < end; made++)
    if (made->tensor) made->history = input_for(self, made->tensor->edge);
  return true;
}

void neap_describe_remains(neap_drafter *self) {
  neap_context *context = &self->state->context;
  const neap_replay *replay = self->replay;
  survey all = {.drafter = self};
  neap_tensor **results = neap_draft_zeros(self, replay->made_count, sizeof(neap_tensor *));
  for (size_t i = 0; i < replay->made_count; i++) results[i] = replay->made[i].tensor;
  bool ok = neap_list_nodes(context, results, (int)replay->made_count, self->draft->nodes_made, &all.list);
  size_t count = ok ? all.list.count : 0;
  if (count > 0) {
    all.marks = calloc(count, sizeof *all.marks), all.stack = calloc(count, sizeof *all.stack);
    qsort(all.list.nodes, count, sizeof(neap_node *), oldest_first);
    for (size_t i = 0; i < count; i++) all.list.nodes[i]->visits = i + 1;
    ok = all.marks && all.stack && describe(&all);
    for (size_t i = 0; i < count; i++) all.list.nodes[i]->visits = 0;
  }
  void *lists[] = {results, all.list.nodes, all.marks, all.stack, all.found};
  for (size_t i = 0; i < sizeof lists / sizeof *lists; i++) free(lists[i]);
  neap_need_memory(self, ok);
}
