-- Convolution, pooling, resizing and grid sampling.
local nodes = require "neap.onnx.nodes"

local new, cast, integers, widened, factor = nodes.new, nodes.cast, nodes.integers, nodes.widened, nodes.factor

local ops = {}

-- The words of a neap_window, as ONNX's attributes and the rest.
local function read_window(words)
  local rank = words[1] & 0xffffffff
  local function field(first) return { table.unpack(words, first, first + rank - 1) } end
  local attributes = {
    kernel_shape = field(2), strides = field(5), pads = nodes.extended(field(8), table.unpack(field(8))),
    dilations = field(11),
  }
  return attributes, {
    rank = rank, groups = words[14], is_adaptive = words[15] & 1 == 1, counts_padding = words[15] >> 8 & 1,
    divisor = words[16],
  }
end

-- What is left of the padded input along an axis, once this many windows have been placed.
local function slack(window, axis, size, count)
  return size + 2 * window.pads[axis] - window.dilations[axis] * (window.kernel_shape[axis] - 1) - 1
    - (count - 1) * window.strides[axis]
end

function ops.conv(x, weight, words, _, _, bias)
  local window, rest = read_window(words)
  window.group = rest.groups
  return new("Conv", { factor(x), factor(weight), bias and factor(bias) }, window)
end

function ops.conv_input_grad(y, weight, words, shape)
  local window, rest = read_window(words)
  window.group, window.output_padding = rest.groups, {}
  for axis = 1, rest.rank do window.output_padding[axis] = slack(window, axis, shape[axis + 2], y.shape[axis + 2]) end
  return new("ConvTranspose", { factor(y), factor(weight) }, window)
end

-- The images become channels, and the result's gradient is the filter.
function ops.conv_weight_grad(y, x, words, shape)
  local window, rest = read_window(words)
  if rest.groups ~= 1 then return nil end
  local order = nodes.swapping(rest.rank + 2, 0, 1)
  local sums = new("Conv", { nodes.transpose(factor(x), order), nodes.transpose(factor(y), order) },
    { pads = window.pads, strides = window.dilations, dilations = window.strides })
  for axis = 2, rest.rank + 1 do sums = nodes.slice(sums, axis, 0, shape[axis + 1]) end
  return nodes.transpose(sums, order)
end

-- The window does not say whether the count was rounded up, so that comes from the script's call.
local function read_pooling(x, words, shape)
  local window, rest = read_window(words)
  local call = nodes.outer_call or { name = "" }
  local flag = call[call.name:find "^max_pool%dd" and 6 or call.name:find "^avg_pool%dd" and 5]
  local rounds_up = flag and flag ~= 0
  local overhangs, falls_short = false, false
  for axis = 1, rest.rank do
    local size, count = x.shape[axis + 2], shape[axis + 2]
    if rest.is_adaptive and size % count ~= 0 then return nil, rest end
    if rest.is_adaptive then window.kernel_shape[axis], window.strides[axis] = size // count, size // count end
    overhangs = overhangs or slack(window, axis, size, count) < 0
    falls_short = falls_short or slack(window, axis, size, count) > 0
  end
  -- Before opset 22, rounding up keeps a window that starts in the padding.
  local would_add = falls_short and nodes.opset < 22
  if overhangs and would_add then return nil, rest end
  window.ceil_mode = (overhangs or rounds_up and not would_add) and 1 or 0
  return window, rest
end

-- The matrix that averages `size` elements in `count` adaptive windows.
local function adaptive_weights(size, count, dtype)
  local places, windows = nodes.unsqueeze(nodes.range(size), 1), nodes.range(count)
  local is_inside = cast(nodes.binary("And", nodes.gt((places + 1) * count, windows * size),
    nodes.lt(places * count, (windows + 1) * size)), dtype)
  return is_inside / new("ReduceSum", { is_inside, integers { 0 } })
end

function ops.avg_pool(x, words, shape)
  local window, rest = read_pooling(x, words, shape)
  local y = widened(x)
  if not window and not rest.is_adaptive then return nil end
  if not window then
    for axis = 2, #shape - 1 do
      local order = nodes.swapping(#shape, axis, #shape - 1)
      local weights = adaptive_weights(x.shape[axis + 1], shape[axis + 1], y.dtype)
      y = nodes.transpose(new("MatMul", { nodes.transpose(y, order), weights }), order)
    end
    return y
  end
  if rest.divisor ~= 0 and window.ceil_mode == 1 then return nil end
  window.dilations, window.count_include_pad = nil, rest.divisor ~= 0 and 1 or rest.counts_padding
  y = new("AveragePool", { y }, window)
  return rest.divisor ~= 0 and y * (nodes.numel(window.kernel_shape) / rest.divisor) or y
end

local function resize(x, scales, sizes, attributes)
  if scales then scales = nodes.leaf("numbers", "float32", { values = scales, dtype = "float32" }) end
  return new("Resize", { x, false, scales or false, sizes and integers(sizes) }, attributes)
end

local function repeated(x, counts)
  return resize(x, nodes.extended({ 1, 1 }, table.unpack(counts)), nil,
    { mode = "nearest", coordinate_transformation_mode = "asymmetric", nearest_mode = "floor" })
end

-- Each channel is spread by a filter of its own, where all the windows have one divisor.
function ops.avg_pool_grad(y, words, shape)
  local window, rest = read_window(words)
  if rest.is_adaptive then return nil end
  window.group, window.output_padding = shape[2], {}
  for axis = 1, rest.rank do
    window.output_padding[axis] = slack(window, axis, shape[axis + 2], y.shape[axis + 2])
    local is_uneven = window.pads[axis] > 0 and rest.counts_padding == 0 and rest.divisor == 0
    if window.output_padding[axis] < 0 or is_uneven then return nil end
  end
  y = widened(y)
  local share = 1 / (rest.divisor ~= 0 and rest.divisor or nodes.numel(window.kernel_shape))
  local filters = nodes.full(share, y.dtype, nodes.extended({ shape[2], 1 }, table.unpack(window.kernel_shape)))
  return new("ConvTranspose", { y, filters }, window)
end

local function plane_size(shape) return nodes.numel { table.unpack(shape, 3) } end

function ops.max_pool(x, words, shape)
  if plane_size(shape) == 1 and select(2, read_window(words)).is_adaptive then
    local pixels = nodes.reshape(widened(x), { shape[1], shape[2], plane_size(x.shape) })
    return new("GlobalMaxPool", { widened(x) }), nodes.reshape(new("ArgMax", { pixels }, { axis = 2 }, "int64"), shape)
  end
  local window = read_pooling(x, words, shape)
  if not window then return nil end
  -- The positions have a node of their own, which usually goes unused. ONNX counts them across all the planes.
  local positions = nodes.output(new("MaxPool", { factor(x) }, window), 2, "int64")
  return new("MaxPool", { factor(x) }, window), nodes.binary("Mod", positions, plane_size(x.shape))
end

function ops.max_pool_grad(y, _, shape, _, positions)
  local function rows(x) return nodes.reshape(x, { shape[1], shape[2], plane_size(y.shape) }) end
  local terms = rows(widened(y))
  local zeros = nodes.full(0, terms.dtype, { shape[1], shape[2], plane_size(shape) })
  return nodes.reshape(new("ScatterElements", { zeros, rows(positions), terms }, { axis = 2, reduction = "add" }),
    shape)
end

-- Resize would round the positions on a boundary otherwise than neap does.
local function nearest(x, sizes, factors, is_exact)
  local y = x
  for i, size in ipairs(sizes) do
    local from = x.shape[i + 2]
    local step = factors and nodes.scalar(1 / factors[i], "float32")
      or cast(nodes.scalar(from, "float64") / size, "float32")
    local places = cast(nodes.range(size), "float32")
    local positions = cast((is_exact and places + 0.5 or places) * step, "int64")
    if not (factors and size == from) then
      y = new("Gather", { y, nodes.binary("Min", positions, from - 1) }, { axis = i + 1 })
    end
  end
  return y
end

function ops.interpolate(x, size, factor_given, mode, aligns_corners, recomputes, antialiases)
  if antialiases or mode == "area" or not size == not factor_given or #x.shape < 3 then return nil end
  local given, sizes, factors, are_whole = size or factor_given, {}, {}, not size
  for i = 1, #x.shape - 2 do
    local item = type(given) ~= "table" and given or given[i]
    if not item or not (item > 0 and item < 1 << 30) then return nil end
    factors[i], sizes[i] = item, size and item or math.floor(x.shape[i + 2] * item)
    are_whole = are_whole and item % 1 == 0
  end
  local steps_by_factor = not size and not recomputes and not aligns_corners
  if mode:find "^nearest" then
    if are_whole and nodes.is_floating(x.dtype) then return repeated(factor(x), factors) end
    return nearest(x, sizes, steps_by_factor and factors, mode == "nearest-exact")
  end
  local attributes = {
    mode = mode == "bicubic" and "cubic" or "linear",
    coordinate_transformation_mode = aligns_corners and "align_corners" or "half_pixel",
  }
  if are_whole then return resize(widened(x), nodes.extended({ 1, 1 }, table.unpack(factors)), nil, attributes) end
  if steps_by_factor then return nil end
  return resize(widened(x), nil, nodes.extended({ x.shape[1], x.shape[2] }, table.unpack(sizes)), attributes)
end

function ops.grid_sample(x, grid, mode, padding, aligns_corners)
  if nodes.opset < 20 and #x.shape ~= 4 then return nil end
  if nodes.opset >= 20 then mode = mode:gsub("^bi", "") end
  return new("GridSample", { widened(x), widened(grid) },
    { mode = mode, padding_mode = padding, align_corners = aligns_corners and 1 or 0 })
end

return nodes.with_flags(ops, { interpolate = { 5, 6, 7 }, grid_sample = { 5 } })
