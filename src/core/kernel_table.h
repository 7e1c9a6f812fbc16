// What a launch does, as data: enough to check it, cost it, or keep it for later. kernel.h says what each
// array and option means.
#pragma once

#include "core/cost.h"
#include "core/kernel.h"

// How one launch serves all the examples of a vmap; see core/batched_launch.c.
typedef enum neap_batching {
  NEAP_ONE_BY_ONE,
  NEAP_NEW_AXES,                // every array gets them in front
  NEAP_NEW_AXES_BEFORE_ITS_OWN, // likewise, and the options begin with an axis, which moves
  NEAP_JOINED_AXES,             // they join an axis that the kernel already runs over
  NEAP_MORE_MATRICES,           // they join a dense batch of matrices
  NEAP_PRODUCT_AXES,            // they become rows, columns or a batch, as the factors have them
  NEAP_IMAGES_OR_GROUPS         // they become images, or groups if the weights have them
} neap_batching;

typedef struct neap_kernel_info {
  const char *name;
  // A letter for each array: R is read, W is written whole, and U is updated, so its old values matter. One
  // in lower case may be NULL. Letters in parentheses come `repeats` times.
  const char *arrays;
  int (*repeats)(const void *options);
  const char *flagged_arrays; // NULL, or what replaces `arrays` when the options' bool at `flag` is true
  size_t flag;
  char (*letter)(const void *options, int place); // NULL, or it says which letter each repeat really has

  size_t options_size;
  size_t (*text_size)(const void *options); // NULL, or how many bytes follow the options
  bool can_fail;       // on the values in its arrays: at once on the CPU, and late on a GPU
  neap_estimate *cost; // NULL if it costs what any launch does

  neap_batching batching;
  // For NEAP_JOINED_AXES, each array's axis: 0 or 1 if it must be dense, a or b if it need not, and - for an
  // array that the examples must share.
  const char *joined_axes;
} neap_kernel_info;

extern const neap_kernel_info neap_kernels[NEAP_KERNEL_COUNT];
// By neap_formula.
extern const uint8_t neap_formula_arities[];

enum { NEAP_IS_READ = 1, NEAP_IS_WRITTEN = 2, NEAP_IS_OPTIONAL = 4 };

int neap_array_count(neap_kernel_id kernel, const void *options);
size_t neap_options_size(neap_kernel_id kernel, const void *options);
// Those bits for one of a launch's arrays, or 0 after the last.
unsigned neap_access_of(neap_kernel_id kernel, const void *options, int place);

// False if the device lacks the kernel, or the formula is not defined for its type.
bool neap_can_launch(const neap_device *device, neap_kernel_id kernel, const void *options);
// NULL for a kernel that draws no numbers.
neap_random_state *neap_random_state_in(neap_kernel_id kernel, void *options);

// False, with an error, if the launch breaks the table's terms. The sanitized build asks at every launch.
bool neap_check_launch(neap_kernel_id kernel, const neap_array *const *arrays, const void *options);
