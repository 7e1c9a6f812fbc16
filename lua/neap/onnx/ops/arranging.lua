-- Copies, joins, padding, gathering and scattering.
local nodes = require "neap.onnx.nodes"
local reducing = require "neap.onnx.reducing"

local new, cast, integers = nodes.new, nodes.cast, nodes.integers

local ops = {}

function ops.cast(x) return x end
ops.cast_weight = ops.cast

local function same_sizes(a, b) return table.concat(a, " ") == table.concat(b, " ") end

function ops.copy(target, source)
  if not nodes.is_value(source) then return nodes.full(source, target.dtype, target.shape) end
  local value = cast(source, target.dtype)
  if same_sizes(source.shape, target.shape) then return value end
  return nodes.expand(value, nodes.held_shape(target.shape, target.dtype))
end

function ops.cat_along(axis, _, dtype, ...)
  local parts = { ... }
  for i, part in ipairs(parts) do parts[i] = cast(part, dtype) end
  return nodes.concat(parts, axis)
end

function ops.complex_from_parts(real, imaginary) return nodes.complex(real, imaginary) end

function ops.mul_complex(a, b, conjugates)
  local x, y, u, v = nodes.part(a, 0), nodes.part(a, 1), nodes.part(b, 0), nodes.part(b, 1)
  if conjugates then v = -v end
  return nodes.complex(x * u - y * v, y * u + x * v)
end

-- With another step, it writes through a view.
function ops.unslice(x, axis, start, size, step)
  if step ~= 1 then return nil end
  return new("Pad", { x, integers { start, size - start - x.shape[axis + 1] }, false, integers { axis } })
end

local function pad(x, amounts, mode, value)
  local sides, axes, pairs_given = {}, {}, #amounts // 2
  if pairs_given == 0 then return x end
  for i = 1, pairs_given do
    axes[i], sides[i], sides[pairs_given + i] = #x.shape - i, amounts[2 * i - 1], amounts[2 * i]
  end
  x = nodes.widened(x)
  return new("Pad", { x, integers(sides), value ~= nil and nodes.scalar(value, x.dtype), integers(axes) },
    { mode = mode })
end

function ops.pad_constant(x, amounts, value) return pad(x, amounts, "constant", value) end

function ops.pad_repeating(x, amounts, mode)
  if mode < 3 or nodes.opset >= 19 then return pad(x, amounts, ({ "reflect", "edge", "wrap" })[mode]) end
end

function ops.flip(x, dims)
  local y = x
  for _, dim in ipairs(#x.shape == 0 and {} or type(dims) == "table" and dims or { dims }) do
    y = nodes.slice(y, reducing.axis(x, dim), -1, math.mininteger, -1)
  end
  return y
end

-- Whatever neap would refuse becomes out of range, so that a 0 does not quietly read the last element.
local function from_zero(index, are_labels)
  index = cast(index, "int64")
  local refused = nodes.scalar(0x7fffffff, "int64")
  return nodes.where(nodes.gt(index, 0), index - 1,
    are_labels and refused or nodes.where(nodes.lt(index, 0), index, refused))
end

function ops.gather_along(x, axis, index, are_labels)
  local spreads, slices = index.node.spreads, nodes.extended(x.shape)
  slices[axis + 1] = index.shape[axis + 1]
  if spreads and spreads.shape[axis + 1] ~= 1 and same_sizes(slices, index.shape) then
    local list = nodes.reshape(spreads.value, { slices[axis + 1] })
    return new("Gather", { x, from_zero(list, are_labels) }, { axis = axis })
  end
  return new("GatherElements", { x, from_zero(index, are_labels) }, { axis = axis })
end

function ops.embedding(ids, weight, _, max_norm)
  if not max_norm then return new("Gather", { weight, from_zero(ids, true) }) end
end

local function scatter(x, axis, index, source, reduction, are_labels)
  if reduction ~= "none" then x = nodes.widened(x) end
  return new("ScatterElements", { x, from_zero(index, are_labels), cast(source, x.dtype) },
    { axis = axis, reduction = reduction })
end

function ops.scatter_along(x, axis, index, source, accumulates, are_labels)
  return scatter(x, axis, index, source, accumulates and "add" or "none", are_labels)
end

-- One step gives the start, where the op's general path would give the stop.
function ops.linspace(start, stop, steps)
  local counts = nodes.cast(nodes.range(steps), "float64")
  local gaps = nodes.binary("Max", nodes.scalar(steps - 1, "float64"), 1)
  start, stop = nodes.scalar(start, "float64"), nodes.scalar(stop, "float64")
  return nodes.where(nodes.eq(counts, gaps), stop, counts * ((stop - start) / gaps) + start)
end

for name, op in pairs { rand = "RandomUniform", randn = "RandomNormal" } do
  local function draw(result)
    if nodes.PARTS[result.dtype] then return nodes.refusal "draws complex numbers, which ONNX does not" end
    local value = new(op .. "Like", { nodes.widened(nodes.full(0, result.dtype, result.shape)) })
    value.node.varies = true
    return value
  end
  ops[name] = function() return draw end
  ops[name .. "_like"] = ops[name]
end

return nodes.with_flags(ops, { mul_complex = { 3 }, gather_along = { 4 }, scatter_along = { 5, 6 } })
