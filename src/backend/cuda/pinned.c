// Page-locked host memory, and the uploads that read it after their call has returned.
#include <stdlib.h>

#include "backend/cuda/gpu.h"
#include "core/storage.h"

// It has its own count on a primary context, since its storages may outlive every GPU device. With unified
// addressing, the memory is pinned for all GPUs.
typedef struct pinned_state {
  const neap_driver *driver;
  CUdevice gpu;
  CUcontext primary;
  void *postponed; // see neap_cuda_awaits_ranks; each begins with the address of the next
} pinned_state;

static bool open_pinned(neap_device *device) {
  const neap_driver *driver = neap_load_driver(device->context);
  pinned_state *state = driver ? neap_allocate(device->context, sizeof *state) : NULL;
  if (!state) return false;
  *state = (pinned_state){.driver = driver};
  CUresult result = driver->cuDeviceGet(&state->gpu, device->index);
  if (result == CUDA_SUCCESS) result = driver->cuDevicePrimaryCtxRetain(&state->primary, state->gpu);
  if (result != CUDA_SUCCESS) {
    free(state);
    return neap_fail(device->context, "opening cuda:%d failed (CUDA error %d)", device->index, (int)result);
  }
  device->state = state;
  return true;
}

static void free_postponed(pinned_state *state) {
  if (!state->postponed || state->driver->cuCtxPushCurrent(state->primary) != CUDA_SUCCESS) return;
  for (void *first; (first = state->postponed);) {
    state->postponed = *(void **)first;
    state->driver->cuMemFreeHost(first);
  }
  state->driver->cuCtxPopCurrent(&(CUcontext){NULL});
}

static void close_pinned(neap_device *device) {
  pinned_state *state = device->state;
  free_postponed(state);
  state->driver->cuDevicePrimaryCtxRelease(state->gpu);
  free(state);
}

static void *allocate_pinned(neap_device *device, size_t bytes) {
  const pinned_state *state = device->state;
  if (state->driver->cuCtxPushCurrent(state->primary) != CUDA_SUCCESS) return NULL;
  void *address = NULL;
  CUresult result = state->driver->cuMemAllocHost(&address, bytes > sizeof address ? bytes : sizeof address);
  state->driver->cuCtxPopCurrent(&(CUcontext){NULL});
  return neap_cuda_note_allocation(device, state->driver, result) ? address : NULL;
}

static void release_pinned(neap_device *device, void *address, size_t bytes) {
  (void)bytes;
  pinned_state *state = device->state;
  if (state->driver->cuDeviceGet(&(CUdevice){0}, device->index)) return; // a child of fork may lack the pages
  *(void **)address = state->postponed;
  state->postponed = address;
  if (!neap_cuda_awaits_ranks) free_postponed(state);
}

const neap_backend neap_cuda_pinned_backend = {
    .name = "pinned",
    .is_pinned = true,
    .open = open_pinned,
    .close = close_pinned,
    .allocate = allocate_pinned,
    .release = release_pinned,
    .is_held_up = &neap_cuda_awaits_ranks,
};

static void finish_oldest(neap_gpu *gpu) {
  neap_storage *source = gpu->uploads[gpu->first_upload].source;
  gpu->first_upload = (gpu->first_upload + 1) % NEAP_MAX_PINNED_UPLOADS;
  gpu->upload_count--;
  source->queued_uploads--;
  neap_storage_release(source);
}

void neap_cuda_finish_uploads(neap_gpu *gpu) {
  while (gpu->upload_count > 0) finish_oldest(gpu);
}

static CUresult queue_upload(neap_gpu *gpu, void *to, const void *from, size_t bytes, neap_storage *storage) {
  const neap_driver *driver = gpu->driver;
  CUresult result = CUDA_SUCCESS;
  if (gpu->upload_count == NEAP_MAX_PINNED_UPLOADS)
    result = driver->cuEventSynchronize(gpu->uploads[gpu->first_upload].done);
  while (gpu->upload_count > 0 && driver->cuEventQuery(gpu->uploads[gpu->first_upload].done) == CUDA_SUCCESS)
    finish_oldest(gpu);
  neap_pinned_upload *next = &gpu->uploads[(gpu->first_upload + gpu->upload_count) % NEAP_MAX_PINNED_UPLOADS];
  if (result == CUDA_SUCCESS && !next->done)
    result = driver->cuEventCreate(&next->done, CU_EVENT_DISABLE_TIMING);
  if (result == CUDA_SUCCESS) result = driver->cuMemcpyHtoDAsync((uintptr_t)to, from, bytes, gpu->stream);
  if (result != CUDA_SUCCESS) return result;
  next->source = neap_storage_retain(storage);
  storage->queued_uploads++;
  gpu->upload_count++;
  return driver->cuEventRecord(next->done, gpu->stream);
}

bool neap_cuda_upload_pinned(neap_device *device, void *to, const void *from_host, size_t bytes,
                             neap_storage *storage) {
  if (!neap_cuda_enter(device)) return false;
  CUresult result = queue_upload(neap_gpu_of(device), to, from_host, bytes, storage);
  neap_cuda_leave(device);
  return neap_cuda_check(device, result, "copying from pinned memory");
}
