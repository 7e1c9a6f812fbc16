-- neap.onnx.export
local private = ...
local arguments = require "neap.arguments"
local autograd = require "neap.autograd"
local core = require "neap.core"
local describe_model = require "neap.onnx.model"
local evaluating = require "neap.onnx.evaluating"
local fitting = require "neap.onnx.fitting"
local is_module = require("neap.nn.native").is_module
local merging = require "neap.onnx.merging"
local nodes = require "neap.onnx.nodes"
local ports = require "neap.onnx.ports"
local probe = require "neap.onnx.probing"
local trace = require "neap.onnx.trace"

local function fail(format, ...) arguments.fail("onnx.export: " .. format, ...) end

local NAMES = arguments.list_of(arguments.kind("a name", ports.is_name))
local OPSET = arguments.kind("an integer from 18 to 23", function(value)
  return math.type(value) == "integer" and value >= 18 and value <= 23
end)

local parse = arguments.parser("onnx.export", {
  { "path", arguments.path },
  { "input_names", NAMES, optional = true },
  { "output_names", NAMES, optional = true },
  { "dynamic_axes", arguments.table, optional = true },
  { "axis_limits", arguments.table, optional = true },
  { "opset_version", OPSET, 20 },
})
arguments.declared.export = arguments.declared["onnx.export"]

local function weights_of(model)
  local weights = {}
  for name, tensor in pairs(is_module(model) and model:state_dict() or {}) do
    weights[#weights + 1] = { name = name, tensor = tensor }
  end
  table.sort(weights, function(a, b) return a.name < b.name end)
  return weights
end

local function tensors_in(tree, check_other)
  local tensors, paths = {}, {}
  ports.map(tree, function(value, path)
    if not core.is_tensor(value) then return check_other(value) end
    tensors[#tensors + 1], paths[#tensors + 1] = value, path or false
  end)
  return tensors, paths
end

local function refuse_output(value)
  if value then fail("the outputs must be tensors, or tables of them, and one is %s", arguments.show(value)) end
end

local function run_once(job, sizes)
  local inputs, paths, problem = {}, nil, nil
  local given = ports.map(job.inputs, function(value)
    if not core.is_tensor(value) then return value end
    inputs[#inputs + 1] = ports.resized(value, job.uses[#inputs + 1], sizes)
    return inputs[#inputs]
  end)
  local run = trace(function()
    local outputs
    outputs, paths = tensors_in({ job.model(table.unpack(given, 1, job.count)) }, function(value)
      problem = problem or value
    end)
    return outputs
  end, inputs, job)
  refuse_output(problem)
  run.sizes, run.paths, run.nodes = sizes, paths, nodes.needed_by(run.outputs or {})
  for place, node in ipairs(run.nodes) do node.place = place end
  return run
end

-- A gradient reads what happened inside a layer. The layer is then traced again, as the ops that make it up.
local function run_at(job, sizes)
  local run, must_retry = run_once(job, sizes), false
  for _, node in ipairs(run.nodes) do
    if node.retry then job.taken_apart[node.retry], must_retry = true, true end
  end
  if must_retry then
    job.retries = job.retries + 1
    return run_at(job, sizes)
  end
  run.retries = job.retries
  for _, node in ipairs(run.nodes) do run.refused = run.refused or node.reason and node end
  local refused = run.refused
  if refused then private.raise_at(refused.site, ("onnx.export: %s: %s"):format(refused.called, refused.reason)) end
  return run
end

-- A first call may fill the function's caches. After that, calls with the same inputs must be alike.
local function settled_run(job, sizes)
  local function next_run()
    local run = run_at(job, sizes)
    return run.outputs and run or error(run.error, 0)
  end
  local earlier, culprit = next_run(), nil
  for _ = 1, 2 do
    local run = next_run()
    culprit, earlier = merging.change_between(earlier, run), run
    if not culprit then return run end
  end
  private.raise_at(culprit.site, ("onnx.export: %s: differs from call to call, and an ONNX model has no state; "
    .. "take what changes as an input"):format(culprit.called))
end

-- A size of an output, or the name of the axis that it follows.
local function output_size(runs, axes, output, dim, name)
  local series = {}
  for i, run in ipairs(runs) do series[i] = run.outputs[output].shape[dim] end
  if fitting.is_constant(series) then return series[1] end
  for number, axis in ipairs(axes) do
    local follows = true
    for i, run in ipairs(runs) do follows = follows and run.sizes[number] == series[i] end
    if follows then return axis.name end
  end
  return ("%s_%d"):format(name, dim)
end

local function output_ports(runs, axes, names, dynamic_axes)
  local outputs = {}
  for i, value in ipairs(runs[1].outputs) do
    local sizes = ports.axis_names(dynamic_axes, names[i], #value.shape)
    for dim = 1, #value.shape do
      local size = output_size(runs, axes, i, dim, names[i])
      if sizes[dim] and type(size) == "number" then
        fail("dimension %d of the output '%s' is always %d, so it cannot be the dynamic axis '%s'", dim, names[i], size,
          sizes[dim])
      end
      sizes[dim] = sizes[dim] or size
    end
    outputs[i] = { name = names[i], value = value, sizes = sizes }
  end
  return outputs
end

local function is_callable(value)
  local metatable = getmetatable(value)
  return type(value) == "function" or is_module(value) or type(metatable) == "table" and metatable.__call ~= nil
end

local function argument_list(inputs)
  local count = 0
  for key in next, type(inputs) == "table" and not getmetatable(inputs) and inputs or {} do
    if math.type(key) ~= "integer" or key < 1 or key > 250 then return { inputs }, 1 end
    count = math.max(count, key)
  end
  if count == 0 then return { inputs }, 1 end
  return inputs, count
end

---Traces a module or a function on example inputs, and writes it as an ONNX file. A failure leaves an old file whole.
---@param model any
---@param inputs any a tensor, or a list of the arguments
---@param ... any path, input_names, output_names, dynamic_axes, axis_limits, opset_version = 20
local function export(model, inputs, ...)
  if not is_callable(model) then fail("needs a module or a function, and got %s", arguments.show(model)) end
  local options = parse(...)
  local dynamic_axes, taken = options.dynamic_axes or {}, {}
  local job = { model = model, taken_apart = {}, carried = {}, retries = 0 }
  job.inputs, job.count = argument_list(inputs)
  local examples, paths = tensors_in(job.inputs, function() end)
  if #examples == 0 then fail "the inputs must have a tensor" end
  local input_names = ports.names("input", paths, options.input_names or {}, taken)
  local axes
  axes, job.uses = ports.axes(examples, input_names, dynamic_axes, options.axis_limits or {})

  local _ <close> = evaluating(model)
  local _ <close> = autograd.set_detect_anomaly(false) -- which reads every result
  job.weights, nodes.opset = weights_of(model), options.opset_version
  local example_sizes = {}
  for number, axis in ipairs(axes) do example_sizes[number] = axis.size end
  local runs
  repeat
    runs = probe(axes, settled_run(job, example_sizes), function(sizes) return run_at(job, sizes) end)
  until runs[1].retries == job.retries
  runs = merging.merge(runs, axes)

  if #runs[1].outputs == 0 then fail "the function returns no tensor" end
  local output_names = ports.names("output", runs[1].paths, options.output_names or {}, taken)
  for name in pairs(dynamic_axes) do
    if not taken[name] then
      fail("dynamic_axes has %s, but the inputs are named %s", arguments.show(name), table.concat(input_names, ", "))
    end
  end
  local input_ports = {}
  for i, tensor in ipairs(examples) do
    local sizes = {}
    for dim = 1, tensor:dim() do sizes[dim] = job.uses[i][dim] and axes[job.uses[i][dim]].name or tensor:size(dim) end
    input_ports[i] = { name = input_names[i], value = runs[1].inputs[i], sizes = sizes }
  end
  local outputs = output_ports(runs, axes, output_names, dynamic_axes)
  private.save_onnx(options.path, describe_model(input_ports, outputs, runs[1].nodes))
end

return export
