-- Sums, extremes, scans, softmax and Fourier transforms.
local nodes = require "neap.onnx.nodes"
local reducing = require "neap.onnx.reducing"

local new, widened = nodes.new, nodes.widened

local ops = {}

-- The axes in a mask, and how many elements they span.
local function axes_in(mask, x)
  local axes, count = {}, 1
  for axis, size in ipairs(x.shape) do
    if mask >> (axis - 1) & 1 == 1 then axes[#axes + 1], count = axis - 1, count * size end
  end
  return axes, count
end

local function axes_of(dims, x)
  local mask = 0
  for _, dim in ipairs(type(dims) == "table" and dims or { dims }) do mask = mask | 1 << reducing.axis(x, dim) end
  return (axes_in(mask == 0 and -1 or mask, x))
end

function ops.sum_scaled(x, mask, keeps, scale)
  local axes, count = axes_in(mask, x)
  local caller = nodes.outer_call and nodes.outer_call.name or ""
  if scale == 1 / count and (count > 1 or caller == "mean" or caller:find "pool") then
    return reducing.over("ReduceMean", x, axes, keeps)
  end
  return reducing.over("ReduceSum", x, axes, keeps) * scale
end

function ops.norm_euclidean(x, mask, keeps) return reducing.over("ReduceL2", x, (axes_in(mask, x)), keeps) end

for name, op in pairs { amax = "ReduceMax", amin = "ReduceMin" } do
  ops[name] = function(x, dims, keeps) return reducing.over(op, x, axes_of(dims, x), keeps) end
end

function ops.prod(x, dims, keeps, dtype)
  return reducing.over("ReduceProd", nodes.cast(x, dtype or x.dtype), axes_of(dims, x), keeps)
end

function ops.any(x, dims, keeps)
  return nodes.gt(reducing.over("ReduceSum", nodes.cast(x, "bool"), axes_of(dims, x), keeps), 0)
end

function ops.all(x, dims, keeps)
  return nodes.eq(reducing.over("ReduceSum", new("Not", { nodes.cast(x, "bool") }), axes_of(dims, x), keeps), 0)
end

for name, op in pairs { argmax = "ArgMax", argmin = "ArgMin" } do
  ops[name] = function(x, dim, keeps)
    if dim and #x.shape > 0 then return reducing.position(op, x, reducing.axis(x, dim), keeps) end
  end
end

function ops.topk(x, count, dim, is_largest)
  if #x.shape > 0 and count > 0 then return reducing.ranked(x, count, reducing.axis(x, dim), is_largest) end
end

function ops.cumsum_along(x, axis)
  return #x.shape == 0 and x or new("CumSum", { widened(x), nodes.scalar(axis, "int64") })
end

function ops.softmax_along(x, dim, is_log)
  local axis = reducing.axis(x, dim)
  if is_log then return new("LogSoftmax", { widened(x) }, { axis = axis }) end
  return reducing.softmax(widened(x), axis, x.node.op ~= "Gemm" and x.node.op ~= "MatMul")
end

-- 2 for the frequencies that also stand for their mirror images, and 1 for the others.
local function doubled(x, count, points, later_axes)
  local frequencies = nodes.range(count)
  local is_single = nodes.eq(nodes.binary("Mod", frequencies * 2, points), 0)
  local weights = nodes.where(is_single, nodes.scalar(1, x.dtype), 2)
  for _ = 1, later_axes do weights = nodes.unsqueeze(weights, -1) end
  return x * weights
end

-- The last dimension holds one part or two. The shorter of the input and the result is one-sided.
function ops.fourier_along(x, axis, length, parts, is_inverse, doubles, scale)
  local size, rank, is_real = x.shape[axis + 1], #x.shape, x.shape[#x.shape] == 1
  local points = math.max(size, length)
  if is_real then x = new("Pad", { x, nodes.integers { 0, 1 }, false, nodes.integers { rank - 1 } }) end
  if doubles and parts == 1 then x = doubled(x, size, points, rank - 1 - axis) end
  local inputs = { nodes.unsqueeze(x, 0), nodes.scalar(points, "int64") } -- the first axis is a batch
  local attributes = { inverse = is_inverse and 1 or 0 }
  if nodes.opset >= 20 then inputs[3] = nodes.scalar(axis + 1, "int64") else attributes.axis = axis + 1 end
  local y = nodes.squeeze(new("DFT", inputs, attributes), 0)
  if is_real then y = nodes.slice(y, axis, 0, length) end
  if parts == 1 then y = nodes.slice(y, rank - 1, 0, 1) end
  if doubles and parts == 2 then y = doubled(y, length, points, rank - 1 - axis) end
  return y * (is_inverse and scale * points or scale)
end

return nodes.with_flags(ops, {
  sum_scaled = { 3 }, norm_euclidean = { 3 }, amax = { 3 }, amin = { 3 }, prod = { 3 }, any = { 3 }, all = { 3 },
  argmax = { 3 }, argmin = { 3 }, topk = { 4 }, softmax_along = { 3 }, fourier_along = { 5, 6 },
})
