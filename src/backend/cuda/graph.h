// CUDA graphs; see capture/graph.h. Call these inside the context.
#pragma once

#include "backend/cuda/gpu.h"
#include "capture/graph.h"

extern const neap_grapher neap_cuda_grapher;

typedef struct neap_cuda_kernel_call {
  CUfunction function;
  unsigned grid[3], block[3], shared_bytes;
} neap_cuda_kernel_call;

// A library's call. Its arguments are plain bytes that decide all it does, and the result is its status.
typedef struct neap_cuda_routine {
  const char *name;
  int (*aim)(neap_gpu *gpu, CUstream stream); // NULL, or it points the library's handle at a stream
  int (*run)(const neap_gpu *gpu, CUstream stream, const void *arguments);
} neap_cuda_routine;

// These queue the work, or note it while a graph is being recorded.
CUresult neap_cuda_queue_kernel(neap_gpu *gpu, neap_cuda_kernel_call call, void *arguments, size_t size);
int neap_cuda_queue_routine(neap_gpu *gpu, const neap_cuda_routine *routine, const void *arguments,
                            size_t size);

// Before any other use of the stream, and before memory goes back to the driver: queues what has been noted,
// as plain launches, and so the rest of the plan too. The cause ends a sentence that starts with a script's
// line.
void neap_cuda_stop_recording(neap_gpu *gpu, const char *cause);
// Before a kernel or a library's plan is destroyed, since graphs refer to them.
void neap_cuda_clear_graphs(neap_gpu *gpu);
void neap_cuda_close_graphs(neap_gpu *gpu);

// cuCtxSynchronize, which the driver refuses while any thread captures.
void neap_cuda_synchronize_context(const neap_gpu *gpu);
