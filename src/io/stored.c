#include "io/stored.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <unistd.h>
#include <zlib.h>

#include "core/bytes.h"
#include "core/convert.h"
#include "core/integers.h"
#include "core/threads.h"
#include "io/pickle.h"

enum { PIECE_BYTES = 2 << 20 }; // one huge page

// From the last value to the first, so that none is overwritten before it is read.
#define DECODER(name, stored_type, held_type, formula)                                                       \
  static bool name(void *values, size_t count) {                                                             \
    for (size_t i = count; i-- > 0;) {                                                                       \
      stored_type value;                                                                                     \
      memcpy(&value, (char *)values + i * sizeof value, sizeof value);                                       \
      held_type held = (held_type)(formula);                                                                 \
      memcpy((char *)values + i * sizeof held, &held, sizeof held);                                          \
    }                                                                                                        \
    return true;                                                                                             \
  }

// Moved into a float16's fields, the bits mean 1/256 of the value, subnormals included.
static uint16_t widen_e4m3(unsigned bits) {
  if ((bits & 0x7fU) == 0x7fU) return neap_float_to_float16(NAN);
  return neap_float_to_float16(256 *
                               neap_float16_to_float((uint16_t)((bits & 0x80U) << 8 | (bits & 0x7fU) << 7)));
}

// The kinds with no infinity, whose only NaN has the bits of -0.
static uint16_t widen_fnuz(unsigned bits, int fraction_bits) {
  int exponent = (int)(bits & 0x7fU) >> fraction_bits, bias = 64 >> fraction_bits;
  unsigned digits = (bits & ((1U << fraction_bits) - 1)) | (unsigned)(exponent > 0) << fraction_bits;
  float size = ldexpf((float)digits, (exponent ? exponent : 1) - bias - fraction_bits);
  return neap_float_to_float16(bits == 0x80 ? NAN : bits > 0x80 ? -size : size);
}

DECODER(decode_bool, uint8_t, uint8_t, value != 0)
DECODER(decode_uint16, uint16_t, int32_t, value)
DECODER(decode_uint32, uint32_t, int64_t, value)
DECODER(decode_e4m3, uint8_t, uint16_t, widen_e4m3(value))
DECODER(decode_e5m2, uint8_t, uint16_t, value << 8)
DECODER(decode_e4m3_fnuz, uint8_t, uint16_t, widen_fnuz(value, 3))
DECODER(decode_e5m2_fnuz, uint8_t, uint16_t, widen_fnuz(value, 2))
DECODER(decode_halves, uint16_t, float, neap_float16_to_float(value))
DECODER(decode_e8m0, uint8_t, float, value == 0xff ? NAN : ldexpf(1, value - 127))

static bool decode_complex32(void *values, size_t count) { return decode_halves(values, 2 * count); }

static bool decode_uint64(void *values, size_t count) {
  int64_t all_bits = 0;
  for (size_t i = 0; i < count; i++) all_bits |= ((const int64_t *)values)[i];
  return all_bits >= 0;
}

const neap_encoding neap_encodings[] = {
    [NEAP_BOOL] = {"bool", "BOOL", "b1", 1, NEAP_BOOL, decode_bool},
    [NEAP_UINT8] = {"uint8", "U8", "u1", 1, NEAP_UINT8, NULL},
    [NEAP_INT8] = {"int8", "I8", "i1", 1, NEAP_INT8, NULL},
    [NEAP_INT16] = {"int16", "I16", "i2", 2, NEAP_INT16, NULL},
    [NEAP_INT32] = {"int32", "I32", "i4", 4, NEAP_INT32, NULL},
    [NEAP_INT64] = {"int64", "I64", "i8", 8, NEAP_INT64, NULL},
    [NEAP_FLOAT16] = {"float16", "F16", "f2", 2, NEAP_FLOAT16, NULL},
    [NEAP_BFLOAT16] = {"bfloat16", "BF16", NULL, 2, NEAP_BFLOAT16, NULL},
    [NEAP_FLOAT32] = {"float32", "F32", "f4", 4, NEAP_FLOAT32, NULL},
    [NEAP_FLOAT64] = {"float64", "F64", "f8", 8, NEAP_FLOAT64, NULL},
    [NEAP_COMPLEX64] = {"complex64", "C64", "c8", 8, NEAP_COMPLEX64, NULL},
    [NEAP_COMPLEX128] = {"complex128", "C128", "c16", 16, NEAP_COMPLEX128, NULL},
    {"uint16", "U16", "u2", 2, NEAP_INT32, decode_uint16},
    {"uint32", "U32", "u4", 4, NEAP_INT64, decode_uint32},
    {"uint64", "U64", "u8", 8, NEAP_INT64, decode_uint64},
    {"float8_e4m3fn", "F8_E4M3", NULL, 1, NEAP_FLOAT16, decode_e4m3},
    {"float8_e5m2", "F8_E5M2", NULL, 1, NEAP_FLOAT16, decode_e5m2},
    {"float8_e8m0fnu", "F8_E8M0", NULL, 1, NEAP_FLOAT32, decode_e8m0},
    {"float8_e4m3fnuz", "F8_E4M3FNUZ", NULL, 1, NEAP_FLOAT16, decode_e4m3_fnuz},
    {"float8_e5m2fnuz", "F8_E5M2FNUZ", NULL, 1, NEAP_FLOAT16, decode_e5m2_fnuz},
    {"complex32", NULL, NULL, 4, NEAP_COMPLEX64, decode_complex32},
    {0},
};

void neap_set_stored_order(neap_array *layout, bool is_fortran) {
  neap_set_contiguous(layout);
  for (int64_t axis = 0, stride = 1; is_fortran && axis < layout->ndim; axis++) {
    layout->strides[axis] = stride;
    if (layout->shape[axis] > 1) stride *= layout->shape[axis];
  }
}

neap_stored *neap_add_stored(neap_context *context, neap_contents *contents, const char *name,
                             size_t length) {
  if (!neap_reserve(context, &contents->items, contents->count, &contents->capacity, sizeof(neap_stored)))
    return NULL;
  char *copy = strndup(name, length);
  if (!copy) return neap_fail_out_of_memory(context);
  contents->items[contents->count] = (neap_stored){.name = copy};
  return &contents->items[contents->count++];
}

void neap_free_contents(neap_contents *contents) {
  for (size_t i = 0; i < contents->count; i++) {
    free(contents->items[i].name);
    free(contents->items[i].text.bytes);
    free(contents->items[i].problem);
  }
  free(contents->items);
  json_decref(contents->tree);
  neap_free_pickle(contents->pickle);
}

bool neap_blame_stored(neap_context *context, const neap_stored *stored) {
  if (stored->name[0]) neap_fail_within(context, "'%.200s': ", stored->name);
  return false;
}

bool neap_set_aside(neap_context *context, neap_stored *stored, const char *problem) {
  free(stored->problem);
  stored->problem = strdup(problem);
  return stored->problem || neap_fail_out_of_memory(context);
}

bool neap_approve_contents(neap_context *context, neap_contents *contents) {
  const neap_device *device = contents->device;
  double needed = 0, room = (double)(device->limit == SIZE_MAX ? device->capacity : device->limit);
  for (size_t i = 0; i < contents->count; i++)
    if (contents->items[i].encoding)
      needed += (double)neap_numel(&contents->items[i].layout) *
                (double)neap_dtype_size(contents->items[i].encoding->dtype);
  if (needed > room)
    return neap_fail(context, "its tensors need %s, and the memory limit on %s is %s",
                     neap_format_bytes(needed).text, device->name, neap_format_bytes(room).text);
  return !contents->approve || contents->approve(context, contents);
}

static const char *read_memory(void *cursor, void *bytes, size_t count) {
  memcpy(bytes, *(const char **)cursor, count);
  *(const char **)cursor += count;
  return NULL;
}

neap_source neap_memory_source(const char **cursor) {
  return (neap_source){.stream = cursor, .read_stream = read_memory};
}

// Files are read and not mapped, because a mapped file that is later cut short kills the process.
static const char *fetch(const neap_source *source, int64_t position, char *bytes, size_t count) {
  if (source->stream) return source->read_stream(source->stream, bytes, count);
  for (size_t done = 0; done < count;) {
    ssize_t got = pread(source->descriptor, bytes + done, count - done, position + (int64_t)done);
    if (got == 0) return "the file was truncated while it was being read";
    if (got < 0 && errno != EINTR) return strerror(errno);
    if (got > 0) done += (size_t)got;
  }
  return NULL;
}

bool neap_read_bytes(neap_context *context, const neap_source *source, int64_t position, void *bytes,
                     size_t count) {
  const char *problem = fetch(source, position, bytes, count);
  return !problem || neap_fail(context, "%s", problem);
}

static void reverse_bytes(char *values, size_t count, size_t size) {
  for (size_t i = 0; i < count; i++)
    for (char *low = values + i * size, *high = low + size - 1; low < high; low++, high--) {
      char kept = *low;
      *low = *high;
      *high = kept;
    }
}

typedef struct reading {
  const neap_source *source;
  const neap_stored *stored;
  char *bytes;          // the tensor's
  int64_t piece_length; // in elements
  _Atomic(const char *) problem;
  _Atomic uint32_t checksum;
} reading;

static const char too_large[] =
    "it holds a uint64 value of 2^63 or more, which no dtype of neap's can hold exactly";

// A whole's CRC is the XOR of its pieces', each moved past what follows it, so they may come in any order.
static void add_to_checksum(reading *job, const char *bytes, int64_t offset, size_t count) {
  int64_t following = neap_stored_bytes(job->stored) - offset - (int64_t)count;
  job->checksum ^= (uint32_t)crc32_combine(crc32_z(0, (const Bytef *)bytes, count), 0, following);
}

static size_t length_of_piece(const reading *job, int64_t piece) {
  return (size_t)neap_smaller(job->piece_length,
                              neap_numel(&job->stored->layout) - piece * job->piece_length);
}

static bool read_piece(reading *job, int64_t piece, char *values) {
  const neap_encoding *encoding = job->stored->encoding;
  size_t count = length_of_piece(job, piece);
  int64_t offset = piece * job->piece_length * (int64_t)encoding->size;
  const char *problem = fetch(job->source, job->stored->start + offset, values, count * encoding->size);
  if (!problem && job->stored->checksum) add_to_checksum(job, values, offset, count * encoding->size);
  size_t parts = (size_t)neap_part_count(encoding->dtype);
  if (!problem && job->stored->is_big_endian) reverse_bytes(values, count * parts, encoding->size / parts);
  if (!problem && encoding->decode && !encoding->decode(values, count)) problem = too_large;
  if (problem) job->problem = problem;
  return !problem;
}

static void read_pieces(const void *shared, int64_t begin, int64_t end, int part) {
  (void)part;
  reading *job = (reading *)shared;
  for (int64_t piece = begin; piece < end && !job->problem; piece++)
    read_piece(job, piece, job->bytes + piece * PIECE_BYTES);
}

static void upload_pieces(neap_device *device, reading *job, int64_t pieces) {
  size_t size = neap_dtype_size(job->stored->layout.dtype);
  char *stage = neap_allocate(device->context, length_of_piece(job, 0) * size);
  for (int64_t piece = 0; piece < pieces && !device->context->failed && read_piece(job, piece, stage);
       piece++)
    device->backend->upload(device, job->bytes + piece * PIECE_BYTES, stage,
                            length_of_piece(job, piece) * size);
  free(stage);
}

bool neap_read_stored(neap_device *device, const neap_source *source, neap_stored *stored) {
  neap_context *context = device->context;
  stored->layout.device = device;
  stored->layout.dtype = stored->encoding->dtype;
  stored->tensor = neap_tensor_with_layout(context, &stored->layout);
  char *bytes = stored->tensor ? neap_writable_bytes(&stored->tensor->array) : NULL;
  if (!bytes) return neap_blame_stored(context, stored);
  reading job = {source, stored, bytes, PIECE_BYTES / (int64_t)neap_dtype_size(stored->layout.dtype),
                 NULL,   0};
  int64_t pieces = neap_divide_up(neap_numel(&stored->layout), job.piece_length);
  int parts = source->stream ? 1 : (int)neap_smaller(pieces, context->threads);
  if (!device->backend->is_host)
    upload_pieces(device, &job, pieces);
  else if (parts > 1)
    neap_run_on_threads(context, parts, pieces, read_pieces, &job);
  else
    read_pieces(&job, 0, pieces, 0);
  const char *problem = job.problem;
  if (problem == too_large && stored->is_optional) {
    stored->tensor = NULL;
    neap_set_aside(context, stored, problem);
  } else if (problem) {
    neap_fail(context, "%s", problem);
  } else if (job.checksum != stored->checksum) {
    neap_fail(context, "it is damaged: a tensor's bytes do not match their CRC");
  }
  return !context->failed || neap_blame_stored(context, stored);
}

bool neap_write_bytes(neap_context *context, FILE *file, const void *bytes, size_t count) {
  return count == 0 || fwrite(bytes, 1, count, file) == count || neap_fail(context, "%s", strerror(errno));
}

const char *neap_pack_stored(neap_context *context, const neap_stored *stored, neap_array *packed) {
  const neap_array *array = &stored->layout;
  bool is_packed = array->device->backend->is_host
                       ? neap_array_pack(packed, array, array->dtype)
                       : neap_array_new(packed, neap_cpu(context), array->dtype, array->ndim, array->shape) &&
                             neap_array_copy(packed, array);
  const char *bytes = is_packed ? neap_readable_bytes(packed) : NULL;
  if (!bytes) neap_blame_stored(context, stored);
  return bytes;
}

bool neap_write_stored(neap_context *context, FILE *file, const neap_stored *stored) {
  neap_array packed;
  const char *bytes = neap_pack_stored(context, stored, &packed);
  bool is_written = bytes && neap_write_bytes(context, file, bytes, (size_t)neap_stored_bytes(stored));
  neap_array_release(&packed);
  return is_written;
}
