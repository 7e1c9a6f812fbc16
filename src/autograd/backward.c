#include "autograd/backward.h"

#include <inttypes.h>
#include <stdlib.h>

#include "autograd/batching.h"
#include "autograd/callbacks.h"
#include "autograd/follower.h"
#include "autograd/postponed.h"
#include "core/complex.h"
#include "core/profile.h"
#include "gate/anomaly.h"

typedef struct pass {
  neap_context *context;
  const neap_backward_request *request;
  neap_backward_plan plan;
  neap_value *roots; // the outputs as they were when the pass began
  bool is_followed;
} pass;

static bool is_tensor(const neap_tensor *grad) { return grad && grad != NEAP_ZERO; }

static void replace(neap_tensor **buffer, neap_tensor *grad) {
  neap_tensor *old = *buffer;
  *buffer = is_tensor(grad) ? neap_retain(grad) : grad;
  if (is_tensor(old)) neap_release(old);
}

NEAP_GRADIENT(always_zero) { return NEAP_ZERO; }

NEAP_OP(zero_gradient, .kind = NEAP_PRIMITIVE, .gradient = always_zero);

// Under create_graph the zeros depend on the outputs, so that the next derivative is zero and not an error.
static bool materialize(const pass *self, neap_tensor **buffer, const neap_slot *slot) {
  if (*buffer != NEAP_ZERO) return true;
  neap_array layout = neap_slot_layout(slot);
  neap_tensor *zeros = neap_filled(neap_empty_like(&layout, layout.device, layout.dtype), 0);
  if (zeros && self->request->create_graph) {
    neap_node *node = neap_node_new(self->context, &neap_op_zero_gradient, self->roots,
                                    self->request->output_count, &zeros, 1, 0);
    if (!node) return false;
    neap_set_edge(zeros, (neap_edge){node, 0});
    neap_node_release(node);
  }
  if (zeros) replace(buffer, zeros);
  return zeros != NULL;
}

neap_tensor *neap_fit_gradient(neap_context *context, neap_tensor *grad, const neap_slot *slot) {
  if (is_tensor(grad) && !neap_has_shape(&grad->array, slot->ndim, slot->geometry))
    grad = OP(sum_to, grad, neap_integers(slot->ndim, slot->geometry));
  if (is_tensor(grad) && neap_is_complex(grad->array.dtype) && !neap_is_complex(slot->dtype))
    grad = OP(complex_part, grad, NEAP_REAL_PART);
  if (is_tensor(grad) && (grad->array.dtype != slot->dtype || grad->array.device != slot->device))
    grad = OP(cast, grad, neap_dtype_value(slot->dtype), slot->device);
  return grad;
}

// Up to this many 16-bit gradients are added as they are, which is the usual case and saves two conversions.
enum { NARROW_SUM_TERMS = 3 };

static bool deliver(pass *self, size_t task_index, int output, neap_tensor *grad) {
  neap_context *context = self->context;
  neap_task *task = &self->plan.tasks[task_index];
  const neap_slot *slot = neap_output_slot((neap_edge){task->node, output});
  if (is_tensor(grad) && !neap_has_shape(&grad->array, slot->ndim, slot->geometry))
    return neap_fail(context, "a leaf changed its shape from %s to %s after it was used",
                     neap_format_shape(&grad->array).text,
                     neap_format_sizes(slot->ndim, slot->geometry).text);
  if (context->has_batched && !self->request->keeps_examples && neap_has_examples_to_sum(grad, slot))
    grad = neap_sum_examples(grad, slot);
  grad = neap_fit_gradient(context, grad, slot);
  neap_tensor **buffer = &self->plan.buffers[task->first_buffer + (size_t)output];
  neap_dtype wide = neap_compute_dtype(slot->dtype);
  if (is_tensor(grad) && !is_tensor(*buffer) && wide != slot->dtype && task->waiting > NARROW_SUM_TERMS)
    grad = OP(cast, grad, neap_dtype_value(wide));
  if (is_tensor(*buffer) && is_tensor(grad)) {
    bool reuses =
        !context->modes.grad && neap_is_exclusive(*buffer) && !neap_overlaps_itself(&(*buffer)->array);
    if (reuses) neap_forget_base(*buffer);
    grad = reuses ? OP_IN_PLACE(add, *buffer, grad) : OP(add, *buffer, grad);
    if (context->modes.anomaly && neap_has_nan(grad))
      return neap_fail(context, "anomaly: adding it to the other gradients of that tensor gives NaN");
  }
  if (is_tensor(grad) || (grad && !*buffer)) replace(buffer, grad);
  return !context->failed;
}

static bool round_sums(pass *self, const neap_task *task) {
  size_t scope = neap_scope_open(self->context);
  for (int output = 0; output < task->node->output_count; output++) {
    neap_tensor **buffer = &self->plan.buffers[task->first_buffer + (size_t)output];
    const neap_slot *slot = neap_output_slot((neap_edge){task->node, output});
    if (is_tensor(*buffer) && (*buffer)->array.dtype != slot->dtype)
      replace(buffer, neap_fit_gradient(self->context, *buffer, slot));
  }
  neap_scope_release(self->context, scope);
  return !self->context->failed;
}

// A 16-bit .grad keeps its float32 sum until anything else writes it, so that many passes add up.
static bool add_in_place(neap_tensor *total, neap_tensor *grad) {
  neap_context *context = total->context;
  neap_array wide = total->array;
  neap_storage *storage = wide.storage;
  neap_dtype narrow = wide.dtype;
  wide.dtype = neap_compute_dtype(narrow);
  if (wide.dtype == narrow || storage->loan || storage->lender || storage->is_exposed ||
      !neap_is_dense(&wide) || storage->bytes != (size_t)neap_numel(&wide) * neap_dtype_size(narrow))
    return OP_IN_PLACE(add, total, grad) != NULL;
  wide.storage = storage->converted_to == wide.dtype ? storage->converted : NULL;
  neap_tensor *sum = wide.storage ? neap_alias(context, &wide)
                                  : OP(cast, total, neap_dtype_value(wide.dtype), NEAP_NONE,
                                       neap_integers(wide.ndim, wide.strides));
  if (!OP_IN_PLACE(copy, total, OP_IN_PLACE(add, sum, grad))) return false;
  neap_storage_set_converted(storage, neap_storage_retain(sum->array.storage));
  storage->converted_from = narrow, storage->converted_to = wide.dtype;
  return true;
}

// It takes over the storage of a gradient that nothing else uses.
static bool accumulate_grad(neap_tensor *tensor, neap_tensor *grad) {
  neap_context *context = tensor->context;
  neap_tensor *old = tensor->grad;
  bool is_unshared = neap_is_exclusive(grad);
  if (!neap_hold(context, tensor) || !neap_hold(context, old)) return false;
  if (!neap_same_shape(&tensor->array, &grad->array))
    return neap_fail(context, "a hook changed the shape of the tensor that its gradient is for");
  if (old && (!neap_same_shape(&old->array, &grad->array) || old->array.dtype != grad->array.dtype ||
              old->array.device != grad->array.device))
    return neap_fail(
        context, "a tensor's .grad (%s %s on %s) no longer matches it (%s %s on %s); set it to nil",
        neap_format_shape(&old->array).text, neap_dtype_name(old->array.dtype), old->array.device->name,
        neap_format_shape(&grad->array).text, neap_dtype_name(grad->array.dtype), grad->array.device->name);
  if (old && !context->modes.grad && !old->requires_grad && !neap_overlaps_itself(&old->array) &&
      !neap_storage_is_read_only(old->array.storage))
    return add_in_place(old, grad);
  neap_array layout = tensor->array;
  if (!neap_is_dense(&layout)) neap_set_contiguous(&layout);
  size_t bytes = (size_t)neap_numel(&layout) * neap_dtype_size(layout.dtype);
  if (old)
    grad = OP(add, old, grad);
  else if (!is_unshared || !neap_same_layout(&grad->array, &layout) || grad->array.storage->bytes != bytes)
    grad = OP(cast, grad, NEAP_NONE, NEAP_NONE, neap_integers(layout.ndim, layout.strides));
  return grad && neap_set_grad(tensor, grad);
}

static bool feed_sink(const pass *self, neap_tensor *sink, neap_tensor **buffer, const neap_slot *slot) {
  if (!sink || !*buffer || (*buffer == NEAP_ZERO && sink->grad)) return true;
  size_t scope = neap_scope_open(self->context);
  if (!neap_check_may_accumulate(sink) || !neap_hold(self->context, sink)) return false;
  size_t inner_scope = neap_scope_open(self->context);
  bool ok = materialize(self, buffer, slot);
  neap_scope_release(self->context, inner_scope);
  bool adds = sink->grad != NULL;
  ok = ok && accumulate_grad(sink, *buffer);
  if (ok && adds && self->context->modes.anomaly && neap_has_nan(sink->grad))
    ok = neap_fail(self->context, "anomaly: adding to the .grad of a %s tensor leaves NaN there",
                   neap_format_shape(&sink->array).text);
  neap_scope_release(self->context, scope);
  return ok;
}

static bool is_repeated_input(const pass *self, size_t input) {
  for (size_t other = self->plan.next_input[input]; other != NEAP_NO_TASK;
       other = self->plan.next_input[other])
    if (self->request->inputs[other] == self->request->inputs[input]) return true;
  return false;
}

// Hands a node's finished gradients to whoever asked for them.
static bool publish(pass *self, const neap_task *task) {
  const neap_backward_request *request = self->request;
  neap_tensor **buffers = &self->plan.buffers[task->first_buffer];
  neap_slot *slots = neap_output_slot((neap_edge){task->node, 0});
  // A tensor that retains its gradient gets it from any pass that computes it.
  bool feeds_sinks = request->input_count == 0 || !neap_is_leaf_node(task->node);
  for (int output = 0; feeds_sinks && output < task->node->output_count; output++)
    if (!feed_sink(self, slots[output].sink, &buffers[output], &slots[output])) return false;
  for (size_t input = task->first_input; input != NEAP_NO_TASK; input = self->plan.next_input[input]) {
    int output = self->plan.input_outputs[input];
    if (request->gradients) {
      if (!materialize(self, &buffers[output], &slots[output])) return false;
      request->gradients[input] = neap_retain(buffers[output]);
    } else if (!is_repeated_input(self, input) &&
               !(feeds_sinks && slots[output].sink == request->inputs[input]) &&
               !feed_sink(self, request->inputs[input], &buffers[output], &slots[output])) {
      return false;
    }
  }
  return true;
}

// `checked` is a storage in which anomaly mode has already looked for NaN, or NULL.
static bool pass_on(pass *self, const neap_task *task, int argument, neap_tensor *grad,
                    const neap_storage *checked) {
  neap_context *context = self->context;
  const neap_slot *slot = &task->node->slots[argument];
  grad = neap_fit_gradient(context, grad, slot);
  bool is_custom = task->node->op == &neap_op_custom_function;
  bool is_checked = is_tensor(grad) && grad->array.storage == checked;
  if (context->modes.anomaly && !context->failed && !is_checked && neap_has_nan(grad))
    neap_fail(context, "anomaly: the gradient for argument %d holds NaN", argument + !is_custom);
  return !context->failed &&
         deliver(self, self->plan.edges[task->first_edge + (size_t)argument], slot->edge.output, grad);
}

static bool is_wanted(const pass *self, const neap_task *task, int argument) {
  return self->plan.edges[task->first_edge + (size_t)argument] != NEAP_NO_TASK;
}

// A script's function gets real zeros, and answers for all of its inputs at once.
static bool propagate_custom(pass *self, const neap_task *task) {
  neap_context *context = self->context;
  neap_node *node = task->node;
  neap_tensor **buffers = &self->plan.buffers[task->first_buffer];
  bool fills_gaps = neap_attached(node, NEAP_CUSTOM_GRADIENT)->fills_gaps;
  size_t scope = neap_scope_open(context);
  for (int output = 0; output < node->output_count; output++) {
    const neap_slot *slot = neap_output_slot((neap_edge){node, output});
    if (!buffers[output] && fills_gaps && neap_is_differentiable(slot->dtype)) buffers[output] = NEAP_ZERO;
    if (!materialize(self, &buffers[output], slot)) return false;
  }
  neap_scope_release(context, scope);
  bool *wanted = neap_allocate(context, (size_t)node->argument_count * sizeof *wanted);
  for (int i = 0; wanted && i < node->argument_count; i++) wanted[i] = is_wanted(self, task, i);
  int count = wanted ? neap_run_custom(node, buffers, wanted) : -1;
  size_t end = context->temporary_count;
  for (int i = 0; i < count && i < node->slots[0].value.integer; i++) {
    neap_tensor *grad = context->temporaries[end - (size_t)(count - i)];
    for (int output = 0; grad && wanted[1 + i] && output < node->output_count; output++)
      if (output == i || !neap_attached(node, NEAP_CUSTOM_GRADIENT)->only_intercepts)
        grad = neap_for_each_example(grad, buffers[output]);
    if (grad && wanted[1 + i])
      pass_on(self, task, 1 + i,
              context->modes.grad ? neap_alias_with_history(grad) : neap_alias(context, &grad->array), NULL);
  }
  free(wanted);
  return !context->failed;
}

static bool may_overwrite(const neap_context *context, const neap_tensor *grad) {
  return is_tensor(grad) && !context->modes.grad && !context->tracer && neap_is_exclusive(grad) &&
         neap_is_dense(&grad->array);
}

// Anomaly mode gets none, since it checks each gradient before adding it.
static neap_tensor *total_so_far(const pass *self, const neap_task *task, int argument) {
  const neap_slot *slot = &task->node->slots[argument];
  const neap_task *next = &self->plan.tasks[self->plan.edges[task->first_edge + (size_t)argument]];
  neap_tensor *total = self->plan.buffers[next->first_buffer + (size_t)slot->edge.output];
  bool fits = may_overwrite(self->context, total) && !self->context->modes.anomaly &&
              neap_has_shape(&total->array, slot->ndim, slot->geometry) &&
              total->array.dtype == slot->dtype && total->array.device == slot->device;
  return fits ? total : NULL;
}

static bool postpone(const neap_backward *backward, const neap_array *left, const neap_array *right) {
  neap_task *next = backward->receiver;
  return neap_is_worth_postponing(next->postponed, left, right,
                                  next->node->output_count == 1 ? next->waiting : 0) &&
         neap_postpone_product(&next->postponed, &backward->total->array, left, right);
}

static neap_tensor *join_examples(const neap_backward *backward, neap_tensor *x, int axis) {
  return neap_join_examples(x, axis, backward->grads[0], backward->receiving_slot);
}

static bool apply_rule(pass *self, const neap_task *task, int argument, bool is_last) {
  neap_context *context = self->context;
  neap_tensor **grads = &self->plan.buffers[task->first_buffer];
  neap_task *next = &self->plan.tasks[self->plan.edges[task->first_edge + (size_t)argument]];
  neap_backward backward = {.node = task->node,
                            .grads = grads,
                            .may_spend = is_last && may_overwrite(context, grads[0]),
                            .total = total_so_far(self, task, argument),
                            .postpone = postpone,
                            .receiver = next};
  backward.receiving_slot = neap_output_slot(task->node->slots[argument].edge);
  for (int i = 0; context->has_batched && !self->request->keeps_examples && i < task->node->output_count; i++)
    if (neap_has_examples_to_sum(grads[i], backward.receiving_slot))
      backward.total = NULL, backward.join_examples = join_examples;
  const neap_storage *incoming = is_tensor(grads[0]) ? grads[0]->array.storage : NULL;
  uint32_t version = incoming ? neap_storage_version(incoming) : 0;
  const char *outer = neap_watch_launches(context);
  neap_tensor *grad = task->node->op->gradient(context, &backward, grads[0], argument);
  neap_check_unlaunched(context, task->node->op, context->modes.grad, outer);
  bool is_unchanged = incoming && neap_storage_version(incoming) == version;
  return pass_on(self, task, argument, grad, is_unchanged ? incoming : NULL);
}

static void apply_joint_rule(const pass *self, const neap_task *task, neap_tensor **results) {
  unsigned wanted = 0;
  for (int i = 0; i < task->node->argument_count; i++)
    if (is_wanted(self, task, i)) wanted |= NEAP_INPUT(i);
  neap_tensor **grads = &self->plan.buffers[task->first_buffer];
  neap_backward backward = {
      .node = task->node, .grads = grads, .may_spend = may_overwrite(self->context, grads[0])};
  const char *outer = neap_watch_launches(self->context);
  task->node->op->gradients(self->context, &backward, wanted, results);
  neap_check_unlaunched(self->context, task->node->op, self->context->modes.grad, outer);
}

static bool propagate(pass *self, const neap_task *task) {
  neap_context *context = self->context;
  const neap_node *node = task->node;
  neap_tensor *strongest = NULL, **grads = &self->plan.buffers[task->first_buffer];
  for (int output = 0; output < node->output_count; output++)
    if (grads[output] && !is_tensor(strongest)) strongest = grads[output];
  if (!strongest) return true;
  if (node->is_released) return neap_fail_released(node);
  if (node->op == &neap_op_custom_function) return propagate_custom(self, task);
  if (is_tensor(strongest) && !node->op->gradient && !node->op->gradients)
    return neap_fail(context, "it has no derivative");
  neap_tensor *joint[NEAP_MAX_SAVING_ARGUMENTS] = {0};
  if (is_tensor(strongest) && node->op->gradients) apply_joint_rule(self, task, joint);
  int last = node->argument_count - 1;
  while (last > 0 && !is_wanted(self, task, last)) last--;
  for (int i = 0; i <= last && !context->failed; i++) {
    if (!is_wanted(self, task, i)) continue;
    size_t scope = neap_scope_open(context);
    neap_tensor *known = strongest == NEAP_ZERO ? NEAP_ZERO : i < NEAP_MAX_SAVING_ARGUMENTS ? joint[i] : NULL;
    if (known)
      pass_on(self, task, i, known, NULL);
    else
      apply_rule(self, task, i, i == last);
    neap_scope_release(context, scope);
  }
  return !context->failed;
}

static bool run_hooks(pass *self, const neap_task *task) {
  neap_context *context = self->context;
  for (int output = 0; output < task->node->output_count && !context->failed; output++) {
    neap_edge edge = {task->node, output};
    neap_tensor **buffer = &self->plan.buffers[task->first_buffer + (size_t)output];
    if (!*buffer || !neap_has_hooks(edge)) continue;
    size_t scope = neap_scope_open(context);
    bool ok = materialize(self, buffer, neap_output_slot(edge));
    neap_scope_release(context, scope);
    neap_tensor *hooked = ok ? neap_run_hooks(edge, *buffer) : NULL;
    hooked = neap_for_each_example(hooked, *buffer);
    if (hooked) replace(buffer, hooked);
    neap_scope_release(context, scope);
  }
  return !context->failed;
}

static void retire(pass *self, neap_task *task) {
  for (int output = 0; output < task->node->output_count; output++)
    replace(&self->plan.buffers[task->first_buffer + (size_t)output], NULL);
  neap_node_release(task->node);
  task->node = NULL;
}

static bool propagate_timed(pass *self, const neap_task *task) {
  const neap_origin *origin = &self->context->origin;
  neap_span span = {.name = task->node->op == &neap_op_custom_function ? neap_node_name(task->node)
                                                                       : origin->op_name,
                    .is_in_place = origin->is_in_place,
                    .site = origin->site,
                    .order = origin->order};
  neap_span_open(self->context, &span);
  bool ok = propagate(self, task);
  neap_span_close(self->context, &span);
  return ok && !self->context->failed;
}

static bool differentiate(pass *self, const neap_task *task) {
  neap_context *context = self->context;
  neap_node *node = task->node;
  neap_origin outer = context->origin;
  context->origin = node->origin;
  if (!node->origin.op_name) {
    context->origin.op_name = node->origin.called ? node->origin.called : neap_op_name(node->op);
    context->origin.site = node->site;
  }
  context->origin.called = NULL;
  context->origin.order++;
  bool ok = context->profiles ? propagate_timed(self, task) : propagate(self, task);
  context->origin = outer;
  if (!ok)
    neap_fail_within(context, "in the gradient of %s (%s): ", neap_node_name(node),
                     neap_site_format(&context->sites, node->site).text);
  if (!ok) neap_explain_origin(node);
  if (ok) (self->request->retain_graph ? neap_node_forget_recomputed : neap_node_release_saved)(node);
  return ok;
}

static bool settle(pass *self, neap_task *task) {
  size_t scope = neap_scope_open(self->context);
  const neap_array *left = &task->postponed->left;
  neap_tensor *rest =
      neap_empty(left->device, left->dtype, 2, (int64_t[]){left->shape[1], task->postponed->right.shape[1]});
  bool ok = rest && neap_settle_products(task->postponed, &rest->array, false) &&
            deliver(self, (size_t)(task - self->plan.tasks), 0, rest);
  neap_postponed_free(task->postponed);
  task->postponed = NULL;
  neap_scope_release(self->context, scope);
  return ok;
}

static bool run_task(pass *self, neap_task *task) {
  if ((task->postponed && !settle(self, task)) || !round_sums(self, task)) return false;
  size_t scope = neap_scope_open(self->context);
  bool ok = !task->is_wanted || ((!task->node->attachments || run_hooks(self, task)) && publish(self, task));
  if (ok && self->is_followed && task->is_wanted && task->node->number)
    ok = self->context->follower->reach(self->context, task->node->number);
  ok = ok && (!task->has_wanted_arguments || differentiate(self, task));
  neap_scope_release(self->context, scope);
  retire(self, task);
  return ok;
}

// A leaf runs as soon as its last gradient has come, which frees that gradient early.
static bool run_task_and_leaves(pass *self, neap_task *task) {
  int argument_count = task->node->argument_count;
  if (!run_task(self, task)) return false;
  for (int i = 0; i < argument_count; i++) {
    size_t next = self->plan.edges[task->first_edge + (size_t)i];
    neap_task *input = next == NEAP_NO_TASK ? NULL : &self->plan.tasks[next];
    if (input && --input->waiting == 0 && neap_is_leaf_node(input->node) && !run_task(self, input))
      return false;
  }
  return true;
}

static bool check_request(neap_context *context, const neap_backward_request *request) {
  for (int i = 0; i < request->output_count; i++) {
    const neap_array *output = &request->outputs[i]->array;
    const neap_tensor *grad = request->grad_outputs ? request->grad_outputs[i] : NULL;
    if (!neap_requires_grad(request->outputs[i]) && neap_has_tangent(request->outputs[i]))
      return neap_fail(context, "the tensor does not require grad; inside jvp, first call :requires_grad_() "
                                "on the argument, or use neap.func.grad");
    if (!neap_requires_grad(request->outputs[i]))
      return neap_fail(context, "the tensor does not require grad: nothing that it came from does, or it was "
                                "computed under no_grad");
    if (!grad && neap_numel(output) != 1)
      return neap_fail(context, "a %s output needs an explicit gradient; only a scalar has an implicit one",
                       neap_format_shape(output).text);
    if (!grad && neap_is_complex(output->dtype))
      return neap_fail(context, "a complex output needs an explicit gradient; a loss must be real");
    if (grad && (!neap_same_shape(&grad->array, output) || !neap_is_differentiable(grad->array.dtype) ||
                 neap_is_complex(grad->array.dtype) > neap_is_complex(output->dtype)))
      return neap_fail(context, "the gradient for a %s %s output cannot be %s %s",
                       neap_format_shape(output).text, neap_dtype_name(output->dtype),
                       neap_format_shape(&grad->array).text, neap_dtype_name(grad->array.dtype));
    if (grad && grad->array.ndim > 0 && grad->array.device != output->device)
      return neap_fail(context, "the gradient is on %s and its output on %s", grad->array.device->name,
                       output->device->name);
  }
  for (int i = 0; i < request->input_count; i++)
    if (!neap_requires_grad(request->inputs[i]))
      return neap_fail(context, "input %d does not require grad", i + 1);
  return true;
}

static bool seed(pass *self) {
  neap_context *context = self->context;
  const neap_backward_request *request = self->request;
  self->roots = neap_allocate(context, (size_t)request->output_count * sizeof *self->roots);
  if (!self->roots) return false;
  for (int i = 0; i < request->output_count; i++)
    self->roots[i] = neap_tensor_value(neap_alias_with_history(request->outputs[i]));
  size_t scope = neap_scope_open(context);
  for (int i = 0; i < request->output_count && !context->failed; i++) {
    const neap_tensor *root = self->roots[i].tensor;
    neap_tensor *grad = request->grad_outputs ? request->grad_outputs[i] : NULL;
    if (context->modes.anomaly && neap_has_nan(grad))
      neap_fail(context, "anomaly: the given gradient holds NaN");
    if (!grad) grad = neap_filled(neap_empty_like(&root->array, root->array.device, root->array.dtype), 1);
    deliver(self, self->plan.root_tasks[i], root->edge.output, grad);
  }
  neap_scope_release(context, scope);
  return !context->failed;
}

bool neap_run_backward(neap_context *context, const neap_backward_request *request) {
  if (!check_request(context, request)) return false;
  // Tangents flow only through gradients that can be differentiated.
  neap_backward_request differentiable = *request;
  differentiable.create_graph = differentiable.retain_graph = true;
  if (context->modes.tangents) request = &differentiable;
  uint64_t pass_start = context->pass_start;
  if (!pass_start) context->pass_start = context->storages_made + 1;
  pass self = {.context = context, .request = request};
  size_t scope = neap_scope_open(context);
  neap_modes modes = context->modes;
  neap_origin origin = context->origin;
  context->modes.grad = request->create_graph;
  context->origin.called = NULL;
  bool ok = neap_plan_backward(context, request, &self.plan) &&
            neap_offer_pass(context, request, &self.plan, &self.is_followed) && seed(&self);
  for (size_t position = 0; ok && position < self.plan.task_count; position++) {
    neap_task *task = &self.plan.tasks[self.plan.order[position]];
    ok = !task->node || (neap_may_continue(context) && run_task_and_leaves(&self, task));
  }
  if (self.is_followed && !context->follower->end(context)) ok = false;
  context->modes = modes;
  context->origin = origin;
  context->pass_start = pass_start;
  context->backward_passes++;
  neap_free_backward_plan(&self.plan);
  free(self.roots);
  neap_scope_release(context, scope);
  return ok;
}
