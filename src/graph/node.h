// Graph nodes. A node owns its input nodes and the storage that it saved, never a tensor. Its edges are fixed
// when it is made and point to older nodes, so the graph has no cycles and counting frees all of it.
#pragma once

#include "graph/closure.h"
#include "graph/value.h"

// To the graph a record is a label. These two are for the nodes that it makes itself.
typedef struct neap_op neap_op;
extern const neap_op neap_op_leaf, neap_op_strided_view;

// Masks of a call's arguments and results.
enum { NEAP_MAX_ARGUMENTS = 16 };
#define NEAP_INPUT(argument) (1U << (argument))
#define NEAP_OUTPUT(output) (1U << (NEAP_MAX_ARGUMENTS + (output)))

// What a node remembers of one argument or output.
typedef struct neap_slot {
  neap_value value;      // a plain argument; for a tensor, just the kind
  neap_edge edge;        // an argument's history
  neap_tensor *sink;     // weak: the leaf or retain_grad tensor that receives an output's gradient
  neap_storage *storage; // only while saved
  uint32_t version;
  bool is_recomputed; // saved, but a checkpoint keeps the storage only around the time of its use
  neap_dtype dtype;
  neap_device *device;
  int64_t offset;
  int ndim;
  int level_count;   // of an output: how many levels of vmap it has, whose ids lie just before `geometry`
  int64_t *geometry; // the shape, then the strides
} neap_slot;

struct neap_node {
  size_t count, bytes;
  neap_context *context;
  const neap_op *op;
  uint64_t sequence;
  neap_site site;
  neap_site released_at;
  neap_origin origin;
  neap_attachment *attachments;
  uint32_t number;  // 0, or what autograd/follower.h knows it by
  bool is_released; // a backward pass has freed what it saved
  bool was_frozen;  // for a leaf that has let go of this node: it did not require grad then
  union {
    size_t visits;        // scratch for walks over the graph; 0 between them
    neap_node *next_dead; // while being freed
  };
  int argument_count, output_count;
  neap_slot slots[]; // the arguments, then the outputs
};

static inline neap_slot *neap_output_slot(neap_edge edge) {
  return &edge.node->slots[edge.node->argument_count + edge.output];
}

static inline bool neap_is_leaf_node(const neap_node *node) { return node->op == &neap_op_leaf; }

// A node with one count, for the caller. It takes its arguments' current edges and saves the inputs among
// `saves`.
neap_node *neap_node_new(neap_context *context, const neap_op *op, const neap_value *arguments, int count,
                         neap_tensor *const *outputs, int output_count, unsigned saves);
// A model is plain memory that describes a node with no values, edges or attachments. Free it with free. With
// a `blank_count` that is not negative, that many blank arguments replace the node's own.
neap_node *neap_model_of(const neap_node *node, int blank_count);
// A node with one count, for the caller to give edges to older nodes.
neap_node *neap_node_from_model(const neap_node *model);
// Saves a tensor's storage, at its current version, in the slot that describes it.
void neap_slot_save(neap_slot *slot, const neap_tensor *tensor);
void neap_slot_describe(neap_slot *slot, const neap_array *array);
static inline bool neap_slot_has_level(const neap_slot *slot, uint64_t level) {
  for (int i = 1; i <= slot->level_count; i++)
    if ((uint64_t)slot->geometry[-i] == level) return true;
  return false;
}
// The slot's device, dtype and geometry, with no storage.
neap_array neap_slot_layout(const neap_slot *slot);
void neap_node_release_saved(neap_node *node);
// Releases only what a checkpoint can compute again.
void neap_node_forget_recomputed(neap_node *node);
// Records the error for a second pass through it, and returns false.
bool neap_fail_released(const neap_node *node);
// Fails if a saved storage has been written since.
bool neap_check_unmodified(neap_context *context, const neap_slot *slot);

static inline neap_node *neap_node_retain(neap_node *node) {
  if (node) node->count++;
  return node;
}
void neap_node_release(neap_node *node);

// Replaces a tensor's edge, retaining the new node. If the tensor received the old edge's gradient, it
// receives the new one's.
void neap_set_edge(neap_tensor *tensor, neap_edge edge);

// For gradient rules: a slot as the value that it was. A tensor must have been saved; it is checked against
// later writes, and has its history back.
neap_value neap_recall(neap_node *node, int slot);
