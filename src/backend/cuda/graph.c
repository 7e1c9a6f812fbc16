// A graph is a line of commands, and each run compares its own with them. neap's kernels are nodes that take
// new arguments directly. A library's call is a child graph, which is captured again if its arguments differ.
#include "backend/cuda/graph.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct command {
  const neap_cuda_routine *routine; // NULL for a kernel
  neap_cuda_kernel_call kernel;
  void *arguments;
  size_t size;
  CUgraph child; // the routine's work with these arguments
  CUgraphNode node;
  bool is_stale; // the executable has other arguments
} command;

typedef struct neap_graph {
  neap_device *device; // NULL once it has closed
  struct neap_graph *next, **link;
  command *commands;
  size_t count, capacity, argument_bytes;
  CUgraph source; // whose nodes name those of the executable
  CUgraphExec executable;

  // Of this run.
  size_t noted;
  neap_graph_result result;
  const command *failed; // as a plain launch; nothing after it may run
  int status;
} neap_graph;

// Captures share it, and a wait for a whole context has it alone.
static pthread_rwlock_t capturing = PTHREAD_RWLOCK_INITIALIZER;

void neap_cuda_synchronize_context(const neap_gpu *gpu) {
  pthread_rwlock_wrlock(&capturing);
  gpu->driver->cuCtxSynchronize();
  pthread_rwlock_unlock(&capturing);
}

// The driver frees an executable only once its launches are done.
static void drop_executable(const neap_driver *driver, neap_graph *graph) {
  if (graph->executable) driver->cuGraphExecDestroy(graph->executable);
  if (graph->source) driver->cuGraphDestroy(graph->source);
  graph->executable = NULL, graph->source = NULL;
}

static void keep_first(const neap_driver *driver, neap_graph *graph, size_t count) {
  drop_executable(driver, graph);
  while (graph->count > count) {
    const command *last = &graph->commands[--graph->count];
    if (last->child) driver->cuGraphDestroy(last->child);
    graph->argument_bytes -= last->size;
    free(last->arguments);
  }
}

static CUresult launch_kernel(const neap_gpu *gpu, neap_cuda_kernel_call call, void *arguments) {
  return gpu->driver->cuLaunchKernel(call.function, call.grid[0], call.grid[1], call.grid[2], call.block[0],
                                     call.block[1], call.block[2], call.shared_bytes, gpu->stream, &arguments,
                                     NULL);
}

void neap_cuda_stop_recording(neap_gpu *gpu, const char *cause) {
  neap_graph *graph = gpu->recording;
  if (!graph || graph->failed) return;
  graph->result.site = graph->device->context->site;
  snprintf(graph->result.cause, sizeof graph->result.cause, "%s", cause);
  for (size_t i = 0; i < graph->noted && !graph->failed; i++) {
    const command *each = &graph->commands[i];
    graph->status = each->routine ? each->routine->run(gpu, gpu->stream, each->arguments)
                                  : (int)launch_kernel(gpu, each->kernel, each->arguments);
    if (graph->status) graph->failed = each;
  }
  if (!graph->failed) gpu->recording = NULL;
}

static void stop_for_failure(neap_gpu *gpu, const char *action, const char *subject, int status) {
  char cause[sizeof(neap_graph_result){0}.cause];
  snprintf(cause, sizeof cause, "has %s that could not be %s (error %d)", subject, action, status);
  neap_cuda_stop_recording(gpu, cause);
}

static bool make_room(neap_graph *graph) {
  if (graph->count < graph->capacity) return true;
  size_t capacity = 2 * graph->capacity + 16;
  command *grown = realloc(graph->commands, capacity * sizeof *grown);
  if (grown) graph->commands = grown, graph->capacity = capacity;
  return grown;
}

// The command in this run's next place, which is blank if the last run had another kind there. NULL if the
// recording has stopped.
static command *next_command(neap_gpu *gpu, const neap_cuda_routine *routine, size_t size) {
  neap_graph *graph = gpu->recording;
  command *next = graph->noted < graph->count ? &graph->commands[graph->noted] : NULL;
  if (next && next->routine == routine && next->size == size) return next;
  keep_first(gpu->driver, graph, graph->noted);
  void *arguments = make_room(graph) ? calloc(1, size) : NULL;
  if (!arguments) {
    neap_cuda_stop_recording(gpu, "leaves the host no memory for a graph");
    return NULL;
  }
  graph->argument_bytes += size;
  graph->commands[graph->count] = (command){.routine = routine, .arguments = arguments, .size = size};
  return &graph->commands[graph->count++];
}

static bool is_recording(const neap_gpu *gpu) { return gpu->recording && !gpu->recording->failed; }

CUresult neap_cuda_queue_kernel(neap_gpu *gpu, neap_cuda_kernel_call call, void *arguments, size_t size) {
  command *next = is_recording(gpu) ? next_command(gpu, NULL, size) : NULL;
  if (!next) return gpu->recording ? CUDA_SUCCESS : launch_kernel(gpu, call, arguments);
  gpu->recording->noted++;
  if (next->kernel.function == call.function && next->kernel.shared_bytes == call.shared_bytes &&
      memcmp(next->kernel.grid, call.grid, sizeof call.grid) == 0 &&
      memcmp(next->kernel.block, call.block, sizeof call.block) == 0 &&
      memcmp(next->arguments, arguments, size) == 0)
    return CUDA_SUCCESS;
  memcpy(next->arguments, arguments, size);
  next->kernel = call, next->is_stale = true;
  return CUDA_SUCCESS;
}

// On a stream of its own, so that other threads may still wait for the GPU's. The mode leaves their calls
// alone.
static int capture(neap_gpu *gpu, const neap_cuda_routine *routine, const void *arguments, CUgraph *child) {
  const neap_driver *driver = gpu->driver;
  int status =
      gpu->capture_stream ? 0 : (int)driver->cuStreamCreate(&gpu->capture_stream, CU_STREAM_NON_BLOCKING);
  if (!status && routine->aim) status = routine->aim(gpu, gpu->capture_stream);
  pthread_rwlock_rdlock(&capturing);
  if (!status)
    status = (int)driver->cuStreamBeginCapture(gpu->capture_stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
  if (!status) {
    status = routine->run(gpu, gpu->capture_stream, arguments);
    CUresult ended = driver->cuStreamEndCapture(gpu->capture_stream, child);
    if (ended) status = (int)ended;
    if (status && !ended) driver->cuGraphDestroy(*child);
  }
  pthread_rwlock_unlock(&capturing);
  if (routine->aim) routine->aim(gpu, gpu->stream);
  return status;
}

static void note_routine(neap_gpu *gpu, const neap_cuda_routine *routine, const void *arguments,
                         size_t size) {
  command *next = next_command(gpu, routine, size);
  if (!next) return;
  if (!next->child || memcmp(next->arguments, arguments, size) != 0) {
    CUgraph child = NULL;
    int status = capture(gpu, routine, arguments, &child);
    if (status) {
      stop_for_failure(gpu, "captured", routine->name, status);
      return;
    }
    if (next->child) gpu->driver->cuGraphDestroy(next->child);
    memcpy(next->arguments, arguments, size);
    next->child = child, next->is_stale = true;
  }
  gpu->recording->noted++;
}

int neap_cuda_queue_routine(neap_gpu *gpu, const neap_cuda_routine *routine, const void *arguments,
                            size_t size) {
  if (is_recording(gpu)) note_routine(gpu, routine, arguments, size);
  return gpu->recording ? 0 : routine->run(gpu, gpu->stream, arguments);
}

static CUDA_KERNEL_NODE_PARAMS node_parameters(command *self) {
  return (CUDA_KERNEL_NODE_PARAMS){.func = self->kernel.function,
                                   .gridDimX = self->kernel.grid[0],
                                   .gridDimY = self->kernel.grid[1],
                                   .gridDimZ = self->kernel.grid[2],
                                   .blockDimX = self->kernel.block[0],
                                   .blockDimY = self->kernel.block[1],
                                   .blockDimZ = self->kernel.block[2],
                                   .sharedMemBytes = self->kernel.shared_bytes,
                                   .kernelParams = &self->arguments};
}

// Each node waits for the last, as in a stream, since the pool reuses memory in that order.
static CUresult build(const neap_driver *driver, neap_graph *graph) {
  drop_executable(driver, graph);
  CUgraph source;
  CUresult result = driver->cuGraphCreate(&source, 0);
  if (result) return result;
  graph->source = source;
  for (size_t i = 0; i < graph->count && !result; i++) {
    command *each = &graph->commands[i];
    const CUgraphNode *before = i ? &each[-1].node : NULL;
    CUDA_KERNEL_NODE_PARAMS parameters = node_parameters(each);
    result = each->routine ? driver->cuGraphAddChildGraphNode(&each->node, source, before, i > 0, each->child)
                           : driver->cuGraphAddKernelNode(&each->node, source, before, i > 0, &parameters);
    each->is_stale = false;
  }
  CUgraphExec executable;
  if (!result) result = driver->cuGraphInstantiate(&executable, source, 0);
  if (!result) graph->executable = executable;
  return result;
}

// Launches that are already queued keep their own arguments. It fails if a library has chosen other kernels.
static CUresult update(const neap_driver *driver, neap_graph *graph) {
  CUresult result = CUDA_SUCCESS;
  for (size_t i = 0; i < graph->count && !result; i++) {
    command *each = &graph->commands[i];
    if (!each->is_stale) continue;
    CUDA_KERNEL_NODE_PARAMS parameters = node_parameters(each);
    result = each->routine
                 ? driver->cuGraphExecChildGraphNodeSetParams(graph->executable, each->node, each->child)
                 : driver->cuGraphExecKernelNodeSetParams(graph->executable, each->node, &parameters);
    each->is_stale = false;
  }
  return result;
}

static void launch(neap_gpu *gpu, neap_graph *graph) {
  const neap_driver *driver = gpu->driver;
  if (graph->noted < graph->count) keep_first(driver, graph, graph->noted);
  CUresult result = graph->executable && !update(driver, graph) ? CUDA_SUCCESS : build(driver, graph);
  const char *action = result ? "built" : "launched";
  if (!result) result = driver->cuGraphLaunch(graph->executable, gpu->stream);
  graph->result.was_launched = !result;
  if (!result) return;
  drop_executable(driver, graph);
  stop_for_failure(gpu, action, "a graph", (int)result);
}

static void begin(neap_graph *graph) {
  graph->noted = 0, graph->failed = NULL;
  graph->result = (neap_graph_result){0};
  neap_gpu_of(graph->device)->recording = graph;
}

static bool report_failure(const neap_graph *graph) {
  if (!graph->failed->routine)
    return neap_cuda_check(graph->device, (CUresult)graph->status, "launching a kernel");
  char reason[24];
  snprintf(reason, sizeof reason, "status %d", graph->status);
  return neap_cuda_fail_in_library(graph->device, graph->failed->routine->name, reason);
}

static bool end(neap_graph *graph, neap_graph_result *result) {
  neap_device *device = graph->device;
  neap_gpu *gpu = neap_gpu_of(device);
  bool has_entered = neap_cuda_enter(device);
  if (has_entered && device->context->failed) neap_cuda_stop_recording(gpu, "failed");
  if (has_entered && is_recording(gpu)) launch(gpu, graph);
  gpu->recording = NULL;
  *result = graph->result;
  result->bytes = sizeof *graph + graph->capacity * sizeof(command) + graph->argument_bytes;
  if (!has_entered) return false;
  bool ok = !graph->failed || report_failure(graph);
  if (graph->failed) keep_first(gpu->driver, graph, 0);
  if (!neap_cuda_awaits_ranks) neap_cuda_free_postponed(device);
  neap_cuda_leave(device);
  return ok;
}

static neap_graph *make(neap_device *device) {
  neap_gpu *gpu = neap_gpu_of(device);
  neap_graph *graph = gpu->makes_graphs ? calloc(1, sizeof *graph) : NULL;
  if (!graph) return NULL;
  graph->device = device, graph->next = gpu->graphs, graph->link = &gpu->graphs;
  if (graph->next) graph->next->link = &graph->next;
  return gpu->graphs = graph;
}

void neap_cuda_clear_graphs(neap_gpu *gpu) {
  neap_cuda_stop_recording(gpu, "needs room on the GPU, or in its caches of kernels and plans");
  for (neap_graph *graph = gpu->graphs; graph; graph = graph->next)
    if (graph != gpu->recording)
      keep_first(gpu->driver, graph, 0); // which has failed, and is cleared at its end
}

void neap_cuda_close_graphs(neap_gpu *gpu) {
  neap_cuda_clear_graphs(gpu);
  for (; gpu->graphs; gpu->graphs = gpu->graphs->next) gpu->graphs->device = NULL;
  if (gpu->capture_stream) gpu->driver->cuStreamDestroy(gpu->capture_stream);
  if (gpu->capture_workspace) gpu->driver->cuMemFree(gpu->capture_workspace);
}

static void free_graph(neap_graph *graph) {
  if (graph->device) {
    const neap_gpu *gpu = neap_gpu_of(graph->device);
    bool has_entered = gpu->driver->cuCtxPushCurrent(gpu->primary) == CUDA_SUCCESS;
    keep_first(gpu->driver, graph, 0);
    if (has_entered) neap_cuda_leave(graph->device);
    *graph->link = graph->next;
    if (graph->next) graph->next->link = graph->link;
  }
  free(graph->commands);
  free(graph);
}

const neap_grapher neap_cuda_grapher = {make, begin, end, free_graph};
