-- Any window on a dense tensor's memory, read and written by its offset and strides. It serves the views that have
-- no translation, and those that ops make for themselves.
local nodes = require "neap.onnx.nodes"

local layouts = {}

---@class neap.onnx.Array
---@field storage integer its serial number
---@field capacity integer how many such elements the storage holds
---@field address any
---@field dtype string
---@field offset integer
---@field shape integer[]
---@field strides integer[]
---@field [string] any

---The array in terms of its real parts.
local function as_reals(array)
  if not nodes.PARTS[array.dtype] then return array end
  local strides = {}
  for axis, stride in ipairs(array.strides) do strides[axis] = 2 * stride end
  return {
    dtype = nodes.PARTS[array.dtype], offset = 2 * array.offset, shape = nodes.extended(array.shape, 2),
    strides = nodes.extended(strides, 1),
  }
end

---The axes, from 0, outermost first; and their sizes.
local function memory_order(array)
  local order, sizes = {}, {}
  for axis = 1, #array.shape do order[axis] = axis - 1 end
  local function weight(axis) return array.shape[axis + 1] == 1 and math.maxinteger or array.strides[axis + 1] end
  table.sort(order, function(a, b) return weight(a) > weight(b) or weight(a) == weight(b) and a < b end)
  local moves, last = false, -1
  for _, axis in ipairs(order) do
    if array.shape[axis + 1] ~= 1 then moves, last = moves or axis < last, axis end
  end
  if not moves then table.sort(order) end
  for place, axis in ipairs(order) do sizes[place] = array.shape[axis + 1] end
  return order, sizes
end

function layouts.is_dense(array)
  local order, expected = memory_order(array), 1
  for place = #order, 1, -1 do
    local size = array.shape[order[place] + 1]
    if size > 1 and array.strides[order[place] + 1] ~= expected then return false end
    expected = expected * size
  end
  return true
end

---Whether `whole` is dense, and has all the elements of `part`.
function layouts.contains(whole, part)
  whole, part = as_reals(whole), as_reals(part)
  local last = part.offset
  for axis, size in ipairs(part.shape) do last = last + (size - 1) * part.strides[axis] end
  return whole.dtype == part.dtype and layouts.is_dense(whole) and part.offset >= whole.offset
    and last < whole.offset + nodes.numel(whole.shape)
end

local function flattened(value, array)
  return nodes.reshape(nodes.transpose(value, (memory_order(array))), { nodes.numel(array.shape) })
end

local function unflattened(vector, array)
  local order, sizes = memory_order(array)
  return nodes.transpose(nodes.reshape(vector, sizes), nodes.inverse(order))
end

local function positions(part, whole)
  local sum = nodes.scalar(part.offset - whole.offset, "int64")
  for axis, size in ipairs(part.shape) do
    sum = nodes.unsqueeze(sum, -1)
    if size > 1 then sum = sum + nodes.range(size) * part.strides[axis] end -- or else the stride is arbitrary
  end
  return sum
end

---@return fun(whole: any): any read
---@return fun(whole: any, part: any): any write gives the new whole
function layouts.window(whole, part)
  whole, part = as_reals(whole), as_reals(part)
  if layouts.is_dense(part) and nodes.numel(part.shape) == nodes.numel(whole.shape) then
    return function(all) return unflattened(flattened(all, whole), part) end,
      function(_, value) return unflattened(flattened(value, part), whole) end
  end
  return function(all) return nodes.new("Gather", { flattened(all, whole), positions(part, whole) }) end,
    function(all, value)
      local places = nodes.unsqueeze(positions(part, whole), -1)
      return unflattened(nodes.new("ScatterND", { flattened(all, whole), places, value }), whole)
    end
end

return layouts
