-- Writes the cases that scripts/check_onnx.py runs: for each, a model, and inputs with neap's outputs.
local neap = require "neap"

local cases = {}

local FOLDER = assert(os.getenv "NEAP_ONNX_CASES", "run scripts/check_onnx.py")
local PATTERN = os.getenv "NEAP_ONNX_FILTER" or ""
local OPSET = math.tointeger(os.getenv "NEAP_ONNX_OPSET" or 20)
local count = 0

local function note(...) print((table.concat({ ... }, "\t"):gsub("\n", " "))) end

local function collect(value, tensors)
  if neap.is_tensor(value) then
    value = value:detach()
    tensors[#tensors + 1] = (value:is_complex() and neap.view_as_real(value) or value):clone "contiguous"
  elseif type(value) == "table" then
    for _, item in ipairs(value) do collect(item, tensors) end
  end
  return tensors
end

function cases.is_wanted(name) return name:find(PATTERN) ~= nil end

---Exports with the first list of inputs, and records the outputs for each.
---@param name string
---@param model any
---@param calls any[][]
---@param options? table for the export, and also `tolerance` and `may_refuse`
function cases.add(name, model, calls, options)
  if not cases.is_wanted(name) then return end
  count = count + 1
  options = options or {}
  local stem, names, start = FOLDER .. "/" .. count, {}, os.clock()
  for i = 1, #collect(calls[1], {}) do names[i] = "x" .. i end
  local dynamic_axes = {}
  for i, axes in pairs(options.axes or {}) do dynamic_axes[names[i]] = axes end
  local ok, message = pcall(neap.onnx.export, model, calls[1], stem .. ".onnx",
    { input_names = names, dynamic_axes = dynamic_axes, axis_limits = options.limits, opset_version = OPSET })
  if not ok then return note(options.may_refuse and "refused" or "failed", name, message) end
  local seconds, saved = os.clock() - start, {}
  for number, inputs in ipairs(calls) do
    for i, tensor in ipairs(collect(inputs, {})) do saved[("%d.x%d"):format(number, i)] = tensor end
    local has_run, outputs = pcall(function() return { model(table.unpack(inputs)) } end)
    if not has_run and not options.may_refuse then return note("failed", name, outputs) end
    for i, tensor in ipairs(collect(outputs, {})) do saved[("%d.y%d"):format(number, i)] = tensor end
  end
  for _, tensor in pairs(saved) do
    if tensor.dtype == "bfloat16" then return note("unsupported", name, "NumPy has no bfloat16") end
  end
  neap.save(saved, stem .. ".npz")
  note("exported", name, stem, #calls, options.tolerance or 1e-4, ("%.2f"):format(seconds))
end

return cases
