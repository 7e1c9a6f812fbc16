#include "io/pickle.h"

#include <stdlib.h>
#include <string.h>

#include "core/integers.h"

enum { MAX_INSTRUCTIONS = 10000000, MAX_GB = 1, MAX_NAME_BYTES = 500, MAX_INTEGER_BYTES = 255 };
enum { CHUNK_BYTES = 64 << 10, BUFFER_BYTES = 16 << 10 };

// clang-format off
enum {
  MARK = '(', EMPTY_TUPLE = ')', STOP = '.', POP = '0', POP_MARK = '1', DUP = '2', BINBYTES = 'B',
  SHORT_BINBYTES = 'C', BINFLOAT = 'G', BININT = 'J', BININT1 = 'K', BININT2 = 'M', NONE = 'N', BINPERSID = 'Q',
  REDUCE = 'R', BINSTRING = 'T', SHORT_BINSTRING = 'U', BINUNICODE = 'X', EMPTY_LIST = ']', APPEND = 'a',
  BUILD = 'b', GLOBAL = 'c', APPENDS = 'e', BINGET = 'h', LONG_BINGET = 'j', BINPUT = 'q', LONG_BINPUT = 'r',
  SETITEM = 's', TUPLE = 't', SETITEMS = 'u', EMPTY_DICT = '}',
  PROTO = 0x80, NEWOBJ, TUPLE1 = 0x85, TUPLE2, TUPLE3, NEWTRUE, NEWFALSE, LONG1, LONG4, SHORT_BINUNICODE,
  BINUNICODE8, BINBYTES8, EMPTY_SET, ADDITEMS, FROZENSET, NEWOBJ_EX, STACK_GLOBAL, MEMOIZE, FRAME, BYTEARRAY8,
};

// The bytes of the number that follows an instruction.
static const uint8_t operand_bytes[256] = {
  [PROTO] = 1, [FRAME] = 8, [BININT1] = 1, [BININT2] = 2, [BININT] = 4, [BINFLOAT] = 8, [LONG1] = 1, [LONG4] = 4,
  [SHORT_BINBYTES] = 1, [SHORT_BINSTRING] = 1, [SHORT_BINUNICODE] = 1, [BINBYTES] = 4, [BINSTRING] = 4,
  [BINUNICODE] = 4, [BINBYTES8] = 8, [BINUNICODE8] = 8, [BYTEARRAY8] = 8,
  [BINGET] = 1, [LONG_BINGET] = 4, [BINPUT] = 1, [LONG_BINPUT] = 4,
};
// clang-format on

typedef struct neap_pickle_chunk {
  struct neap_pickle_chunk *next;
  size_t used, size;
  char bytes[];
} chunk;

void *neap_pickle_allocate(neap_pickle *pickle, size_t bytes) {
  if (bytes >= ((size_t)MAX_GB << 30) - pickle->bytes)
    return neap_fail(pickle->context, "its pickle is past the limit of %d GB; keep bulk data in tensors",
                     MAX_GB);
  bytes = (bytes + 7) / 8 * 8;
  pickle->bytes += bytes;
  chunk *home = pickle->chunks;
  if (!home || bytes > home->size - home->used) {
    bool is_alone =
        bytes > CHUNK_BYTES / 8 || !pickle->context->keeps_spares; // so a memory checker sees each
    size_t size = is_alone ? bytes : CHUNK_BYTES;
    if (!(home = neap_allocate(pickle->context, sizeof *home + size))) return NULL;
    chunk **link = is_alone && pickle->chunks ? &pickle->chunks->next : &pickle->chunks;
    *home = (chunk){*link, 0, size};
    *link = home;
  }
  home->used += bytes;
  return memset(home->bytes + home->used - bytes, 0, bytes);
}

void neap_free_pickle(neap_pickle *pickle) {
  for (chunk *first = pickle ? pickle->chunks : NULL, *next; first; first = next) {
    next = first->next;
    free(first);
  }
  free(pickle);
}

bool neap_pickle_append(neap_pickle *pickle, neap_pickled *container, neap_pickled *const *items,
                        size_t count) {
  if (container->count + count > container->capacity) {
    size_t capacity = 2 * (size_t)container->count + count;
    neap_pickled **larger = neap_pickle_allocate(pickle, capacity * sizeof(neap_pickled *));
    if (!larger) return false;
    for (size_t i = 0; i < container->count; i++) larger[i] = container->items[i];
    container->items = larger;
    container->capacity = (uint32_t)capacity;
  }
  for (size_t i = 0; i < count; i++) container->items[container->count++] = items[i];
  return true;
}

neap_pickled *neap_pickled_field(const neap_pickled *dict, const char *key) {
  for (size_t i = 0; neap_pickled_is(dict, NEAP_PICKLED_DICT) && i < dict->count; i += 2)
    if (strcmp(neap_pickled_text(dict->items[i], NEAP_PICKLED_STRING), key) == 0) return dict->items[i + 1];
  return NULL;
}

typedef struct machine {
  neap_pickle *pickle;
  const neap_source *source;
  int64_t position, buffer_start, buffer_end, size;
  neap_pickled stack, memo; // lists; a mark on the stack is NULL, and so is an unused place in the memo
  size_t memo_entries;
  char buffer[BUFFER_BYTES];
} machine;

static void *damaged(const machine *m, const char *problem) {
  return neap_fail(m->pickle->context, "its pickle is damaged before byte %lld: %s", (long long)m->position,
                   problem);
}

static bool has_bytes(const machine *m, uint64_t count) {
  return count <= (uint64_t)(m->size - m->position) ||
         neap_fail(m->pickle->context, "it is truncated in its pickle");
}

static bool take_bytes(machine *m, void *bytes, size_t count) {
  if (!has_bytes(m, count)) return false;
  for (char *out = bytes, *end = out + count; out < end;) {
    if (m->position == m->buffer_end) {
      int64_t wanted = neap_smaller(BUFFER_BYTES, m->size - m->position);
      if (!neap_may_continue(m->pickle->context) ||
          !neap_read_bytes(m->pickle->context, m->source, m->position, m->buffer, (size_t)wanted))
        return false;
      m->buffer_start = m->position;
      m->buffer_end += wanted;
    }
    int64_t part = neap_smaller(end - out, m->buffer_end - m->position);
    out = mempcpy(out, m->buffer + (m->position - m->buffer_start), (size_t)part);
    m->position += part;
  }
  return true;
}

static neap_pickled *make(machine *m, neap_pickled content) {
  neap_pickled *value = neap_pickle_allocate(m->pickle, sizeof *value);
  if (value) *value = content;
  return value;
}

// NULL stands for a failure.
static bool push(machine *m, neap_pickled *value) {
  return value && neap_pickle_append(m->pickle, &m->stack, &value, 1);
}

static bool push_new(machine *m, neap_pickled_kind kind, int64_t bits) {
  return push(m, make(m, (neap_pickled){.kind = kind, .integer = bits}));
}

static neap_pickled *top(const machine *m) {
  neap_pickled *value = m->stack.count ? m->stack.items[m->stack.count - 1] : NULL;
  return value ? value : damaged(m, "an instruction lacks a value");
}

static neap_pickled *pop(machine *m) {
  neap_pickled *value = top(m);
  if (value) m->stack.count--;
  return value;
}

enum { TO_MARK = -1 };

// Pops `count` values, or all down to a mark, into a list that is good until the next push.
static bool pop_group(machine *m, int count, neap_pickled *group) {
  uint32_t end = m->stack.count, first = end;
  while (first > 0 && m->stack.items[first - 1] && (int)(end - first) != count) first--;
  if (count == TO_MARK ? first == 0 : (int)(end - first) < count)
    return damaged(m, "an instruction lacks a value");
  *group = (neap_pickled){.count = end - first, .items = m->stack.items + first};
  m->stack.count = first - (count == TO_MARK);
  return true;
}

static bool push_group(machine *m, neap_pickled_kind kind, int count) {
  neap_pickled group = {0}, *value = make(m, (neap_pickled){.kind = kind});
  return value && pop_group(m, count, &group) &&
         neap_pickle_append(m->pickle, value, group.items, group.count) && push(m, value);
}

static bool add_group(machine *m, neap_pickled_kind kind, int count) {
  neap_pickled group = {0}, *target = pop_group(m, count, &group) ? top(m) : NULL;
  if (neap_pickled_is(target, NEAP_PICKLED_OBJECT)) {
    neap_pickled **added = kind == NEAP_PICKLED_DICT ? &target->object->entries : &target->object->items;
    if (!*added) *added = make(m, (neap_pickled){.kind = kind});
    target = *added;
  }
  if (!target) return false;
  if (target->kind != kind) return damaged(m, "it adds to a value of another kind");
  if (kind == NEAP_PICKLED_DICT && group.count % 2) return damaged(m, "a key has no value");
  return neap_pickle_append(m->pickle, target, group.items, group.count);
}

static bool push_text(machine *m, neap_pickled_kind kind, const char *text) {
  size_t length = strlen(text);
  char *copy = neap_pickle_allocate(m->pickle, length + 1);
  return copy && push(m, make(m, (neap_pickled){.kind = kind,
                                                .count = (uint32_t)length,
                                                .bytes = memcpy(copy, text, length + 1)}));
}

static bool push_string(machine *m, uint64_t length) {
  char *bytes = has_bytes(m, length) ? neap_pickle_allocate(m->pickle, length + 1) : NULL;
  return bytes && take_bytes(m, bytes, length) &&
         push(m, make(m, (neap_pickled){
                             .kind = NEAP_PICKLED_STRING, .count = (uint32_t)length, .bytes = bytes}));
}

// Divides a little-endian number in place, and returns the remainder.
static char divide_by_ten(uint8_t *bytes, size_t *length) {
  unsigned rest = 0;
  for (size_t i = *length; i-- > 0; rest %= 10) {
    rest = rest << 8 | bytes[i];
    bytes[i] = (uint8_t)(rest / 10);
  }
  while (*length > 0 && bytes[*length - 1] == 0) --*length;
  return (char)rest;
}

// Seeds and the states of generators can be wider than 64 bits. Those keep their digits, as a string.
static bool push_long(machine *m, size_t length) {
  uint8_t bytes[MAX_INTEGER_BYTES];
  if (length > sizeof bytes)
    return neap_fail(m->pickle->context, "it holds an integer past the limit of %d bytes", MAX_INTEGER_BYTES);
  if (!take_bytes(m, bytes, length)) return false;
  bool is_negative = length > 0 && bytes[length - 1] >= 0x80;
  int64_t narrow = is_negative ? -1 : 0;
  if (length <= sizeof narrow) {
    memcpy(&narrow, bytes, length);
    return push_new(m, NEAP_PICKLED_INTEGER, narrow);
  }
  for (size_t i = 0, carry = 1; is_negative && i < length; i++, carry >>= 8) {
    carry += bytes[i] ^ 0xFFU;
    bytes[i] = (uint8_t)carry;
  }
  m->pickle->instructions += length * length / 32; // about what the divisions cost
  char digits[3 * MAX_INTEGER_BYTES] = "", *first = digits + sizeof digits - 1;
  while (length > 0) *--first = (char)('0' + divide_by_ten(bytes, &length));
  if (is_negative) *--first = '-';
  return push_text(m, NEAP_PICKLED_STRING, first);
}

// Protocol 2 writes Python 2's name for the built-in module.
static bool push_name(machine *m, const char *module, const char *name) {
  char text[2 * MAX_NAME_BYTES + 2];
  snprintf(text, sizeof text, "%.*s.%.*s", MAX_NAME_BYTES,
           strcmp(module, "__builtin__") ? module : "builtins", MAX_NAME_BYTES, name);
  return push_text(m, NEAP_PICKLED_NAME, text);
}

static bool take_line(machine *m, char *line) {
  for (int i = 0; i < MAX_NAME_BYTES && take_bytes(m, line + i, 1); i++) {
    if (line[i] != '\n') continue;
    line[i] = '\0';
    return true;
  }
  return damaged(m, "a name does not end");
}

static bool push_written_name(machine *m) {
  char module[MAX_NAME_BYTES], name[MAX_NAME_BYTES];
  return take_line(m, module) && take_line(m, name) && push_name(m, module, name);
}

static bool push_stacked_name(machine *m) {
  const neap_pickled *name = pop(m), *module = pop(m);
  if (!neap_pickled_is(name, NEAP_PICKLED_STRING) || !neap_pickled_is(module, NEAP_PICKLED_STRING))
    return damaged(m, "a name is not a string");
  return push_name(m, module->bytes, name->bytes);
}

static bool push_object(machine *m) {
  neap_pickled *arguments = pop(m), *maker = pop(m);
  if (!maker || !neap_pickled_is(arguments, NEAP_PICKLED_TUPLE)) return damaged(m, "a call has no arguments");
  neap_pickled_object *object = neap_pickle_allocate(m->pickle, sizeof *object);
  if (object) *object = (neap_pickled_object){.maker = maker, .arguments = arguments};
  return object && push(m, make(m, (neap_pickled){.kind = NEAP_PICKLED_OBJECT, .object = object}));
}

static bool set_state(machine *m) {
  neap_pickled *state = pop(m), *target = top(m);
  if (!neap_pickled_is(target, NEAP_PICKLED_OBJECT))
    return damaged(m, "it gives a state to what is no object");
  target->object->state = state;
  return true;
}

static bool push_outside(machine *m) {
  const neap_pickled *id = pop(m);
  if (!neap_pickled_is(id, NEAP_PICKLED_TUPLE)) return damaged(m, "a persistent id is not a tuple");
  neap_pickled *value =
      make(m, (neap_pickled){.kind = NEAP_PICKLED_OUTSIDE, .count = id->count, .items = id->items});
  return push(m, value) && neap_pickle_append(m->pickle, &m->pickle->outside, &value, 1);
}

// Python numbers the memo in order, so no true index is past the count of instructions.
static bool remember(machine *m, uint64_t index) {
  neap_pickled *value = top(m), *unused = NULL;
  if (!value || index > m->pickle->instructions) return damaged(m, "its memo is out of order");
  while (m->memo.count <= index)
    if (!neap_pickle_append(m->pickle, &m->memo, &unused, 1)) return false;
  m->memo_entries += !m->memo.items[index];
  m->memo.items[index] = value;
  return true;
}

static bool recall(machine *m, uint64_t index) {
  bool is_known = index < m->memo.count && m->memo.items[index];
  return push(m, is_known ? m->memo.items[index] : damaged(m, "it refers to a value that it has not made"));
}

static bool execute(machine *m, uint8_t code, uint64_t operand) {
  neap_pickled group, *mark = NULL;
  switch (code) {
  case PROTO:
    return operand <= 5 ||
           neap_fail(m->pickle->context, "its pickle has protocol %d, and neap reads 2 to 5", (int)operand);
  case FRAME: return true;
  case MARK: return neap_pickle_append(m->pickle, &m->stack, &mark, 1);
  case POP: return pop(m);
  case POP_MARK: return pop_group(m, TO_MARK, &group);
  case DUP: return push(m, top(m));
  case BINPUT:
  case LONG_BINPUT: return remember(m, operand);
  case MEMOIZE: return remember(m, m->memo_entries);
  case BINGET:
  case LONG_BINGET: return recall(m, operand);

  case NONE: return push_new(m, NEAP_PICKLED_NONE, 0);
  case NEWTRUE:
  case NEWFALSE: return push_new(m, NEAP_PICKLED_BOOL, code == NEWTRUE);
  case BININT1:
  case BININT2:
  case BININT: return push_new(m, NEAP_PICKLED_INTEGER, (int32_t)operand);
  case LONG1:
  case LONG4: return push_long(m, operand);
  case BINFLOAT: return push_new(m, NEAP_PICKLED_REAL, (int64_t)__builtin_bswap64(operand));
  case SHORT_BINBYTES:
  case SHORT_BINSTRING:
  case SHORT_BINUNICODE:
  case BINBYTES:
  case BINSTRING:
  case BINUNICODE:
  case BINBYTES8:
  case BINUNICODE8:
  case BYTEARRAY8: return push_string(m, operand);

  case EMPTY_TUPLE: return push_new(m, NEAP_PICKLED_TUPLE, 0);
  case EMPTY_LIST: return push_new(m, NEAP_PICKLED_LIST, 0);
  case EMPTY_SET: return push_new(m, NEAP_PICKLED_SET, 0);
  case EMPTY_DICT: return push_new(m, NEAP_PICKLED_DICT, 0);
  case TUPLE1:
  case TUPLE2:
  case TUPLE3: return push_group(m, NEAP_PICKLED_TUPLE, code - TUPLE1 + 1);
  case TUPLE: return push_group(m, NEAP_PICKLED_TUPLE, TO_MARK);
  case FROZENSET: return push_group(m, NEAP_PICKLED_SET, TO_MARK);
  case APPEND: return add_group(m, NEAP_PICKLED_LIST, 1);
  case APPENDS: return add_group(m, NEAP_PICKLED_LIST, TO_MARK);
  case ADDITEMS: return add_group(m, NEAP_PICKLED_SET, TO_MARK);
  case SETITEM: return add_group(m, NEAP_PICKLED_DICT, 2);
  case SETITEMS: return add_group(m, NEAP_PICKLED_DICT, TO_MARK);

  case GLOBAL: return push_written_name(m);
  case STACK_GLOBAL: return push_stacked_name(m);
  case NEWOBJ_EX: return pop(m) && push_object(m); // nothing that is read takes keywords
  case NEWOBJ:
  case REDUCE: return push_object(m);
  case BUILD: return set_state(m);
  case BINPERSID: return push_outside(m);
  default: return damaged(m, "it has an instruction that torch.save does not write with protocols 2 to 5");
  }
}

neap_pickled *neap_read_pickle(neap_pickle *pickle, const neap_source *source, int64_t *position,
                               int64_t size) {
  machine m = {
      .pickle = pickle, .source = source, .position = *position, .buffer_end = *position, .size = size};
  for (uint8_t code = 0; take_bytes(&m, &code, 1);) {
    if (++pickle->instructions > MAX_INSTRUCTIONS)
      return neap_fail(pickle->context,
                       "its pickle is past the limit of %d instructions; keep bulk data in tensors",
                       MAX_INSTRUCTIONS);
    *position = m.position;
    if (code == STOP) return top(&m);
    uint64_t operand = 0;
    if (!take_bytes(&m, &operand, operand_bytes[code]) || !execute(&m, code, operand)) break;
  }
  return NULL;
}
