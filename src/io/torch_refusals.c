#include <inttypes.h>

#include "io/torch_parts.h"

typedef struct place {
  char text[400]; // as Python would index it
  bool is_exact;  // the text leads to the value itself, and not just to something that holds it
  bool is_assignable;
} place;

// What goes into a line of Python must stay a string there.
static bool is_harmless(const neap_pickled *key) {
  if (key->kind != NEAP_PICKLED_STRING || key->count > 100) return false;
  for (size_t i = 0; i < key->count; i++)
    if (key->bytes[i] < ' ' || key->bytes[i] > '~' || strchr("'\"\\`$!", key->bytes[i])) return false;
  return true;
}

static place find_place(const neap_torch_file *file) {
  place found = {"value", false, true};
  for (int i = 0; i < file->depth; i++) {
    const neap_pickled *container = file->path[i].container;
    size_t index = file->path[i].index, used = strlen(found.text), room = sizeof found.text - used;
    if (!container || container->kind == NEAP_PICKLED_SET || room < 128) return found;
    const neap_pickled *key =
        container->kind == NEAP_PICKLED_DICT ? container->items[index & ~(size_t)1] : NULL;
    if (key && index % 2 == 0) return found;
    if (!key || key->kind == NEAP_PICKLED_INTEGER)
      snprintf(found.text + used, room, "[%" PRId64 "]", key ? key->integer : (int64_t)index);
    else if (is_harmless(key))
      snprintf(found.text + used, room, "['%s']", key->bytes);
    else
      return found;
    found.is_assignable = container->kind != NEAP_PICKLED_TUPLE;
  }
  found.is_exact = true;
  return found;
}

void *neap_fail_at_pickled(neap_torch_file *file, const char *problem) {
  place at = find_place(file);
  return neap_fail(file->context, "%s%s %s", at.is_exact ? "" : "a part of ", at.text, problem);
}

static void *fail_by_name(neap_torch_file *file, const char *what, const char *reason) {
  char problem[400];
  snprintf(problem, sizeof problem, "is %.200s, %s", what, reason);
  for (char *letter = problem; *letter; letter++)
    if ((unsigned char)*letter < ' ' || *letter == '\x7F') *letter = '?';
  return neap_fail_at_pickled(file, problem);
}

void *neap_refuse_pickled(neap_torch_file *file, const char *what, const char *remedy) {
  place at = find_place(file);
  int before = (int)strcspn(remedy, "X");
  fail_by_name(file, what, "which is not data that neap reads");
  if (at.is_exact && at.is_assignable)
    neap_fail_add(file->context,
                  ". If you trust the file, convert it in Python: value = torch.load(path, 'cpu', "
                  "weights_only=False); %s = %.*s%s%s; torch.save(value, 'plain.pt')",
                  at.text, before, remedy, at.text, remedy + before + 1);
  else
    neap_fail_add(
        file->context,
        ". If you trust the file, load it in Python with weights_only=False, put %.*sx%s in the place of "
        "each such x, and save it again",
        before, remedy, remedy + before + 1);
  return NULL;
}

// The older form writes a module's class as a persistent id.
static const char *name_of(const neap_pickled *value) {
  if (neap_pickled_is(value, NEAP_PICKLED_OUTSIDE)) value = neap_pickled_item(value, 1);
  return neap_pickled_text(value, NEAP_PICKLED_NAME);
}

void *neap_refuse_object(neap_torch_file *file, const neap_pickled *value) {
  if (value->kind != NEAP_PICKLED_OBJECT)
    return name_of(value)[0] ? neap_refuse_pickled(file, name_of(value), "str(X)")
                             : neap_fail_at_pickled(file, NEAP_PICKLED_IS_MALFORMED);
  const neap_pickled_object *object = value->object;
  const char *name = name_of(object->maker);
  if (strcmp(name, "torch._utils._rebuild_sparse_tensor") == 0)
    return neap_refuse_pickled(file, "a sparse tensor", "X.to_dense()");
  if (strcmp(name, "torch._utils._rebuild_qtensor") == 0)
    return neap_refuse_pickled(file, "a quantized tensor", "X.dequantize()");
  if (strcmp(name, "torch._utils._rebuild_nested_tensor") == 0)
    return neap_refuse_pickled(file, "a nested tensor", "X.unbind()");
  if (strcmp(name, "torch._utils._rebuild_meta_tensor_no_storage") == 0)
    return fail_by_name(file, "a tensor on the meta device", "which was saved without values");
  if (strcmp(name, "builtins.getattr") == 0) {
    char what[128];
    snprintf(what, sizeof what, "the method or attribute %.80s",
             neap_pickled_text(neap_pickled_argument(object, 1), NEAP_PICKLED_STRING));
    return neap_refuse_pickled(file, what, "str(X)");
  }
  const neap_pickled *state = object->state;
  bool has_state_dict = neap_pickled_field(state, "_modules") || neap_pickled_field(state, "param_groups") ||
                        neap_pickled_field(state, "last_epoch");
  const char *remedy = has_state_dict                              ? "X.state_dict()"
                       : object->entries                           ? "dict(X)"
                       : object->items                             ? "list(X)"
                       : neap_pickled_is(state, NEAP_PICKLED_DICT) ? "vars(X)"
                                                                   : "str(X)";
  return neap_refuse_pickled(file, name[0] ? name : "an object", remedy);
}
