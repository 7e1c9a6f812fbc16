-- Ops that the host has registered, as custom functions. src/api/op.c and stream_op.c call this.
local private = ...
local Function = require "neap.autograd.function"
local arguments = require "neap.arguments"
local core = require "neap.core"
local examples = require "neap.autograd.examples"

local fail, is_tensor = arguments.fail, core.is_tensor

local READS_ARGUMENTS, READS_RESULTS, GRADIENT_USES_OPS, JVP_USES_OPS = 1, 2, 4, 1 << 8 -- as in neap/op.h

---@class neap.HostOp
---@field forward fun(...: any): ...
---@field gradient fun(argument: any, ...: any): any
---@field code? lightuserdata a stream op has this in place of the functions
---@field has_gradient? boolean
---@field jvp? fun(...: any): ...
---@field vmap? fun(...: any): ...
---@field rule_flags integer
---@field arguments integer
---@field results integer
---@field flags integer

local function contiguous(value) return is_tensor(value) and value:contiguous() or value end

---A function of the host's, which takes one example at a time, as contiguous tensors.
---@param name string
---@param fn function
---@return function
local function for_each_example(name, fn)
  local loop = { name = name, has_gaps = true }
  local function run(...)
    local given = table.pack(...)
    for i = 1, given.n do given[i] = contiguous(given[i]) end
    return fn(table.unpack(given, 1, given.n))
  end
  return function(...) return examples.run(loop, run, ...) end
end

---Autograd cannot see into a derivative that is computed in C, and would take it for a constant.
---@param name string
---@param role string
---@param derivative function
---@return function
local function first_order_only(name, role, derivative)
  local message = ("the host program gave %s only a first derivative"):format(name)
  local opaque = Function {
    name = ("%s's %s"):format(name, role),
    forward = function(_, ...) return derivative(...) end,
    backward = function() error(message, 0) end,
    jvp = function() fail("jvp: %s", message) end,
    generate_vmap_rule = true,
  }
  return function(...) return (core.is_grad_enabled() and opaque or derivative)(...) end
end

---Calls the host's batching rule once, with the examples of all the levels along one dimension.
---@param name string
---@param op neap.HostOp
---@param levels neap.VmapLevel[]
---@param given any[]
---@return any[] results
local function run_batched(name, op, levels, given)
  local stack, sizes, count = {}, {}, 1
  for i, level in ipairs(levels) do sizes[i], count = level.size, count * level.size end
  for i = 1, op.arguments do
    local value, is_batched = given[i], examples.levels_of(given[i]) ~= nil
    for level = is_batched and #levels or 0, 1, -1 do value = examples.all(value, levels[level]) end
    stack[i], stack[op.arguments + i] = contiguous(is_batched and value:flatten(1, #levels) or value), is_batched
  end
  local results = { op.vmap(table.unpack(stack, 1, 2 * op.arguments)) }
  for i = 1, op.results do
    if not is_tensor(results[i]) or results[i].shape[1] ~= count then
      fail("%s: the host's vmap must give a tensor with %d examples along dimension 1 as result %d", name, count, i)
    end
    results[i] = results[i]:unflatten(1, sizes)
    for _, level in ipairs(levels) do results[i] = private.vmap_in(results[i], 1, level.id) end
  end
  return results
end

---What a stream op's gradient is asked for, by argument. The argument itself may not be kept.
---@param name string
---@param op neap.HostOp
---@param ... any
---@return neap.ForeignJob[]
local function requests_for(name, op, ...)
  local requests = {}
  for i, value in pairs { ... } do
    local output = is_tensor(value) and { shape = { table.unpack(value.shape) }, dtype = value.dtype }
    requests[i] = output and { name = name, code = op.code, role = i, outputs = { output } } or nil
  end
  return requests
end

---@param name string
---@param op neap.HostOp
local function add_stream_functions(name, op)
  local code, launch_foreign = op.code, private.launch_foreign
  function op.forward(...) return launch_foreign({ name = name, code = code }, ...) end
  op.gradient = op.has_gradient and launch_foreign or function() error("it has no derivative", 0) end
end

---@param name string
---@param op neap.HostOp
---@return function
local function forward_of(name, op)
  local forward = for_each_example(name, op.forward)
  return function(ctx, ...)
    local values, saved, count = { ... }, {}, op.arguments + op.results
    local levels = op.vmap and examples.levels_of(...)
    local results = levels and run_batched(name, op, levels, values) or { forward(...) }
    for i = 1, op.results do
      if not is_tensor(results[i]) then
        fail("%s: the host's function gave %s as result %d, not a tensor", name, arguments.show(results[i]), i)
      end
      values[op.arguments + i] = results[i]
    end
    local tensors = {}
    ctx.requests = op.code and requests_for(name, op, ...)
    for i = 1, count do
      if is_tensor(values[i]) then
        tensors[i] = values[i]
        local is_read = op.flags & (i <= op.arguments and READS_ARGUMENTS or READS_RESULTS) ~= 0
        saved[i], values[i] = is_read and values[i] or nil, nil
      end
    end
    ctx.plain_values = values
    ctx:save_for_backward(table.unpack(saved, 1, count))
    ctx:save_for_forward(table.unpack(tensors, 1, count))
    return table.unpack(results, 1, op.results)
  end
end

---@param name string
---@param op neap.HostOp
---@return function
local function backward_of(name, op)
  local gradient = for_each_example(name, op.gradient)
  if op.flags & GRADIENT_USES_OPS == 0 then gradient = first_order_only(name, "gradient", gradient) end
  return function(ctx, ...)
    local stack, grads, count = { ctx:saved_tensors() }, { ... }, op.arguments + op.results
    for i = 1, count do stack[i] = stack[i] or ctx.plain_values[i] end
    for i = 1, op.results do stack[count + i] = grads[i] end
    local answer = {}
    for i = 1, op.arguments do
      local request = op.code and ctx.requests[i] or i
      answer[i] = ctx.needs_input_grad[i] and gradient(request, table.unpack(stack, 1, count + op.results))
    end
    return table.unpack(answer, 1, op.arguments)
  end
end

---@param name string
---@param op neap.HostOp
---@return function?
local function jvp_of(name, op)
  if not op.jvp then return nil end
  local jvp, count = for_each_example(name, op.jvp), op.arguments + op.results
  if op.rule_flags & JVP_USES_OPS == 0 then jvp = first_order_only(name, "jvp", jvp) end
  return function(ctx, ...)
    local stack = table.move({ ... }, 1, op.arguments, count + 1, { ctx:saved_tensors() })
    for i = 1, count do stack[i] = stack[i] or ctx.plain_values[i] end
    return jvp(table.unpack(stack, 1, count + op.arguments))
  end
end

---@param neap table
---@param name string
---@param op neap.HostOp
return function(neap, name, op)
  neap.ops = neap.ops or {}
  if not name:find "^[%a_][%w_]*$" then fail("neap_register_op: %s is not a Lua name", arguments.show(name)) end
  if neap.ops[name] then fail("neap_register_op: there already is an op '%s'", name) end
  if op.code then add_stream_functions(name, op) end
  local apply = Function {
    name = name, forward = forward_of(name, op), backward = backward_of(name, op), jvp = jvp_of(name, op),
    generate_vmap_rule = true,
  }
  neap.ops[name] = function(...)
    local given = table.pack(...)
    if given.n > op.arguments then
      fail("%s: takes at most %d argument%s, and got %d", name, op.arguments, op.arguments == 1 and "" or "s", given.n)
    end
    for i = 1, given.n do given[i] = contiguous(given[i]) end
    return apply(table.unpack(given, 1, op.arguments))
  end
end
