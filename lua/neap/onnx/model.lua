-- A graph of nodes as the messages of ONNX's schema.
local core = require "neap.core"
local nodes = require "neap.onnx.nodes"

local FLOAT, INT, STRING, INTS, STRINGS = 1, 2, 3, 7, 8 -- AttributeProto.AttributeType
local IR_VERSIONS = { [18] = 8, [19] = 9, [20] = 9, [21] = 10, [22] = 10, [23] = 11 }

local function attribute_messages(attributes)
  local messages = {}
  for name, value in pairs(attributes) do
    local message = { name = name }
    if type(value) == "table" and type(value[1]) == "string" then
      message.type, message.strings = STRINGS, value
    elseif type(value) == "table" then
      message.type, message.ints = INTS, value
    elseif type(value) == "string" then
      message.type, message.s = STRING, value
    elseif math.type(value) == "integer" then
      message.type, message.i = INT, value
    else
      message.type, message.f = FLOAT, value
    end
    messages[#messages + 1] = message
  end
  table.sort(messages, function(a, b) return a.name < b.name end)
  return messages
end

local function tensor_message(name, tensor)
  return {
    name = name, data_type = nodes.TYPES[tensor.dtype], raw_data = tensor:detach():cpu():contiguous(),
    dims = nodes.held_shape(table.move(tensor.shape, 1, tensor:dim(), 1, {}), tensor.dtype),
  }
end

local function numbers_tensor(node)
  if #node.values == 0 then return core.zeros(0, { dtype = node.dtype }) end
  local exact = node.dtype == "int64" and math.type(node.values[1]) == "integer" and "int64" or "float64"
  return core.tensor(node.is_scalar and node.values[1] or node.values, { dtype = exact }):to(node.dtype)
end

-- Translations take no short cuts that would depend on a size, so these are found once the numbers are known.
local NEUTRAL = { Mul = 1, Div = 1, Add = 0, Pad = 0 }

local function does_nothing(node)
  local operand = NEUTRAL[node.op] and node.inputs[2].node
  if not operand or not operand.values or operand.formula or node.op ~= "Pad" and not operand.is_scalar then
    return false
  end
  for _, number in ipairs(operand.values) do
    if number ~= NEUTRAL[node.op] then return false end
  end
  return true
end

local function port_message(port)
  local dims = {}
  for i, size in ipairs(nodes.held_shape(port.sizes, port.value.dtype)) do
    dims[i] = type(size) == "string" and { dim_param = size } or { dim_value = size }
  end
  local kind = { elem_type = nodes.TYPES[port.value.dtype], shape = { dim = dims } }
  return { name = port.name, type = { tensor_type = kind } }
end

---@class neap.onnx.Port
---@field name string
---@field value any
---@field sizes (integer|string)[]

---@param inputs neap.onnx.Port[]
---@param outputs neap.onnx.Port[]
---@param needed neap.onnx.Node[] in order
---@return table model
return function(inputs, outputs, needed)
  local graph = { name = "main", node = {}, initializer = {}, input = {}, output = {} }
  local taken, names, known, claims, counts = {}, {}, {}, {}, {}
  for i, port in ipairs(inputs) do
    graph.input[i], taken[port.name], names[port.value.node] = port_message(port), true, { port.name }
  end
  for i, port in ipairs(outputs) do
    graph.output[i], taken[port.name] = port_message(port), true
    claims[port.value.node] = claims[port.value.node] or {}
    claims[port.value.node][port.value.index] = port.name
  end

  local function fresh(stem, is_exact)
    local name = is_exact and stem
    while not name or taken[name] do
      counts[stem] = (counts[stem] or 0) + 1
      name = stem .. "_" .. counts[stem]
    end
    taken[name] = true
    return name
  end

  local function initializer(tensor, name)
    name = fresh(name or "constant", name ~= nil)
    table.insert(graph.initializer, tensor_message(name, tensor))
    return { name }
  end

  local name_of
  local function emit(node)
    if node.formula then return { name_of(node.formula) } end
    if does_nothing(node) then return { name_of(node.inputs[1]) } end
    if node.tensor then return initializer(node.tensor, node.name) end
    if node.values then
      local key = ("%s %s" .. (" %q"):rep(#node.values)):format(node.dtype, node.is_scalar, table.unpack(node.values))
      known[key] = known[key] or initializer(numbers_tensor(node))
      return known[key]
    end
    local message = { op_type = node.op, input = {}, output = {}, attribute = attribute_messages(node.attributes) }
    local words = { node.op, node.outputs }
    for i, input in ipairs(node.inputs) do
      message.input[i] = input and name_of(input) or ""
      words[#words + 1] = ("%q"):format(message.input[i])
    end
    for _, item in ipairs(message.attribute) do
      local list = item.ints or item.strings
      words[#words + 1] = ("%s %q"):format(item.name, list and table.concat(list, ",") or item.i or item.f or item.s)
    end
    -- The same work is done once.
    local key = not node.op:find "^Random" and table.concat(words, " ")
    if known[key] then return known[key] end
    message.name = fresh(node.op)
    for index = 1, node.outputs do message.output[index] = (claims[node] or {})[index] or fresh(node.op:lower()) end
    table.insert(graph.node, message)
    if key then known[key] = message.output end
    return message.output
  end

  function name_of(value)
    names[value.node] = names[value.node] or emit(value.node)
    return names[value.node][value.index]
  end

  for _, node in ipairs(needed) do -- in order, so that nothing recurses far
    if #node.inputs > 0 then name_of { node = node, index = 1 } end
  end
  for _, port in ipairs(outputs) do
    local name = name_of(port.value)
    if name ~= port.name then
      table.insert(graph.node, { op_type = "Identity", name = fresh "Identity", input = { name },
        output = { port.name } })
    end
  end
  return {
    ir_version = IR_VERSIONS[nodes.opset], opset_import = { { domain = "", version = nodes.opset } },
    producer_name = "neap", producer_version = core.version, graph = graph,
  }
end
