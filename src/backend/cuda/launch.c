#include "backend/cuda/launch.h"

#include <stdlib.h>

#include "backend/cuda/batch.h"
#include "backend/cuda/graph.h"

_Static_assert((int)NEAP_CUDA_DIMS == (int)NEAP_MAX_DIMS, "a loop must hold any array");

enum {
  MAX_LOADED_KERNELS = 2048,
  THREADS_PER_MULTIPROCESSOR = 2048,
  MAX_BLOCKS_PER_MULTIPROCESSOR = 256, // so many waves that the last, partial one costs little
  STEPS_PER_LANE = 4,
  LEAST_STEPS_PER_SPLIT = 16 // for each lane: below this, a second launch costs more than it saves
};

typedef struct kernel_key {
  neap_cuda_program program;
  uint64_t definitions; // their hash
} kernel_key;

static void unload_kernel(void *owner, void *value) {
  neap_gpu *gpu = owner;
  neap_cuda_clear_graphs(gpu);
  gpu->driver->cuStreamSynchronize(gpu->stream);
  gpu->driver->cuModuleUnload(((neap_cuda_kernel *)value)->module);
}

neap_cache neap_cuda_kernel_cache(neap_gpu *gpu) {
  return (neap_cache){.key_size = sizeof(kernel_key),
                      .value_size = sizeof(neap_cuda_kernel),
                      .max_entries = MAX_LOADED_KERNELS,
                      .release = unload_kernel,
                      .owner = gpu};
}

static CUresult allow_all_shared_memory(const neap_gpu *gpu, neap_cuda_kernel *kernel) {
  const neap_driver *driver = gpu->driver;
  int most = 0, fixed = 0;
  CUresult result =
      driver->cuDeviceGetAttribute(&most, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, gpu->device);
  if (!result)
    result = driver->cuFuncGetAttribute(&fixed, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, kernel->function);
  kernel->shared_room = most - fixed;
  return result ? result
                : driver->cuFuncSetAttribute(
                      kernel->function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, kernel->shared_room);
}

const neap_cuda_kernel *neap_cuda_find_kernel(neap_device *device, const neap_cuda_program *program,
                                              const neap_cuda_definitions *definitions) {
  neap_gpu *gpu = neap_gpu_of(device);
  kernel_key key = {*program, definitions->hash};
  const neap_cuda_kernel *found = neap_cache_find(&gpu->kernels, &key);
  if (found) return found;
  void *cubin = definitions->text
                    ? neap_cuda_compile_defined(device->context, program, definitions->text, gpu->target)
                    : neap_cuda_compile_in_batch(device->context, program, gpu->target);
  if (!cubin) return NULL;
  const neap_cuda_script_image *script = neap_cuda_is_script(program) ? cubin : NULL;
  neap_cuda_kernel kernel = {0};
  if (script) kernel.signature = script->signature;
  neap_cuda_kernel_name name = neap_cuda_name_kernel(program);
  CUresult result =
      gpu->driver->cuModuleLoadData(&kernel.module, script ? (const void *)script->image : cubin);
  if (result == CUDA_SUCCESS) {
    result = gpu->driver->cuModuleGetFunction(&kernel.function, kernel.module, name.text);
    if (result == CUDA_SUCCESS && script) result = allow_all_shared_memory(gpu, &kernel);
    if (result != CUDA_SUCCESS) unload_kernel(gpu, &kernel);
  }
  free(cubin); // only now, since the driver loads a function when it is asked for
  if (!neap_cuda_check(device, result, "loading a kernel")) return NULL;
  return neap_cache_insert(&gpu->kernels, device->context, &key, &kernel);
}

static bool queue(neap_device *device, const neap_cuda_program *program,
                  const neap_cuda_definitions *definitions, neap_cuda_grid grid, void *arguments,
                  size_t size) {
  neap_gpu *gpu = neap_gpu_of(device);
  const neap_cuda_kernel *kernel = neap_cuda_find_kernel(device, program, definitions);
  if (!kernel) return false;
  int64_t blocks = neap_clamp(grid.blocks, 1, (int64_t)gpu->multiprocessors * MAX_BLOCKS_PER_MULTIPROCESSOR);
  neap_cuda_kernel_call call = {
      kernel->function, {(unsigned)blocks, (unsigned)grid.splits, 1}, {(unsigned)grid.threads, 1, 1}, 0};
  return neap_cuda_check(device, neap_cuda_queue_kernel(gpu, call, arguments, size), "launching a kernel");
}

bool neap_cuda_has_made_room(neap_device *device) {
  if (!device->context->out_of_memory) return false;
  neap_clear_error(device->context);
  neap_free_all_spare(device);
  return true;
}

bool neap_cuda_launch_defined(neap_device *device, const neap_cuda_program *program,
                              const neap_cuda_definitions *definitions, neap_cuda_grid grid, void *arguments,
                              size_t size) {
  if (!neap_cuda_enter(device)) return false;
  bool ok = queue(device, program, definitions, grid, arguments, size) ||
            (neap_cuda_has_made_room(device) && queue(device, program, definitions, grid, arguments, size));
  neap_cuda_leave(device);
  return ok;
}

bool neap_cuda_launch(neap_device *device, const neap_cuda_program *program, neap_cuda_grid grid,
                      void *arguments, size_t size) {
  return neap_cuda_launch_defined(device, program, &(neap_cuda_definitions){0}, grid, arguments, size);
}

int neap_cuda_power_of_two(int64_t count, int limit) {
  int power = 1;
  while (power < count && power < limit) power *= 2;
  return power;
}

int64_t neap_cuda_resident_threads(const neap_device *device) {
  return (int64_t)neap_gpu_of(device)->multiprocessors * THREADS_PER_MULTIPROCESSOR;
}

neap_cuda_grid neap_cuda_grid_for(int64_t jobs) {
  int threads = neap_cuda_power_of_two(jobs < NEAP_CUDA_WARP ? NEAP_CUDA_WARP : jobs, NEAP_CUDA_BLOCK);
  return (neap_cuda_grid){neap_divide_up(jobs, threads), threads, 1};
}

neap_cuda_grid neap_cuda_grid_for_packs(int64_t count, int64_t packed_count, int width) {
  int64_t packs = packed_count / width, rest = count - packed_count;
  return neap_cuda_grid_for(packs > rest ? packs : rest);
}

neap_cuda_grid neap_cuda_plan_teams(neap_cuda_team *team, int64_t lines, int64_t steps, bool is_inner) {
  // Across memory, a warp's worth of neighbouring lines comes first, so that loads coalesce.
  int fewest_teams = is_inner ? 1 : neap_cuda_power_of_two(lines, NEAP_CUDA_WARP);
  int lanes = neap_cuda_power_of_two(neap_divide_up(steps, STEPS_PER_LANE), NEAP_CUDA_BLOCK / fewest_teams);
  int teams = neap_cuda_power_of_two(lines, NEAP_CUDA_BLOCK / lanes);
  if (teams * lanes < NEAP_CUDA_WARP) teams = NEAP_CUDA_WARP / lanes;
  *team = (neap_cuda_team){.lanes = lanes, .spacing = is_inner ? 1 : teams};
  return (neap_cuda_grid){neap_divide_up(lines, teams), teams * lanes, 1};
}

int neap_cuda_count_splits(const neap_device *device, neap_cuda_grid grid, int64_t steps_per_lane,
                           int limit) {
  int64_t affordable = neap_clamp(steps_per_lane / LEAST_STEPS_PER_SPLIT, 1, limit);
  return (int)neap_clamp(neap_cuda_resident_threads(device) / (grid.blocks * grid.threads), 1, affordable);
}

neap_cuda_divisor neap_cuda_divide_by(int64_t value) {
  if (value <= 1) return (neap_cuda_divisor){.value = 1, .multiplier = 1};
  int shift = 64 - __builtin_clzll((uint64_t)value - 1);
  __uint128_t excess = (((uint64_t)1 << shift) - (uint64_t)value);
  return (neap_cuda_divisor){value, (uint64_t)((excess << 64) / (uint64_t)value) + 1, (uint64_t)shift};
}

void neap_cuda_plan_loop(neap_cuda_loop *loop, const neap_array *const *arrays, int count) {
  neap_loop plan;
  neap_plan_loop(&plan, arrays, count);
  loop->count = neap_numel(arrays[0]);
  loop->ndim = plan.ndim;
  for (int level = 0; level < plan.ndim; level++) {
    if (level + 1 < plan.ndim) loop->sizes[level] = neap_cuda_divide_by(plan.shape[level]);
    for (int row = 0; row < count; row++) loop->strides[level][row] = plan.strides[row][level];
  }
}

void neap_cuda_plan_lines(neap_cuda_lines *lines, const neap_array *const *arrays, int count, int axis) {
  neap_array starts[3];
  lines->length = arrays[0]->ndim ? arrays[0]->shape[axis] : 1;
  for (int row = 0; row < count; row++) {
    starts[row] = *arrays[row];
    starts[row].shape[axis] = 1;
    lines->steps[row] = lines->length > 1 ? arrays[row]->strides[axis] : 0;
  }
  neap_cuda_plan_loop(&lines->starts, NEAP_ARRAYS(&starts[0], &starts[1], &starts[2]), count);
}

bool neap_cuda_lines_are_inner(const neap_cuda_lines *lines, int row) {
  return lines->starts.count == 1 || lines->steps[row] <= lines->starts.strides[0][row];
}

bool neap_cuda_is_aligned(const neap_cuda_loop *loop, int row, const neap_array *array, int width,
                          int first_level) {
  uint64_t strides = 0;
  for (int level = first_level; level < loop->ndim; level++) strides |= (uint64_t)loop->strides[level][row];
  size_t pack_bytes = (size_t)width * neap_dtype_size(array->dtype);
  return (strides & (uint64_t)(width - 1)) == 0 &&
         ((uintptr_t)neap_array_data(array) & (pack_bytes - 1)) == 0;
}

int64_t neap_cuda_packed_count(const neap_cuda_loop *loop, int width) {
  if (loop->ndim == 1) return loop->count & -(int64_t)width;
  return (loop->sizes[0].value & (width - 1)) == 0 ? loop->count : 0;
}
