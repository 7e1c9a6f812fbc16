#include "backend/backends.h"
#include "backend/cuda/chain.h"
#include "backend/cuda/foreign.h"
#include "backend/cuda/graph.h"
#include "backend/cuda/launch.h"

#define ROW(id, name) [NEAP_KERNEL_##id] = neap_cuda_##name,
static neap_kernel *const kernels[NEAP_KERNEL_COUNT] = {NEAP_GPU_KERNELS(ROW)};

static int describe_caches(neap_device *device, neap_cache_info *caches) {
  const neap_gpu *gpu = neap_gpu_of(device);
  caches[0] = (neap_cache_info){"kernels", gpu->kernels.entries, gpu->kernels.max_entries};
  caches[1] = (neap_cache_info){"cuDNN plans", gpu->plans.entries, gpu->plans.max_entries};
  caches[2] = (neap_cache_info){"cuFFT plans", gpu->fourier_plans.entries, gpu->fourier_plans.max_entries};
  return 3;
}

const neap_backend neap_cuda_backend = {
    .name = "cuda",
    .count_devices = neap_cuda_count_devices,
    .open = neap_cuda_open,
    .close = neap_cuda_close,
    .allocate = neap_cuda_allocate,
    .release = neap_cuda_release,
    .reserve = neap_cuda_reserve,
    .unreserve = neap_cuda_unreserve,
    .commit = neap_cuda_commit,
    .decommit = neap_cuda_decommit,
    .is_held_up = &neap_cuda_awaits_ranks,
    .upload = neap_cuda_upload,
    .pinned = &neap_cuda_pinned_backend,
    .upload_pinned = neap_cuda_upload_pinned,
    .download = neap_cuda_download,
    .synchronize = neap_cuda_synchronize,
    .wait = neap_cuda_wait,
    .wait_for_host = neap_cuda_wait_for_host,
    .chainer = &neap_cuda_chainer,
    .grapher = &neap_cuda_grapher,
    .kernels = kernels,
    .check_source = neap_cuda_check_source,
    .describe_caches = describe_caches,
};
