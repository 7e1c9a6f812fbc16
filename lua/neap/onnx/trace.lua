-- Runs a function once, and turns what it does into nodes. src/binding/io/trace.c sends the events.
local private = ...
local Memory = require "neap.onnx.memory"
local kernels = require "neap.onnx.ops.kernels"
local nodes = require "neap.onnx.nodes"
local views = require "neap.onnx.ops.views"

-- An op's translation takes its arguments, with values for tensors. It returns its results, or a function that
-- makes the first from its array; or nothing, and then the ops inside it are traced.
local translations, takes_complex = {}, {}
for _, subject in ipairs { "elementwise", "arranging", "reductions", "layers", "windows", "recurrent" } do
  for name, translate in pairs((require("neap.onnx.ops." .. subject))) do translations[name] = translate end
end
for name in ("cast copy unslice cat_along complex_from_parts mul_complex"):gmatch "%S+" do
  takes_complex[name] = true
end

-- These read values only to refuse bad ones, which the file will not do.
local ONLY_CHECKS = { validate_args = true, binary_cross_entropy = true, gaussian_nll_loss = true }

local DRAWS = "draws random numbers in a way that ONNX does not; use :eval(), or take the noise as an input"
local SEEDED = "draws from a seed or a generator, or repeats a draw, which ONNX cannot; take the noise as an input"
local NO_COUNTERPART = "has no counterpart in ONNX"

local function is_array(argument) return type(argument) == "table" and argument.storage end

---@class neap.onnx.Call an op that the script itself called
---@field form string its name, and all about its arguments but their numbers
---@field numbers number[]
---@field sizes integer[] of its results
---@field site integer
---@field called string

-- These copy or not as the layout requires, and that may depend on a size.
local MAY_COPY = { contiguous = true, reshape = true, reshape_as = true, flatten = true, ravel = true, to = true }

local function describe_call(self, call)
  local words, numbers = { call.name }, {}
  local function add(item)
    if type(item) == "number" then
      numbers[#numbers + 1], words[#words + 1] = item, "#"
    elseif is_array(item) then
      local origin = self.origins[item.storage] or item.storage <= self.memory.start and item.storage
      words[#words + 1] = ("%s %d %s"):format(item.dtype, #item.shape, origin)
    elseif type(item) == "table" then
      for _, part in ipairs(item) do add(part) end
    else
      words[#words + 1] = tostring(item)
    end
  end
  for i = 1, call.n do add(call[i]) end
  table.insert(self.calls,
    { form = table.concat(words, " "), numbers = numbers, sizes = {}, site = nodes.site, called = nodes.called })
  return self.calls[#self.calls]
end

local Trace = {}

-- A range is clamped to its dimension, so the other side of its end is worth a probe.
local function note_ranges(self, call)
  for _, size in ipairs(call[1].shape) do
    for _, position in ipairs(call[2]) do
      if math.abs(position) > size then table.insert(self.clamps, { size = size, at = math.abs(position) }) end
    end
  end
end

local function translate(self, call)
  local translation, arguments = translations[call.name], {}
  if not translation or self.taken_apart[call.name] or call.target and not call.is_primitive then return nil end
  if call.name:find "^randn?$" or call.name:find "^randn?_like$" then
    if not call.draw or self.draws[call.draw] then return { nodes.refusal(SEEDED) } end
    self.draws[call.draw] = true
  end
  for i = 1, call.n do
    local argument = call[i]
    if is_array(argument) and nodes.PARTS[argument.dtype] and not takes_complex[call.name] then return nil end
    arguments[i] = is_array(argument) and self.memory:read(argument) or argument
    if type(argument) == "table" and is_array(argument[1]) then
      arguments[i] = {}
      for place, array in ipairs(argument) do arguments[i][place] = self.memory:read(array) end
    end
  end
  local results = { translation(table.unpack(arguments, 1, call.n)) }
  return results[1] and results or nil
end

function Trace:enter(made, call)
  if call.name == "backward" or call.name == "backward_from_list" then
    error("changes .grad, which an ONNX model does not have; use neap.autograd.grad", 0)
  end
  if call.is_in_vmap or call.name:find "^vmap_" then
    error("runs under vmap, which cannot be exported; give the function a batch dimension", 0)
  end
  if call.name == "index" or call.name == "index_put" then note_ranges(self, call) end
  local outer = self.frames[#self.frames]
  local frame = { call = call, made = made, only_checks = ONLY_CHECKS[call.name] or outer and outer.only_checks }
  frame.summary = not outer and describe_call(self, call)
  if views[call.name] then
    frame.parent = self.memory:find(call[1])
  else
    nodes.outer_call = outer and outer.call
    frame.results = translate(self, call)
    if frame.results and call.target then self.memory:check_writable(call.target) end
  end
  table.insert(self.frames, frame)
  return frame.results
end

local function bind_results(self, frame, made, arrays)
  local call, varies = frame.call, false
  for i, array in ipairs(arrays) do
    local value = frame.results[i] or nodes.refusal("has a gradient that " .. NO_COUNTERPART)
    if type(value) == "function" then value = value(array) end
    value = nodes.cast(value, array.dtype)
    varies = varies or value.node.varies
    if call.target then self.memory:write(call.target, value) else self.memory:bind(array, value) end
  end
  self.memory:hide(frame.made + 1, made, varies and nodes.refusal(NO_COUNTERPART, call.name) or nil)
end

function Trace:leave(made, arrays)
  local frame = table.remove(self.frames)
  if frame.results then bind_results(self, frame, made, arrays) end
  local start = 0
  for _, array in ipairs(arrays) do
    if array and frame.parent then
      local read, write, length = views[frame.call.name](frame.call, array, start)
      self.memory:bind_view(array, frame.parent, read, write)
      self.memory:read(array) -- now, so that its nodes have this line
      start = start + (length or 0)
    end
    if array and frame.summary and array.storage > frame.made then
      local source = MAY_COPY[frame.call.name] and frame.call[1].storage
      self.origins[array.storage] = not source and "call " .. #self.calls or self.origins[source]
        or source <= self.memory.start and source
    end
    if array and array.storage > frame.made then self.elements = self.elements + nodes.numel(array.shape) end
    for _, size in ipairs(array and array.shape or {}) do
      if size < 2 then self.thin_sizes = self.thin_sizes + 1 end
      if frame.summary then table.insert(frame.summary.sizes, size) end
    end
  end
end

function Trace:launch(_, kernel, arrays, ...)
  local memory, varies, retry = self.memory, false, nil
  for _, array in ipairs(arrays) do
    if is_array(array) and array.is_written then memory:check_writable(array) end
    varies = varies or is_array(array) and memory:varies(array)
    retry = retry or is_array(array) and memory:hidden_by(array)
  end
  if kernels[kernel] then
    local source = is_array(arrays[2]) and memory:read(arrays[2]) or arrays[2]
    return memory:write(arrays[1], nodes.cast(kernels[kernel](arrays[1], source, ...), arrays[1].dtype))
  end
  local refusal = kernel == "random" and nodes.refusal(DRAWS)
    or varies and nodes.refusal(NO_COUNTERPART, retry or nil) or nil
  for _, array in ipairs(arrays) do
    if is_array(array) and array.is_written then memory:forget(array, refusal) end
  end
end

function Trace:read(_, array)
  local frame = self.frames[#self.frames]
  if not self.memory:varies(array) or frame and frame.only_checks then return end
  if frame then error("takes a size or a step from values that depend on the inputs, and so " .. NO_COUNTERPART, 0) end
  error("reads a value that depends on the inputs, so a branch or a number would be frozen; "
    .. "use neap.where or a mask", 0)
end

function Trace:write(_, array)
  self.memory:check_writable(array)
  self.memory:forget(array, self.memory:varies(array) and nodes.refusal(NO_COUNTERPART) or nil)
end

local function watcher_of(self)
  local watcher = { 0 }
  for event, handle in pairs(Trace) do
    watcher[event] = function(site, called, ...)
      for _ = 1, watcher[1] do table.remove(self.frames) end -- the ops that failed
      watcher[1], nodes.site, nodes.called = 0, site, called
      local ok, result = pcall(handle, self, ...)
      if ok then return result end
      -- The script may catch it, and the export must still fail.
      self.refused = self.refused or { site = site, called = called, reason = tostring(result) }
      error(result, 0)
    end
  end
  return watcher
end

---@class neap.onnx.Run
---@field calls neap.onnx.Call[]
---@field clamps { size: integer, at: integer }[]
---@field thin_sizes integer how many sizes of results were 0 or 1, at which ops take short cuts
---@field elements integer in the tensors that its ops made
---@field refused? { site: integer, called: string, reason: string }
---@field error? any what the function raised
---@field inputs any[] values
---@field outputs? any[] values
---@field [string] any

---@class neap.onnx.Job what the runs of one export share
---@field weights { name: string, tensor: any }[]
---@field taken_apart table<string, true> ops whose translations are not to be used
---@field carried table<integer, true> see Memory.new
---@field [string] any

---@param fn fun(): any[] returns the output tensors
---@param inputs any[] the tensors that it uses as inputs
---@param job neap.onnx.Job
---@return neap.onnx.Run
return function(fn, inputs, job)
  local memory, weights = Memory.new(select(2, private.describe_tensor(inputs[1])), job.carried), job.weights
  local self = {
    memory = memory, taken_apart = job.taken_apart, frames = {}, calls = {}, clamps = {}, inputs = {}, draws = {},
    thin_sizes = 0, elements = 0,
    origins = {}, -- what made each storage, in words that are the same in every run
  }
  nodes.site, nodes.called = 0, "an input"
  for i, tensor in ipairs(inputs) do
    self.inputs[i] = nodes.leaf("input", tensor.dtype, { number = i, varies = true })
    local array = private.describe_tensor(tensor)
    self.origins[array.storage] = "input " .. i
    memory:bind_input(array, self.inputs[i])
  end
  for i = #weights, 1, -1 do -- so that a tied weight keeps its first name
    local array = private.describe_tensor(weights[i].tensor)
    array.address = nil
    memory:bind(array, nodes.leaf("tensor", array.dtype, weights[i]))
  end
  local ok, result = private.trace(watcher_of(self), fn)
  if not ok then
    self.error = result
  elseif not self.refused then
    nodes.site, nodes.called, self.outputs = 0, "an output", {}
    local returned = { name = "return", n = #result }
    for i, tensor in ipairs(result) do
      returned[i] = private.describe_tensor(tensor)
      self.outputs[i] = memory:read(returned[i])
    end
    describe_call(self, returned)
  end
  memory:carry_over()
  self.memory = nil
  return self
end
