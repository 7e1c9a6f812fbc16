// Launching kernels, and describing arrays to them. A new kernel is a template in kernels/cuda, its arguments
// in arguments.h, a function that fills them and calls neap_cuda_launch, and an entry in kernel_list.h.
#pragma once

#include "backend/cuda/program.h"
#include "backend/kernel_list.h"
#include "core/address.h"
#include "core/integers.h"
#include "core/kernel.h"
#include "core/loop.h"
#include "kernels/cuda/arguments.h"

typedef struct neap_cuda_grid {
  int64_t blocks; // how many would cover the work; the launch may start fewer
  int threads;
  int splits; // gridDim.y
} neap_cuda_grid;

typedef struct neap_cuda_kernel {
  struct CUmod_st *module;
  struct CUfunc_st *function;
  // Of a script's kernel.
  neap_cuda_signature signature;
  int shared_room; // the bytes of shared memory that a launch may add
} neap_cuda_kernel;

// Inside the context: the kernel, compiled and loaded if need be. It lasts until the next is loaded.
const neap_cuda_kernel *neap_cuda_find_kernel(neap_device *device, const neap_cuda_program *program,
                                              const neap_cuda_definitions *definitions);
// After a failure: if it was for lack of room, for a kernel's code or its threads' stacks, this clears the
// error and frees what neap can spare.
bool neap_cuda_has_made_room(neap_device *device);

// Queues the program's kernel, compiling and loading it first if need be. It allocates no storage.
bool neap_cuda_launch(neap_device *device, const neap_cuda_program *program, neap_cuda_grid grid,
                      void *arguments, size_t size);
// Likewise for a template that takes definitions.
bool neap_cuda_launch_defined(neap_device *device, const neap_cuda_program *program,
                              const neap_cuda_definitions *definitions, neap_cuda_grid grid, void *arguments,
                              size_t size);

static inline int64_t neap_clamp(int64_t value, int64_t low, int64_t high) {
  return value < low || high < low ? low : value > high ? high : value;
}
// The least power of two that reaches `count`, but no more than `limit`, which is one itself.
int neap_cuda_power_of_two(int64_t count, int limit);
// How many threads it takes to fill the GPU.
int64_t neap_cuda_resident_threads(const neap_device *device);
// One thread for each job.
neap_cuda_grid neap_cuda_grid_for(int64_t jobs);
// Enough threads for the packs, and for the elements after them.
neap_cuda_grid neap_cuda_grid_for_packs(int64_t count, int64_t packed_count, int width);
// Teams for `lines` lines of `steps` loads each, which run along memory if `is_inner`.
neap_cuda_grid neap_cuda_plan_teams(neap_cuda_team *team, int64_t lines, int64_t steps, bool is_inner);
// How many teams should share each line, to fill the GPU at the price of a second launch.
int neap_cuda_count_splits(const neap_device *device, neap_cuda_grid grid, int64_t steps_per_lane, int limit);

// An array of up to five dimensions, with its own strides and then zeros.
static inline neap_cuda_image neap_cuda_strided(const neap_array *array) {
  neap_cuda_image strided = {neap_array_data(array), {0}};
  for (int axis = 0; axis < array->ndim; axis++) strided.strides[axis] = array->strides[axis];
  return strided;
}

neap_cuda_divisor neap_cuda_divide_by(int64_t value);
// As neap_plan_loop: row i is for arrays[i], and the order of arrays[0] leads.
void neap_cuda_plan_loop(neap_cuda_loop *loop, const neap_array *const *arrays, int count);
// The lines along `axis` of at most three arrays of one shape. A 0-d array is one line of one element.
void neap_cuda_plan_lines(neap_cuda_lines *lines, const neap_array *const *arrays, int count, int axis);
// Whether the lines of this row are closer to running along memory than across it.
bool neap_cuda_lines_are_inner(const neap_cuda_lines *lines, int row);

// Whether the array in `row` is aligned to packs of `width` at every step of the levels from `first_level`.
bool neap_cuda_is_aligned(const neap_cuda_loop *loop, int row, const neap_array *array, int width,
                          int first_level);
// How many leading positions of a loop make whole packs within its innermost level.
int64_t neap_cuda_packed_count(const neap_cuda_loop *loop, int width);

// For a copy: the level along which its input is contiguous, if that and the innermost are worth tiling; else
// 0.
int neap_cuda_level_to_transpose(const neap_loop *loop);

#define DECLARE(id, name) neap_kernel neap_cuda_##name;
NEAP_GPU_KERNELS(DECLARE)
#undef DECLARE
