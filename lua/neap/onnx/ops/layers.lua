-- Products, norm layers and attention.
local nodes = require "neap.onnx.nodes"
local reducing = require "neap.onnx.reducing"

local new, cast, widened, factor = nodes.new, nodes.cast, nodes.widened, nodes.factor

local ops = {}

local function turned(x, rank) return nodes.transpose(x, nodes.swapping(rank, rank - 2, rank - 1)) end

function ops.matmul_batch(a, b, turns_a, turns_b, bias)
  local rank = #a.shape
  a, b, bias = factor(a), factor(b), bias and factor(bias)
  if rank == 2 and nodes.is_floating(a.dtype) then
    return new("Gemm", { a, b, bias }, { transA = turns_a and 1 or 0, transB = turns_b and 1 or 0 })
  end
  local product = new("MatMul", { turns_a and turned(a, rank) or a, turns_b and turned(b, rank) or b })
  return bias and product + bias or product
end

function ops.matmul(a, b) return new("MatMul", { factor(a), factor(b) }) end

-- neap orders the products by their sizes, which may be dynamic. The operator takes only plain equations.
function ops.einsum(equation, operands)
  local terms, sizes, factors = (equation:gsub("%s", "")):match "^([%l,]+)%->%l*$", {}, {}
  if not terms or #operands < 3 then return nil end
  for letters in (terms .. ","):gmatch "(%l*)," do
    local x = operands[#factors + 1]
    if not x or not nodes.is_floating(x.dtype) or #letters ~= #x.shape or #letters == 0 then return nil end
    for dim, size in ipairs(x.shape) do
      local letter = letters:sub(dim, dim)
      if (sizes[letter] or size) ~= size or letters:find(letter, dim + 1, true) then return nil end
      sizes[letter] = size
    end
    factors[#factors + 1] = widened(x)
  end
  return new("Einsum", factors, { equation = (equation:gsub("%s", "")) })
end

-- neap chooses a method by the sizes, which may be dynamic. The terms cancel, so they are taken in float64.
function ops.cdist(a, b, order)
  if order ~= 2 or a.dtype == "float64" or #a.shape < 2 or #b.shape < 2 then return nil end
  a, b = cast(a, "float64"), turned(cast(b, "float64"), #b.shape)
  local squares = reducing.over("ReduceSum", a * a, { -1 }, true) + reducing.over("ReduceSum", b * b, { -2 }, true)
  return new("Sqrt", { nodes.binary("Max", squares - 2 * new("MatMul", { a, b }), 0) })
end

function ops.linear(x, weight, bias)
  if #x.shape < 3 or #weight.shape ~= 2 then return nil end
  local y = new("MatMul", { factor(x), turned(factor(weight), 2) })
  if bias then y = y + factor(bias) end
  y.node.linear = { x = x, weight = weight, bias = bias } -- for a recurrent layer
  return y
end

local function parameter(given, default, x, shape)
  return given and cast(given, x.dtype) or nodes.full(default, x.dtype, shape)
end

local function as_list(sizes) return type(sizes) == "table" and sizes or { sizes } end

function ops.layer_norm(x, sizes, weight, bias, eps)
  x, sizes = widened(x), as_list(sizes)
  return new("LayerNormalization", { x, parameter(weight, 1, x, sizes), bias and cast(bias, x.dtype) },
    { axis = -#sizes, epsilon = eps + 0.0, stash_type = 1 })
end

function ops.rms_norm(x, sizes, weight, eps)
  x, sizes = widened(x), as_list(sizes)
  eps = eps or x.dtype == "float64" and 2 ^ -52 or 2 ^ -23
  if nodes.opset >= 23 then
    return new("RMSNormalization", { x, parameter(weight, 1, x, sizes) }, { axis = -#sizes, epsilon = eps + 0.0 })
  end
  local axes = {}
  for i = 1, #sizes do axes[i] = -i end
  local y = x / new("Sqrt", { reducing.over("ReduceMean", x * x, axes, true) + eps })
  return weight and y * cast(weight, x.dtype) or y
end

local function by_channel(op, x, channels, weight, bias, attributes, ...)
  return new(op, { x, parameter(weight, 1, x, { channels }), parameter(bias, 0, x, { channels }), ... }, attributes)
end

function ops.batch_norm(x, mean, variance, weight, bias, is_training, _, eps)
  if is_training or not (mean and variance) or #x.shape < 2 then return nil end
  x = widened(x)
  return by_channel("BatchNormalization", x, x.shape[2], weight, bias, { epsilon = eps + 0.0 }, cast(mean, x.dtype),
    cast(variance, x.dtype))
end

function ops.instance_norm(x, mean, variance, weight, bias, uses_input, _, eps)
  if not uses_input then return ops.batch_norm(x, mean, variance, weight, bias, false, nil, eps) end
  if mean or #x.shape < 3 then return nil end
  return by_channel("InstanceNormalization", widened(x), x.shape[2], weight, bias, { epsilon = eps + 0.0 })
end

function ops.group_norm(x, groups, weight, bias, eps)
  local shape = x.shape
  if #shape < 2 or groups < 1 then return nil end
  x = widened(x)
  if nodes.opset >= 21 then
    return by_channel("GroupNormalization", x, shape[2], weight, bias, { epsilon = eps + 0.0, num_groups = groups })
  end
  local grouped = nodes.reshape(x, { shape[1], groups, nodes.numel { table.unpack(shape, 2) } // groups })
  local y = nodes.reshape(by_channel("InstanceNormalization", grouped, groups, nil, nil, { epsilon = eps + 0.0 }),
    shape)
  local along_channels = { shape[2] }
  for axis = 3, #shape do along_channels[axis - 1] = 1 end
  if weight then y = y * nodes.reshape(cast(weight, y.dtype), along_channels) end
  return bias and y + nodes.reshape(cast(bias, y.dtype), along_channels) or y
end

local function repeat_heads(x, heads)
  local shape, rank = nodes.extended(x.shape), #x.shape
  if shape[rank - 2] == heads or shape[rank - 2] == 0 then return x end
  local copies = nodes.expand(nodes.unsqueeze(x, -3), { heads // shape[rank - 2], 1, 1 })
  shape[rank - 2] = heads
  return nodes.known(nodes.reshape(copies, shape), x.dtype, shape)
end

local function suits_attention(query, key, value, is_grouped)
  local q, k, v = query.shape, key.shape, value.shape
  return nodes.opset >= 23 and #q == 4 and #k == 4 and #v == 4 and q[1] == k[1] and q[1] == v[1] and k[2] == v[2]
    and (is_grouped or q[2] == k[2])
end

function ops.scaled_dot_product_attention(query, key, value, mask, dropout, is_causal, scale, is_grouped)
  if dropout ~= 0 or math.min(#query.shape, #key.shape, #value.shape) < (is_grouped and 3 or 2) then return nil end
  local rank = #query.shape
  scale = (scale or (1 / math.sqrt(query.shape[rank]))) + 0.0
  if not mask and scale > 0 and suits_attention(query, key, value, is_grouped) then
    return new("Attention", { factor(query), factor(key), factor(value) },
      { is_causal = is_causal and 1 or 0, scale = scale })
  end
  if is_grouped then
    key, value = repeat_heads(key, query.shape[rank - 2]), repeat_heads(value, query.shape[rank - 2])
  end
  local scores = new("MatMul", { widened(query) * scale, turned(widened(key), #key.shape) })
  if mask then
    scores = mask.dtype == "bool" and nodes.where(mask, scores, -math.huge) or scores + cast(mask, scores.dtype)
  end
  if is_causal then
    local rows, columns = nodes.range(query.shape[rank - 1]), nodes.range(key.shape[#key.shape - 1])
    scores = nodes.where(nodes.ge(nodes.unsqueeze(rows, 1), columns), scores, -math.huge)
  end
  return new("MatMul", { reducing.softmax(scores, -1, mask ~= nil), widened(value) })
end

return nodes.with_flags(ops, {
  matmul_batch = { 3, 4 }, batch_norm = { 6 }, instance_norm = { 6 }, scaled_dot_product_attention = { 6, 8 },
})
