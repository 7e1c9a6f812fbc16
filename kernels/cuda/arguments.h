// The one struct that each CUDA kernel takes by value, and the variants of its template, declared once for
// the host and the device. Strides and offsets count elements, and are always 64 bits wide.
#ifndef NEAP_KERNELS_CUDA_ARGUMENTS_H
#define NEAP_KERNELS_CUDA_ARGUMENTS_H

#include "kernels/cells.h"
#include "kernels/optimizers.h"

enum {
  NEAP_CUDA_WARP = 32,
  NEAP_CUDA_BLOCK = 256, // the most threads that a block has; the count is always a multiple of the warp's
  NEAP_CUDA_DIMS = 10,
  NEAP_CUDA_ROWS = 5
};

// How many elements of this size move as one aligned load or store, of at most 16 bytes.
#define NEAP_CUDA_PACK_WIDTH(element_size) ((element_size) == 1 ? 8 : 16 / (int)(element_size))

// A GPU has no integer divider, so the host turns each divisor into a multiplication and a shift.
typedef struct neap_cuda_divisor {
  int64_t value;
  uint64_t multiplier, shift;
} neap_cuda_divisor;

// Nested loops, the innermost first, with a row of strides for each array.
typedef struct neap_cuda_loop {
  int64_t count;
  int ndim;
  neap_cuda_divisor sizes[NEAP_CUDA_DIMS];
  int64_t strides[NEAP_CUDA_DIMS][NEAP_CUDA_ROWS];
} neap_cuda_loop;

// Arrays seen as lines along one axis.
typedef struct neap_cuda_lines {
  neap_cuda_loop starts;
  int64_t length, steps[3];
} neap_cuda_lines;

// A block is split into teams of `lanes` threads, `spacing` apart, and each team takes one line. Both are
// powers of two. The spacing is 1 where a line runs along memory, and else the number of teams.
typedef struct neap_cuda_team {
  int lanes, spacing;
} neap_cuda_team;

// map.cu: the variant is a formula, or NEAP_FORMULA_COUNT to copy. Types: compute, out, then the operands.
typedef struct neap_cuda_map_arguments {
  void *out;
  const void *operands[4]; // NULL for a number
  uint64_t numbers[4];     // the bits of a value of the compute type
  int64_t packed_count;    // this many leading elements go in packs
  neap_cuda_loop loop;
} neap_cuda_map_arguments;

// chain.cu: this, and then as many words as its links need.
typedef struct neap_cuda_chain_head {
  int64_t count, packed_count;
  float negative_zero, padding;
} neap_cuda_chain_head;

// transpose.cu: in each plane, `out` is contiguous along a row and `in` along a column. Type: the elements'.
enum { NEAP_CUDA_TRANSPOSE_TILE = 32 };

typedef struct neap_cuda_transpose_arguments {
  void *out;
  const void *in;
  int64_t rows, columns, out_row_step, in_column_step, tiles;
  neap_cuda_divisor tiles_down, tiles_across;
  neap_cuda_loop planes;
} neap_cuda_transpose_arguments;

// reduce.cu. Types: out, in.
enum {
  NEAP_CUDA_SUM,
  NEAP_CUDA_PROD,
  NEAP_CUDA_NORM,
  NEAP_CUDA_MAX,
  NEAP_CUDA_MIN,
  NEAP_CUDA_ARGMAX,
  NEAP_CUDA_ARGMIN,
  NEAP_CUDA_PARTIAL_BYTES = 16
};

typedef struct neap_cuda_reduce_arguments {
  void *out;      // NULL in the pass that writes partial results, one for each gridDim.y
  const void *in; // NULL in the pass that reads them
  void *partials;
  int64_t splits, packed_count;
  double scale;
  neap_cuda_team team;
  neap_cuda_loop kept, reduced; // rows: in, out; in
} neap_cuda_reduce_arguments;

// scan.cu: the variant is 1 to multiply. Type: the elements'.
typedef struct neap_cuda_scan_arguments {
  void *out; // NULL in the pass that only writes the totals
  const void *in;
  void *totals; // [chunks, lines] of float64 or int64; running totals in the pass that writes `out`
  int64_t chunk_length, chunks;
  int lanes; // a warp or one thread takes a chunk
  neap_cuda_lines lines;
} neap_cuda_scan_arguments;

// sort.cu. Type: the input's for the tiles, none for merging.
enum { NEAP_CUDA_SORT_TILES, NEAP_CUDA_SORT_MERGE, NEAP_CUDA_SORT_TILE = 4 * NEAP_CUDA_BLOCK };

typedef struct neap_cuda_sort_arguments {
  int64_t *positions; // NULL in every pass but the last
  const void *from;   // the input, or the entries of the pass before
  void *to;           // [lines, length] entries of 16 bytes
  int64_t run;        // how long the sorted runs are: after the tiles, and before a merge
  int descending;
  neap_cuda_lines lines;
} neap_cuda_sort_arguments;

// The first bad index or unmet requirement that any kernel met, until the host reads it.
typedef struct neap_cuda_bad_index {
  int64_t index, size;
  uint32_t is_set, is_label, site, requirement;
} neap_cuda_bad_index;

// index.cu. Type: the elements'.
enum {
  NEAP_CUDA_GATHER,
  NEAP_CUDA_SCATTER,
  NEAP_CUDA_SCATTER_ADD,
  NEAP_CUDA_NORMALISE_INDEX,
  NEAP_CUDA_REQUIRE
};

typedef struct neap_cuda_index_arguments {
  void *out;
  const void *in;
  const int64_t *index;
  const int64_t *order; // the positions that sort each line of `index`, in its layout; NULL for short lines
  neap_cuda_bad_index *bad_index;
  int64_t size, length; // of the indexed axis, and of the index along it
  int64_t out_step, in_step, index_step;
  uint32_t are_labels, site, requirement;
  neap_cuda_loop loop; // rows: out, in, index, and for scatters the position along the axis
} neap_cuda_index_arguments;

// generate.cu. Type: the output's.
enum { NEAP_CUDA_UNIFORM, NEAP_CUDA_NORMAL, NEAP_CUDA_INTEGERS, NEAP_CUDA_SEQUENCE };

typedef struct neap_cuda_generate_arguments {
  void *out;
  int64_t count;
  uint64_t seed, offset;
  union {
    double real;
    int64_t integer;
  } first, second;
  int is_real;
} neap_cuda_generate_arguments;

typedef struct neap_cuda_checksum_arguments {
  void *total;
  const void *words;
  int64_t count;
  uint64_t first_place;
  neap_cuda_team team; // a whole block
} neap_cuda_checksum_arguments;

// matmul.cu: int64 only, which cuBLAS lacks.
enum { NEAP_CUDA_MATMUL_TILE = 16 };

typedef struct neap_cuda_matmul_arguments {
  int64_t *out;
  const int64_t *a, *b;
  int64_t batch, m, n, k;
  int64_t out_strides[3], a_strides[3], b_strides[3];
  int accumulates;
} neap_cuda_matmul_arguments;

// window.cu: add NEAP_CUDA_VOLUME to the variant for three spatial dimensions. Type: the elements'.
enum {
  NEAP_CUDA_MAX_POOL,
  NEAP_CUDA_MAX_POOL_GRAD,
  NEAP_CUDA_AVG_POOL,
  NEAP_CUDA_AVG_POOL_GRAD,
  NEAP_CUDA_UNFOLD,
  NEAP_CUDA_FOLD,
  NEAP_CUDA_VOLUME
};

// Planes have a depth of 1.
typedef struct neap_cuda_image {
  void *data;
  int64_t strides[5];
} neap_cuda_image;

typedef struct neap_cuda_window_axis {
  neap_cuda_divisor size, stride, dilation, elements, windows;
  int64_t padding;
} neap_cuda_window_axis;

typedef struct neap_cuda_window_arguments {
  neap_cuda_image out, in, where;
  int64_t count, divisor;
  neap_cuda_divisor channels; // of `out`
  neap_cuda_window_axis axes[3];
  int channels_last, adaptive, counts_padding;
} neap_cuda_window_arguments;

// grid.cu: the variant adds up these, the last once for each of an axis's taps. Type: the elements'.
enum { NEAP_CUDA_GRID_LISTS = 1, NEAP_CUDA_GRID_VOLUME = 2, NEAP_CUDA_GRID_TAP = 4 };

typedef struct neap_cuda_grid_arguments {
  void *out; // the values, or the weights of the listed taps
  int64_t *to, *from;
  neap_cuda_image images, grid;
  int64_t count, channels;
  neap_cuda_divisor points;
  int32_t sizes[3], orders[3];
  bool clips, reflects, aligns_corners;
} neap_cuda_grid_arguments;

// sparse.cu. Type: the table's.
enum { NEAP_CUDA_SPARSE_PRODUCT, NEAP_CUDA_SPARSE_MAX };

typedef struct neap_cuda_sparse_arguments {
  neap_cuda_image out, found, table, to, from, weights;
  const int64_t *order; // the positions that sort each line of `to`
  int64_t count, entries, table_rows;
  neap_cuda_divisor rows, width;
} neap_cuda_sparse_arguments;

// lattice.cu. Type: the elements'.
enum { NEAP_CUDA_LATTICE_PATHS, NEAP_CUDA_LATTICE_FLOW, NEAP_CUDA_LATTICE_FLOW_BACK };

typedef struct neap_cuda_lattice_arguments {
  void *out, *shares;
  const void *in, *tolls;
  int64_t sequences, steps, states;
} neap_cuda_lattice_arguments;

// softmax.cu: the variant is the sum of these flags. Type: the elements'.
enum { NEAP_CUDA_SOFTMAX_LOG = 1, NEAP_CUDA_SOFTMAX_GRAD = 2 };

typedef struct neap_cuda_softmax_arguments {
  void *out;
  const void *in, *result; // x alone, or dy and y
  int is_packed;
  neap_cuda_team team;
  neap_cuda_lines lines;
} neap_cuda_softmax_arguments;

// norm.cu: the variant is the job, plus NEAP_CUDA_NORM_JOBS times the packing. Types: x, y, the parameters.
enum {
  NEAP_CUDA_NORM_FORWARD,
  NEAP_CUDA_NORM_FIXED,
  NEAP_CUDA_NORM_INPUT_GRAD,
  NEAP_CUDA_NORM_PARAMETER_GRAD,
  NEAP_CUDA_NORM_JOBS
};
// A pack is one element, runs along a set, or crosses NEAP_CUDA_NORM_PACKED_SETS of them.
enum { NEAP_CUDA_NORM_SINGLE, NEAP_CUDA_NORM_ALONG, NEAP_CUDA_NORM_ACROSS, NEAP_CUDA_NORM_PACKINGS };
enum { NEAP_CUDA_NORM_PACKED_SETS = 4 };
// The rows of its loops. The gradient has the layout of `out`.
enum {
  NEAP_CUDA_NORM_OUT,
  NEAP_CUDA_NORM_X,
  NEAP_CUDA_NORM_STATISTIC,
  NEAP_CUDA_NORM_PARAMETER,
  NEAP_CUDA_NORM_ROWS
};

typedef struct neap_cuda_norm_arguments {
  void *out, *weight_grad, *bias_grad;
  float *inverse, *norm;
  float *mean, *residual; // NULL unless it centres
  void *running[2];       // the mean and the variance, in float32 or else x's type
  const neap_cuda_bad_index *bad_index;
  const void *x, *grad, *weight, *bias;
  void *partials; // a pair of sums for each set and split; NULL with one split
  int64_t splits;
  double eps, momentum, share; // the last is 1 over a set's size
  int has_partials, is_fixed, running_is_wide;
  int parameters_vary; // within a set
  neap_cuda_team team;
  neap_cuda_loop sets, members;
} neap_cuda_norm_arguments;

// attention.cu. Type: the elements'.
enum { NEAP_CUDA_ATTEND, NEAP_CUDA_ATTEND_LEVELS, NEAP_CUDA_ATTEND_QUERY_GRAD, NEAP_CUDA_ATTEND_KEY_GRAD };
enum { NEAP_CUDA_ATTENTION_TILE = 64 };

// A matrix for each batch and head. An absent array is all zeros.
typedef struct neap_cuda_heads {
  void *data;
  int64_t rows, columns, strides[4];
} neap_cuda_heads;

typedef struct neap_cuda_attention_arguments {
  neap_cuda_heads y, query, key, value, mask, dy, dquery, dkey, dvalue;
  void *notes, *levels; // two numbers for each query, and one
  int64_t tiles;
  neap_cuda_divisor tiles_across, tiles_down, heads, group; // so many heads share their keys and values
  double scale, dropout, kept_factor;
  uint64_t seed, offset;
  int is_causal;
} neap_cuda_attention_arguments;

// attention_masks.cu. Type: that of the marks of dropout.
enum { NEAP_CUDA_SETTLE_MASK, NEAP_CUDA_MARK_KEPT };
// Stands for -inf. As a power of two, it stays exact when a kernel scales it, fused with a sum or not.
#define NEAP_CUDA_HIDDEN_BIAS (-0x1p100F)

typedef struct neap_cuda_attention_mask_arguments {
  void *out;
  uint8_t *sees_keys; // for each row
  const float *mask;
  int64_t rows, queries, keys, padded_keys, mask_strides[4];
  neap_cuda_divisor rows_per_head, heads;
  uint64_t seed, offset;
  float dropout, blind_bias; // the second fills a row that sees no key
  int is_causal;
} neap_cuda_attention_mask_arguments;

// small_matrices.cu. Type: the elements'.
enum {
  NEAP_CUDA_SMALL_SVD,
  NEAP_CUDA_SMALL_QR,
  NEAP_CUDA_SMALL_EIGH,
  NEAP_CUDA_SMALL_CHOLESKY,
  NEAP_CUDA_SMALL_LU,
  NEAP_CUDA_SMALL_LU_SOLVE,
  NEAP_CUDA_SMALL_TRIANGULAR_SOLVE,
  NEAP_CUDA_SMALL_SIDE = 2 * NEAP_CUDA_WARP
};

typedef struct neap_cuda_small_matrices_arguments {
  int32_t *status;
  void *arrays[4]; // the rest of the kernel's, in the order of src/core/kernel.h
  double *scratch; // for each block
  int64_t items, scratch_count;
  int rows, columns, basis_columns; // of the first array, and of U or Q
  int has_vectors, transposes, is_upper, has_unit_diagonal;
} neap_cuda_small_matrices_arguments;

// pivot.cu.
typedef struct neap_cuda_pivot_arguments {
  int64_t *rows;
  const int32_t *pivots;
  int64_t items, height, count;
  int64_t undoes;
} neap_cuda_pivot_arguments;

// cell.cu: the variant is the kind, plus NEAP_CUDA_CELL_GRAD to go backward. Type: the elements'.
enum { NEAP_CUDA_CELL_GRAD = NEAP_CELL_KINDS };

typedef struct neap_cuda_cell_matrix {
  void *data;
  int64_t row_step, column_step;
  int is_wide; // it has the compute type
} neap_cuda_cell_matrix;

typedef struct neap_cuda_cell_arguments {
  neap_cuda_cell_matrix matrices[NEAP_CELL_MATRICES];
  int64_t count;
  neap_cuda_divisor width;
} neap_cuda_cell_arguments;

// many.cu. Each member names its own type.
enum { NEAP_CUDA_MANY_SQUARES, NEAP_CUDA_MANY_POWERS, NEAP_CUDA_MANY_RESCALE };
enum { NEAP_CUDA_FLOAT16, NEAP_CUDA_BFLOAT16, NEAP_CUDA_FLOAT32, NEAP_CUDA_FLOAT64 };
enum { NEAP_CUDA_MOST_MEMBERS = 120 };

typedef struct neap_cuda_member {
  void *data;
  int64_t count, first_chunk;
  int type, loop; // the place of its loop, or -1 if it is dense
} neap_cuda_member;

typedef struct neap_cuda_many_arguments {
  double *norms; // one to write for each chunk, or the one that rescaling may read
  const neap_cuda_loop *loops;
  double order, factor, eps, limit;
  int64_t chunks, chunk_length;
  int count;
  neap_cuda_member members[NEAP_CUDA_MOST_MEMBERS];
} neap_cuda_many_arguments;

// optimizer.cu: the variant is the rule. Types: the parameters', the gradients'.
enum { NEAP_CUDA_STEP_CHUNK = 8 * NEAP_CUDA_BLOCK };

typedef struct neap_cuda_stepped {
  void *arrays[NEAP_STEP_ARRAYS]; // states that are not kept are NULL
  uint32_t first_chunk, last_chunk_length;
} neap_cuda_stepped;

typedef struct neap_cuda_optimizer_arguments {
  neap_step_options options;
  int64_t chunks;
  const neap_cuda_bad_index *bad_index;
  neap_cuda_stepped stepped[NEAP_MAX_STEPPED];
} neap_cuda_optimizer_arguments;

// script.cu. Its parameters are known by codes.
enum { NEAP_CUDA_SCRIPT_PARAMETERS = 41 };
enum { NEAP_CUDA_BY_VALUE, NEAP_CUDA_TO_READ, NEAP_CUDA_TO_WRITE };
enum {
  NEAP_CUDA_OTHER,
  NEAP_CUDA_BOOL,
  NEAP_CUDA_SIGNED,
  NEAP_CUDA_UNSIGNED,
  NEAP_CUDA_FLOAT,
  NEAP_CUDA_BFLOAT
};
#define NEAP_CUDA_PARAMETER(passing, family, size) ((passing) << 8 | (family) << 4 | (int)(size))

typedef union neap_cuda_script_value {
  void *address;
  int64_t integer;
  double real;
} neap_cuda_script_value;

typedef struct neap_cuda_script_arguments {
  neap_cuda_script_value values[NEAP_CUDA_SCRIPT_PARAMETERS];
} neap_cuda_script_arguments;

// tally.cu.
typedef struct neap_cuda_tally_arguments {
  int64_t *count;
  const neap_cuda_bad_index *bad_index;
} neap_cuda_tally_arguments;

#endif
