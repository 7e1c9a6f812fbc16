-- ONNX nodes and their results. Values have Lua's arithmetic, in which a number takes the other operand's dtype.
-- A complex value is held as reals, with a last dimension of 2.

---@class neap.onnx.Node
---@field id integer later nodes have larger ones
---@field op string an operator, or one of input, tensor, numbers and refusal
---@field inputs any[] values, with false for a gap
---@field varies boolean whether it depends on the model's inputs
---@field [string] any

-- The trace sets `opset`, and the `site` and `called` that new nodes are blamed on.
---@class neap.onnx.Nodes
---@field [string] any
local nodes = { opset = 0, site = 0, called = "" }

nodes.TYPES = {
  float32 = 1, uint8 = 2, int8 = 3, int16 = 5, int32 = 6, int64 = 7, bool = 9, float16 = 10, float64 = 11,
  bfloat16 = 16, complex64 = 1, complex128 = 11,
}
nodes.PARTS = { complex64 = "float32", complex128 = "float64" }

local Value = {}
local count = 0

function nodes.is_value(x) return getmetatable(x) == Value end

function nodes.is_floating(dtype) return dtype:find "float" ~= nil end

---@param op string
---@param inputs any[]
---@param attributes? table a float is a Lua float
---@param dtype? string by default the first input's
---@return any value
function nodes.new(op, inputs, attributes, dtype)
  local varies = false
  for _, input in ipairs(inputs) do varies = varies or input and input.node.varies end
  count = count + 1
  local node = {
    id = count, op = op, inputs = inputs, attributes = attributes or {}, outputs = 1, varies = varies,
    site = nodes.site, called = nodes.called,
  }
  return setmetatable({ node = node, index = 1, dtype = dtype or inputs[1].dtype }, Value)
end
local new = nodes.new

---A node with no inputs, and these fields.
---@return any value
function nodes.leaf(op, dtype, fields)
  local value = new(op, {}, nil, dtype)
  for key, field in pairs(fields) do value.node[key] = field end
  return value
end

---What stands for a result that cannot be exported. It is an error only if an output needs it.
---@param retry? string the op that must be taken apart to avoid it
function nodes.refusal(reason, retry)
  return nodes.leaf("refusal", "float32", { reason = reason, retry = retry, varies = true })
end

---Another result of the same node.
function nodes.output(value, index, dtype)
  value.node.outputs = math.max(value.node.outputs, index)
  return setmetatable({ node = value.node, index = index, dtype = dtype or value.dtype }, Value)
end

---The value, known to be a tensor of this dtype and shape.
function nodes.known(value, dtype, shape)
  if value.index == 1 then value.node.shape = value.node.shape or shape end
  return setmetatable({ node = value.node, index = value.index, dtype = dtype, shape = shape }, Value)
end

-- Only the numbers in these two may follow a dynamic axis.
function nodes.integers(list) return nodes.leaf("numbers", "int64", { values = list, dtype = "int64" }) end

function nodes.scalar(number, dtype)
  if type(number) == "boolean" then number = number and 1 or 0 end
  local value = nodes.leaf("numbers", dtype, { values = { number }, dtype = dtype, is_scalar = true })
  value.number = number
  return value
end
local integers, scalar = nodes.integers, nodes.scalar

---@return any value
function nodes.binary(op, a, b, dtype)
  if type(a) == "number" then a = scalar(a, b.dtype) end
  if type(b) == "number" then b = scalar(b, a.dtype) end
  return new(op, { a, b }, nil, dtype)
end

for event, op in pairs { add = "Add", sub = "Sub", mul = "Mul", div = "Div", pow = "Pow" } do
  Value["__" .. event] = function(a, b) return nodes.binary(op, a, b) end
end
function Value.__unm(a) return new("Neg", { a }) end

for name, op in pairs { eq = "Equal", lt = "Less", le = "LessOrEqual", gt = "Greater", ge = "GreaterOrEqual" } do
  nodes[name] = function(a, b) return nodes.binary(op, a, b, "bool") end
end

---@return any value
function nodes.where(mask, a, b)
  if type(a) == "number" then a = scalar(a, b.dtype) end
  if type(b) == "number" then b = scalar(b, a.dtype) end
  return new("Where", { mask, a, b }, nil, a.dtype)
end

---A copy of a list, with more items.
function nodes.extended(list, ...)
  return table.move({ ... }, 1, select("#", ...), #list + 1, table.move(list, 1, #list, 1, {}))
end

---The sizes that ONNX sees.
function nodes.held_shape(shape, dtype) return nodes.PARTS[dtype] and nodes.extended(shape, 2) or shape end

function nodes.numel(shape)
  local product = 1
  for _, size in ipairs(shape) do product = product * size end
  return product
end

---@return any value
function nodes.reshape(x, shape)
  if nodes.numel(shape) == 0 then
    return new("Expand", { scalar(0, nodes.PARTS[x.dtype] or x.dtype), integers(shape) }, nil, x.dtype)
  end
  local sizes = integers(shape)
  sizes.node.may_infer = true
  return new("Reshape", { x.node.op == "Reshape" and x.node.inputs[1] or x, sizes }, { allowzero = 1 }, x.dtype)
end

---@param order integer[] axes, from 0
---@return any value
function nodes.transpose(x, order)
  local source, merged, moves = x, {}, false
  local earlier = x.node.op == "Transpose" and x.node.attributes.perm
  if earlier then source = x.node.inputs[1] end
  for place, axis in ipairs(order) do
    merged[place] = earlier and earlier[axis + 1] or axis
    moves = moves or merged[place] ~= place - 1
  end
  if moves then return new("Transpose", { source }, { perm = merged }, x.dtype) end
  return setmetatable({ node = source.node, index = source.index, dtype = x.dtype }, Value)
end

function nodes.inverse(order)
  local inverse = {}
  for place, axis in ipairs(order) do inverse[axis + 1] = place - 1 end
  return inverse
end

---The order of `rank` axes in which two have changed places.
function nodes.swapping(rank, first, second)
  local order = {}
  for axis = 0, rank - 1 do order[axis + 1] = axis == first and second or axis == second and first or axis end
  return order
end

---@return any value
function nodes.expand(x, shape) return new("Expand", { x, integers(shape) }) end

---@return any value
function nodes.unsqueeze(x, ...) return new("Unsqueeze", { x, integers { ... } }) end

---@return any value
function nodes.squeeze(x, ...) return new("Squeeze", { x, integers { ... } }) end

---@return any value
function nodes.slice(x, axis, start, stop, step)
  return new("Slice", { x, integers { start }, integers { stop }, integers { axis }, step and integers { step } })
end

---@return any value
function nodes.concat(parts, axis) return new("Concat", parts, { axis = axis }) end

---0, 1, ... size - 1
---@return any value
function nodes.range(size) return new("Range", { scalar(0, "int64"), scalar(size, "int64"), scalar(1, "int64") }) end

---@return any value
function nodes.full(number, dtype, shape)
  return nodes.expand(nodes.cast(scalar(number, nodes.PARTS[dtype] or dtype), dtype), nodes.held_shape(shape, dtype))
end

---@param part integer 0 for the real one
---@return any value
function nodes.part(z, part) return new("Gather", { z, scalar(part, "int64") }, { axis = -1 }, nodes.PARTS[z.dtype]) end

---@return any value
function nodes.complex(real, imaginary)
  return new("Concat", { nodes.unsqueeze(real, -1), nodes.unsqueeze(imaginary, -1) }, { axis = -1 },
    real.dtype == "float64" and "complex128" or "complex64")
end

---@return any value
function nodes.cast(x, dtype)
  if x.dtype == dtype then return x end
  if nodes.PARTS[dtype] and not nodes.PARTS[x.dtype] then
    local real = nodes.cast(x, nodes.PARTS[dtype])
    return nodes.complex(real, new("Expand", { scalar(0, real.dtype), new("Shape", { real }, nil, "int64") }))
  end
  local result = new("Cast", { x }, { to = nodes.TYPES[dtype] }, dtype)
  result.shape = x.shape
  return result
end

---The value in a dtype that ONNX's arithmetic has, and that neap would compute in.
---@return any value
function nodes.widened(x)
  if x.dtype == "float32" or x.dtype == "float64" then return x end
  return nodes.cast(x, nodes.is_floating(x.dtype) and "float32" or "int64")
end

---Likewise for a product, except that runtimes multiply float16 as it is.
---@return any value
function nodes.factor(x) return x.dtype == "float16" and x or nodes.widened(x) end

---C passes a flag as a boolean or as an integer. This gives the translations booleans at these places.
---@param places table<string, integer[]> by op
function nodes.with_flags(ops, places)
  for name, list in pairs(places) do
    local translate = ops[name]
    ops[name] = function(...)
      local given = table.pack(...)
      for _, place in ipairs(list) do given[place] = given[place] and given[place] ~= 0 end
      return translate(table.unpack(given, 1, given.n))
    end
  end
  return ops
end

---The nodes that some values need, oldest first.
---@return neap.onnx.Node[]
function nodes.needed_by(values)
  local found, seen, done = {}, {}, 0
  local function add(list)
    for _, value in ipairs(list) do
      if value and not seen[value.node] then found[#found + 1], seen[value.node] = value.node, true end
    end
  end
  add(values)
  while done < #found do
    done = done + 1
    add(found[done].inputs)
  end
  table.sort(found, function(a, b) return a.id < b.id end)
  return found
end

return nodes
