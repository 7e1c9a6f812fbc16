-- A checkpoint's tree: nested Lua values in a form that JSON keeps exactly. docs/internals/formats.md defines it.
-- What cannot be encoded or decoded raises a bare message.
local private = ...
local arguments = require "neap.arguments"
local core = require "neap.core"

local tree = {}

local MAX_DEPTH, MAX_ENTRIES, MAX_TEXT_BYTES = 100, 1 << 20, 32 << 20
local KEY_ORDER = { number = 1, string = 2, boolean = 3 }

---Whether a file can hold a tensor under this name.
---@param key any
---@return boolean
function tree.is_name(key)
  return type(key) == "string" and utf8.len(key) ~= nil and not key:find "\0" and key ~= "__metadata__"
end

local hex_of_byte, byte_of_hex = {}, {}
for code = 0, 255 do
  local byte, hex = string.char(code), ("%02x"):format(code)
  hex_of_byte[byte], byte_of_hex[hex] = hex, byte
end

local function to_hex(bytes) return (bytes:gsub(".", hex_of_byte)) end

local function from_hex(text)
  return #text % 2 == 0 and not text:find "[^0-9a-f]" and text:gsub("..", byte_of_hex) or nil
end

local function comes_before(a, b)
  if type(a) ~= type(b) then return KEY_ORDER[type(a)] < KEY_ORDER[type(b)] end
  if type(a) == "boolean" then return b and not a end
  return a < b
end

---@class neap.TreeEncoder
---@field path any[] the keys that lead to the current value
---@field depth_of table<table, integer> the tables on that path
---@field names string[]
---@field tensors any[]
---@field name_of table<string, string> by a tensor's window on memory
---@field uses table<string, integer> how often each name was wanted
---@field entries integer
---@field text_bytes integer
local Encoder = {}
Encoder.__index = Encoder

function Encoder:place(depth)
  local parts = { "value" }
  for i = 1, math.min(depth, 20) do
    local key = self.path[i]
    local is_field = type(key) == "string" and #key <= 60 and key:find "^[%a_][%w_]*$"
    parts[i + 1] = is_field and "." .. key or "[" .. arguments.show(key) .. "]"
  end
  return table.concat(parts) .. (depth > 20 and "..." or "")
end

function Encoder:refuse(format, ...) error(self:place(#self.path) .. " " .. format:format(...), 0) end

function Encoder:count_text(text)
  self.text_bytes = self.text_bytes + #text
  if self.text_bytes > MAX_TEXT_BYTES then
    self:refuse("takes the text past the limit of %d MB; keep bulk data in tensors", MAX_TEXT_BYTES >> 20)
  end
end

-- Other tools see the path joined by dots, with a number added if two paths read alike.
function Encoder:new_name()
  local parts = {}
  for i, key in ipairs(self.path) do
    parts[i] = (type(key) ~= "string" or tree.is_name(key)) and tostring(key) or to_hex(key)
  end
  local wanted = #parts > 0 and table.concat(parts, ".") or "tensor"
  local name = wanted
  while self.uses[name] do
    self.uses[wanted] = self.uses[wanted] + 1
    name = wanted .. "#" .. self.uses[wanted]
  end
  self.uses[name] = 1
  return name
end

function Encoder:tensor(tensor)
  local window = private.window_of(tensor)
  if not window then self:refuse "is a tensor that has been freed" end
  if not self.name_of[window] then
    self.name_of[window] = self:new_name()
    table.insert(self.names, self.name_of[window])
    table.insert(self.tensors, tensor)
  end
  self:count_text(self.name_of[window])
  return { tensor = self.name_of[window] }
end

function Encoder:sorted_keys(value)
  local keys = {}
  for key in next, value do
    if not KEY_ORDER[type(key)] then
      self:refuse("has %s as a key; keys must be strings, numbers or booleans", arguments.show(key))
    end
    keys[#keys + 1], self.entries = key, self.entries + 1
    if self.entries > MAX_ENTRIES then
      self:refuse("takes the tables past the limit of %d entries; keep bulk data in tensors", MAX_ENTRIES)
    end
  end
  for position, key in ipairs(keys) do -- a list is in order already
    if key ~= position then
      table.sort(keys, comes_before)
      break
    end
  end
  return keys
end

function Encoder:table(value)
  local depth, node = #self.path, {}
  if self.depth_of[value] then self:refuse("makes a cycle: it is %s", self:place(self.depth_of[value])) end
  if depth == MAX_DEPTH then self:refuse("nests tables past the limit of %d levels", MAX_DEPTH) end
  self.depth_of[value] = depth
  for position, key in ipairs(self:sorted_keys(value)) do
    self.path[depth + 1] = key
    node[2 * position - 1] = self:encode(key)
    node[2 * position] = self:encode(value[key])
  end
  self.path[depth + 1], self.depth_of[value] = nil, nil
  return node
end

function Encoder:encode(value)
  local kind = type(value)
  if kind == "boolean" then return value end
  if kind == "number" then return value - value == 0 and value or { float = to_hex((">d"):pack(value)) } end
  if kind == "string" then
    self:count_text(value)
    return utf8.len(value) and value or { bytes = to_hex(value) }
  end
  if core.is_tensor(value) then return self:tensor(value) end
  local metatable = getmetatable(value)
  if kind == "table" and (metatable == nil or metatable == core.internal.shape_metatable) then
    return self:table(value)
  end
  local what = kind == "table" and "an object with a metatable" or arguments.show(value)
  local has_method, method = pcall(function() return value.state_dict end)
  self:refuse("is %s, which cannot be saved%s", what, has_method and method and "; save its :state_dict()" or "")
end

---@param value any
---@return any root
---@return string[] names
---@return any[] tensors each once, however often the value holds it
function tree.encode(value)
  local encoder = setmetatable({
    path = {}, depth_of = {}, names = {}, tensors = {}, name_of = {}, uses = {}, entries = 0, text_bytes = 0,
  }, Encoder)
  return encoder:encode(value), encoder.names, encoder.tensors
end

local function damaged(format, ...) error("its neap.tree is damaged: " .. format:format(...), 0) end

---Builds the value, all but its tensors.
---@param root any
---@param names table<string, true> the file's tensors
---@return fun(tensors: table<string, any>): any finish puts them in, and returns the value
function tree.decode(root, names)
  local slots, is_used, entries, collisions = {}, {}, 0, 0

  local function decode_tagged(node)
    local tag, text = next(node)
    local bytes = type(text) == "string" and next(node, tag) == nil and from_hex(text)
    if bytes and tag == "bytes" then return bytes end
    if bytes and tag == "float" and #bytes == 8 then return ((">d"):unpack(bytes)) end
    damaged "it holds an object of no known kind"
  end

  local function decode(node, depth)
    if type(node) == "userdata" then damaged "it holds a null" end
    if type(node) ~= "table" then return node end
    if type(next(node)) == "string" then return decode_tagged(node) end
    entries = entries + #node // 2
    if #node % 2 == 1 then damaged "a key has no value" end
    if depth > MAX_DEPTH or entries > MAX_ENTRIES + 1 then
      error(("its tables are past the limit of %d levels and %d entries"):format(MAX_DEPTH, MAX_ENTRIES), 0)
    end
    local value, keys, is_list = {}, {}, true
    for i = 1, #node // 2 do
      keys[i] = decode(node[2 * i - 1], depth + 1)
      is_list = is_list and keys[i] == i
    end
    if not is_list then value, collisions = private.table_for_keys(keys, collisions) end
    for i = 1, #keys do
      local key, item = keys[i], node[2 * i]
      if type(key) == "table" or key ~= key or value[key] ~= nil then damaged "a key is invalid or repeated" end
      local name = type(item) == "table" and item.tensor
      if name then
        if not names[name] then damaged("the file has no tensor %s", arguments.show(name)) end
        value[key], is_used[name], slots[#slots + 1] = true, true, { value, key, name }
      else
        value[key] = decode(item, depth + 1)
      end
    end
    return value
  end

  local holder = decode({ 1, root }, 0)
  for name in pairs(names) do
    if not is_used[name] then damaged("it has no place for the tensor %s", arguments.show(name)) end
  end
  return function(tensors)
    for _, slot in ipairs(slots) do slot[1][slot[2]] = tensors[slot[3]] end
    return holder[1]
  end
end

return tree
