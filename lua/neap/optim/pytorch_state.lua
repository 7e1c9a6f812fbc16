-- Turns the state of a PyTorch optimizer into one of neap's.
local arguments = require "neap.arguments"
local core = require "neap.core"
local pytorch_order = require "neap.optim.pytorch_order"

local show = arguments.show

local CALLER = "load_state_dict"
local ADVICE = "pass the parameters in PyTorch's order, as in optimizer:load_state_dict(state, { first, second })"

local function fail(format, ...) arguments.fail("%s: %s", CALLER, format:format(...)) end

local function set_of(names)
  local set = {}
  for name in names:gmatch "%S+" do set[name] = true end
  return set
end

local IS_DROPPED = set_of "params param_names foreach fused capturable differentiable"
local IS_RECENT = set_of "maximize decoupled_weight_decay" -- so older states lack them

local function is_scalar(value) return core.is_tensor(value) and value:numel() == 1 end

local function convert_options(optimizer, saved)
  local options = {}
  for key, value in pairs(saved) do
    if not IS_DROPPED[key] then options[key] = is_scalar(value) and value:item() or value end
  end
  for _, formal in ipairs(optimizer.options) do
    local name = formal[1]
    if options[name] == false and formal[2].read(false) == nil then options[name] = nil end -- None
    if options[name] == nil and not formal.optional and not IS_RECENT[name] then
      fail("the state is not that of PyTorch's %s, whose groups have the option %s", optimizer.__name, name)
    end
  end
  return options
end

local function convert_state(optimizer, saved)
  local state = {}
  for key, value in pairs(saved) do state[key] = value end
  for _, formal in ipairs(optimizer.state_kinds) do
    local value = state[formal[1]]
    state[formal[1]] = formal[2] ~= arguments.tensor and is_scalar(value) and value:item() or value or nil
  end
  return next(state) ~= nil and state or nil
end

-- The shape that a state's parameter must have, if it tells.
local function shape_of(optimizer, state)
  for _, formal in ipairs(state and not optimizer.rejoin_state and optimizer.state_kinds or {}) do
    if core.is_tensor(state[formal[1]]) then return state[formal[1]].shape end
  end
end

local function names_of(saved_group)
  return arguments.read(CALLER, { "param_names", arguments.list_of(arguments.string), {} }, saved_group.param_names)
end

-- The parameters that the names stand for, if each stands for one.
local function sole_bearers(bearers)
  local order = {}
  for i, set in ipairs(bearers or {}) do
    order[i] = next(set)
    if next(set, order[i]) then return nil end
  end
  return bearers and order
end

local function infer_order(optimizer, index, origins, saved_group, states)
  local params, numbers = optimizer.param_groups[index].params, saved_group.params
  local bearers = pytorch_order.bearers(params, origins, names_of(saved_group))
  local named, shapes, has_state = sole_bearers(bearers), {}, false
  for place, number in ipairs(numbers) do
    shapes[place], has_state = shape_of(optimizer, states[number]), has_state or states[number] ~= nil
  end
  if named or not has_state then return named or params end
  local order, is_unknown = pytorch_order.find(params, origins, function(parameter, place)
    return (not shapes[place] or parameter.shape == shapes[place]) and (not bearers or bearers[place][parameter])
  end, function(place) return optimizer.rejoin_state ~= nil or states[numbers[place]] ~= nil end)
  if is_unknown then
    fail("cannot tell in which order PyTorch had group %d, since it lists a module's own parameters first and a " ..
      "dict's or one statement's as they were written, and several orders fit; %s", index, ADVICE)
  elseif not order then
    fail("the shapes in the state of group %d are not those of its parameters; if the model is the same, %s", index,
      ADVICE)
  end
  return order
end

local function given_order(params, index, given)
  local is_wanted, order = {}, {}
  for _, parameter in ipairs(params) do is_wanted[parameter] = true end
  for _, parameter in ipairs(given) do
    if is_wanted[parameter] then order[#order + 1], is_wanted[parameter] = parameter, nil end
  end
  if #order < #params then fail("the order lacks %d of the parameters of group %d", #params - #order, index) end
  return order
end

-- Names that are unique in the whole optimizer show a parameter that has changed groups.
local function check_groups(optimizer, origins, saved_groups)
  local params, names, own_group, saved_group = {}, {}, {}, {}
  for i, group in ipairs(optimizer.param_groups) do
    for _, parameter in ipairs(group.params) do params[#params + 1], own_group[parameter] = parameter, i end
    for _, name in ipairs(names_of(saved_groups[i])) do names[#names + 1], saved_group[#names + 1] = name, i end
  end
  for place, parameter in ipairs(sole_bearers(pytorch_order.bearers(params, origins, names)) or {}) do
    if own_group[parameter] ~= saved_group[place] then
      fail("parameter %s of group %d was saved in group %d; make the same groups as in PyTorch", show(names[place]),
        own_group[parameter], saved_group[place])
    end
  end
end

---The same state as neap saves it, with each group's numbers in the order of its parameters.
---@param optimizer neap.optim.Optimizer
---@param saved { state: table, param_groups: table[] } with groups of the right sizes
---@param origins table<any, neap.nn.Origin>
---@param given? any[] the parameters in PyTorch's order
---@return { state: table, param_groups: table[] }
return function(optimizer, saved, origins, given)
  local states, groups = {}, {}
  for i, saved_group in ipairs(saved.param_groups) do groups[i] = convert_options(optimizer, saved_group) end
  for number, state in pairs(saved.state) do
    states[number] = convert_state(optimizer, arguments.read(CALLER, { "a parameter's state", arguments.table }, state))
  end
  if not given then check_groups(optimizer, origins, saved.param_groups) end
  for i, group in ipairs(optimizer.param_groups) do
    local numbers, number_of = saved.param_groups[i].params, {}
    local order = given and given_order(group.params, i, given)
      or infer_order(optimizer, i, origins, saved.param_groups[i], states)
    if optimizer.rejoin_state then
      if states[numbers[1]] then optimizer:rejoin_state(states[numbers[1]], order) end
      order = group.params
    end
    for place, parameter in ipairs(order) do number_of[parameter] = numbers[place] end
    groups[i].params = {}
    for place, parameter in ipairs(group.params) do groups[i].params[place] = number_of[parameter] end
  end
  return { state = states, param_groups = groups }
end
