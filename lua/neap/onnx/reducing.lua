-- ONNX's reductions, with neap's conventions. Axes count from 0.
local nodes = require "neap.onnx.nodes"

local reducing = {}

local function reduce(op, x, axes, keeps)
  return nodes.new(op, { x, nodes.integers(axes) }, { keepdims = keeps and 1 or 0 })
end

-- ONNX does not say what an extreme makes of NaN, and in neap NaN wins.
local function nans_in(x, axes, keeps)
  local marks = nodes.cast(nodes.new("IsNaN", { x }, nil, "bool"), "float32")
  return nodes.gt(reduce("ReduceMax", marks, axes, keeps), 0), marks
end

---@return any value
function reducing.over(op, x, axes, keeps)
  x = nodes.widened(x)
  if #axes == 0 then return op == "ReduceL2" and nodes.new("Abs", { x }) or x end
  local result = reduce(op, x, axes, keeps)
  if op ~= "ReduceMax" and op ~= "ReduceMin" or not nodes.is_floating(x.dtype) then return result end
  return nodes.where(nans_in(x, axes, keeps), 0 / 0, result)
end

---The position of the first extreme, from 1.
---@return any value
function reducing.position(op, x, axis, keeps)
  local attributes = { axis = axis, keepdims = keeps and 1 or 0 }
  x = nodes.widened(x)
  local found = nodes.new(op, { x }, attributes, "int64")
  if not nodes.is_floating(x.dtype) then return found + 1 end
  local has_nan, marks = nans_in(x, { axis }, keeps)
  return nodes.where(has_nan, nodes.new("ArgMax", { marks }, attributes, "int64"), found) + 1
end

-- NaN is the largest, so it takes the place of infinity, which moves down to a number that only float64 has.
local function ranking_keys(x)
  local LARGEST_FLOAT64 = 0x1.fffffffffffffp1023
  local wide = nodes.cast(x, "float64")
  return nodes.where(nodes.eq(x, x), nodes.where(nodes.eq(x, math.huge), LARGEST_FLOAT64, wide), math.huge)
end

---The first `count` values in order, and their positions from 1.
---@return any values
---@return any positions
function reducing.ranked(x, count, axis, descending)
  x = nodes.widened(x)
  local keys = nodes.is_floating(x.dtype) and ranking_keys(x) or x
  local sorted = nodes.new("TopK", { keys, nodes.integers { count } }, { axis = axis, largest = descending and 1 or 0 })
  local positions = nodes.output(sorted, 2, "int64")
  return nodes.new("GatherElements", { x, positions }, { axis = axis }), positions + 1
end

---The axis that a script's dimension means.
function reducing.axis(x, dim) return dim > 0 and dim - 1 or dim + #x.shape end

---Softmax, which in neap gives zeros for a row of -inf.
---@param may_be_masked boolean
---@return any value
function reducing.softmax(x, axis, may_be_masked)
  local y = nodes.new("Softmax", { x }, { axis = axis })
  if not may_be_masked then return y end
  return nodes.where(nodes.eq(reduce("ReduceMax", x, { axis }, true), -math.huge), 0, y)
end

return reducing
