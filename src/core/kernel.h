// The kernels that a backend provides, and what each is given. Each also has a row in kernel_table.c. Arrays
// are listed outputs first; one marked "?" may be NULL. Unless a kernel says otherwise:
// - the op has checked shapes and dtypes, and all arrays are on the kernel's device;
// - no array is empty or complex, and outputs overlap neither themselves nor an input;
// - arrays may have any strides, 0 included for inputs; a kernel repacks what its library cannot take;
// - outputs start uninitialised; 16-bit floats compute in float32; counts and offsets may pass 2^31;
// - indices held in arrays count from 1, as scripts see them; axes in options count from 0;
// - on the CPU, a result is the same on every run with the same thread count.
#pragma once

#include "core/array.h"

typedef enum neap_kernel_id {
  // {out, in}, no options. Converts as convert.h says. `in` broadcasts to `out`, and may be a number.
  NEAP_KERNEL_COPY,
  // {out, a, b, c, d} as far as the formula's arity goes, neap_map_options. Inputs broadcast to `out`, have
  // any dtypes, and may be numbers. They are converted to `compute`, and the result to out's dtype.
  // `out` may be the very same elements as an input.
  NEAP_KERNEL_MAP,
  // {out, in}, neap_reduce_options. `out` has in's ndim, with size 1 along the reduced axes (maybe none).
  NEAP_KERNEL_REDUCE,
  // {out, in}, neap_scan_options: running sums or products in one dtype, accumulated in float64 or int64.
  NEAP_KERNEL_SCAN,
  // {out, in}, neap_fourier_options, in float32 or float64. Both are [..., length, parts], with 1 part for
  // real numbers and 2 for complex ones: out[k] = scale * sum(in[j] * exp(-2 pi i j k / n)), or the real part
  // of that. If the lengths differ, the real side has n and the complex side has the first n / 2 + 1.
  NEAP_KERNEL_FOURIER,
  // {int64 positions, in}, neap_sort_options. Stable in both directions; NaN counts as the largest value.
  NEAP_KERNEL_ARGSORT,
  // {out, in, int64 index}, neap_index_options: out[i][j][k] = in[i][index[i][j][k]][k] for axis 1. `out` and
  // `index` have one shape, and so does `in` apart from the axis. Any dtype. `index` is often broadcast.
  NEAP_KERNEL_GATHER,
  // {out, in, int64 index}, neap_index_options: out[i][index[i][j][k]][k] = in[i][j][k], or += when
  // accumulating. `out` holds its old values. Among repeated indices the last one wins, and long sums are
  // as accurate as in float64. On the CPU a bad index leaves `out` untouched. Any dtype.
  NEAP_KERNEL_SCATTER,

  // Shortcuts, which ops compose on a backend that lacks them.
  // {int64 positions, in}, neap_select_options: part of what NEAP_KERNEL_ARGSORT gives, from the rank `first`
  // on. `positions` may be shorter than `in` along the axis.
  NEAP_KERNEL_SELECT,
  // {int64 out, sorted, wanted}, a bool: whether a value goes after its equals. Along the last axis, the
  // place of each wanted value. The inputs have one dtype, and differ only in their last size.
  NEAP_KERNEL_SEARCH,
  // {int64 positions, values?, in}, neap_sort_options: the smallest value so far, or the largest if
  // descending, and its latest position. NaN wins.
  NEAP_KERNEL_SCAN_EXTREME,
  // {dx, dy, x}, neap_scan_options: the gradient of running products, in float64 and with no division.
  NEAP_KERNEL_SCAN_PRODUCT_GRAD,
  // {out, in, int64 index}, neap_scatter_options: a scatter that reduces each place's values. NaN wins.
  NEAP_KERNEL_SCATTER_REDUCE,
  // {out, in}, an unsigned with a bit for each axis to reverse, from the last one backwards. One dtype.
  NEAP_KERNEL_FLIP,
  // {contiguous int64 out [count, in's ndim], contiguous bool in}, no options: the positions of the true
  // elements, in row-major order. `count` is their number.
  NEAP_KERNEL_NONZERO,
  // {out, a, b}, no options: inner products along the last axis, where out's size is 1. One dtype: a float of
  // at most 32 bits. They are computed in float64.
  NEAP_KERNEL_DOT,

  // {bool holds}, a neap_requirement. If its one element is false, the next synchronisation reports
  // neap_fail_requirement. Ops read the element themselves on a backend that lacks this.
  NEAP_KERNEL_REQUIRE,
  // {int64 total, dense in}, a uint64_t that numbers in's first word: adds a hash of in's bytes to the one
  // element of `total`. Backends need not agree on it.
  NEAP_KERNEL_CHECKSUM,
  // {contiguous out}, neap_sequence_options: start + i * step, in float64 or int64.
  NEAP_KERNEL_SEQUENCE,
  // {contiguous out}, neap_random_options; kernels/philox.h defines the values.
  NEAP_KERNEL_RANDOM,
  // {out [batch, m, n], a [batch, m, k], b [batch, k, n], bias? [n]}, neap_matmul_options. One dtype: a
  // floating one or int64. `out` has a unit stride along m or n.
  NEAP_KERNEL_MATMUL,

  // Convolution, with neap_window_options: x [N, C, ...], w [O, C / groups, ...], y [N, O, ...], in one
  // floating dtype. The output is contiguous or channels-last. x may extend past the last window.
  NEAP_KERNEL_CONV,             // {y, x, w, bias? [O]}
  NEAP_KERNEL_CONV_INPUT_GRAD,  // {dx, dy, w}
  NEAP_KERNEL_CONV_WEIGHT_GRAD, // {dw, dy, x}
  // {columns, x}, neap_window_options: `columns` is contiguous [N, C * window elements, y's spatial
  // sizes...].
  NEAP_KERNEL_UNFOLD,
  // {x, columns}: unfold's transpose. Each element of x becomes the sum of its copies.
  NEAP_KERNEL_FOLD,

  // Pooling, with neap_window_options, in a floating dtype. y's shape says how many windows there are: with
  // ceil_mode the last may hang over the padding. `where` is int32 with y's shape and strides, and holds the
  // row-major offset, from 0, in x's plane of the first maximum (NaN wins).
  // Outputs are contiguous or channels-last.
  NEAP_KERNEL_MAX_POOL,      // {y, where?, x}
  NEAP_KERNEL_MAX_POOL_GRAD, // {dx, dy, where}; here dy's strides may differ from where's
  NEAP_KERNEL_AVG_POOL,      // {y, x}
  NEAP_KERNEL_AVG_POOL_GRAD, // {dx, dy}
  // {contiguous out, in, int64 index, weights}, a bool: whether to take the transpose of this linear map.
  // out[i][j][k] is the sum over t of weights[t][j] * in[i][index[t][j]][k]. The last two are contiguous, the
  // indices are in range, and the weights have the compute dtype of `out` and `in`. Ops compose it on a
  // backend that lacks this.
  NEAP_KERNEL_BLEND,

  // Images [N, C, ...] and values [N, C, points] at the points of a grid [N, points, rank], with
  // neap_grid_options; see kernels/grid_taps.h. A point's first coordinate is for the last axis. All are
  // float32 or all float64, a plane has at most 2^30 elements, and the output is contiguous.
  NEAP_KERNEL_GRID_READ,   // {values, images, grid}
  NEAP_KERNEL_GRID_SPREAD, // {images, values, grid}: the transpose

  // Sparse matrices, with no options. Entry i of the lists [batch, entries] takes row from[i] of a floating
  // table [batch, rows, width] to row to[i] of `out`, and is left out if either int64 is out of range. `out`
  // and the weights have the compute dtype, and outputs are contiguous on the CPU.
  NEAP_KERNEL_SPARSE_PRODUCT, // {out, table, to, from, weights}: the weighted sums
  // {out, int64 found, table, to, from}: the first maxima (NaN wins) and their rows; zeros if there is none.
  NEAP_KERNEL_SPARSE_MAX,

  // Lattices [sequences, steps, states], contiguous in float32 or float64. After each step a path moves up by
  // 0, 1 or 2 states, and the shares [sequences, steps, 3, states] are for those moves into each state.
  // {arrivals, shares, scores, tolls [sequences, states]}, no options. Paths start anywhere, and add up their
  // scores, and a state's toll if they enter it by 2. An arrival is the logsumexp of those that enter a state
  // after that step, and its shares are each move's part in it, or zeros if it is -inf.
  NEAP_KERNEL_LATTICE_PATHS,
  // {out, in, shares}, a bool: out[t][s] sums shares[t][k][s] * (in[t][s - k] + out[t - 1][s - k]) over k. If
  // the bool is true, it is the transpose of that.
  NEAP_KERNEL_LATTICE_FLOW,

  // {y, x}, neap_softmax_options. A row that is all -inf gives zeros, or -inf in the log form.
  NEAP_KERNEL_SOFTMAX,
  // {dx, dy, y}: y * (dy - sum(dy * y)), or dy - exp(y) * sum(dy) in the log form.
  NEAP_KERNEL_SOFTMAX_GRAD,

  // Norm layers, with neap_standardize_options; ops compose them on a backend that lacks these two. Arrays
  // are [outer, groups, rows, length] or broadcast to that. Each of the outer * groups sets of elements is
  // standardized by itself, as src/ops/nn/standardize.h says. In x, y and their gradients either the stride
  // along `length` is 1, or `length` is 1 and the stride along `groups` is 1; all but x are dense. Statistics
  // are dense float32 [outer, groups]. The weight, the bias and their gradients are dense with one layout:
  // they do not vary along `outer`, and in the second case they vary along `groups` alone.
  // x and dx are float32 or have 16 bits. Each of these three families has that dtype or float32: y and dy;
  // the parameters and their gradients; and the running statistics, which are contiguous [groups], and need
  // `outer` to be 1. Unless they are fixed, those move towards the mean and the unbiased variance, in each
  // group where both stay finite, and not while a GPU holds an error to report. Fixed ones give a norm and a
  // residual of 0.
  // {y, inverse, norm, mean?, residual?, x, weight?, bias?, running mean?, running variance?}
  NEAP_KERNEL_STANDARDIZE,
  // {dx, dweight?, dbias?, dy, x, inverse, mean?, residual?, weight?}. dx has the layout of dy, and may be
  // its very elements.
  NEAP_KERNEL_STANDARDIZE_GRAD,

  // Attention that never holds all the scores, with neap_attention_options; ops compose it on a backend that
  // lacks these two. Query, key, value, y and their gradients are [batch, heads, positions, width], in one
  // floating dtype. On a GPU that may have 16 bits; on the CPU only key, value and their gradients may,
  // beside float32. Key and value may have fewer heads: a divisor of the query's. The mask and `notes` have
  // the
  // compute dtype. The mask is [batch, heads, queries, keys], often
  // broadcast; it is added to the scores, and -inf hides a key. A query that sees no key gives zeros.
  // `notes` is contiguous [batch, heads, queries, 2], or 1 for 16 bits, and is for the backend's own use.
  NEAP_KERNEL_ATTENTION,      // {y, notes, query, key, value, mask?}
  NEAP_KERNEL_ATTENTION_GRAD, // {dquery, dkey?, dvalue?, dy, y, notes, query, key, value, mask?}

  // All the steps of a recurrent layer, with a neap_cell_kind; see kernels/cells.h. `projected` is [steps,
  // batch, inputs * width], and `offset` is [batch, inputs * width], often broadcast. The weight is [inputs *
  // width, size], where `size` is the width, unless a projection [size, width] multiplies each hidden state.
  // With no weight there is one step, and no `h`. `hidden` is [steps, batch, size], and starts from `h`. A
  // cell's state is [batch, width]: it goes from `state` through the steps - 1 `states` to `last`.
  // `gates`, [steps, batch, gates * width], and `states` have the compute dtype. `offset`, `state`, `last`
  // and their gradients may have it too, and all else has one floating dtype. Outputs are contiguous.
  // {hidden, gates, states?, last?, projected, offset?, h?, state?, weight?, projection?}
  NEAP_KERNEL_RECURRENT,
  // A GRU has `drecurrent`, and a projection has `dtotal`, the whole gradient of each hidden state.
  // `unprojected` gets the hidden states again, before any projection.
  // {dprojected, drecurrent?, dstate?, dtotal?, unprojected?, dhidden?, dlast?, gates, states?, state?,
  // weight?, projection?}
  NEAP_KERNEL_RECURRENT_GRAD,

  // For many arrays, each of any floating dtype.
  // {float64 out, arrays...}, neap_joint_norm_options: the one norm of the arrays' norms. Nothing overflows
  // on the way, and NaN wins if the order is above 0.
  NEAP_KERNEL_JOINT_NORM,
  // {arrays..., float64 norm?}, neap_rescale_options: in place, times the factor, then clamped to within
  // `limit` of 0. With a norm, the factor is first divided by norm + eps, and nothing changes if that leaves
  // 1 or more.
  NEAP_KERNEL_RESCALE,

  // {parameter, state?, state?, state?, master?, grad, int32 skips?} for each of several parameters,
  // neap_step_options: an optimizer's step, in place; see kernels/optimizers.h. The parameters have one
  // floating dtype, and a master if that has 16 bits. States and masters have the compute dtype, and the
  // gradients all have the one or all the other. A parameter's arrays are dense with one layout, but for
  // `skips`, which has one element. While a GPU holds an error that it has yet to report, the step only adds
  // 1 to that.
  NEAP_KERNEL_STEP,
  // {int64 count}, no options: adds 1 to its one element, unless the device holds an error that it has yet to
  // report. A backend that reports at once lacks this.
  NEAP_KERNEL_TALLY,

  // Linear algebra, in float32 or float64, as LAPACK defines it. Every array is a dense batch with one item
  // for each element of the int32 `status`, which gets LAPACK's `info`. Matrices are column-major, finite
  // where they are factored, and have fewer than 2^31 elements. Results replace `a`, or `b` if there is one.
  NEAP_KERNEL_SVD,      // {status, a [m, n], values [n], u? [m, n or m], vh? [n, n]}; m >= n; a is ruined
  NEAP_KERNEL_QR,       // {status, a [m, n], q? [m, min(m, n) or m]}; R is a's upper triangle
  NEAP_KERNEL_EIGH,     // {status, a, values}, a bool: whether to find vectors. Reads the lower triangle.
  NEAP_KERNEL_EIG,      // {status, a, real and then imaginary parts [2 n], vectors? [n, n]}; a is ruined
  NEAP_KERNEL_CHOLESKY, // {status, a}, in the lower triangle
  NEAP_KERNEL_LU,       // {status, a [m, n], int32 pivots [min(m, n)]}
  // These two take neap_solve_options, and may leave `status` unwritten.
  NEAP_KERNEL_LU_SOLVE,         // {status, b [n, k], lu [n, n], int32 pivots}
  NEAP_KERNEL_TRIANGULAR_SOLVE, // {status, b [n, k], a [n, n]}
  // {int64 rows [..., m], int32 pivots [..., k]}, both dense and with 0 < k <= m; a bool: whether to go from
  // the last pivot to the first. It makes LU's swaps among `rows`, or undoes them; see kernels/pivots.h.
  NEAP_KERNEL_PIVOT,

  // {outputs..., inputs?...}, neap_foreign_options; see foreign.h. Inputs may be numbers. All arrays are
  // contiguous, and any but the first may be empty.
  NEAP_KERNEL_FOREIGN,

  NEAP_KERNEL_COUNT
} neap_kernel_id;

enum { NEAP_MAX_OPERANDS = 4 };
enum { NEAP_RECURRENT_OUTPUTS = 4, NEAP_RECURRENT_ARRAYS = 10 };
enum { NEAP_RECURRENT_GRAD_OUTPUTS = 5, NEAP_RECURRENT_GRAD_ARRAYS = 12 };

typedef struct neap_map_options {
  int formula;        // a neap_formula from kernels/formula_ids.h
  neap_dtype compute; // float32, float64 or int64
} neap_map_options;

// Floats accumulate as accurately as in float64 and never overflow float32 on the way; integers wrap in
// int64. NaN wins in MAX, MIN, ARGMAX and ARGMIN.
typedef enum neap_reduction {
  NEAP_REDUCE_SUM, // times `scale` for floats; out has in's floating dtype, or is int64
  NEAP_REDUCE_PROD,
  NEAP_REDUCE_NORM, // the square root of the sum of squares; floats only
  NEAP_REDUCE_MAX,  // out has in's dtype, which may be bool
  NEAP_REDUCE_MIN,
  NEAP_REDUCE_ARGMAX, // at most one axis is reduced; out is the int64 position of the first extreme
  NEAP_REDUCE_ARGMIN
} neap_reduction;

typedef struct neap_reduce_options {
  neap_reduction kind;
  double scale;
} neap_reduce_options;

typedef struct neap_scan_options {
  int axis;
  bool multiplies; // the dtype is floating or int64
} neap_scan_options;

typedef struct neap_fourier_options {
  double scale;
  bool is_inverse; // the exponent is positive
  bool doubles;    // the shorter side's elements count twice, but for 0 and n / 2, which have no mirror image
} neap_fourier_options;

static inline int64_t neap_line_length(const neap_array *lines) { return lines->shape[lines->ndim - 2]; }

typedef struct neap_sort_options {
  int axis;
  bool descending;
} neap_sort_options;

typedef struct neap_select_options {
  neap_sort_options order;
  int64_t first; // from 0
} neap_select_options;

// Valid indices are 1..size and, unless they are labels, -size..-1. For any other the kernel touches no
// memory and reports neap_fail_index: at once on the CPU, at the next synchronisation on a GPU.
typedef struct neap_index_options {
  int axis;
  bool are_labels;
  bool accumulates;
} neap_index_options;

typedef struct neap_scatter_options {
  neap_index_options index;
  neap_reduction kind; // PROD, MAX or MIN
} neap_scatter_options;

typedef enum neap_requirement {
  NEAP_NEEDS_PROBABILITIES = 1,
  NEAP_NEEDS_VARIANCES,
  NEAP_NEEDS_VALID_DISTRIBUTION,
  NEAP_NEEDS_COVERING_WINDOWS,
  NEAP_NEEDS_OFFSETS,
  NEAP_NEEDS_LENGTHS,
  NEAP_NEEDS_NO_BLANK,
  NEAP_NEEDS_SOUND_RANKS
} neap_requirement;

typedef struct neap_sequence_options {
  neap_scalar start, step;
  bool is_real; // which member of the scalars holds
} neap_sequence_options;

typedef enum neap_distribution {
  NEAP_UNIFORM, // reals in [first, second)
  NEAP_NORMAL,  // mean first, standard deviation second
  NEAP_INTEGERS // integers in [first, second), for any dtype
} neap_distribution;

typedef struct neap_random_options {
  neap_distribution distribution;
  neap_random_state state;
  neap_scalar first, second;
} neap_random_options;

typedef struct neap_matmul_options {
  bool accumulates; // add the product to out's old values; there is no bias then
} neap_matmul_options;

typedef struct neap_window_options {
  int rank; // 2 or 3 spatial dimensions: ops lift 1-D to 2-D
  int64_t size[3], stride[3], padding[3], dilation[3];
  int64_t groups;
  // Pooling only. Adaptive window i covers floor(i * in / out) up to ceil((i + 1) * in / out), and the
  // sizes above do not apply.
  bool adaptive;
  bool counts_padding; // the average's divisor includes padding, but not what hangs over it
  int64_t divisor;     // replaces that divisor when not 0
} neap_window_options;

typedef struct neap_grid_options {
  int taps;             // along each axis: 1 for the nearest, 2 for a line, or 4 for a cubic
  int orders[3];        // how often to differentiate by each coordinate, in pixels; each is below `taps`
  bool clips, reflects; // the padding: zeros with neither, the border with the first, and a mirror with both
  bool aligns_corners;  // -1 and 1 are the centres of the outer pixels, and not their edges
} neap_grid_options;

typedef struct neap_softmax_options {
  int axis;
  bool is_log;
} neap_softmax_options;

typedef struct neap_standardize_options {
  double eps, momentum;
  bool is_fixed; // the running statistics replace the input's, so they are constants of the gradient
} neap_standardize_options;

typedef struct neap_joint_norm_options {
  int count;
  double order; // from 0 to infinity
} neap_joint_norm_options;

typedef struct neap_rescale_options {
  int count;
  double factor, eps, limit;
} neap_rescale_options;

// A weight is dropped if its uniform number is below `dropout`, which is less than 1. The numbers are those
// that NEAP_KERNEL_RANDOM would draw from `state` for all the scores.
typedef struct neap_attention_options {
  double scale, dropout;
  neap_random_state state;
  bool is_causal; // query i sees keys up to i
} neap_attention_options;

typedef struct neap_solve_options {
  bool transposes;
  bool is_upper, has_unit_diagonal; // of a triangular matrix
} neap_solve_options;

// A tracer is shown the compositions that stand in for the optional kernels.
static inline bool neap_has_kernel(const neap_device *device, neap_kernel_id kernel) {
  return device->backend->kernels[kernel] != NULL && !device->context->tracer;
}

#ifdef __SANITIZE_ADDRESS__
enum { NEAP_CHECKS_LAUNCHES = true };
#else
enum { NEAP_CHECKS_LAUNCHES = false };
#endif

// Finds the kernel on the device of arrays[0] and runs it, unless that array is empty.
bool neap_launch(neap_kernel_id kernel, const neap_array *const *arrays, const void *options);
// For a kernel that does some of its job with another, whose cost its own includes.
bool neap_launch_part(neap_kernel_id kernel, const neap_array *const *arrays, const void *options);
// The same for arrays with no proxies, and whatever a vmap says of random numbers.
bool neap_launch_plain(neap_kernel_id kernel, const neap_array *const *arrays, const void *options);
#define NEAP_ARRAYS(...) ((const neap_array *const[]){__VA_ARGS__})

// Records the message for an index outside a dimension, and returns false.
bool neap_fail_index(neap_context *context, int64_t index, int64_t size, bool is_label);
// Does so for the first bad one in an array on the host.
bool neap_check_indices(const neap_array *index, int64_t size, bool are_labels);
bool neap_fail_requirement(neap_context *context, neap_requirement requirement);

// Copies with conversion and broadcasting, between any two devices.
bool neap_array_copy(const neap_array *to, const neap_array *from);
bool neap_array_fill(const neap_array *array, double value);
// Makes `packed` a contiguous array of `dtype` with from's values: `from` itself if it is one already.
// Either way the caller releases it, which is also safe after a failure.
bool neap_array_pack(neap_array *packed, const neap_array *from, neap_dtype dtype);
