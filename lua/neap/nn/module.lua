-- nn.Module, the class that every layer and model extends. Its instances are the userdata of src/binding/module.c.
local arguments = require "neap.arguments"
local core = require "neap.core"
local listings = require "neap.nn.listings"
local native = require "neap.nn.native"
local saved_names = require "neap.nn.saved_names"
local tree = require "neap.nn.tree"

local fail, internal = arguments.fail, core.internal

---@class neap.nn.Module
---@field training boolean
---@field __name string the class's name
---@field [any] any
---@overload fun(...): any
local Module = setmetatable({ __name = "Module" }, { __call = native.construct }) --[[@as neap.nn.Module]]

local function parent_of(class)
  return getmetatable(class).__index
end

local function is_class(value)
  local metatable = type(value) == "table" and getmetatable(value)
  return type(metatable) == "table" and metatable.__call == native.construct
end

---Makes a class that inherits from this one. Calling the class makes a module and runs its `init`.
---@param name string
---@return neap.nn.Module
function Module:extend(name)
  if not is_class(self) then fail 'extend: call it on a class, as in nn.Module:extend "Block"' end
  arguments.read("extend", { "name", arguments.string }, name)
  return setmetatable({ __name = name }, { __index = self, __call = native.construct })
end

---Sets a new module up. Classes define their own.
---@param ... any
function Module:init(...)
  if select("#", ...) > 0 then fail("%s: takes no arguments, since it defines no init", self.__name) end
end

---What calling the module does. Classes define their own.
---@return any ...
function Module:forward(...) -- luacheck: no unused args
  fail("%s: cannot be called, since it defines no forward", self.__name)
end

---Whether this is an instance of `class`, or of a class that extends it.
---@param class neap.nn.Module
---@return boolean
function Module:is_a(class)
  if not is_class(class) then fail("is_a: expected a module class, got %s", arguments.show(class)) end
  local _, ancestor = native.contents(self)
  while ancestor and ancestor ~= class do ancestor = parent_of(ancestor) end
  return ancestor ~= nil
end

local NAME = {
  "name",
  arguments.kind("a string without dots", function(name)
    return type(name) == "string" and name:find "^[^.]+$"
  end),
}

local parse_buffer = arguments.parser("register_buffer", {
  NAME, { "tensor", arguments.tensor, optional = true }, { "persistent", arguments.boolean, true },
})

---Adds a tensor that moves with the module, and is saved with it if `persistent`, but is not trained.
---@param ... any name, tensor, persistent = true
function Module:register_buffer(...)
  local given = parse_buffer(...)
  native.set_buffer(self, given.name, given.tensor, given.persistent)
end

local function define_setter(method, formal)
  local parse = arguments.parser(method, { NAME, formal })
  Module[method] = function(self, ...)
    local given = parse(...)
    self[given.name] = given[formal[1]]
  end
end

define_setter("add_module", { "module", arguments.kind("a module", native.is_module), optional = true })
define_setter("register_parameter", {
  "param", arguments.kind("an nn.Parameter", internal.is_parameter), optional = true,
})

local function iterate(names, values)
  local position = 0
  return function()
    position = position + 1
    if position <= #names then return names[position], values[position] end
  end
end

-- Defines m:PLURAL(), a list, and m:named_PLURAL(), an iterator, from what `find` returns.
local function define_listing(plural, formals, named_formals, find)
  local parse = arguments.parser(plural, formals)
  local parse_named = arguments.parser("named_" .. plural, named_formals)
  Module[plural] = function(self, ...)
    return (find(self, parse(...)))
  end
  Module["named_" .. plural] = function(self, ...)
    local given = parse_named(...)
    local values, names = find(self, given)
    if given.prefix and given.prefix ~= "" then
      for i, name in ipairs(names) do names[i] = given.prefix .. (name == "" and "" or ".") .. name end
    end
    return iterate(names, values)
  end
end

local PREFIX, RECURSE = { "prefix", arguments.string, "" }, { "recurse", arguments.boolean, true }
local REMOVE_DUPLICATE = { "remove_duplicate", arguments.boolean, true }

for _, role in ipairs { "parameter", "buffer" } do
  define_listing(role .. "s", { RECURSE }, { PREFIX, RECURSE, REMOVE_DUPLICATE }, function(self, given)
    local options = { recurse = given.recurse, every_name = given.remove_duplicate == false }
    local values, names
    if role == "parameter" then
      values, names = listings.collect(self, options)
    else
      values, names = tree.collect(self, role, options)
    end
    tree.note_names(values, names)
    return values, names
  end)
end

define_listing("children", {}, {}, function(self)
  return tree.collect(self, "module", { recurse = false })
end)

define_listing("modules", {}, { PREFIX, REMOVE_DUPLICATE }, function(self, given)
  local options = { recurse = true, every_name = given.remove_duplicate == false }
  local modules, names = tree.collect(self, "module", options)
  table.insert(modules, 1, self)
  table.insert(names, 1, "")
  return modules, names
end)

---@return any
local function find_named(self, caller, role, ...)
  local target = arguments.parser(caller, { { "target", arguments.string } })(...).target
  for name, member in Module["named_" .. role .. "s"](self, { remove_duplicate = false }) do
    if name == target then return member end
  end
  return fail("%s: %s has no %s named '%s'", caller, self.__name, role, target)
end

---The module that `named_modules` lists under a name, such as "encoder.0".
---@param ... any target
---@return neap.nn.Module
function Module:get_submodule(...) return find_named(self, "get_submodule", "module", ...) end

---The parameter that `named_parameters` lists under a name.
---@param ... any target
---@return any
function Module:get_parameter(...)
  local parameter = find_named(self, "get_parameter", "parameter", ...)
  listings.note_pick(parameter)
  return parameter
end

---The buffer that `named_buffers` lists under a name.
---@param ... any target
---@return any
function Module:get_buffer(...) return find_named(self, "get_buffer", "buffer", ...) end

local parse_apply = arguments.parser("apply", { { "fn", arguments.callback } })

---Calls `fn` once on each module: children first, and this one last.
---@param ... any fn
---@return self
function Module:apply(...)
  local fn, seen = parse_apply(...).fn, {}
  local function visit(module)
    seen[module] = true
    for _, child in ipairs(module:children()) do
      if not seen[child] then visit(child) end
    end
    fn(module)
  end
  visit(self)
  return self
end

local parse_train = arguments.parser("train", { { "mode", arguments.boolean, true } })

-- Each child gets its own call of train(), which it may override, and may refer back to its parent. So the
-- outermost call of a coroutine lists the modules that have had theirs.
local switched_by_thread = setmetatable({}, { __mode = "k" })
local SWITCHED = { __close = function(switched) switched_by_thread[switched.thread] = nil end }

---Sets `training` here and in every module below.
---@param ... any mode = true
---@return self
function Module:train(...)
  local mode, thread = parse_train(...).mode, coroutine.running()
  local outermost <close> = not switched_by_thread[thread] and setmetatable({ thread = thread }, SWITCHED)
  local switched = outermost or switched_by_thread[thread]
  switched_by_thread[thread] = switched
  self.training, switched[self] = mode, mode
  for _, child in ipairs(self:children()) do
    if switched[child] ~= mode then child:train(mode) end
  end
  return self
end

---The same as `train(false)`.
---@return self
function Module:eval()
  self:train(false)
  return self
end

local parse_zero_grad = arguments.parser("zero_grad", { { "set_to_none", arguments.boolean, true } })

---Drops every parameter's gradient, or fills it with zeros.
---@param ... any set_to_none = true
function Module:zero_grad(...)
  internal.zero_grad(self:parameters(), parse_zero_grad(...).set_to_none)
end

local parse_requires_grad = arguments.parser("requires_grad_", {
  { "requires_grad", arguments.boolean, true },
})

---Freezes or unfreezes every parameter.
---@param ... any requires_grad = true
---@return self
function Module:requires_grad_(...)
  local wanted = parse_requires_grad(...).requires_grad
  for _, parameter in ipairs(self:parameters()) do parameter.requires_grad = wanted end
  return self
end

local DTYPE_WORDS = { "^b?float", "^u?int", "^bool$", "^complex" }
local COMPLEX_DTYPE = arguments.one_of("complex64", "complex128")
local FORMAT_RANKS = { channels_last = 4, channels_last_3d = 5 }
local parse_to = arguments.parser("to", {
  { "device", arguments.string, optional = true },
  { "dtype", arguments.either(arguments.floating_dtype, COMPLEX_DTYPE), optional = true },
  { "memory_format", arguments.one_of("channels_last", "channels_last_3d", "contiguous"), optional = true },
})

local function read_destination(first, ...)
  if core.is_tensor(first) then return parse_to(first.device, first.dtype, ...) end
  for _, pattern in ipairs(DTYPE_WORDS) do
    if type(first) == "string" and first:find(pattern) then return parse_to(nil, first, ...) end
  end
  return parse_to(first, ...)
end

-- By buffer, what its class's `__buffer_traits` says: "wide" keeps 32 bits at least, and a state may lack an
-- "optional" one.
local function buffer_traits(root)
  local traits = {}
  for _, module in ipairs(Module.modules(root)) do
    for name, trait in pairs(module.__buffer_traits or {}) do
      if module[name] then traits[module[name]] = trait end
    end
  end
  return traits
end

---Converts parameters, their gradients and buffers in place, so that their handles stay the same. A dtype
---applies to the floating-point ones, and a memory format to those of its rank. Running statistics keep 32 bits.
---@param ... any a device, a dtype, both, or a tensor to match; memory_format
---@return self
function Module:to(...)
  local given = read_destination(...)
  local device = given.device and core.empty(0, { device = given.device }).device
  local rank, traits = FORMAT_RANKS[given.memory_format], buffer_traits(self)
  tree.walk(self, { recurse = true }, function(_, tensor, role)
    if role == "module" then return end
    local dtype = (tensor:is_floating_point() or tensor:is_complex() and COMPLEX_DTYPE.read(given.dtype))
      and given.dtype or nil
    if (dtype == "float16" or dtype == "bfloat16") and traits[tensor] == "wide" then dtype = "float32" end
    local format = (not rank or tensor:dim() == rank) and given.memory_format or nil
    internal.convert(tensor, device, dtype, format)
  end)
  return self
end

for method, destination in pairs { cpu = "cpu", float = "float32", double = "float64", half = "float16",
                                   bfloat16 = "bfloat16" } do
  local parse = arguments.parser(method, {})
  Module[method] = function(self, ...)
    parse(...)
    return self:to(destination)
  end
end

local parse_cuda = arguments.parser("cuda", { { "device", arguments.count, optional = true } })

---Moves the module to a GPU.
---@param ... any device: the driver's number, from 0
---@return self
function Module:cuda(...)
  local number = parse_cuda(...).device
  return self:to(number and "cuda:" .. number or "cuda")
end

-- The saved tensors themselves by name, and the names in order.
local function saved_tensors(module, caller)
  local tensors, names = {}, {}
  tree.walk(module, { recurse = true, every_name = true }, function(name, tensor, role, persistent)
    if role == "module" or not persistent then return end
    if tensors[name] then fail("%s: two tensors have the name '%s'", caller, name) end
    tensors[name], names[#names + 1] = tensor, name
  end)
  return tensors, names
end

local parse_state_dict = arguments.parser("state_dict", {})

---Parameters and persistent buffers by name. They share memory with the module, and have no history.
---@return table<string, any>
function Module:state_dict(...)
  parse_state_dict(...)
  local state = saved_tensors(self, "state_dict")
  for name, tensor in pairs(state) do state[name] = tensor:detach() end
  return state
end

local function summarise(problems)
  local shown = table.concat(problems, "; ", 1, math.min(#problems, 8))
  return #problems > 8 and ("%s; and %d more"):format(shown, #problems - 8) or shown
end

-- Whether a tied tensor would get the same values from both.
local function agree(target, first, second)
  if rawequal(first, second) then return true end
  first, second = first:to(target.dtype), second:to(first.device, target.dtype)
  return first:eq(second):logical_or(first:ne(first):logical_and(second:ne(second))):all():item()
end

local parse_load = arguments.parser("load_state_dict", { { "strict", arguments.boolean, true } })

---Copies `state` into the module. All of it is checked first, so a bad one changes nothing.
---@param state table<string, any>
---@param ... any strict = true: whether missing and unexpected names are errors
---@return string[] missing_keys
---@return string[] unexpected_keys
function Module:load_state_dict(state, ...)
  arguments.read("load_state_dict", { "state_dict", arguments.table }, state)
  local strict = parse_load(...).strict
  local targets, names = saved_tensors(self, "load_state_dict")
  local missing, unexpected, problems, first_names, traits = {}, {}, {}, {}, buffer_traits(self)
  local is_given = {} -- a tied tensor needs only one of its names
  state = saved_names.translate(state, targets)
  for name, target in pairs(targets) do is_given[target] = is_given[target] or state[name] ~= nil end
  local _ <close> = core.no_grad()
  for _, name in ipairs(names) do
    local source, target = state[name], targets[name]
    local shape, first_name = target.shape, first_names[target]
    if source == nil then
      local is_needed = not is_given[target] and traits[target] ~= "optional"
      if is_needed then missing[#missing + 1] = name end
      if is_needed and strict then problems[#problems + 1] = ("'%s' is missing"):format(name) end
    elseif not core.is_tensor(source) then
      problems[#problems + 1] = ("'%s' must be a tensor, got %s"):format(name, arguments.show(source))
    elseif source.shape ~= shape then
      problems[#problems + 1] = ("'%s' has shape %s instead of %s"):format(name, source.shape, shape)
    elseif source:is_complex() and not target:is_complex() then
      problems[#problems + 1] = ("'%s' is %s, which %s cannot hold"):format(name, source.dtype, target.dtype)
    elseif not first_name then
      first_names[target] = name
    elseif not agree(target, state[first_name], source) then
      problems[#problems + 1] = ("'%s' and '%s' differ, but are one tied tensor"):format(first_name, name)
    end
  end
  for name in pairs(state) do
    if not targets[name] then unexpected[#unexpected + 1] = tostring(name) end
  end
  table.sort(unexpected)
  for _, name in ipairs(strict and unexpected or {}) do
    problems[#problems + 1] = ("'%s' is unexpected"):format(name)
  end
  if #problems > 0 then
    fail("load_state_dict: cannot load %s: %s%s", self.__name, summarise(problems),
      saved_names.explain(state, missing, unexpected))
  end

  for _, name in ipairs(names) do
    if first_names[targets[name]] == name then targets[name]:copy_(state[name]) end
  end
  return missing, unexpected
end

---What printing shows between the parentheses. Override it to describe a layer.
---@return string
function Module:extra_repr()
  return ""
end

local function draw(module, indent, lines, drawn)
  local extra = module:extra_repr()
  local children, names = tree.collect(module, "module", { recurse = false, every_name = true })
  if #children == 0 or drawn[module] then
    lines[#lines] = ("%s%s(%s)"):format(lines[#lines], module.__name, #children > 0 and "..." or extra)
    return
  end
  drawn[module] = true
  lines[#lines] = lines[#lines] .. module.__name .. "("
  if extra ~= "" then lines[#lines + 1] = indent .. "  " .. extra end
  for i, child in ipairs(children) do
    lines[#lines + 1] = ("%s  (%s): "):format(indent, names[i])
    draw(child, indent .. "  ", lines, drawn)
  end
  lines[#lines + 1] = indent .. ")"
end

---The module as a tree. One that has been drawn already is shortened to `Name(...)`.
---@return string
function Module:__tostring()
  local lines = { "" }
  draw(self, "", lines, {})
  return table.concat(lines, "\n")
end

---Iterates over the fields, in the order of assignment.
function Module:__pairs()
  local fields, _, ordered_keys = native.contents(self)
  local keys, values = {}, {}
  for i, key in ipairs(ordered_keys) do keys[i], values[i] = key, fields[key] end
  return iterate(keys, values)
end

for name, method in pairs((require "neap.nn.hooks")) do Module[name] = method end
Module.clone = require "neap.nn.clone"

for name, method in pairs(Module --[[@as table]]) do
  if type(method) == "function" and name ~= "extend" then Module[name] = native.method(method) end
end

return Module
