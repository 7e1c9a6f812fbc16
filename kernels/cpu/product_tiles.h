// The innermost loops of a matrix product. A tile of `out` stays in registers while elements of `a`, read
// where they lie, multiply rows of a narrow panel of `b`.
#ifndef NEAP_KERNELS_CPU_PRODUCT_TILES_H
#define NEAP_KERNELS_CPU_PRODUCT_TILES_H

#include "kernels/cpu/copy.h"

enum {
  HAS_WIDE_PANELS = VECTOR_BYTES == 64,
  HAS_FREE_MASKS = VECTOR_BYTES == 64, // without them, `b` must be padded to whole vectors
  TILE_ROWS = 6,
  TILE_VECTORS = HAS_WIDE_PANELS ? 4 : 2, // what the registers hold
  PANEL_WIDTH = TILE_VECTORS * LANES,
  TILE_STEPS = HAS_WIDE_PANELS ? 1 : 2 // in each turn of the loop; more would spill registers
};

typedef struct tile_place {
  const T *a, *b, *addend;
  T *out;
  int64_t a_row, a_step, b_step, out_row, addend_row, depth;
} tile_place;

ON_REGISTERS INLINE void add_scaled(vector *sums, T factor, const vector *line, int vectors) {
  UNROLLED for (int v = 0; v < vectors; v++) sums[v] += factor * line[v];
}

INLINE void add_step(vector sums[TILE_ROWS][TILE_VECTORS], tile_place *at, int rows, int vectors,
                     int64_t last_lanes) {
  vector line[TILE_VECTORS];
  UNROLLED for (int v = 0; v < vectors; v++) line[v] =
      load_lanes(at->b + v * LANES, HAS_FREE_MASKS && v == vectors - 1 ? last_lanes : LANES);
  UNROLLED for (int row = 0; row < rows; row++) add_scaled(sums[row], at->a[row * at->a_row], line, vectors);
  at->a += at->a_step, at->b += at->b_step;
}

INLINE void multiply_tile(tile_place at, int rows, int vectors, int64_t last_lanes) {
  vector sums[TILE_ROWS][TILE_VECTORS];
  UNROLLED for (int row = 0; row < rows; row++) {
    UNROLLED for (int v = 0; v < vectors; v++) {
      sums[row][v] = splat(0);
      __builtin_prefetch(at.out + row * at.out_row + v * LANES, 1);
    }
  }
  // A wide panel has each tile of `a` to itself, and the processor does not foresee the next, least of all
  // when that is transposed.
  int64_t ahead = at.a_row == 1 ? 2 * LANES : TILE_ROWS * at.a_row;
  for (int64_t left = at.depth / TILE_STEPS; left > 0; left--) {
    if (HAS_WIDE_PANELS) prefetch(at.a, ahead + (left & 7) * at.a_row); // each row in turn
    UNROLLED for (int step = 0; step < TILE_STEPS; step++) add_step(sums, &at, rows, vectors, last_lanes);
  }
  if (at.depth % TILE_STEPS) add_step(sums, &at, rows, vectors, last_lanes);
  UNROLLED for (int row = 0; row < rows; row++) {
    UNROLLED for (int v = 0; v < vectors; v++) {
      int64_t lanes = v == vectors - 1 ? last_lanes : LANES;
      if (at.addend) sums[row][v] += load_lanes(at.addend + row * at.addend_row + v * LANES, lanes);
      store_lanes(at.out + row * at.out_row + v * LANES, sums[row][v], lanes);
    }
  }
}

// `vectors` is 0 for whole panels, which take turns at these rows of `a` while those are near.
INLINE void multiply_across(const neap_product *panels, int64_t panel_step, int64_t row, int rows,
                            int vectors) {
  T *out = (T *)panels->out.data + row * panels->out.row_stride;
  tile_place at = {.a = (const T *)panels->a.data + row * panels->a.row_stride,
                   .b = panels->b.data,
                   .addend = panels->accumulates ? out : panels->bias,
                   .out = out,
                   .a_row = panels->a.row_stride,
                   .a_step = panels->a.column_stride,
                   .b_step = panels->b.row_stride,
                   .out_row = panels->out.row_stride,
                   .addend_row = panels->accumulates ? panels->out.row_stride : 0,
                   .depth = panels->k};
  if (vectors > 0) {
    multiply_tile(at, rows, vectors, panels->n - (vectors - 1) * LANES);
    return;
  }
  for (int64_t left = panels->n; left > 0; left -= PANEL_WIDTH) {
    multiply_tile(at, rows, TILE_VECTORS, LANES);
    at.b += panel_step, at.out += PANEL_WIDTH;
    if (at.addend) at.addend += PANEL_WIDTH;
  }
}

INLINE void multiply_rows(const neap_product *panels, int64_t panel_step, int vectors) {
  int64_t row = 0, m = panels->m;
  for (; row + TILE_ROWS <= m; row += TILE_ROWS) multiply_across(panels, panel_step, row, TILE_ROWS, vectors);
  for (; row + 4 <= m; row += 4) multiply_across(panels, panel_step, row, 4, vectors);
  for (; row + 2 <= m; row += 2) multiply_across(panels, panel_step, row, 2, vectors);
  for (; row < m; row++) multiply_across(panels, panel_step, row, 1, vectors);
}

// `b` is either whole panels, `panel_step` apart, or part of one.
static void multiply_panels(const neap_product *panels, int64_t panel_step) {
  int64_t vectors = (panels->n + LANES - 1) / LANES;
  if (panels->n % PANEL_WIDTH == 0)
    multiply_rows(panels, panel_step, 0);
  else if (vectors == TILE_VECTORS)
    multiply_rows(panels, 0, TILE_VECTORS);
  else if (vectors == 1)
    multiply_rows(panels, 0, 1);
#if VECTOR_BYTES == 64
  else if (vectors == 2)
    multiply_rows(panels, 0, 2);
  else
    multiply_rows(panels, 0, 3);
#endif
}

#endif
