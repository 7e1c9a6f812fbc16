-- What every optimizer shares: parameter groups, state by parameter, and saving and loading both.
local private = ...
local arguments = require "neap.arguments"
local core = require "neap.core"
local history = require "neap.optim.history"
local listings = require "neap.nn.listings"
local matching = require "neap.optim.matching"
local states = require "neap.optim.states"
local tree = require "neap.nn.tree"

local fail, show, zero_grad, live = arguments.fail, arguments.show, core.internal.zero_grad, private.live

---@class neap.optim.Group
---@field params any[]
---@field [string] any the options, such as `lr`, which may be changed between steps

---@class neap.optim.Optimizer
---@field __name string
---@field options neap.Formal[] the class's options, in positional order
---@field defaults table<string, any>
---@field param_groups neap.optim.Group[]
---@field state table<any, table<string, any>> by parameter; made at its first gradient
---@field update fun(self: neap.optim.Optimizer, group: neap.optim.Group) steps one group
---@field check_group fun(self: neap.optim.Optimizer, group: neap.optim.Group) raises if options conflict
---@field state_kinds table<string, neap.Formal> what a loaded parameter's state must hold
---@field fit_state? fun(self: neap.optim.Optimizer, state: table, parameter: any) converts a loaded state in place
---@field rejoin_state? fun(self: neap.optim.Optimizer, state: table, order: any[]) where one state covers all
---@field param_names table<any, string> what their modules called the parameters
---@field owns? fun(parameter: any): boolean whose states are loaded, if not all
---@field check_order? fun() raises if a state was loaded for the wrong parameter
---@overload fun(params: any[], ...): neap.optim.Optimizer
local Optimizer = { __name = "Optimizer", options = {}, state_kinds = {}, check_group = function() end }

---The `update` functions that change nothing while a GPU holds an error to report. Others must wait for it.
---@type table<function, boolean>
Optimizer.IS_GUARDED = {}

---Those that also read no tensor and call nothing of the script's, so that a replay can call them by themselves.
---@type table<function, boolean>
Optimizer.IS_FUSED = {}

local function construct(class, ...)
  local optimizer = setmetatable({}, class)
  optimizer:init(...)
  return optimizer
end

---Makes a class of optimizers, which defines `update` (or `step`) and may list its own `options`.
---@param name string
---@return neap.optim.Optimizer
function Optimizer:extend(name)
  arguments.read("extend", { "name", arguments.string }, name)
  local class = { __name = name, __tostring = self.__tostring }
  class.__index = class
  return setmetatable(class, { __index = self, __call = construct })
end

local PARAMS = {
  "params",
  arguments.kind("a list of tensors, such as model:parameters(), or a list of groups", function(value)
    return type(value) == "table" and value[1] ~= nil
  end),
}

---Reads the class's options; or, where it lists none, takes a table of unchecked defaults.
---@param ... any params, options
function Optimizer:init(...)
  local params, given = ...
  if #self.options == 0 then
    params = arguments.read(self.__name, PARAMS, params)
    given = arguments.read(self.__name, { "defaults", arguments.table, {} }, given)
  else
    local formals = { PARAMS, table.unpack(self.options) }
    -- Ported scripts choose among PyTorch's implementations with these, and neap has one.
    formals[#formals + 1] = { "foreach", arguments.boolean, optional = true }
    formals[#formals + 1] = { "fused", arguments.boolean, optional = true }
    given = arguments.parser(self.__name, formals)(...)
    params, given.params, given.foreach, given.fused = given.params, nil, nil, nil
  end
  self.defaults, self.param_groups, self.state, self.param_names = given, {}, {}, {}
  for _, group in ipairs(type(params[1]) == "table" and params or { { params = params } }) do
    self:add_param_group(group)
  end
end

-- A copy of `source` without its parameters, with each option checked, or taken from `fallback`.
-- Other keys are the user's own, such as a name.
local function read_options(self, caller, source, fallback)
  local group = {}
  for key, value in pairs(fallback) do group[key] = value end
  for key, value in pairs(source) do
    if type(key) ~= "string" then fail("%s: a group's keys are names, got %s", caller, show(key)) end
    group[key] = value
  end
  group.params = nil
  for _, formal in ipairs(self.options) do
    group[formal[1]] = arguments.read(caller, formal, group[formal[1]])
  end
  self:check_group(group)
  return group
end

local function read_params(self, params)
  if core.is_tensor(params) then params = { params } end
  if type(params) ~= "table" then
    fail("%s: a group's params must be a list of tensors, got %s", self.__name, show(params))
  end
  local is_taken, list, count = {}, {}, 0
  for _, group in ipairs(self.param_groups) do
    for _, parameter in ipairs(group.params) do is_taken[parameter] = true end
  end
  for _ in pairs(params) do count = count + 1 end
  for i = 1, count do
    local parameter = params[i]
    if not core.is_tensor(parameter) then
      fail("%s: parameter %d must be a tensor, got %s", self.__name, i, show(parameter))
    elseif not parameter.is_leaf then
      fail("%s: parameter %d is the result of an op, and only leaves get gradients", self.__name, i)
    elseif is_taken[parameter] then
      fail("%s: parameter %d is listed twice, and would take two steps", self.__name, i)
    end
    list[i], is_taken[parameter] = parameter, true
  end
  return list
end

-- By optimizer and parameter, what was known of its list when it was added.
local origins = private.new_notes()

---Adds parameters with options of their own. Those left out are the optimizer's defaults.
---@param group { params: any[], [string]: any }
function Optimizer:add_param_group(group)
  arguments.read(self.__name, { "a parameter group", arguments.table }, group)
  local added = read_options(self, self.__name, group, self.defaults)
  added.params = read_params(self, group.params)
  table.insert(self.param_groups, added)
  for _, parameter in ipairs(added.params) do self.param_names[parameter] = tree.last_name(parameter) end
  origins[self] = origins[self] or setmetatable({}, { __mode = "k" })
  for parameter, origin in pairs(listings.origins(core.is_tensor(group.params) and added.params or group.params)) do
    origins[self][parameter] = origin
  end
end

---@return neap.optim.Group[]
local function groups_of(optimizer, method)
  local groups = type(optimizer) == "table" and optimizer.param_groups
  if not groups then fail("%s: call it with a colon, as in optimizer:%s()", method, method) end
  return optimizer.param_groups
end

Optimizer.groups_of = groups_of

local parse_zero_grad = arguments.parser("zero_grad", { { "set_to_none", arguments.boolean, true } })

---Drops every parameter's gradient, or fills it with zeros.
---@param ... any set_to_none = true
function Optimizer:zero_grad(...)
  local groups = groups_of(self, "zero_grad")
  local set_to_none = select("#", ...) == 0 or parse_zero_grad(...).set_to_none
  for i = 1, #groups do zero_grad(groups[i].params, set_to_none) end
end

local parse_step = arguments.parser("step", { { "closure", arguments.callback, optional = true } })

local function update_groups(self)
  local groups = self.param_groups
  for i = 1, #groups do self:update(groups[i]) end
  history.note_step(self)
end

---Updates each parameter that has a gradient.
---@param ... any closure: computes the loss and its gradients first
---@return any loss what the closure returned
function Optimizer:step(...)
  groups_of(self, "step")
  local closure = select("#", ...) > 0 and parse_step(...).closure
  if self.check_order then matching.confirm(self) end
  local loss = closure and core.enable_grad(closure) or nil
  if Optimizer.IS_FUSED[self.update] then
    live(update_groups, self)
  else
    if not Optimizer.IS_GUARDED[self.update] then core.cuda.synchronize() end
    update_groups(self)
  end
  return loss
end

-- Tables are copied, at any depth, and `copy_tensor` says what becomes of tensors.
local function copy(value, copy_tensor, copies)
  if core.is_tensor(value) then return copy_tensor(value) end
  if type(value) ~= "table" then return value end
  copies = copies or {}
  if not copies[value] then
    copies[value] = {}
    for key, item in pairs(value) do copies[value][key] = copy(item, copy_tensor, copies) end
  end
  return copies[value]
end

---The options and the state, with parameters numbered from 1. Tensors share memory with the optimizer's.
---@return { state: table<integer, table>, param_groups: table[], param_names: table, param_hashes: integer[] }
function Optimizer:state_dict()
  local saved, number = { state = {}, param_groups = {} }, 0
  local groups = groups_of(self, "state_dict")
  saved.param_names, saved.param_hashes = matching.describe(self)
  states.settle(self)
  for i, group in ipairs(groups) do
    local saved_group = { params = {} }
    for key, value in pairs(group) do
      if key ~= "params" then saved_group[key] = copy(value, core.detach) end
    end
    for position, parameter in ipairs(group.params) do
      number = number + 1
      saved_group.params[position], saved.state[number] = number, copy(self.state[parameter], core.detach)
    end
    saved.param_groups[i] = saved_group
  end
  return saved
end

---Raises unless a loaded state fits its parameter.
---@param state table<string, any>
---@param parameter any
---@param caller string starts the message
function Optimizer:check_state(state, parameter, caller)
  for _, formal in ipairs(self.state_kinds) do
    local value = state[formal[1]]
    if core.is_tensor(value) and value.shape ~= parameter.shape then
      fail("%s: %s has shape %s, but the parameter has %s", caller, formal[1], value.shape, parameter.shape)
    end
  end
end

local function read_state(self, source, parameter, number)
  local caller = ("load_state_dict: parameter %s"):format(number)
  arguments.read(caller, { "its state", arguments.table }, source)
  local state = {}
  for key, value in pairs(source) do state[key] = value end
  for _, formal in ipairs(self.state_kinds) do
    state[formal[1]] = arguments.read(caller, formal, state[formal[1]])
  end
  self:check_state(state, parameter, caller)
  state = copy(state, function(tensor)
    if tensor.shape ~= parameter.shape then return tensor:to(parameter.device):clone() end
    return core.empty_like(parameter, { dtype = tensor.dtype }):copy_(tensor)
  end)
  if self.fit_state then self:fit_state(state, parameter) end
  return state
end

local NUMBER = { "a parameter's number", arguments.integer }
local ORDER = { "order", arguments.list_of(arguments.tensor), optional = true }

-- PyTorch numbers parameters from 0, and before version 1.6 by their addresses.
local function is_from_pytorch(saved)
  for _, group in ipairs(saved.param_groups) do
    local first = NUMBER[2].read(group.params[1])
    if first then return not saved.param_hashes and (first == 0 or first > 1 << 20) end
  end
  return false
end

---Takes a copy of what `state_dict` gave, here or in PyTorch, on the parameters' devices. A bad one changes nothing.
---@param saved { state: table<integer, table>, param_groups: table[], param_names?: table, param_hashes?: table }
---@param order? any[] the parameters as PyTorch's optimizer had them, where neap cannot tell
function Optimizer:load_state_dict(saved, order)
  local caller, groups = "load_state_dict", groups_of(self, "load_state_dict")
  local function read_table(name, value) return arguments.read(caller, { name, arguments.table }, value) end
  read_table("state_dict", saved)
  local saved_groups = read_table("param_groups", saved.param_groups)
  local saved_state = read_table("state", saved.state)
  if #saved_groups ~= #groups then
    fail("%s: the state has %d parameter groups, but the optimizer has %d", caller, #saved_groups, #groups)
  end

  for i, group in ipairs(groups) do
    local numbers = read_table("params", read_table("a parameter group", saved_groups[i]).params)
    if #numbers ~= #group.params then
      fail("%s: group %d has %d parameters, but the optimizer's has %d", caller, i, #numbers, #group.params)
    end
    for position = 1, #numbers do arguments.read(caller, NUMBER, numbers[position]) end
  end

  local _ <close> = core.no_grad()
  order = arguments.read(caller, ORDER, order)
  if is_from_pytorch(saved) then
    saved = require "neap.optim.pytorch_state"(self, saved, origins[self] or {}, order)
    saved_groups, saved_state = saved.param_groups, saved.state
  elseif order then
    fail("%s: only a state from PyTorch takes an order", caller)
  end
  local options, all_numbers, group_of = {}, {}, {}
  for i, group in ipairs(groups) do
    local numbers = saved_groups[i].params
    options[i] = copy(read_options(self, caller, saved_groups[i], self.defaults), core.clone)
    options[i].params = group.params
    for position = 1, #numbers do
      local number = arguments.read(caller, NUMBER, numbers[position])
      all_numbers[#all_numbers + 1], group_of[number] = number, i
    end
  end
  local number_of, check_order = matching.match(self, all_numbers, read_table("param_names", saved.param_names or {}),
    read_table("param_hashes", saved.param_hashes or {}))
  local state = {}
  for i, group in ipairs(groups) do
    for position, parameter in ipairs(group.params) do
      local number = number_of[parameter]
      -- Schedulers know the groups by their places, so those cannot follow the parameters.
      if group_of[number] ~= i then
        fail("%s: parameter %s of group %d was saved in group %d; make the groups in the same order in each run",
          caller, show(self.param_names[parameter] or position), i, group_of[number])
      end
      if saved_state[number] ~= nil and (not self.owns or self.owns(parameter)) then
        state[parameter] = read_state(self, saved_state[number], parameter, number)
      end
    end
  end
  for number in pairs(saved_state) do
    if not group_of[number] then fail("%s: state %s belongs to no parameter", caller, show(number)) end
  end

  -- The groups stay the same tables, since scripts and schedulers hold them.
  for i, group in ipairs(groups) do
    for key in pairs(group) do group[key] = nil end
    for key, value in pairs(options[i]) do group[key] = value end
    history.note_load(group)
  end
  self.state, self.check_order = state, check_order
end

---@return string
function Optimizer:__tostring()
  local lines = { self.__name .. "(" }
  for i, group in ipairs(self.param_groups) do
    local parts = {}
    for _, formal in ipairs(self.options) do
      if group[formal[1]] ~= nil then parts[#parts + 1] = formal[1] .. "=" .. show(group[formal[1]]) end
    end
    lines[i + 1] = ("  group %d (%d parameters): %s"):format(i, #group.params, table.concat(parts, ", "))
  end
  return table.concat(lines, "\n") .. "\n)"
end

return Optimizer
