#include "autograd/plan.h"

#include <stdlib.h>

#include "autograd/postponed.h"

// While planning, a node's `visits` is its task's index plus one.
static bool add_task(neap_context *context, neap_backward_plan *plan, neap_node *node) {
  if (!node || node->visits) return true;
  if (!neap_reserve(context, &plan->tasks, plan->task_count, &plan->task_capacity, sizeof *plan->tasks))
    return false;
  plan->tasks[plan->task_count++] = (neap_task){.node = neap_node_retain(node), .first_input = NEAP_NO_TASK};
  node->visits = plan->task_count;
  return true;
}

static bool find_tasks(neap_context *context, const neap_backward_request *request,
                       neap_backward_plan *plan) {
  // No node that is older than all the inputs leads to one.
  uint64_t oldest = request->input_count ? UINT64_MAX : 0;
  for (int i = 0; i < request->input_count; i++)
    if (request->inputs[i]->edge.node->sequence < oldest) oldest = request->inputs[i]->edge.node->sequence;
  for (int i = 0; i < request->output_count; i++)
    if (!add_task(context, plan, request->outputs[i]->edge.node)) return false;
  for (size_t next = 0; next < plan->task_count; next++) {
    neap_node *node = plan->tasks[next].node;
    // A replay's stand-in for a freed graph, which led only to leaves that have died.
    if (node->is_released && node->argument_count == 0 && request->input_count == 0)
      return neap_fail_released(node);
    for (int i = 0; i < node->argument_count; i++) {
      neap_node *input = node->slots[i].edge.node;
      if (input && input->sequence >= oldest && !add_task(context, plan, input)) return false;
    }
  }
  return true;
}

static bool allocate_tables(neap_context *context, const neap_backward_request *request,
                            neap_backward_plan *plan) {
  size_t edge_count = 0, buffer_count = 0, inputs = (size_t)request->input_count;
  for (size_t i = 0; i < plan->task_count; i++) {
    plan->tasks[i].first_edge = edge_count;
    plan->tasks[i].first_buffer = buffer_count;
    edge_count += (size_t)plan->tasks[i].node->argument_count;
    buffer_count += (size_t)plan->tasks[i].node->output_count;
  }
  size_t indices = edge_count + plan->task_count + (size_t)request->output_count + inputs;
  plan->buffers = neap_allocate(context, buffer_count * sizeof(neap_tensor *) + indices * sizeof(size_t) +
                                             inputs * sizeof(int));
  if (!plan->buffers) return false;
  for (; plan->buffer_count < buffer_count; plan->buffer_count++) plan->buffers[plan->buffer_count] = NULL;
  plan->edges = (size_t *)(plan->buffers + buffer_count);
  plan->order = plan->edges + edge_count;
  plan->root_tasks = plan->order + plan->task_count;
  plan->next_input = plan->root_tasks + request->output_count;
  plan->input_outputs = (int *)(plan->next_input + inputs);
  return true;
}

static int newest_first(const void *a, const void *b, void *tasks) {
  const neap_task *all = tasks;
  return all[*(const size_t *)a].node->sequence > all[*(const size_t *)b].node->sequence ? -1 : 1;
}

static void mark_inputs(const neap_backward_request *request, neap_backward_plan *plan) {
  for (int i = 0; i < request->input_count; i++) {
    neap_edge edge = request->inputs[i]->edge;
    if (!edge.node->visits) continue;
    neap_task *task = &plan->tasks[edge.node->visits - 1];
    plan->next_input[i] = task->first_input;
    plan->input_outputs[i] = edge.output;
    task->first_input = (size_t)i;
  }
}

// A leaf that has died counts as it last was, so that what a pass does never depends on when the collector
// ran.
static bool is_frozen_leaf(neap_node *node) {
  if (!neap_is_leaf_node(node)) return false;
  const neap_tensor *leaf = neap_output_slot((neap_edge){node, 0})->sink;
  return leaf ? !leaf->requires_grad : node->was_frozen;
}

// Goes from the oldest node to the newest, so that each one's arguments are settled before it.
static void mark_wanted(const neap_backward_request *request, neap_backward_plan *plan) {
  for (size_t position = plan->task_count; position-- > 0;) {
    neap_task *task = &plan->tasks[plan->order[position]];
    for (int i = 0; i < task->node->argument_count; i++) {
      neap_node *input = task->node->slots[i].edge.node;
      bool is_wanted = input && input->visits && plan->tasks[input->visits - 1].is_wanted;
      plan->edges[task->first_edge + (size_t)i] = is_wanted ? input->visits - 1 : NEAP_NO_TASK;
      if (is_wanted) plan->tasks[input->visits - 1].waiting++;
      task->has_wanted_arguments |= is_wanted;
    }
    task->is_wanted = request->input_count > 0
                          ? task->has_wanted_arguments || task->first_input != NEAP_NO_TASK
                          : !is_frozen_leaf(task->node);
  }
}

bool neap_plan_backward(neap_context *context, const neap_backward_request *request,
                        neap_backward_plan *plan) {
  *plan = (neap_backward_plan){0};
  neap_edge edge;
  for (int i = 0; i < request->output_count; i++)
    if (!neap_current_edge(request->outputs[i], &edge)) return false;
  for (int i = 0; i < request->input_count; i++)
    if (!neap_current_edge(request->inputs[i], &edge)) return false;
  bool ok = find_tasks(context, request, plan) && allocate_tables(context, request, plan);
  if (ok) {
    for (size_t i = 0; i < plan->task_count; i++) plan->order[i] = i;
    qsort_r(plan->order, plan->task_count, sizeof *plan->order, newest_first, plan->tasks);
    for (int i = 0; i < request->output_count; i++)
      plan->root_tasks[i] = request->outputs[i]->edge.node->visits - 1;
    mark_inputs(request, plan);
    mark_wanted(request, plan);
  }
  for (size_t i = 0; i < plan->task_count; i++) plan->tasks[i].node->visits = 0;
  return ok;
}

void neap_free_backward_plan(neap_backward_plan *plan) {
  for (size_t i = 0; i < plan->buffer_count; i++)
    if (plan->buffers[i] != NEAP_ZERO) neap_release(plan->buffers[i]);
  for (size_t i = 0; i < plan->task_count; i++) {
    neap_postponed_free(plan->tasks[i].postponed);
    neap_node_release(plan->tasks[i].node);
  }
  free(plan->tasks);
  free(plan->buffers);
}
