-- An optimizer whose state is divided among the ranks. Each parameter has one owner, which keeps its state, steps it
-- and sends the result to the others. Its saved form is the plain optimizer's, so it loads on any number of ranks.
local private = ...
local arguments = require "neap.arguments"
local objects = require "neap.dist.objects"
local support = require "neap.dist.support"
local LBFGS = require "neap.optim.lbfgs"
local Optimizer = require "neap.optim.optimizer"

local NAME = "ZeroRedundancyOptimizer"

---@class neap.dist.ZeroRedundancyOptimizer: neap.optim.Optimizer
---@field optim neap.optim.Optimizer the wrapped one, which has every group, and this rank's share of the state
---@field rank integer
---@field loads integer[] the bytes of the parameters that each rank owns
---@field owners table<any, integer> by parameter
---@field consolidated? table
local Sharded = Optimizer:extend(NAME)

local OPTIMIZER_CLASS = {
  "optimizer_class",
  arguments.kind("an optimizer's class, such as optim.Adam", function(class)
    return type(class) == "table" and rawget(class, "__index") == class and class.add_param_group
  end),
}

Sharded.options = { OPTIMIZER_CLASS }

-- The largest parameter goes first, to the rank that has least.
local function assign(self, group)
  local order, params = {}, group.params
  for i = 1, #params do order[i] = i end
  table.sort(order, function(a, b)
    return params[a]:numel() > params[b]:numel() or params[a]:numel() == params[b]:numel() and a < b
  end)
  for _, i in ipairs(order) do
    local lightest = 1
    for place, load in ipairs(self.loads) do lightest = load < self.loads[lightest] and place or lightest end
    self.loads[lightest] = self.loads[lightest] + params[i]:numel() * params[i]:element_size()
    self.owners[params[i]] = lightest - 1
    if lightest - 1 ~= self.rank then self.optim.state[params[i]] = nil end
  end
end

---@param params any[] parameters or groups, the same on every rank
---@param options table `optimizer_class`, and that class's own options
---@param surplus nil
function Sharded:init(params, options, surplus)
  if surplus ~= nil then arguments.fail("%s: takes the parameters and one table of options", NAME) end
  local defaults = {}
  options = arguments.read(NAME, { "options", arguments.table, {} }, options)
  for key, value in pairs(options) do defaults[key] = value end
  local class = arguments.read(NAME, OPTIMIZER_CLASS, defaults.optimizer_class)
  if class.step == LBFGS.step then arguments.fail("%s: LBFGS needs all the parameters on one rank", NAME) end
  defaults.optimizer_class = nil
  local rank, ranks = private.dist.join(NAME)
  self.optim, self.rank, self.loads, self.owners = class(params, defaults), rank, {}, {}
  self.defaults, self.options = self.optim.defaults, self.optim.options
  self.param_groups, self.state = self.optim.param_groups, self.optim.state
  local owners = self.owners
  self.param_names = self.optim.param_names
  function self.optim.owns(parameter) return owners[parameter] == rank end
  for place = 1, ranks do self.loads[place] = 0 end
  for _, group in ipairs(self.param_groups) do assign(self, group) end
end

---@param group { params: any[], [string]: any }
function Sharded:add_param_group(group)
  self.optim:add_param_group(group)
  assign(self, self.param_groups[#self.param_groups])
end

local function step_own_share(self)
  local groups, whole = self.param_groups, {}
  local _ <close> = setmetatable({}, {
    __close = function() for i, params in ipairs(whole) do groups[i].params = params end end,
  })
  for i, group in ipairs(groups) do
    whole[i], group.params = group.params, {}
    for _, parameter in ipairs(whole[i]) do
      if self.owners[parameter] == self.rank then table.insert(group.params, parameter) end
    end
  end
  self.optim:step()
end

local function share_results(self)
  local stepped = {}
  for place in ipairs(self.loads) do stepped[place] = {} end
  for _, group in ipairs(self.param_groups) do
    for _, parameter in ipairs(group.params) do
      if parameter.grad then table.insert(stepped[self.owners[parameter] + 1], parameter) end
    end
  end
  for place, parameters in ipairs(stepped) do support.broadcast_all("step", parameters, place - 1) end
end

-- Optimizer.step calls this for each group, after any closure. The first call steps them all.
function Sharded:update(group)
  if group ~= self.param_groups[1] then return end
  self.consolidated = nil
  step_own_share(self)
  if #self.loads > 1 then share_results(self) end
end

Optimizer.IS_GUARDED[Sharded.update] = true -- the wrapped optimizer waits if it has to

local parse_consolidate = arguments.parser("consolidate_state_dict", { { "to", arguments.count, 0 } })

---Gathers every rank's state in the host memory of rank `to`, for its `state_dict()`. All must call it.
---@param ... any to = 0
function Sharded:consolidate_state_dict(...)
  Optimizer.groups_of(self, "consolidate_state_dict")
  local to, own, whole = parse_consolidate(...).to, self.optim:state_dict().state, {}
  if to >= #self.loads then arguments.fail("consolidate_state_dict: there is no rank %d among %d", to, #self.loads) end
  for place in ipairs(self.loads) do
    local share = objects.broadcast("consolidate_state_dict", own, place - 1)
    for number, state in pairs(self.rank == to and share or {}) do whole[number] = state end
  end
  self.consolidated = self.rank == to and whole or nil
end

---@return table state_dict as the wrapped class would give it on one rank
function Sharded:state_dict()
  Optimizer.groups_of(self, "state_dict")
  if #self.loads > 1 and not self.consolidated then
    arguments.fail("state_dict: rank %d has only its share; first call consolidate_state_dict(%d) on every rank, " ..
      "or use dist.save_checkpoint", self.rank, self.rank)
  end
  local saved = self.optim:state_dict()
  saved.state = self.consolidated or saved.state
  return saved
end

---Takes this rank's share of a whole state.
---@param saved table
---@param order? any[]
function Sharded:load_state_dict(saved, order)
  Optimizer.groups_of(self, "load_state_dict")
  self.optim:load_state_dict(saved, order)
  self.state, self.consolidated = self.optim.state, nil
end

return Sharded
