-- Exports to a scratch file, and reads it back with protobuf's own decoder.
local neap = require "neap"
local command = require "spec.support.command"
local files = require "spec.support.files"

local onnx = {}

local function schema_folder()
  local cache <close> = assert(io.open(os.getenv "NEAP":match "^(.*)/" .. "/CMakeCache.txt"))
  return assert(cache:read "a":match "\nNEAP_ONNX_SCHEMAS:PATH=([^\n]+)")
end

local ESCAPES = { n = "\n", r = "\r", t = "\t" }

local function unescaped(text)
  return (text:gsub("\\(.)([0-7]?[0-7]?)", function(first, digits)
    return first:find "%d" and string.char(tonumber(first .. digits, 8)) or (ESCAPES[first] or first) .. digits
  end))
end

-- Each field is a list, as it may repeat.
local function decode(path)
  local words = "protoc-c --proto_path=%s --decode=onnx.ModelProto onnx.proto <%s"
  local decoder, open = assert(io.popen(words:format(command.quote(schema_folder()), command.quote(path)))), { {} }
  for line in decoder:lines() do
    local name, text = line:match "^%s*([%w_]+):? (.*)$"
    local message = open[#open]
    if name then
      local value = text == "{" and {} or text:find '^"' and unescaped(text:sub(2, -2)) or tonumber(text) or text
      message[name] = message[name] or {}
      table.insert(message[name], value)
      open[#open + 1] = text == "{" and value or nil
    else
      open[#open] = nil
    end
  end
  assert(decoder:close(), "protobuf cannot read the file")
  return open[1]
end

local function describe_ports(ports)
  local words = {}
  for i, port in ipairs(ports) do
    local dims = {}
    for dim, size in ipairs(port.type[1].tensor_type[1].shape[1].dim or {}) do
      dims[dim] = (size.dim_value or size.dim_param)[1]
    end
    words[i] = ("%s[%s]"):format(port.name[1], table.concat(dims, ","))
  end
  return table.concat(words, " ")
end

function onnx.path() return files.path "model.onnx" end

---The file's `ops`, `inputs` and `outputs` as text, its `weights` by name, its `nodes` and its `opset`.
function onnx.export(model, inputs, options)
  neap.onnx.export(model, inputs, onnx.path(), options)
  local file = decode(onnx.path())
  local graph, ops, weights, made = file.graph[1], {}, {}, { [""] = true }
  local function make(name)
    assert(not made[name], "two values are named " .. name)
    made[name] = true
  end
  for _, port in ipairs(graph.input) do make(port.name[1]) end
  for _, tensor in ipairs(graph.initializer or {}) do
    make(tensor.name[1])
    weights[tensor.name[1]] = tensor.raw_data[1]
  end
  for i, node in ipairs(graph.node) do
    for _, name in ipairs(node.input) do assert(made[name], name .. " is used before it is made") end
    for _, name in ipairs(node.output) do make(name) end
    ops[i] = node.op_type[1]
  end
  for _, port in ipairs(graph.output) do assert(made[port.name[1]], "nothing makes " .. port.name[1]) end
  return {
    ops = table.concat(ops, " "), nodes = graph.node, weights = weights, opset = file.opset_import[1].version[1],
    inputs = describe_ports(graph.input), outputs = describe_ports(graph.output),
  }
end

return onnx
