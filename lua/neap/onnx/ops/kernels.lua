-- The kernels that ops launch between their other ops. Each takes the array that it writes, what it reads, and its
-- options.
local nodes = require "neap.onnx.nodes"
local reductions = require "neap.onnx.reducing"

local kernels = {}

function kernels.copy(result, source)
  if not nodes.is_value(source) then return nodes.full(source, result.dtype, result.shape) end
  return nodes.expand(source, result.shape)
end

function kernels.sequence(result, _, start, step)
  local counts = nodes.range(nodes.numel(result.shape))
  if math.type(step) == "float" then counts = nodes.cast(counts, "float64") end
  return nodes.reshape(counts * step + start, result.shape)
end

-- In the order of neap_reduction.
local KINDS = { [0] = "ReduceSum", "ReduceProd", "ReduceL2", "ReduceMax", "ReduceMin", "ArgMax", "ArgMin" }

function kernels.reduce(result, x, kind, scale)
  local axes = {}
  for axis, size in ipairs(result.shape) do
    if size ~= x.shape[axis] then axes[#axes + 1] = axis - 1 end
  end
  if KINDS[kind]:find "^Arg" then
    return axes[1] and reductions.position(KINDS[kind], x, axes[1], true) or nodes.full(1, "int64", result.shape)
  end
  return reductions.over(KINDS[kind], x, axes, true) * scale
end

function kernels.argsort(result, x, axis, descending)
  if nodes.numel(result.shape) == 0 then return nodes.full(0, "int64", result.shape) end
  return (select(2, reductions.ranked(x, x.shape[axis + 1], axis, descending)))
end

return kernels
