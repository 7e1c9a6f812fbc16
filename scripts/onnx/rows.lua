-- The op table's rows as cases: as they are, with their gradients, and with a dynamic first axis.
--   rows.lua [plain|gradients|dynamic] [DTYPE]
local neap = require "neap"
local cases = require "scripts.onnx.cases"
local families = require "spec.ops.families"
local runner = require "spec.ops.runner"

local MODE, DTYPE = arg[1] or "plain", arg[2] or "float32"

local function inputs_of(case)
  local tensors = {}
  for i, array in ipairs(case.arrays) do
    tensors[i] = runner.make(array, "cpu")
    tensors[i].requires_grad = MODE == "gradients" and array.requires_grad
  end
  return tensors
end

local function gradients_of(results, inputs)
  local total, leaves = nil, {}
  for _, input in ipairs(inputs) do leaves[#leaves + 1] = input.requires_grad and input or nil end
  for _, result in ipairs(results) do
    if neap.is_tensor(result) and result.requires_grad then
      local y = result:is_complex() and neap.view_as_real(result) or result
      local term = (y * neap.arange(y:numel()):cos():view(y.shape)):sum()
      total = total and total + term or term
    end
  end
  return total and neap.autograd.grad(total, leaves, { materialize_grads = true })
end

-- Other values, which are still valid: each input's own, in another order.
local function shuffled(inputs)
  local others = {}
  for i, x in ipairs(inputs) do
    others[i] = x:detach():flatten():roll(1):view(x.shape):requires_grad_(x.requires_grad)
  end
  return others
end

local function add(name, row, case)
  local call = runner.compile(row.lua, DTYPE, "cpu", function(x) return x:clone() end)
  local function model(...)
    local results = call(...)
    return MODE == "gradients" and gradients_of(results, { ... }) or results
  end
  local inputs = inputs_of(case)
  local works, results = pcall(call, table.unpack(inputs_of(case)))
  if not works or MODE == "gradients" and not select(2, pcall(gradients_of, call(table.unpack(inputs)), inputs)) then
    return
  end
  local calls, axes = { inputs, not row.has_literals and shuffled(inputs) or nil }, {}
  if MODE == "dynamic" then
    local size = inputs[1]:dim() > 0 and #inputs[1] or 0
    if size == 0 or row.has_literals or not neap.is_tensor(results[1]) then return end
    for _, other in ipairs { 1, 13 } do
      local resized = {}
      for i, x in ipairs(inputs) do
        axes[i] = x:dim() > 0 and #x == size and { "batch" } or nil
        resized[i] = axes[i] and x:index_select(1, neap.arange(other) % size + 1) or x
      end
      calls[#calls + 1] = resized
    end
  end
  cases.add(name, model, calls, { axes = axes, may_refuse = true, tolerance = DTYPE == "float16" and 4e-3 or nil })
end

for _, family in ipairs(families.load()) do
  for _, row in ipairs(family.rows) do
    local name = family.name .. ": " .. row.key
    local case = cases.is_wanted(name) and #row.inputs > 0 and not row.seeded and row.values ~= false
      and not row.raises and families.case(row, DTYPE)
    if case then add(name, row, case) end
  end
end
