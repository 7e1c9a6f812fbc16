// The driver: devices, contexts, streams, copies and modules. Work waits in its stream until something
// synchronises, so a missing wait shows as a wrong value.
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "simulator.h"

// With few multiprocessors, small arrays already reach the split and grid-striding paths.
enum {
  MAX_DEVICES = 8,
  MAX_NESTING = 8,
  MULTIPROCESSORS = 2,
  MAX_WAITING = 1024,
  SHARED_BYTES = 48 << 10,
  MOST_SHARED_BYTES = 227 << 10
};

struct CUctx_st {
  int users;
};

struct CUstream_st {
  struct CUstream_st *next;
  int device;
  simulator_work *first, *last;
  uint64_t queued, finished;
  double milliseconds;
};

struct CUevent_st {
  CUstream stream;
  uint64_t position;
  double milliseconds;
  bool has_timing;
};

struct CUmod_st {
  void *library;
  simulated_kernel *kernel;
  int device, waiting_launches, allowed_shared_bytes;
};

static struct CUctx_st contexts[MAX_DEVICES];
static CUstream streams;
static _Thread_local CUcontext current[MAX_NESTING];
static _Thread_local int nesting;

static int count_devices(void) {
  const char *setting = getenv("NEAP_SIMULATOR_DEVICES");
  long count = setting ? strtol(setting, NULL, 10) : 1;
  return count < MAX_DEVICES ? (int)count : MAX_DEVICES;
}

CUresult cuInit(unsigned Flags) {
  return Flags ? CUDA_ERROR_INVALID_VALUE : count_devices() > 0 ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

CUresult cuDriverGetVersion(int *driverVersion) {
  *driverVersion = 13000;
  return CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult error, const char **pStr) {
  *pStr = error == CUDA_ERROR_OUT_OF_MEMORY     ? "out of memory"
          : error == CUDA_ERROR_ILLEGAL_ADDRESS ? "an illegal memory access was encountered"
                                                : "the simulator refused";
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int *count) {
  *count = count_devices();
  return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
  *device = ordinal;
  return ordinal >= 0 && ordinal < count_devices() ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDeviceGetName(char *name, int len, CUdevice dev) {
  snprintf(name, (size_t)len, "simulated device %d", dev);
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *pi, CUdevice_attribute attrib, CUdevice dev) {
  (void)dev;
  switch (attrib) {
  case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: *pi = simulator_architecture() / 10; break;
  case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: *pi = simulator_architecture() % 10; break;
  case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: *pi = MULTIPROCESSORS; break;
  case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: *pi = MOST_SHARED_BYTES; break;
  case CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED:
    *pi = !neap_simulator_conditions.lacks_virtual_memory;
    break;
  default: simulator_fault("device attribute %d is not simulated", (int)attrib);
  }
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *pctx, CUdevice dev) {
  SIMULATOR_LOCKED;
  *pctx = &contexts[dev];
  contexts[dev].users++;
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice dev) {
  SIMULATOR_LOCKED;
  if (contexts[dev].users-- == 0) simulator_fault("releasing a context that is not retained");
  return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext ctx) {
  if (nesting == MAX_NESTING) simulator_fault("contexts are pushed and never popped");
  current[nesting++] = ctx;
  return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext *pctx) {
  if (nesting == 0) simulator_fault("popping a context that was not pushed");
  *pctx = current[--nesting];
  return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *pctx) {
  *pctx = nesting ? current[nesting - 1] : NULL;
  return CUDA_SUCCESS;
}

int simulator_current_device(void) {
  if (nesting == 0 || current[nesting - 1]->users == 0)
    simulator_fault("no context is current on this thread");
  return (int)(current[nesting - 1] - contexts);
}

void simulator_check_stream(CUstream stream) {
  if (!stream) simulator_fault("work went to the default stream");
  if (stream->device != simulator_current_device()) simulator_fault("a stream is used in another context");
}

static void drain(CUstream stream, uint64_t position) {
  for (; stream->finished < position; stream->finished++) {
    simulator_work *work = stream->first;
    stream->first = work->next;
    simulator_open_claims(work);
    work->run(work->data);
    free(work);
  }
  simulator_close_memory();
}

void simulator_drain_all(void) {
  for (CUstream stream = streams; stream; stream = stream->next)
    if (stream->device == simulator_current_device()) drain(stream, stream->queued);
}

CUresult cuCtxSynchronize(void) {
  SIMULATOR_LOCKED;
  if (simulator_forbid_in_capture(NULL, true)) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
  neap_simulator_counts.synchronisations++;
  simulator_drain_all();
  return neap_simulator_conditions.lasting_error;
}

static simulator_work *new_work(void (*run)(const void *), const void *data, size_t size, bool is_captured) {
  simulator_work *work = simulator_allocate(sizeof *work + size);
  work->run = run, work->size = size, work->is_captured = is_captured;
  memcpy(work->data, data, size);
  return work;
}

void simulator_use_code(simulator_work *work, int *waiting) {
  work->waiting = waiting;
  *waiting += !work->is_captured;
}

simulator_work *simulator_queue(CUstream stream, void (*run)(const void *), const void *data, size_t size) {
  simulator_check_stream(stream);
  if (simulator_capture_status(stream)) return simulator_capture(stream, new_work(run, data, size, true));
  if (stream->queued - stream->finished == MAX_WAITING) drain(stream, stream->queued - MAX_WAITING / 2);
  simulator_work *work = new_work(run, data, size, false);
  *(stream->first ? &stream->last->next : &stream->first) = work;
  stream->last = work;
  stream->queued++;
  return work;
}

CUresult cuStreamCreate(CUstream *phStream, unsigned Flags) {
  SIMULATOR_LOCKED;
  if (Flags != CU_STREAM_NON_BLOCKING) simulator_fault("a stream would block on the host's default stream");
  *phStream = simulator_allocate(sizeof **phStream);
  **phStream = (struct CUstream_st){.next = streams, .device = simulator_current_device()};
  streams = *phStream;
  return CUDA_SUCCESS;
}

CUresult cuStreamSynchronize(CUstream hStream) {
  SIMULATOR_LOCKED;
  simulator_check_stream(hStream);
  SIMULATOR_UNSAFE(hStream);
  neap_simulator_counts.synchronisations++;
  drain(hStream, hStream->queued);
  return neap_simulator_conditions.lasting_error;
}

CUresult cuStreamDestroy(CUstream hStream) {
  SIMULATOR_LOCKED;
  simulator_check_stream(hStream);
  if (hStream->first || simulator_capture_status(hStream))
    simulator_fault("destroying a stream that has work queued");
  CUstream *link = &streams;
  while (*link != hStream) link = &(*link)->next;
  *link = hStream->next;
  free(hStream);
  return CUDA_SUCCESS;
}

CUresult cuEventCreate(CUevent *phEvent, unsigned Flags) {
  simulator_current_device();
  *phEvent = simulator_allocate(sizeof **phEvent);
  (*phEvent)->has_timing = !(Flags & CU_EVENT_DISABLE_TIMING);
  return CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent hEvent) {
  free(hEvent);
  return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent hEvent, CUstream hStream) {
  SIMULATOR_LOCKED;
  simulator_check_stream(hStream);
  if (simulator_capture_status(hStream)) simulator_fault("events in a capture are not simulated");
  *hEvent = (struct CUevent_st){hStream, hStream->queued, hStream->milliseconds, hEvent->has_timing};
  return CUDA_SUCCESS;
}

CUresult cuEventSynchronize(CUevent hEvent) {
  SIMULATOR_LOCKED;
  SIMULATOR_UNSAFE(NULL);
  if (!hEvent->stream || hEvent->stream->finished >= hEvent->position) return CUDA_SUCCESS;
  neap_simulator_counts.synchronisations++;
  drain(hEvent->stream, hEvent->position);
  return CUDA_SUCCESS;
}

// Work never finishes by itself here.
CUresult cuEventQuery(CUevent hEvent) {
  SIMULATOR_LOCKED;
  SIMULATOR_UNSAFE(NULL);
  return hEvent->stream && hEvent->stream->finished < hEvent->position ? CUDA_ERROR_NOT_READY : CUDA_SUCCESS;
}

static void run_wait(const void *data) {
  const struct CUevent_st *awaited = data;
  drain(awaited->stream, awaited->position);
}

CUresult cuStreamWaitEvent(CUstream hStream, CUevent hEvent, unsigned Flags) {
  SIMULATOR_LOCKED;
  if (simulator_capture_status(hStream)) simulator_fault("events in a capture are not simulated");
  if (hEvent->stream) simulator_queue(hStream, run_wait, hEvent, sizeof *hEvent);
  return Flags ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS;
}

void simulator_take_time(CUstream stream, double milliseconds) { stream->milliseconds += milliseconds; }

#undef cuEventElapsedTime // the version that every driver has
CUresult cuEventElapsedTime(float *pMilliseconds, CUevent hStart, CUevent hEnd);
CUresult cuEventElapsedTime(float *pMilliseconds, CUevent hStart, CUevent hEnd) {
  if (!hStart->stream || !hEnd->stream || !hStart->has_timing || !hEnd->has_timing)
    return CUDA_ERROR_INVALID_HANDLE;
  if (cuEventQuery(hStart) || cuEventQuery(hEnd)) return CUDA_ERROR_NOT_READY;
  *pMilliseconds = (float)(hEnd->milliseconds - hStart->milliseconds);
  return CUDA_SUCCESS;
}

typedef struct copy {
  void *to;
  const void *from; // NULL to fill with `value`
  size_t bytes;
  int value;
} copy;

static void run_copy(const void *data) {
  const copy *job = data;
  if (job->from)
    memcpy(job->to, job->from, job->bytes);
  else
    memset(job->to, job->value, job->bytes);
}

static CUresult queue_copy(CUstream stream, copy job, CUdeviceptr device_side) {
  SIMULATOR_LOCKED;
  simulator_claim(simulator_queue(stream, run_copy, &job, sizeof job), (void *)device_side, job.bytes,
                  "a copy");
  return CUDA_SUCCESS;
}

// Both directions touch the host's side as late as the documentation allows: when the stream gets there.
CUresult cuMemcpyHtoDAsync(CUdeviceptr dstDevice, const void *srcHost, size_t ByteCount, CUstream hStream) {
  return queue_copy(hStream, (copy){(void *)dstDevice, srcHost, ByteCount, 0}, dstDevice);
}

CUresult cuMemcpyDtoHAsync(void *dstHost, CUdeviceptr srcDevice, size_t ByteCount, CUstream hStream) {
  return queue_copy(hStream, (copy){dstHost, (void *)srcDevice, ByteCount, 0}, srcDevice);
}

CUresult cuMemsetD8Async(CUdeviceptr dstDevice, unsigned char uc, size_t N, CUstream hStream) {
  return queue_copy(hStream, (copy){(void *)dstDevice, NULL, N, uc}, dstDevice);
}

// An image is its size, then a shared library. The loader knows libraries by name and by inode, so each gets
// a name of its own, and stays mapped, which keeps its inode taken.
CUresult cuModuleLoadData(CUmodule *module, const void *image) {
  SIMULATOR_LOCKED;
  SIMULATOR_UNSAFE(NULL);
  static unsigned long loaded;
  if (!simulator_reserve(SIMULATOR_CODE_BYTES)) return CUDA_ERROR_OUT_OF_MEMORY;
  size_t size;
  memcpy(&size, image, sizeof size);
  char path[4096];
  snprintf(path, sizeof path, "%s/neap-module-%lu-XXXXXX", simulator_scratch_folder(), loaded++);
  int file = mkstemp(path);
  if (file < 0 || write(file, (const char *)image + sizeof size, size) != (ssize_t)size || close(file) != 0)
    simulator_fault("cannot write %s", path);
  void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  unlink(path);
  if (!library) simulator_fault("a module did not load: %s", dlerror());
  *module = simulator_allocate(sizeof **module);
  **module = (struct CUmod_st){library, dlsym(library, "simulated"), simulator_current_device(),
                               .allowed_shared_bytes = SHARED_BYTES};
  neap_simulator_counts.modules++;
  return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *hfunc, CUmodule hmod, const char *name) {
  *hfunc = (CUfunction)hmod;
  return dlsym(hmod->library, name) ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}

CUresult cuFuncGetAttribute(int *pi, CUfunction_attribute attrib, CUfunction hfunc) {
  const simulated_kernel *kernel = ((CUmodule)hfunc)->kernel;
  if (attrib != CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES)
    simulator_fault("function attribute %d is not simulated", (int)attrib);
  *pi = (int)(kernel->shared_end - kernel->shared_start);
  return CUDA_SUCCESS;
}

CUresult cuFuncSetAttribute(CUfunction hfunc, CUfunction_attribute attrib, int value) {
  int fixed = 0;
  cuFuncGetAttribute(&fixed, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, hfunc);
  if (attrib != CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES || value < 0 ||
      value > MOST_SHARED_BYTES - fixed)
    return CUDA_ERROR_INVALID_VALUE;
  ((CUmodule)hfunc)->allowed_shared_bytes = value;
  return CUDA_SUCCESS;
}

CUresult cuModuleUnload(CUmodule hmod) {
  SIMULATOR_LOCKED;
  if (hmod->device != simulator_current_device()) simulator_fault("a module is unloaded in another context");
  if (hmod->waiting_launches) simulator_fault("unloading a module whose kernel is still queued");
  SIMULATOR_UNSAFE(NULL);
  simulator_forget_code(&hmod->waiting_launches);
  dlclose(hmod->library);
  simulator_unreserve(SIMULATOR_CODE_BYTES);
  free(hmod);
  neap_simulator_counts.modules--;
  return CUDA_SUCCESS;
}

typedef struct launch {
  CUmodule module;
  simulated_index grid, block;
  unsigned shared_bytes;
  _Alignas(16) char argument[4096]; // the most that every GPU takes
} launch;

static void run_launch(const void *data) {
  const launch *job = data;
  simulator_run_grid(job->module->kernel, job->grid, job->block, job->shared_bytes, job->argument);
  job->module->waiting_launches--;
}

simulator_work *simulator_launch(const CUDA_KERNEL_NODE_PARAMS *parameters, CUstream stream) {
  launch job;
  job.module = (CUmodule)parameters->func;
  job.grid = (simulated_index){parameters->gridDimX, parameters->gridDimY, parameters->gridDimZ};
  job.block = (simulated_index){parameters->blockDimX, parameters->blockDimY, parameters->blockDimZ};
  job.shared_bytes = parameters->sharedMemBytes;
  uint64_t threads = (uint64_t)job.block.x * job.block.y * job.block.z;
  size_t size = job.module->kernel->argument_size, job_size = offsetof(launch, argument) + size;
  if (job.module->device != simulator_current_device())
    simulator_fault("a kernel is launched in another context");
  if (parameters->extra) simulator_fault("arguments in `extra` are not simulated");
  if (job.grid.x - 1 >= INT32_MAX || job.grid.y - 1 >= UINT16_MAX || job.grid.z - 1 >= UINT16_MAX ||
      threads - 1 >= job.module->kernel->most_threads || job.block.z > 64 ||
      job.shared_bytes > (unsigned)job.module->allowed_shared_bytes || size > sizeof job.argument)
    return NULL;
  memcpy(job.argument, parameters->kernelParams[0], size);
  simulator_work *work = stream ? simulator_queue(stream, run_launch, &job, job_size)
                                : new_work(run_launch, &job, job_size, true);
  simulator_claim_pointers(work, job.argument, size);
  simulator_use_code(work, &job.module->waiting_launches);
  neap_simulator_counts.launches += !work->is_captured;
  return work;
}

CUresult cuLaunchKernel(CUfunction f, unsigned gridDimX, unsigned gridDimY, unsigned gridDimZ,
                        unsigned blockDimX, unsigned blockDimY, unsigned blockDimZ, unsigned sharedMemBytes,
                        CUstream hStream, void **kernelParams, void **extra) {
  SIMULATOR_LOCKED;
  simulator_check_stream(hStream);
  if (simulator_capture_status(hStream) == CUDA_ERROR_STREAM_CAPTURE_INVALIDATED)
    return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
  CUDA_KERNEL_NODE_PARAMS parameters = {f,         gridDimX,  gridDimY,       gridDimZ,     blockDimX,
                                        blockDimY, blockDimZ, sharedMemBytes, kernelParams, .extra = extra};
  return simulator_launch(&parameters, hStream) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}
