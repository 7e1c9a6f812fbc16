-- neap.cuda.kernel: a script's CUDA source, as a custom function.
local private = ...
local Function = require "neap.autograd.function"
local arguments = require "neap.arguments"
local core = require "neap.core"

local fail, is_tensor, launch_foreign = arguments.fail, core.is_tensor, private.launch_foreign

local MAX_VALUES, MAX_DIMS, MAX_SOURCE_BYTES, MAX_THREADS, DEFAULT_BLOCK = 40, 10, 1 << 20, 1024, 256
local GRID_LIMITS, BLOCK_LIMITS = { (1 << 31) - 1, 65535, 65535 }, { 1024, 1024, 64 }

local C_TYPES = {
  float64 = "double", float32 = "float", float16 = "float16", bfloat16 = "bfloat16", int64 = "int64_t",
  int32 = "int32_t", int16 = "int16_t", int8 = "int8_t", uint8 = "uint8_t", bool = "bool",
}

---What src/binding/foreign.c launches: a host's `code`, or else CUDA `source`.
---@class neap.ForeignJob
---@field name string
---@field outputs? { shape: integer[], dtype: string }[] a host's code may describe them instead
---@field init_value? number
---@field code? lightuserdata
---@field role? integer the argument whose gradient the code is asked for
---@field source? string
---@field grid? integer[]
---@field block? integer[]
---@field shared_memory? integer

---@param limits integer[]
---@param least integer
---@return neap.Kind
local function extents(limits, least)
  return {
    expected = ("an integer or a list of up to 3, from %d to {%d, %d, %d}"):format(least, table.unpack(limits)),
    read = function(value)
      local list = arguments.list_of(arguments.integer).read(type(value) == "table" and value or { value })
      if not list or #list == 0 or #list > 3 then return nil end
      for i = 1, 3 do
        list[i] = list[i] or 1
        if list[i] < least or list[i] > limits[i] then return nil end
      end
      return list
    end,
  }
end

local dtype = arguments.kind("a dtype that is not complex", function(value) return C_TYPES[value] end)
local sizes = arguments.list_of(arguments.count)

-- Each may also be a function of the call's arguments.
local SETTINGS = {
  dtype = { "dtype", dtype, optional = true },
  grid = { "grid", extents(GRID_LIMITS, 0), optional = true },
  block = { "block", extents(BLOCK_LIMITS, 1), DEFAULT_BLOCK },
  shared_memory = { "shared_memory", arguments.integers("a count of bytes", function(n) return n >> 31 == 0 end), 0 },
}

---@param formal neap.Formal
---@return neap.Formal
local function or_computed(formal)
  return { formal[1], arguments.either(arguments.callback, formal[2]), formal[3], optional = formal.optional }
end

local parse = arguments.parser("cuda.kernel", {
  { "name", arguments.kind("a kernel's name, such as \"scale\" or \"scale<T, 4>\"", function(value)
    return type(value) == "string" and #value <= 200 and
      (value:find "^[%a_][%w_:]*$" or value:find "^[%a_][%w_:]*<[%w_:, <>-]*>$")
  end) },
  { "source", arguments.kind("a string of up to 1 MB with no zero byte", function(value)
    return type(value) == "string" and #value <= MAX_SOURCE_BYTES and not value:find("\0", 1, true)
  end) },
  { "outputs", arguments.callback, optional = true },
  or_computed(SETTINGS.dtype), or_computed(SETTINGS.grid), or_computed(SETTINGS.block),
  or_computed(SETTINGS.shared_memory),
  { "init_value", arguments.number, optional = true },
  { "backward", arguments.callback, optional = true }, { "jvp", arguments.callback, optional = true },
})

---@param kernel table
---@param key string
---@param ... any the call's arguments
---@return any
local function setting(kernel, key, ...)
  local value = kernel[key]
  if not arguments.callback.read(value) then return value end
  return arguments.read(kernel.name, SETTINGS[key], (value(...)))
end

---The first floating tensor, or else the first tensor.
---@param ... any
---@return any
local function leading_tensor(...)
  local first
  for i = 1, select("#", ...) do
    local value = select(i, ...)
    if is_tensor(value) and value:is_floating_point() then return value end
    first = first or is_tensor(value) and value or nil
  end
  return first
end

---@param name string
---@param place integer
---@param wanted any a tensor to be like, or a table of `shape` and perhaps `dtype`
---@param default_dtype string
---@return { shape: integer[], dtype: string }
local function read_output(name, place, wanted, default_dtype)
  local shape = (is_tensor(wanted) or type(wanted) == "table" and not getmetatable(wanted)) and wanted.shape
  shape = shape and sizes.read(shape)
  if not shape or #shape > MAX_DIMS then
    fail("%s: output %d must be a tensor to be like, or { shape = a list of up to %d sizes, dtype = }, got %s", name,
      place, MAX_DIMS, arguments.show(wanted))
  end
  for key in pairs(is_tensor(wanted) and {} or wanted) do
    if key ~= "shape" and key ~= "dtype" then fail("%s: output %d has an unknown field '%s'", name, place, key) end
  end
  return { shape = shape, dtype = arguments.read(name, { "an output's dtype", dtype, default_dtype }, wanted.dtype) }
end

---@param kernel table
---@param ... any
---@return any ... the outputs
local function launch(kernel, ...)
  local name, leader, outputs = kernel.name, leading_tensor(...), {}
  if not leader and not kernel.outputs then fail("%s: needs a tensor argument, or `outputs`", name) end
  local element = setting(kernel, "dtype", ...) or leader and leader.dtype or "float32"
  if not C_TYPES[element] then fail("%s: cannot take complex tensors; use view_as_real", name) end
  local wanted = kernel.outputs and table.pack(kernel.outputs(...)) or { leader, n = 1 }
  if wanted.n == 0 or wanted.n + select("#", ...) > MAX_VALUES then
    fail("%s: a kernel needs an output, and takes at most %d arguments and outputs", name, MAX_VALUES)
  end
  for i = 1, wanted.n do outputs[i] = read_output(name, i, wanted[i], element) end
  local block, elements = setting(kernel, "block", ...), 1.0
  local threads = block[1] * block[2] * block[3]
  if threads > MAX_THREADS then fail("%s: a block has at most %d threads, not %d", name, MAX_THREADS, threads) end
  for _, size in ipairs(outputs[1].shape) do elements = elements * size end
  ---@type neap.ForeignJob
  local job = {
    name = name, source = ("typedef %s T;\n"):format(C_TYPES[element]) .. kernel.text, outputs = outputs,
    grid = setting(kernel, "grid", ...) or arguments.read(name, SETTINGS.grid, (elements + threads - 1) // threads),
    block = block, shared_memory = setting(kernel, "shared_memory", ...), init_value = kernel.init_value,
  }
  return launch_foreign(job, ...)
end

---How many values a rule can see. The rest need not be kept for it.
---@param rule any
---@return number
local function reach_of(rule)
  local about = type(rule) == "function" and private.debug.getinfo(rule, "u")
  return not rule and 0 or about and not about.isvararg and about.nparams or math.huge
end

---Calls backward or jvp with the derivatives that it was given, then the arguments, and then the outputs.
---@param rule function
---@param ctx table
---@param count integer of the derivatives
---@param ... any those
---@return any ...
local function call_rule(rule, ctx, count, ...)
  local values, saved = { ... }, { ctx:saved_tensors() }
  for i = 1, ctx.value_count do values[count + i] = saved[i] or ctx.numbers[i] end
  return rule(table.unpack(values, 1, count + ctx.value_count))
end

---@param kernel table
---@return function
local function forward_of(kernel)
  local reach = reach_of(kernel.backward)
  return function(ctx, ...)
    local outputs, given = { launch(kernel, ...) }, select("#", ...)
    local values, tensors, count = table.move(outputs, 1, #outputs, given + 1, { ... }), {}, given + #outputs
    for i = 1, count do
      if is_tensor(values[i]) then tensors[i], values[i] = values[i], nil end
    end
    ctx.numbers, ctx.value_count, ctx.argument_count = values, count, given
    ctx:save_for_backward(table.unpack(tensors, 1, math.min(count, reach - #outputs)))
    if kernel.jvp then ctx:save_for_forward(table.unpack(tensors, 1, count)) end
    return table.unpack(outputs)
  end
end

---Makes a function that runs a kernel of CUDA source on neap's stream, and returns its outputs. The kernel's
---parameters are the call's arguments, then the outputs, and then perhaps the first output's count of elements.
---`backward` gets the outputs' gradients, the arguments and the outputs, and returns the arguments' gradients.
---@param ... any { name = , source = , outputs = , dtype = , grid = , block = 256, shared_memory = 0, backward = }
---@return table callable
return function(...)
  local kernel = parse(...)
  local name, backward, jvp = kernel.name, kernel.backward, kernel.jvp
  kernel.text = ('#define NEAP_SCRIPT_KERNEL %s\n#line 1 "%s"\n%s\n'):format(name, name:match "[%w_:]+",
    (kernel.source:gsub("^\239\187\191", "")))
  kernel.source = nil
  return Function {
    name = name, forward = forward_of(kernel), generate_vmap_rule = true,
    backward = function(ctx, ...)
      if not backward then error("this kernel has no derivative; give it a `backward`", 0) end
      return call_rule(backward, ctx, ctx.value_count - ctx.argument_count, ...)
    end,
    jvp = jvp and function(ctx, ...) return call_rule(jvp, ctx, ctx.argument_count, ...) end,
  }
end
