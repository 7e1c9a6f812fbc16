// The simulated device: stand-ins for the driver, NVRTC, cuBLAS, cuSOLVER, cuFFT, cuDNN and NCCL that run the
// real backend and the real kernel text on the host. It is stricter than a GPU, and ends the process when a
// rule is broken. It says nothing of speed, and is no proof that a GPU agrees. docs/internals/cuda.md lists
// its guards and switches.
#pragma once

#include <cuda.h>
#include <library_types.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "device/thread.h"

typedef struct simulator_counts {
  uint64_t launches;      // of kernels, products, convolutions and graphs
  uint64_t graphs, plans; // of attention, that cuDNN has run and compiled
  uint64_t synchronisations, compilations;
  uint64_t captures, instantiations, updates;              // of CUDA graphs and their nodes
  uint64_t allocations, modules, descriptors, live_graphs; // now alive
} simulator_counts;

// Tests find this with dlsym. NEAP_SIMULATOR_REPORT=1 prints it at exit.
extern simulator_counts neap_simulator_counts;

// What a real machine can be like. Tests find this with dlsym too.
typedef struct simulator_conditions {
  size_t taken_bytes;       // of the GPU's memory, by another process
  CUresult lasting_error;   // as after an illegal address: every later call fails with it
  unsigned failing_engines; // a bit for each of cuDNN's, by its index, that plans and then cannot run
  int64_t workspace_bytes;  // for cuDNN's engines that need one
  size_t cudnn_version;
  bool lacks_virtual_memory;
} simulator_conditions;

extern simulator_conditions neap_simulator_conditions;

_Noreturn void simulator_fault(const char *format, ...) __attribute__((format(printf, 1, 2)));
// Zeroed memory; never NULL.
void *simulator_allocate(size_t bytes);
// Makes room for one more item in a list that has only ever grown this way.
void *simulator_grow(void *items, size_t count, size_t item_size);
const char *simulator_scratch_folder(void);
// NEAP_SIMULATOR_REVERSE=1: threads and blocks run backwards, and the guard page precedes an allocation.
bool simulator_is_reversed(void);

// One lock covers everything, from this line to the end of the enclosing block.
#define SIMULATOR_LOCKED __attribute__((cleanup(simulator_unlock), unused)) int held = simulator_lock()
int simulator_lock(void);
void simulator_unlock(const int *held);

// The device whose context is current on this thread. There must be one.
int simulator_current_device(void);

// The driver and the libraries take device memory of their own: for a handle, and for the kernels that they
// load on first use. False if it is not free.
enum { SIMULATOR_HANDLE_BYTES = 32 << 20, SIMULATOR_CODE_BYTES = 16 << 10 };
bool simulator_reserve(size_t bytes);
void simulator_unreserve(size_t bytes);
// Reserves SIMULATOR_CODE_BYTES unless the flag is set, and sets it.
bool simulator_load_code(bool *is_loaded);
// NEAP_SIMULATOR_ARCHITECTURE, or 90.
int simulator_architecture(void);

// Work runs only when its stream is drained, and can reach only the allocations that it has claimed.
enum { SIMULATOR_MAX_CLAIMS = 320 };

typedef struct simulator_range {
  const void *address;
  size_t bytes;
} simulator_range;

typedef struct simulator_work {
  struct simulator_work *next;
  void (*run)(const void *data);
  struct simulator_allocation *claims[SIMULATOR_MAX_CLAIMS];
  int claim_count;
  // A graph's work claims its ranges at each launch.
  bool is_captured, has_lost_code;
  simulator_range *ranges;
  size_t range_count;
  int *waiting; // its code's count of queued work, or NULL
  size_t size;
  _Alignas(16) char data[];
} simulator_work;

simulator_work *simulator_queue(CUstream stream, void (*run)(const void *), const void *data, size_t size);
// A kernel's work, for a graph if the stream is NULL. NULL if the driver would refuse it.
simulator_work *simulator_launch(const CUDA_KERNEL_NODE_PARAMS *parameters, CUstream stream);
void simulator_check_stream(CUstream stream);
// The work counts `waiting` down when it has run.
void simulator_use_code(simulator_work *work, int *waiting);
// That module or plan is gone, so no graph that has it may be launched.
void simulator_forget_code(const int *waiting);

// Success if the stream is not capturing, and else the error for what a capture does not allow.
CUresult simulator_capture_status(CUstream stream);
// These two are for a stream that is capturing.
simulator_work *simulator_capture(CUstream stream, simulator_work *work);
void simulator_capture_allocation(CUstream stream);
// For a call that waits or allocates, maybe for a stream. It invalidates the captures that forbid the call.
CUresult simulator_forbid_in_capture(CUstream stream, bool is_whole_context);
#define SIMULATOR_UNSAFE(stream)                                                                             \
  if (simulator_forbid_in_capture(stream, false)) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED

// Runs what waits in every stream of the current device.
void simulator_drain_all(void);
// Moves the clock that the stream's events read. The times are made up, to give timed choices a winner.
void simulator_take_time(CUstream stream, double milliseconds);
// The bytes must lie inside one allocation of the current device.
void simulator_claim(simulator_work *work, const void *address, size_t bytes, const char *what);
// Claims every word of a kernel's argument that points into the device, and faults on any that points into
// the host.
void simulator_claim_pointers(simulator_work *work, const void *argument, size_t size);
// Opens the claimed memory for work that is about to run; then closes all that was opened.
void simulator_open_claims(simulator_work *work);
void simulator_close_memory(void);
// Fills memory with a pattern that is NaN in every floating dtype, and huge as an integer.
void simulator_spoil(void *address, size_t bytes);

void simulator_run_grid(simulated_kernel *kernel, simulated_index grid, simulated_index block,
                        size_t shared_bytes, const void *argument);

// Elements of the libraries' operands. With `is_tf32`, a float32 loses the bits that tensor cores drop.
size_t simulator_element_size(cudaDataType type);
double simulator_load(const void *data, int64_t offset, cudaDataType type, bool is_tf32);
void simulator_store(void *data, int64_t offset, cudaDataType type, double value);
