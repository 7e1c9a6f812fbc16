-- Makes one graph from runs at several sizes. They must have the same nodes, and their numbers become formulas.
local private = ...
local fitting = require "neap.onnx.fitting"
local nodes = require "neap.onnx.nodes"

local function refuse(culprit, format, ...)
  private.raise_at(culprit.site, ("onnx.export: %s: " .. format):format(culprit.called, ...))
end

local function attributes_text(attributes)
  local words = {}
  for name, value in pairs(attributes) do
    words[#words + 1] = name .. "=" .. (type(value) == "table" and table.concat(value, ",") or value)
  end
  table.sort(words)
  return table.concat(words, " ")
end

local function same_tensor(a, b)
  local first, second = private.describe_tensor(a), private.describe_tensor(b)
  if a.shape ~= b.shape or a.dtype ~= b.dtype or a.device ~= b.device then return false end
  local is_itself = first.storage == second.storage and first.offset == second.offset
    and table.concat(first.strides, " ") == table.concat(second.strides, " ")
  return is_itself or (a:eq(b) | a:ne(a) & b:ne(b)):all():item()
end

local function same_value(a, b)
  if not a or not b then return not a and not b end
  return a.node.place == b.node.place and a.index == b.index
end

-- The first node at which two runs part, and what a user would call the difference.
local function first_difference(model, run)
  for place, a in ipairs(model.nodes) do
    local b = run.nodes[place]
    if not b then return a, "takes fewer steps" end
    local is_same = a.op == b.op and #a.inputs == #b.inputs and a.number == b.number and a.dtype == b.dtype
    for i, input in ipairs(a.inputs) do is_same = is_same and same_value(input, b.inputs[i]) end
    if not is_same or a.values and #a.values ~= #b.values then return a.site ~= 0 and a or b, "takes other steps" end
    if attributes_text(a.attributes) ~= attributes_text(b.attributes) then return a, "needs other settings" end
    if a.tensor and not same_tensor(a.tensor, b.tensor) then return a, "uses another constant tensor" end
  end
  if #run.nodes > #model.nodes then return run.nodes[#model.nodes + 1], "takes more steps" end
  local whole = { site = 0, called = "the function" }
  for i = 1, math.max(#model.outputs, #run.outputs) do
    if not same_value(model.outputs[i], run.outputs[i]) then return whole, "returns other tensors" end
  end
end

local function series_of(runs, read)
  local series = {}
  for i, run in ipairs(runs) do series[i] = read(run) end
  return series
end

local function fitter_for(runs, axes)
  local terms = {}
  for i, axis in ipairs(axes) do
    terms[i] = fitting.term(series_of(runs, function(run) return run.sizes[i] end), function()
      return nodes.new("Shape", { runs[1].inputs[axis.input] }, { start = axis.dim - 1, ["end"] = axis.dim }, "int64")
    end)
  end
  return fitting.new(terms)
end

local function show_sizes(run, axes)
  local words = {}
  for i, axis in ipairs(axes) do words[i] = ("%s = %d"):format(axis.name, run.sizes[i]) end
  return table.concat(words, ", ")
end

local function refuse_difference(culprit, what, model, run, axes)
  refuse(culprit, "%s at %s than at %s, so a size would be frozen; avoid loops and branches over a dynamic axis, "
    .. "or narrow it with axis_limits", what, show_sizes(run, axes), show_sizes(model, axes))
end

-- Ops take short cuts of their own at small sizes, so there only the script's calls must follow the others'.
local function check_calls(alike, others, axes)
  local all, model = nodes.extended(alike, table.unpack(others)), alike[1]
  for _, run in ipairs(others) do
    for place = 1, math.max(#model.calls, #run.calls) do
      local a, b = model.calls[place], run.calls[place]
      if not (a and b and a.form == b.form and #a.sizes == #b.sizes) then
        refuse_difference(a and a.site ~= 0 and a or b or a, "takes other steps", model, run, axes)
      end
    end
  end
  for i = #all, 1, -1 do -- some may differ in calls whose results go unused
    local is_same = #all[i].calls == #model.calls
    for place, call in ipairs(model.calls) do
      is_same = is_same and all[i].calls[place].form == call.form and #all[i].calls[place].sizes == #call.sizes
    end
    if not is_same then table.remove(all, i) end
  end
  local fitter, usual = fitter_for(all, axes), {}
  for _, run in ipairs(all) do usual[#usual + 1] = run.is_alike and run or nil end
  local usual_fitter = fitter_for(usual, axes)
  local function check(place, list, i)
    local function read(run) return run.calls[place][list][i] end
    local series = series_of(all, read)
    local is_lawful = list == "sizes" or fitting.is_constant(series) or fitter:fit(series)
    if not is_lawful or usual_fitter:is_simple(series_of(usual, read)) and not fitter:is_simple(series) then
      refuse_difference(model.calls[place], "follows another rule", model, others[1], axes)
    end
    return series
  end
  for place, call in ipairs(model.calls) do
    for i = 1, #call.numbers do check(place, "numbers", i) end
    for i = 1, #call.sizes do fitter:offer(fitting.term(check(place, "sizes", i), error)) end
  end
end

-- Whether a run with other nodes is explained by its sizes of 0 and 1, and enough larger runs agree without it.
local function is_short_cut(run, alike)
  for axis, size in ipairs(run.sizes) do
    local seen, distinct, largest = {}, 0, 0
    for _, other in ipairs(alike) do
      local its = other.sizes[axis]
      distinct, largest, seen[its] = distinct + (seen[its] and 0 or 1), math.max(largest, its), true
    end
    if distinct < 3 or size > largest then return false end
  end
  return run.thin_sizes > alike[1].thin_sizes
end

-- Sets the node's `formula` if its numbers vary. One that is alone in a Reshape is left to the runtime.
local function fit_numbers(node, runs, fitter, axes)
  local varying, count = {}, 0
  for i = 1, #node.values do
    local series = series_of(runs, function(run) return run.nodes[node.place].values[i] end)
    if not fitting.is_constant(series) then varying[i], count = series, count + 1 end
  end
  if count == 0 then return end
  nodes.site, nodes.called = node.site, node.called
  if count == 1 and node.may_infer then
    local sizes = nodes.extended(node.values)
    sizes[next(varying)] = -1
    node.formula = nodes.integers(sizes)
    return
  end
  local parts = {}
  for i, number in ipairs(node.values) do
    local term = varying[i] and fitter:fit(varying[i])
    if varying[i] and not term then
      local other = 1
      while fitting.is_constant { number, varying[i][other] } do other = other + 1 end
      refuse(node, "uses a number that is %s at %s and %s at %s, by no rule that export knows, so it would be frozen",
        number, show_sizes(runs[1], axes), varying[i][other], show_sizes(runs[other], axes))
    end
    parts[i] = term and nodes.cast(term.build(), node.dtype)
      or nodes.leaf("numbers", node.dtype, { values = { number }, dtype = node.dtype })
  end
  node.formula = node.is_scalar and nodes.squeeze(parts[1], 0) or #parts > 1 and nodes.concat(parts, 0) or parts[1]
end

local function offer_sizes(node, runs, fitter)
  for _, run in ipairs(runs) do
    if #(run.nodes[node.place].shape or {}) ~= #node.shape then return end
  end
  for dim = 1, #node.shape do
    fitter:offer(fitting.term(series_of(runs, function(run) return run.nodes[node.place].shape[dim] end), function()
      return nodes.new("Shape", { { node = node, index = 1 } }, { start = dim - 1, ["end"] = dim }, "int64")
    end))
  end
end

local merging = {}

---The first node that differs between two runs at the same sizes.
---@return { site: integer, called: string }?
function merging.change_between(earlier, run)
  local culprit = first_difference(earlier, run)
  if culprit then return culprit end
  for place, node in ipairs(run.nodes) do
    for i, number in ipairs(node.values or {}) do
      if not fitting.is_constant { number, earlier.nodes[place].values[i] } then return node end
    end
  end
end

---@param runs neap.onnx.Run[]
---@param axes neap.onnx.Axis[]
---@return neap.onnx.Run[] alike the runs with the graph of the first, whose nodes have their formulas
function merging.merge(runs, axes)
  local model = runs[1]
  for _, run in ipairs(runs) do
    if run.thin_sizes < model.thin_sizes then model = run end
  end
  local alike, others = { model }, {}
  for _, run in ipairs(runs) do
    run.is_alike = not first_difference(model, run)
    if run ~= model then table.insert(run.is_alike and alike or others, run) end
  end
  if #others > 0 then check_calls(alike, others, axes) end
  for _, run in ipairs(others) do
    if not is_short_cut(run, alike) then
      local culprit, what = first_difference(model, run)
      refuse_difference(culprit, what, model, run, axes)
    end
  end
  local fitter = fitter_for(alike, axes)
  for _, node in ipairs(#axes > 0 and model.nodes or {}) do
    if node.values then fit_numbers(node, alike, fitter, axes) end
    if node.shape then offer_sizes(node, alike, fitter) end
  end
  return alike
end

return merging
