// Writes an ONNX model from Lua tables that have the names and the nesting of its schema.
#include <errno.h>
#include <protobuf-c/protobuf-c.h>

#include "binding/handle.h"
#include "core/bytes.h"
#include "io/file.h"

extern const ProtobufCMessageDescriptor onnx__model_proto__descriptor;

enum { BLOCKS = 2 }; // the stack index of the table that owns the messages' memory

static void *new_block(lua_State *L, size_t size) {
  void *block = lua_newuserdatauv(L, size, 0);
  lua_rawsetp(L, BLOCKS, block);
  return block;
}

// A string's bytes, or those of a contiguous tensor on the CPU. They are not copied.
static ProtobufCBinaryData read_bytes(lua_State *L, neap_state *state) {
  ProtobufCBinaryData bytes = {0};
  if (lua_type(L, -1) == LUA_TSTRING) {
    bytes.data = (uint8_t *)lua_tolstring(L, -1, &bytes.len);
    return bytes;
  }
  const neap_tensor *tensor = neap_use_tensor(L, state, -1);
  if (!tensor || neap_numel(&tensor->array) == 0) return bytes;
  bytes.data = (uint8_t *)neap_readable_bytes(&tensor->array);
  bytes.len = (size_t)neap_numel(&tensor->array) * neap_dtype_size(tensor->array.dtype);
  return bytes;
}

static ProtobufCMessage *read_message(lua_State *L, neap_state *state,
                                      const ProtobufCMessageDescriptor *kind);

// Stores the value on the top of the stack, and returns the size that it takes.
// NOLINTNEXTLINE(misc-no-recursion)
static size_t read_item(lua_State *L, neap_state *state, const ProtobufCFieldDescriptor *field, void *place) {
  switch (field->type) {
  case PROTOBUF_C_TYPE_INT32:
  case PROTOBUF_C_TYPE_ENUM: return *(int32_t *)place = (int32_t)lua_tointeger(L, -1), sizeof(int32_t);
  case PROTOBUF_C_TYPE_INT64: return *(int64_t *)place = lua_tointeger(L, -1), sizeof(int64_t);
  case PROTOBUF_C_TYPE_FLOAT: return *(float *)place = (float)lua_tonumber(L, -1), sizeof(float);
  case PROTOBUF_C_TYPE_STRING: return *(const char **)place = lua_tostring(L, -1), sizeof(char *);
  case PROTOBUF_C_TYPE_BYTES:
    return *(ProtobufCBinaryData *)place = read_bytes(L, state), sizeof(ProtobufCBinaryData);
  case PROTOBUF_C_TYPE_MESSAGE:
    return *(void **)place = read_message(L, state, field->descriptor), sizeof(void *);
  default: return (size_t)luaL_error(L, "the field %s has a type that cannot be written", field->name);
  }
}

// NOLINTNEXTLINE(misc-no-recursion)
static ProtobufCMessage *read_message(lua_State *L, neap_state *state,
                                      const ProtobufCMessageDescriptor *kind) {
  luaL_checkstack(L, 4, NULL);
  char *message = new_block(L, kind->sizeof_message);
  protobuf_c_message_init(kind, message);
  for (lua_pushnil(L); lua_next(L, -2); lua_pop(L, 1)) {
    const char *name = lua_tostring(L, -2);
    const ProtobufCFieldDescriptor *field = protobuf_c_message_descriptor_get_field_by_name(kind, name);
    if (!field) return luaL_error(L, "the schema's %s has no field %s", kind->name, name), NULL;
    void *place = message + field->offset, *quantifier = message + field->quantifier_offset;
    if (field->label != PROTOBUF_C_LABEL_REPEATED) {
      read_item(L, state, field, place);
      if (field->quantifier_offset)
        *(uint32_t *)quantifier = field->flags & PROTOBUF_C_FIELD_FLAG_ONEOF ? field->id : 1;
      continue;
    }
    size_t count = *(size_t *)quantifier = lua_rawlen(L, -1);
    char *item = *(void **)place = new_block(L, count * sizeof(ProtobufCBinaryData)); // the widest kind
    for (size_t i = 1; i <= count; i++, lua_pop(L, 1)) {
      lua_rawgeti(L, -1, (lua_Integer)i);
      item += read_item(L, state, field, item);
    }
  }
  return (ProtobufCMessage *)message;
}

typedef struct model {
  neap_state *state;
  const ProtobufCMessage *message;
} model;

// It leaves the table of blocks on the stack.
static int read_model(lua_State *L) {
  model *self = lua_touserdata(L, 1);
  lua_newtable(L);
  lua_rawgetp(L, LUA_REGISTRYINDEX, &onnx__model_proto__descriptor);
  self->message = read_message(L, self->state, &onnx__model_proto__descriptor);
  lua_settop(L, BLOCKS);
  return 1;
}

typedef struct sink {
  ProtobufCBuffer buffer;
  FILE *file;
  int error;
} sink;

static void append(ProtobufCBuffer *buffer, size_t size, const uint8_t *bytes) {
  sink *self = (sink *)buffer;
  if (size > 0 && !self->error && fwrite(bytes, 1, size, self->file) != size) self->error = errno;
}

static bool write_model(neap_context *context, FILE *file, const void *message) {
  size_t size = protobuf_c_message_get_packed_size(message);
  if (size > INT32_MAX)
    return neap_fail(context, "the model takes %s, and an ONNX file holds less than 2 GB",
                     neap_format_bytes((double)size).text);
  sink self = {{append}, file, 0};
  protobuf_c_message_pack_to_buffer(message, &self.buffer);
  return !self.error || neap_fail(context, "%s", strerror(self.error));
}

// save_onnx(path, model)
static int save_onnx(lua_State *L) {
  model self = {neap_upvalue_state(L), NULL};
  const char *path = luaL_checkstring(L, 1);
  lua_pushvalue(L, 2);
  lua_rawsetp(L, LUA_REGISTRYINDEX, &onnx__model_proto__descriptor);
  size_t scope = neap_enter(L, self.state);
  if (neap_protected(self.state, read_model, &self))
    neap_replace_file(&self.state->context, path, write_model, self.message);
  lua_pushnil(L);
  lua_rawsetp(L, LUA_REGISTRYINDEX, &onnx__model_proto__descriptor);
  return neap_leave(L, self.state, scope, "onnx.export", 0);
}

void neap_open_onnx(lua_State *L, neap_state *state) {
  neap_add_functions(L, state, NEAP_PRIVATE_TABLE, NULL, NEAP_FUNCTIONS({"save_onnx", save_onnx}));
}
