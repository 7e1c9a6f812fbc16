#include <inttypes.h>
#include <stdlib.h>

#include "core/integers.h"
#include "io/torch_parts.h"

enum { MAX_REPEATS = 1000000, BYTES_PER_REPEAT = 1024 };

static bool malformed(neap_torch_file *file) { return neap_fail_at_pickled(file, NEAP_PICKLED_IS_MALFORMED); }

bool neap_count_repeats(neap_torch_file *file, size_t count) {
  file->repeats += count;
  return file->repeats <= MAX_REPEATS ||
         neap_fail(file->context, "its references are past the limit of %d repeated values", MAX_REPEATS);
}

bool neap_may_copy_pickled(neap_torch_file *file, neap_pickled *value) {
  bool is_repeat = value->is_copied;
  value->is_copied = true;
  return !is_repeat || neap_count_repeats(file, value->count);
}

static bool copy_items(neap_torch_file *file, neap_pickled *from, neap_pickled *plain) {
  if (!from) return true;
  if (!neap_pickled_has_items(from) ||
      (from->kind == NEAP_PICKLED_DICT) != (plain->kind == NEAP_PICKLED_DICT))
    return malformed(file);
  return neap_may_copy_pickled(file, from) &&
         neap_pickle_append(file->pickle, plain, from->items, from->count);
}

// The attributes of a dict, such as a state_dict's _metadata, are not its contents.
static bool dict_of_entries(neap_torch_file *file, const neap_pickled_object *object, neap_pickled *plain) {
  plain->kind = NEAP_PICKLED_DICT;
  return copy_items(file, object->entries, plain);
}

// A Counter is made from a dict, and Python 2's OrderedDict from a list of pairs.
static bool dict_of_argument(neap_torch_file *file, const neap_pickled_object *object, neap_pickled *plain) {
  neap_pickled *first = neap_pickled_argument(object, 0);
  plain->kind = NEAP_PICKLED_DICT;
  if (!neap_pickled_is(first, NEAP_PICKLED_LIST))
    return copy_items(file, first, plain) && dict_of_entries(file, object, plain);
  if (!neap_may_copy_pickled(file, first)) return false;
  for (size_t i = 0; i < first->count; i++) {
    const neap_pickled *pair = first->items[i];
    if (!neap_pickled_has_items(pair) || pair->count != 2) return malformed(file);
    if (!neap_pickle_append(file->pickle, plain, pair->items, 2)) return false;
  }
  return dict_of_entries(file, object, plain);
}

static bool list(neap_torch_file *file, const neap_pickled_object *object, neap_pickled *plain) {
  plain->kind = NEAP_PICKLED_LIST;
  return copy_items(file, neap_pickled_argument(object, 0), plain) && copy_items(file, object->items, plain);
}

static bool set(neap_torch_file *file, const neap_pickled_object *object, neap_pickled *plain) {
  plain->kind = NEAP_PICKLED_SET;
  return copy_items(file, neap_pickled_argument(object, 0), plain);
}

// Protocol 2 has no bytes, and writes each as the character of that number.
static bool encoded_bytes(neap_torch_file *file, const neap_pickled_object *object, neap_pickled *plain) {
  neap_pickled *text = neap_pickled_argument(object, 0);
  const char *codec = neap_pickled_text(neap_pickled_argument(object, 1), NEAP_PICKLED_STRING);
  if (!neap_pickled_is(text, NEAP_PICKLED_STRING) ||
      (strcmp(codec, "latin1") != 0 && strcmp(codec, "latin-1") != 0))
    return malformed(file);
  char *bytes =
      neap_may_copy_pickled(file, text) ? neap_pickle_allocate(file->pickle, text->count + 1) : NULL;
  if (!bytes) return false;
  *plain = neap_pickled_string(bytes);
  for (const uint8_t *in = (const uint8_t *)text->bytes, *end = in + text->count; in < end; in++) {
    unsigned code = *in;
    if (code >= 0x80) {
      if ((code | 1U) != 0xC3 || *++in >> 6 != 2) return malformed(file);
      code = code << 6 | (*in & 0x3FU);
    }
    bytes[plain->count++] = (char)code;
  }
  return true;
}

static bool first_argument(neap_torch_file *file, const neap_pickled_object *object, neap_pickled_kind kind,
                           neap_pickled *plain) {
  const neap_pickled *first = neap_plain_part(file, neap_pickled_argument(object, 0), kind);
  if (first) *plain = (neap_pickled){.kind = kind, .count = first->count, .integer = first->integer};
  return first;
}

static bool string(neap_torch_file *file, const neap_pickled_object *object, neap_pickled *plain) {
  *plain = neap_pickled_string("");
  if (object->arguments->count > 1) return encoded_bytes(file, object, plain);
  return object->arguments->count == 0 || first_argument(file, object, NEAP_PICKLED_STRING, plain);
}

static bool wrapped_tensor(neap_torch_file *file, const neap_pickled_object *object, neap_pickled *plain) {
  return first_argument(file, object, NEAP_PICKLED_TENSOR, plain);
}

// A tensor that has attributes, or is of a subclass: a maker, the class, the maker's arguments and the
// attributes.
static bool classed_tensor(neap_torch_file *file, const neap_pickled_object *object, neap_pickled *plain) {
  const char *class = neap_pickled_text(neap_pickled_argument(object, 1), NEAP_PICKLED_NAME);
  neap_pickled_object inner = {.maker = neap_pickled_argument(object, 0),
                               .arguments = neap_pickled_argument(object, 2)};
  if (!class[0] || !neap_pickled_is(inner.arguments, NEAP_PICKLED_TUPLE)) return malformed(file);
  if (strcmp(class, "torch.Tensor") != 0)
    return neap_refuse_pickled(file, class, "X.as_subclass(torch.Tensor)");
  neap_pickled tensor = {.kind = NEAP_PICKLED_OBJECT, .object = &inner};
  if (!neap_plain_part(file, &tensor, NEAP_PICKLED_TENSOR)) return false;
  *plain = tensor;
  return true;
}

static bool device(neap_torch_file *file, const neap_pickled_object *object, neap_pickled *plain) {
  enum { ROOM = 64 };
  const neap_pickled *index = neap_pickled_argument(object, 1);
  if (!first_argument(file, object, NEAP_PICKLED_STRING, plain)) return false;
  if (!neap_pickled_is(index, NEAP_PICKLED_INTEGER)) return true;
  char *text = neap_pickle_allocate(file->pickle, ROOM);
  if (!text) return false;
  snprintf(text, ROOM, "%.32s:%" PRId64, plain->bytes, index->integer);
  *plain = neap_pickled_string(text);
  return true;
}

static const struct {
  const char *maker;
  neap_torch_rule *rule;
} rules[] = {
    {"torch._utils._rebuild_tensor_v2", neap_plain_tensor},
    {"torch._utils._rebuild_tensor", neap_plain_tensor},
    {"torch._utils._rebuild_tensor_v3", neap_plain_tensor_with_dtype},
    {"torch._utils._rebuild_parameter", wrapped_tensor},
    {"torch._utils._rebuild_parameter_with_state", wrapped_tensor},
    {"torch._utils._rebuild_device_tensor_from_cpu_tensor", wrapped_tensor},
    {"torch.nn.parameter.Parameter", wrapped_tensor},
    {"torch._tensor._rebuild_from_type_v2", classed_tensor},
    {"torch._tensor._rebuild_from_type", classed_tensor},
    {"torch.Size", list},
    {"torch.device", device},
    {"torch.torch_version.TorchVersion", string},
    {"collections.OrderedDict", dict_of_argument},
    {"collections.Counter", dict_of_argument},
    {"collections.defaultdict", dict_of_entries},
    {"collections.deque", list},
    {"builtins.set", set},
    {"builtins.frozenset", set},
    {"builtins.bytes", string},
    {"builtins.bytearray", string},
    {"builtins.complex", neap_plain_complex},
    {"_codecs.encode", encoded_bytes},
    {"numpy.dtype", neap_plain_numpy_dtype},
    {"numpy.core.multiarray.scalar", neap_plain_numpy_scalar},
    {"numpy._core.multiarray.scalar", neap_plain_numpy_scalar},
    {"numpy.core.multiarray._reconstruct", neap_plain_numpy_array},
    {"numpy._core.multiarray._reconstruct", neap_plain_numpy_array},
    {"numpy.core.numeric._frombuffer", neap_plain_numpy_buffer},
    {"numpy._core.numeric._frombuffer", neap_plain_numpy_buffer},
};

static bool interpret(neap_torch_file *file, const neap_pickled *value, neap_pickled *plain) {
  if (value->kind == NEAP_PICKLED_OUTSIDE) return neap_plain_storage(file, value, plain);
  if (value->kind == NEAP_PICKLED_NAME) {
    const char *dtype =
        strncmp(value->bytes, "torch.", strlen("torch.")) ? "" : value->bytes + strlen("torch.");
    *plain = neap_pickled_string(dtype);
    return neap_torch_encoding(dtype) || neap_refuse_object(file, value);
  }
  const char *maker = neap_pickled_text(value->object->maker, NEAP_PICKLED_NAME);
  for (size_t i = 0; i < sizeof rules / sizeof *rules; i++)
    if (strcmp(maker, rules[i].maker) == 0) return rules[i].rule(file, value->object, plain);
  return neap_refuse_object(file, value);
}

static bool too_deep(neap_torch_file *file) {
  return neap_fail(file->context, "it is past the limit of %d levels of nesting", NEAP_MAX_PICKLE_LEVELS);
}

static bool descend(neap_torch_file *file, neap_torch_step step, neap_pickled *value) {
  if (file->depth >= (step.container ? NEAP_MAX_PICKLE_LEVELS : NEAP_MAX_PICKLE_STEPS)) return too_deep(file);
  file->path[file->depth++] = step;
  bool ok = neap_make_plain(file, value);
  file->depth--;
  return ok;
}

neap_pickled *neap_plain_part(neap_torch_file *file, neap_pickled *part, neap_pickled_kind kind) {
  if (part && !descend(file, (neap_torch_step){0}, part)) return NULL;
  return neap_pickled_is(part, kind) ? part : neap_fail_at_pickled(file, NEAP_PICKLED_IS_MALFORMED);
}

// A value's weight is how much it would add if it were written out again, and its height how deep that would
// go.
bool neap_make_plain(neap_torch_file *file, neap_pickled *value) {
  if (value->is_open) return neap_fail_at_pickled(file, "makes a cycle: it holds itself");
  if (value->is_plain) {
    value->is_repeated = true;
    if (value->height && file->depth + value->height > NEAP_MAX_PICKLE_LEVELS) return too_deep(file);
    return neap_count_repeats(file, value->weight);
  }
  value->is_open = true;
  if (value->kind > NEAP_PICKLED_TENSOR) {
    neap_pickled plain = {0};
    if (!neap_may_continue(file->context) || !interpret(file, value, &plain)) return false;
    *value = plain;
    value->is_open = true;
  }
  if (value->kind == NEAP_PICKLED_STRING) value->weight = value->count / BYTES_PER_REPEAT;
  for (size_t i = 0; neap_pickled_has_items(value) && i < value->count; i++) {
    neap_pickled *item = value->items[i];
    if (!descend(file, (neap_torch_step){value, i}, item)) return false;
    value->weight = (uint32_t)neap_smaller(value->weight + 1 + item->weight, MAX_REPEATS + 1);
    value->height = (uint8_t)neap_larger(value->height, item->height + 1);
  }
  value->is_open = false;
  value->is_plain = true;
  return true;
}
