-- The inputs and outputs of an export: their places in Lua tables, their names and their dynamic axes.
local arguments = require "neap.arguments"
local core = require "neap.core"

local function fail(format, ...) arguments.fail("onnx.export: " .. format, ...) end

local MAX_DEPTH = 100

local ports = {}

local function comes_before(a, b)
  if type(a) ~= type(b) then return type(a) == "number" end
  return a < b
end

local function map(value, visit, path, depth)
  if type(value) ~= "table" then return visit(value, path) end
  if depth > MAX_DEPTH then fail("a table holds itself, or is nested more than %d deep", MAX_DEPTH) end
  local keys, copy, metatable = {}, {}, getmetatable(value)
  for key, item in next, value do
    if type(key) == "number" or type(key) == "string" then keys[#keys + 1] = key else copy[key] = item end
  end
  table.sort(keys, comes_before)
  for _, key in ipairs(keys) do
    local step = path and path .. "." .. key or type(key) == "string" and key or nil
    copy[key] = map(rawget(value, key), visit, step, depth + 1)
  end
  return type(metatable) == "table" and setmetatable(copy, metatable) or copy
end

---A copy of nested tables, with what `visit` gives for each other value. Positions come before names, in order.
---@param visit fun(value: any, path: string?): any the path starts at the first key that is a name
function ports.map(value, visit) return map(value, visit, nil, 1) end

---@param kind "input"|"output"
---@param paths (string|false)[] one for each tensor
---@param given string[]
---@param taken table<string, true> gains the names
---@return string[]
function ports.names(kind, paths, given, taken)
  if #given > #paths then fail("%s_names has %d names, for %d tensors", kind, #given, #paths) end
  local names = {}
  for i, path in ipairs(paths) do
    names[i] = given[i] or path or #paths == 1 and kind or kind .. "_" .. i
    if not given[i] and taken[names[i]] then names[i] = ("%s_%d.%s"):format(kind, i, names[i]) end
    if taken[names[i]] then fail("the name '%s' is given twice", names[i]) end
    taken[names[i]] = true
  end
  return names
end

---The names that `dynamic_axes` gives to the dimensions of one tensor, by position.
---@return table<integer, string>
function ports.axis_names(dynamic_axes, name, rank)
  local listed, names = dynamic_axes[name] or {}, {}
  local advice = 'list the names of its axes by position, as in { "batch", [3] = "height" }'
  if type(listed) ~= "table" then fail("dynamic_axes.%s must %s", name, advice) end
  for dim, axis in pairs(listed) do
    if math.type(dim) ~= "integer" or axis and not ports.is_name(axis) then
      fail("dynamic_axes.%s must %s", name, advice)
    end
    if dim == 0 or math.abs(dim) > rank then
      fail("dynamic_axes.%s names dimension %d, and the tensor has %d (they count from 1)", name, dim, rank)
    end
    names[dim > 0 and dim or dim + rank + 1] = axis or nil
  end
  return names
end

function ports.is_name(value)
  return type(value) == "string" and #value > 0 and not value:find "%z" and utf8.len(value)
end

local function read_limits(axis, limits)
  local given = limits[axis.name] or {}
  local is_valid = type(given) == "table" and math.type(given[1] or 1) == "integer"
    and math.type(given[2] or 1) == "integer"
  if not is_valid or axis.size < (given[1] or 1) or axis.size > (given[2] or axis.size) then
    fail("axis_limits.%s must be { least, most }, around the example's size of %d", axis.name, axis.size)
  end
  axis.least, axis.most = math.max(given[1] or 1, 1), given[2]
end

---@param tensors any[] the example's
---@param names string[]
---@return neap.onnx.Axis[] axes
---@return table<integer, integer>[] uses for each input, the number of the axis at each dynamic dimension
function ports.axes(tensors, names, dynamic_axes, limits)
  local axes, numbers, uses = {}, {}, {}
  for input, tensor in ipairs(tensors) do
    local listed = ports.axis_names(dynamic_axes, names[input], tensor:dim())
    uses[input] = {}
    for dim = 1, tensor:dim() do
      local name, size = listed[dim], tensor:size(dim)
      if name and not numbers[name] then
        if size == 0 then fail("the example must not be empty along the dynamic axis '%s'", name) end
        axes[#axes + 1], numbers[name] = { name = name, size = size, input = input, dim = dim }, #axes + 1
        read_limits(axes[#axes], limits)
      elseif name and axes[numbers[name]].size ~= size then
        fail("the axis '%s' has the sizes %d and %d; axes with one name are equal", name, axes[numbers[name]].size,
          size)
      end
      uses[input][dim] = numbers[name]
    end
  end
  for name in pairs(limits) do
    if not numbers[name] then fail("axis_limits has %s, which is no dynamic axis", arguments.show(name)) end
  end
  return axes, uses
end

---A copy of an example at other sizes. It repeats the example's values, so that they stay valid.
function ports.resized(tensor, uses, sizes)
  local copy = tensor:detach()
  for dim, number in pairs(uses) do
    copy = copy:index_select(dim, core.arange(sizes[number]) % tensor:size(dim) + 1)
  end
  return copy:clone("contiguous"):requires_grad_(tensor.requires_grad)
end

return ports
