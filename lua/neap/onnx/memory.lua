-- The value that each storage holds now. ONNX has no aliases and no writes, so a view is a way to read its parent's
-- value and to make a new one, and a write gives a new value to the root.
local private = ...
local layouts = require "neap.onnx.layouts"
local nodes = require "neap.onnx.nodes"

local KEEPS_STATE = "uses what an earlier call computed or drew, and an ONNX model has no state; take it as an input"

local Memory = {}
Memory.__index = Memory

---@param start integer the storages up to this one are older than the trace, and may not change
---@param carried table<integer, true> those that earlier calls computed from their inputs, or drew
function Memory.new(start, carried)
  return setmetatable({ start = start, carried = carried, storages = {}, by_address = {}, hidden = {} }, Memory)
end

local function key_of(array)
  local words = { array.dtype, array.offset }
  for axis, size in ipairs(array.shape) do words[axis + 2] = size .. ":" .. (size > 1 and array.strides[axis] or 0) end
  return table.concat(words, " ")
end

-- Arrays with one outline differ only in dimensions that repeat an element.
local function outline_of(array)
  local words, shape = { "outline", array.dtype, array.offset }, {}
  for axis, size in ipairs(array.shape) do
    shape[axis] = array.strides[axis] == 0 and math.min(size, 1) or size
    if shape[axis] ~= 1 then words[#words + 1] = size .. ":" .. array.strides[axis] end
  end
  return table.concat(words, " "), shape
end

local function storage_of(self, array)
  local serial = array.storage
  local storage = self.storages[serial]
  if storage then return storage end
  storage = { views = {}, roots = {}, is_older = serial <= self.start or array.is_lent }
  if self.carried[serial] then storage.refusal = nodes.refusal(KEEPS_STATE) end
  for i = #self.hidden, 1, -1 do
    local span = self.hidden[i]
    if span.last < serial then break end
    if span.first <= serial then storage.is_filled, storage.refusal = true, span.refusal end
  end
  self.storages[serial] = storage
  return storage
end

local function register(self, array, view)
  local storage = storage_of(self, array)
  local outline, compact = outline_of(array)
  view.array, view.key, view.storage = array, key_of(array), storage
  storage.views[view.key], self.by_address[array.address or false] = view, view
  if nodes.numel(compact) == nodes.numel(array.shape) then storage.views[outline] = view end
  return view
end

---Says that the array holds this value.
function Memory:bind(array, value)
  local root = register(self, array, { value = nodes.known(value, array.dtype, array.shape), version = 0 })
  root.root = root
  table.insert(root.storage.roots, root)
  return root
end

---Likewise for the function's own copy of an input, which it may change.
function Memory:bind_input(array, value) self:bind(array, value).storage.is_older = false end

---Says that the array is a view of `parent`. Without `write`, writes go by its strides.
function Memory:bind_view(array, parent, read, write)
  local is_invertible = parent == parent.root or parent.write
  return register(self, array, { root = parent.root, parent = parent, read = read, write = is_invertible and write })
end

---The storages in this range were made inside an op that was taken whole.
function Memory:hide(first, last, refusal)
  if last >= first then table.insert(self.hidden, { first = first, last = last, refusal = refusal }) end
end

local function constant(tensor, array) return nodes.leaf("tensor", array.dtype, { tensor = tensor }) end

-- A storage that was made in the trace, by something other than a translated op.
local function adopt(self, array, storage)
  local covers = layouts.is_dense(array) and nodes.numel(array.shape) == array.capacity
  local whole = covers and array
    or { storage = array.storage, dtype = array.dtype, offset = 0, shape = { array.capacity }, strides = { 1 } }
  return self:bind(whole, storage.refusal
    or storage.is_filled and constant(private.tensor_at(array.address, not covers and array.capacity):clone(), array)
    or nodes.full(0, array.dtype, whole.shape))
end

local function spread(self, array, source, compact)
  local is_vector = nodes.numel(compact) == math.max(table.unpack(compact))
  return self:bind_view(array, source, function(value)
    local result = nodes.expand(nodes.reshape(value, nodes.held_shape(compact, array.dtype)),
      nodes.held_shape(array.shape, array.dtype))
    if is_vector then result.node.spreads = { value = value, shape = compact } end
    return result
  end)
end

---The view that the array is.
function Memory:find(array)
  local storage, key = storage_of(self, array), key_of(array)
  -- Two views may lie alike at this size only, so the tensor's own comes first.
  local own = self.by_address[array.address]
  if own and own.storage == storage and own.key == key then return own end
  if storage.views[key] then return storage.views[key] end
  if nodes.numel(array.shape) == 0 then
    return Memory.new(0, {}):bind(array, nodes.full(0, array.dtype, array.shape))
  end
  local outline, compact = outline_of(array)
  if storage.views[outline] and nodes.numel(compact) < nodes.numel(array.shape) then
    return spread(self, array, storage.views[outline], compact)
  end
  if #storage.roots == 0 and not storage.is_older and adopt(self, array, storage).array == array then
    return storage.roots[1]
  end
  for _, root in ipairs(storage.roots) do
    if layouts.contains(root.array, array) then
      -- A window may overlap itself, and then a write to part of it cannot go through the rest.
      local read, write = layouts.window(root.array, array)
      return self:bind_view(array, root, read, layouts.is_dense(array) and write)
    end
  end
  return self:bind(array, storage.refusal or storage.is_older and constant(private.tensor_at(array.address), array)
    or nodes.refusal "reads memory outside the tensor that it was given")
end

local function value_of(view)
  if view.version ~= view.root.version then
    view.value = nodes.known(view.read(value_of(view.parent)), view.array.dtype, view.array.shape)
    view.version = view.root.version
  end
  return view.value
end

function Memory:read(array) return value_of(self:find(array)) end

local function store(view, value)
  local root = view.root
  value = nodes.known(value, view.array.dtype, view.array.shape)
  if view == root then
    root.version = root.version + 1
  elseif view.write then
    store(view.parent, view.write(value_of(view.parent), value))
  elseif layouts.contains(root.array, view.array) then
    store(root, select(2, layouts.window(root.array, view.array))(root.value, value))
  else
    store(root, nodes.refusal "writes through a view of a tensor that has gaps")
  end
  view.value, view.version = value, root.version
end

---Call it before anything writes the array.
function Memory:check_writable(array)
  if storage_of(self, array).is_older then
    error("changes a tensor that is older than the call, and an ONNX model has no state; use :eval(), or take the "
      .. "tensor as an input and return its new value", 0)
  end
end

function Memory:write(array, value)
  if nodes.numel(array.shape) > 0 then store(self:find(array), value) end
end

---Whether anything in the array's storage depends on the inputs.
function Memory:varies(array)
  local storage = storage_of(self, array)
  for _, root in ipairs(storage.roots) do
    if root.value.node.varies then return true end
  end
  return #storage.roots == 0 and storage.refusal ~= nil
end

---Notes what a later call may not take for a constant.
function Memory:carry_over()
  for serial in pairs(self.storages) do self.carried[serial] = self:varies { storage = serial } or nil end
end

---The op, taken whole, inside which the array was made.
---@return string?
function Memory:hidden_by(array)
  local refusal = storage_of(self, array).refusal
  return refusal and refusal.node.retry
end

---Says that something with no translation writes the array. Without a refusal, its storage becomes a constant.
function Memory:forget(array, refusal)
  self.storages[array.storage] = { views = {}, roots = {}, is_filled = true, refusal = refusal }
end

return Memory
