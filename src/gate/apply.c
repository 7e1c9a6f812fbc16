// Running ops that return new tensors. in_place.c has the other half.
#include "core/batch.h"
#include "core/tracer.h"
#include "gate/complex.h"

const char neap_zero_gradient;

NEAP_OP(leaf, .kind = NEAP_PRIMITIVE);

unsigned neap_saves_for(const neap_op *op, const neap_value *arguments, int count) {
  unsigned saves = 0;
  for (int i = 0; i < count && i < NEAP_MAX_SAVING_ARGUMENTS; i++)
    if (op->saves[i] && neap_is_tensor(arguments[i]) && neap_requires_grad(arguments[i].tensor))
      saves |= op->saves[i];
  return saves;
}

const char *neap_node_name(const neap_node *node) {
  const neap_closure *custom = neap_attached(node, NEAP_CUSTOM_GRADIENT);
  return custom ? custom->name : node->origin.called ? node->origin.called : neap_op_name(node->op);
}

neap_admission neap_admit(neap_context *context, const neap_op *op, const neap_value *arguments, int count) {
  if (context->failed || !neap_may_continue(context)) return NEAP_REFUSED;
  bool has_complex = false;
  for (int i = 0; i < count; i++) {
    if (neap_is_tensor(arguments[i])) {
      if (!arguments[i].tensor || arguments[i].tensor == NEAP_ZERO)
        return neap_fail(context, "argument %d of %s is missing", i + 1, op->name), NEAP_REFUSED;
      if (!neap_check_not_revoked(context, arguments[i].tensor->array.storage)) return NEAP_REFUSED;
    }
    has_complex |= neap_holds_complex(&arguments[i]);
  }
  if (!neap_records_fit(context)) return NEAP_REFUSED;
  return has_complex ? neap_admit_complex(context, op) : NEAP_ADMITTED;
}

bool neap_wants_history(const neap_context *context, const neap_op *op, const neap_value *arguments,
                        int count) {
  if (!context->modes.grad || op->flags & NEAP_NO_HISTORY) return false;
  for (int i = 0; i < count; i++)
    if (neap_is_tensor(arguments[i]) && neap_requires_grad(arguments[i].tensor)) return true;
  return false;
}

bool neap_carries_tangents(const neap_call *call) {
  if (!call->context->modes.tangents || call->op->flags & NEAP_NO_HISTORY) return false;
  for (int i = 0; i < call->count; i++)
    if (neap_is_tensor(call->arguments[i]) && neap_has_tangent(call->arguments[i].tensor)) return true;
  return false;
}

// Results gather at the bottom of the call's scope, so that ending the call releases everything above them.
bool neap_emit(neap_call *call, neap_tensor *result) {
  neap_context *context = call->context;
  if (context->failed || !neap_hold(context, result)) return false;
  neap_tensor **place = &context->temporaries[call->scope + (size_t)call->emitted++];
  context->temporaries[context->temporary_count - 1] = *place;
  *place = result;
  return true;
}

neap_tensor *neap_emit_pair(neap_call *call, neap_tensor *first, neap_tensor *second) {
  neap_emit(call, first);
  neap_emit(call, second);
  return neap_emitted(call);
}

static neap_tensor **results_of(const neap_call *call) { return call->context->temporaries + call->scope; }

static void mark_view(neap_tensor *view, neap_tensor *source, bool is_tracked) {
  // Assigning to the base's .data leaves its old views on storage of their own.
  bool has_base = source->base && source->base->array.storage == source->array.storage;
  neap_tensor *base = has_base ? source->base : source;
  view->views_parameter =
      source->is_parameter || source->views_parameter || (source->requires_grad && neap_is_leaf(source));
  view->is_untracked_view = !is_tracked || source->is_untracked_view;
  view->hides_history = source->hides_history || (!is_tracked && neap_requires_grad(source));
  if (!is_tracked) return;
  view->base = neap_retain(base);
  view->generation = base->generation;
}

// A rule combines the gradients of all the results, so one must not arrive summed over the examples of a vmap
// while another has them apart.
static bool share_levels(const neap_call *call) {
  neap_batch levels;
  levels.count = 0;
  for (int i = 0; i < call->emitted; i++)
    if (!neap_add_levels_of(call->context, &levels, &results_of(call)[i]->array)) return false;
  for (int i = 0; i < call->emitted && levels.count > 0; i++)
    if (!neap_make_room(&results_of(call)[i]->array, &levels, false)) return false;
  return true;
}

static bool record(const neap_call *call) {
  if (call->emitted > 1 && call->context->has_batched && !share_levels(call)) return false;
  neap_tensor **results = results_of(call);
  bool is_differentiable = false;
  for (int i = 0; i < call->emitted; i++)
    is_differentiable |= neap_is_differentiable(results[i]->array.dtype);
  if (!is_differentiable) return true;
  unsigned saves = neap_saves_for(call->op, call->arguments, call->count);
  neap_node *node =
      neap_node_new(call->context, call->op, call->arguments, call->count, results, call->emitted, saves);
  if (!node) return false;
  for (int i = 0; i < call->emitted; i++) {
    neap_edge edge = {node, i};
    if (i < NEAP_MAX_ARGUMENTS && saves & NEAP_OUTPUT(i)) neap_slot_save(neap_output_slot(edge), results[i]);
    if (neap_is_differentiable(results[i]->array.dtype)) neap_set_edge(results[i], edge);
  }
  neap_node_release(node);
  return true;
}

static bool finish_primitive(const neap_call *call) {
  neap_context *context = call->context;
  for (int i = 0; i < call->emitted; i++) {
    neap_tensor *result = results_of(call)[i];
    if (result->count > 1)
      return neap_fail(context, "%s returned a tensor that it did not make", call->op->name);
    if (call->op->kind == NEAP_VIEW)
      mark_view(result, call->arguments[0].tensor, context->modes.grad);
    else
      neap_forget_base(result);
  }
  if (neap_wants_history(context, call->op, call->arguments, call->count) && !record(call)) return false;
  // A tangent belongs to a storage, so a view has one already.
  return call->op->kind == NEAP_VIEW || !neap_carries_tangents(call) ||
         context->forward_mode->after_call(call, results_of(call));
}

// A view of one of the op's own temporaries is no view to the caller, and writing to it should be cheap.
static void finish_composite(const neap_call *call) {
  for (int i = 0; i < call->emitted; i++) {
    neap_tensor *result = results_of(call)[i];
    if (!result || result->count > 1 || neap_is_stale_view(result)) continue;
    if (result->base ? result->base->count == 1 : result->array.storage->count == 1) neap_forget_base(result);
  }
}

neap_tensor *neap_run(neap_call *call) {
  neap_context *context = call->context;
  neap_modes modes = context->modes;
  if (neap_is_primitive(call->op)) context->modes.grad = false, context->modes.tangents = 0;
  const char *outer = neap_watch_launches(context);
  neap_tensor *result = context->tracer ? context->tracer->run(call) : call->op->run(context, call);
  neap_check_unlaunched(context, call->op, call->op->kind == NEAP_COMPOSITE, outer);
  context->modes = modes;
  return result;
}

int neap_apply_all(neap_context *context, const neap_op *op, const neap_value *arguments, int count) {
  neap_admission admission = neap_admit(context, op, arguments, count);
  if (admission == NEAP_REFUSED) return -1;
  neap_call call = {context, op, arguments, count, .scope = neap_scope_open(context)};
  bool is_primitive = neap_is_primitive(op) && admission == NEAP_ADMITTED;
  neap_tensor *result = admission == NEAP_ADMITTED ? neap_run(&call) : neap_run_complex_form(&call);
  if (!result) neap_fail(context, "%s failed without a message", op->name);
  if (result != (neap_tensor *)&call) neap_emit(&call, result);
  neap_scope_release(context, call.scope + (size_t)call.emitted);
  if (!context->failed && !is_primitive) finish_composite(&call);
  if (!context->failed && (!is_primitive || finish_primitive(&call))) return call.emitted;
  neap_scope_release(context, call.scope);
  return -1;
}

neap_tensor *neap_apply(neap_context *context, const neap_op *op, const neap_value *arguments, int count) {
  int results = neap_apply_all(context, op, arguments, count);
  return results > 0 ? context->temporaries[context->temporary_count - (size_t)results] : NULL;
}

bool neap_apply_into(neap_context *context, neap_tensor **results, int wanted, const neap_op *op,
                     const neap_value *arguments, int count) {
  int made = neap_apply_all(context, op, arguments, count);
  for (int i = 0; i < wanted; i++)
    results[i] = i < made ? context->temporaries[context->temporary_count - (size_t)(made - i)] : NULL;
  return made >= 0;
}
