// Threads take different lines, so each place meets its values in the index's order.
#include "backend/cpu/combine.h"

#include <math.h>
#include <string.h>

#include "backend/cpu/line_groups.h"
#include "backend/cpu/map.h"

enum { TABLE, LIST, INDEX };
enum { PANEL = 1024 };

typedef struct combine_job {
  neap_line_plan plan;
  neap_reduction kind;
  neap_scalar *scratch;
  int64_t part_size;
  bool is_sparse;     // so totals are kept only for the places that the index names
  int64_t places;     // that a line has totals for
  int64_t renumbered; // where a part's scratch has a sparse index's numbers, and then the buckets
} combine_job;

static int64_t place_of(int64_t index, int64_t size) {
  return __builtin_expect(index > 0, 1) ? index - 1 : index + size;
}

static int bucket_bits(int64_t length) { return 65 - __builtin_clzll((uint64_t)length | 1); }

// The index into the totals. A sparse one numbers each place by its first mention in the line.
static neap_matrix index_of_totals(const combine_job *job, neap_matrix index, int64_t lines, int part) {
  if (!job->is_sparse) return index;
  int64_t size = job->plan.lengths[TABLE], length = job->places, step = index.column_stride;
  int64_t *numbers = &job->scratch[part * job->part_size + job->renumbered].integer;
  int64_t *buckets = numbers + lines * length;
  int bits = bucket_bits(length);
  for (int64_t line = 0; line < (index.row_stride ? lines : 1); line++) {
    const int64_t *given = (const int64_t *)index.data + line * index.row_stride;
    memset(buckets, 0, sizeof *buckets << bits);
    for (int64_t i = 0; i < length; i++) {
      int64_t place = place_of(given[i * step], size);
      uint64_t bucket = (uint64_t)place * 0x9E3779B97F4A7C15U >> (64 - bits);
      while (buckets[bucket] && place_of(given[(buckets[bucket] - 1) * step], size) != place)
        bucket = (bucket + 1) & ((1ULL << bits) - 1);
      if (!buckets[bucket]) buckets[bucket] = i + 1;
      numbers[line * length + i] = buckets[bucket];
    }
  }
  return (neap_matrix){numbers, index.row_stride ? length : 0, 1};
}

// Lines that share their indices move as rows. The rows for one place are linked, and then folded together.
static void combine_rows(const void *given, int64_t begin, int64_t end, int part) {
  const combine_job *job = given;
  const neap_line_plan *plan = &job->plan;
  const neap_array *list = plan->arrays[LIST];
  const neap_routines *routines = neap_routines_for(list->device, list->dtype);
  int64_t size = job->places, length = plan->lengths[LIST];
  int64_t *firsts = &job->scratch[part * job->part_size].integer, *nexts = firsts + size;
  _Alignas(64) neap_scalar totals[PANEL], converted[PANEL];
  bool is_direct = list->dtype == neap_compute_dtype(list->dtype) && plan->loop.strides[LIST][0] == 1;
  for (int64_t number = begin; number < end; number++) {
    neap_line_group group = neap_line_group_at(plan, number);
    neap_matrix own = index_of_totals(job, group.of[INDEX], 1, part);
    const int64_t *index = own.data, *named = group.of[INDEX].data, step = own.column_stride;
    for (int64_t i = 0; i < length; i++) firsts[place_of(index[i * step], size)] = -1;
    for (int64_t i = length; i-- > 0;) {
      int64_t *first = &firsts[place_of(index[i * step], size)];
      nexts[i] = *first, *first = i;
    }
    for (int64_t i = 0; i < length; i++) {
      if (firsts[place_of(index[i * step], size)] != i) continue;
      neap_panel panel = {totals, group.lines, place_of(named[i * plan->steps[INDEX]], plan->lengths[TABLE]),
                          1, true};
      neap_load_panel(&panel, plan, &group, TABLE);
      for (int64_t next = i; next >= 0; next = nexts[next]) {
        neap_matrix row = {(char *)group.of[LIST].data +
                               next * plan->steps[LIST] * (int64_t)neap_dtype_size(list->dtype),
                           0, group.of[LIST].row_stride};
        if (!is_direct) routines->load(converted, &row, list->dtype, 1, group.lines);
        routines->reduce_columns(job->kind, totals, &(neap_matrix){is_direct ? row.data : converted, 0, 1}, 1,
                                 group.lines);
      }
      neap_store_panel(&panel, plan, &group, TABLE);
    }
  }
}

NEAP_SPECIALISED void combine(neap_scalar *total, neap_scalar value, neap_reduction kind, bool is_real) {
  neap_scalar high = kind == NEAP_REDUCE_MAX ? value : *total, low = kind == NEAP_REDUCE_MAX ? *total : value;
  if (kind == NEAP_REDUCE_SUM)
    total->real += value.real;
  else if (kind == NEAP_REDUCE_PROD)
    *total = is_real ? (neap_scalar){.real = total->real * value.real}
                     : (neap_scalar){.integer = total->integer * value.integer};
  else
    total->integer =
        neap_pick(is_real ? (high.real > low.real) | (bool)isnan(value.real) : high.integer > low.integer,
                  value.integer, total->integer);
}

NEAP_SPECIALISED void combine_panel(const neap_panel *totals, const neap_panel *values, neap_matrix index,
                                    neap_reduction kind, bool is_real) {
  const int64_t *first = (const int64_t *)index.data + values->first * index.column_stride;
  int64_t size = totals->count, step = neap_panel_step(totals), rows = values->lines, columns = values->count;
  neap_matrix starts = {NULL, neap_panel_line_step(totals), 0};
  if (values->lies_across)
    index = neap_transposed(index), starts = neap_transposed(starts), rows = values->count,
    columns = values->lines;
  const neap_scalar *next = values->values;
  for (int64_t row = 0; row < rows; row++) {
    neap_scalar *line = totals->values + row * starts.row_stride;
    const int64_t *places = first + row * index.row_stride;
    if (starts.column_stride == 0 && index.column_stride == 1 && step == 1)
      for (int64_t i = 0; i < columns; i++) combine(&line[place_of(places[i], size)], next[i], kind, is_real);
    else
      for (int64_t i = 0; i < columns; i++)
        combine(&line[i * starts.column_stride + place_of(places[i * index.column_stride], size) * step],
                next[i], kind, is_real);
    next += columns;
  }
}

// Between the table and a sparse index's totals.
static void move_touched(const neap_panel *totals, const neap_line_plan *plan, const neap_line_group *group,
                         neap_matrix numbers, bool stores) {
  neap_matrix table = group->of[TABLE], index = group->of[INDEX];
  neap_dtype dtype = plan->arrays[TABLE]->dtype;
  for (int64_t line = 0; line < group->lines; line++) {
    for (int64_t i = 0; i < plan->lengths[INDEX]; i++) {
      if (((const int64_t *)numbers.data)[line * numbers.row_stride + i] != i + 1) continue;
      int64_t place =
          place_of(((const int64_t *)index.data)[line * index.row_stride + i * index.column_stride],
                   plan->lengths[TABLE]);
      neap_scalar *total = &totals->values[line * neap_panel_line_step(totals) + i * neap_panel_step(totals)];
      char *element = (char *)table.data + (line * table.row_stride + place * table.column_stride) *
                                               (int64_t)neap_dtype_size(dtype);
      if (dtype == NEAP_FLOAT32 && stores)
        *(float *)element = (float)total->real;
      else if (dtype == NEAP_FLOAT32)
        total->real = *(float *)element;
      else if (stores)
        neap_scalar_store(element, dtype, *total, neap_is_floating(dtype) ? NEAP_FLOAT64 : NEAP_INT64);
      else
        *total = neap_scalar_load(element, dtype);
    }
  }
}

static void combine_elements(const void *given, int64_t begin, int64_t end, int part) {
  const combine_job *job = given;
  const neap_line_plan *plan = &job->plan;
  int64_t size = job->places, length = plan->lengths[LIST];
  bool is_real = neap_is_floating(plan->arrays[TABLE]->dtype), is_sparse = job->is_sparse;
  bool reads_across = neap_lies_across(plan, plan->loop.strides[INDEX][0] ? INDEX : LIST);
  _Alignas(64) neap_scalar buffer[PANEL];
  for (int64_t number = begin; number < end; number++) {
    neap_line_group group = neap_line_group_at(plan, number);
    neap_panel totals = {job->scratch + part * job->part_size, group.lines, 0, size,
                         neap_lies_across(plan, TABLE)};
    neap_matrix index = index_of_totals(job, group.of[INDEX], group.lines, part);
    is_sparse ? move_touched(&totals, plan, &group, index, false)
              : neap_load_panel(&totals, plan, &group, TABLE);
    neap_panel values = {buffer, group.lines, .lies_across = reads_across};
    for (; values.first < length; values.first += values.count) {
      values.count = neap_smaller(PANEL / group.lines, length - values.first);
      neap_load_panel(&values, plan, &group, LIST);
      if (job->kind == NEAP_REDUCE_SUM)
        combine_panel(&totals, &values, index, NEAP_REDUCE_SUM, true);
      else if (!is_real || job->kind == NEAP_REDUCE_PROD)
        combine_panel(&totals, &values, index, job->kind, is_real);
      else if (job->kind == NEAP_REDUCE_MAX)
        combine_panel(&totals, &values, index, NEAP_REDUCE_MAX, true);
      else
        combine_panel(&totals, &values, index, NEAP_REDUCE_MIN, true);
    }
    is_sparse ? move_touched(&totals, plan, &group, index, true)
              : neap_store_panel(&totals, plan, &group, TABLE);
  }
}

static bool run_combining(neap_device *device, const neap_array *const *arrays, int axis,
                          neap_reduction kind) {
  enum { CACHE_LINE = 16 };
  enum { SPARSE = 16 }; // places for each index, from which converting them all costs more than it saves
  combine_job job = {.kind = kind};
  neap_line_plan *plan = &job.plan;
  neap_plan_line_groups(plan, arrays, 3, axis);
  int64_t size = plan->lengths[TABLE], length = plan->lengths[LIST], width = plan->loop.shape[0],
          work = 4 * neap_numel(arrays[LIST]);
  bool by_rows = plan->loop.strides[INDEX][0] == 0 && width >= CACHE_LINE && neap_lies_across(plan, TABLE);
  if (by_rows) {
    int64_t share = neap_divide_up(width, neap_count_parts(device, width / CACHE_LINE, work));
    neap_size_line_groups(plan, neap_smaller(PANEL, neap_divide_up(share, CACHE_LINE) * CACHE_LINE));
  } else {
    bool any_across =
        neap_lies_across(plan, TABLE) || neap_lies_across(plan, LIST) || neap_lies_across(plan, INDEX);
    neap_size_line_groups(plan, neap_larger(any_across ? CACHE_LINE : 1, PANEL / neap_larger(size, length)));
  }
  job.is_sparse = size > SPARSE * length, job.places = job.is_sparse ? length : size;
  job.part_size = job.renumbered = by_rows ? job.places + length : job.places * plan->group_size;
  if (job.is_sparse)
    job.part_size += length * (by_rows ? 1 : plan->group_size) + (1LL << bucket_bits(length));
  int parts = neap_count_parts(device, plan->groups, work);
  neap_storage *scratch = neap_storage_new(device, (size_t)(parts * job.part_size) * sizeof(neap_scalar));
  if (!scratch) return false;
  job.scratch = (neap_scalar *)scratch->data;
  neap_run_parts(device, parts, plan->groups, by_rows ? combine_rows : combine_elements, &job);
  neap_storage_release(scratch);
  return true;
}

bool neap_scatter_combining(neap_device *device, const neap_array *const *arrays, int axis,
                            neap_reduction kind) {
  // A list that lies the other way is first turned to follow a full index, or else the table.
  const neap_array *list = arrays[LIST];
  neap_array turned = *list;
  neap_set_strides_like(&turned, arrays[neap_overlaps_itself(arrays[INDEX]) ? TABLE : INDEX]);
  if (!neap_is_transposed(&turned, list)) return run_combining(device, arrays, axis, kind);
  bool ok = neap_array_allocate(&turned) && neap_array_copy(&turned, list) &&
            run_combining(device, NEAP_ARRAYS(arrays[TABLE], &turned, arrays[INDEX]), axis, kind);
  neap_array_release(&turned);
  return ok;
}
