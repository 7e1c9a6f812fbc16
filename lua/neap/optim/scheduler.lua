-- What every learning-rate scheduler shares: checked options, the count of steps, and saving and loading.
local arguments = require "neap.arguments"
local history = require "neap.optim.history"
local Optimizer = require "neap.optim.optimizer"

local fail = arguments.fail

---@class neap.optim.Scheduler
---@field __name string
---@field options neap.Formal[] the class's options after the optimizer, in positional order
---@field state_kinds neap.Formal[] what it saves besides its options
---@field optimizer neap.optim.Optimizer
---@field last_epoch integer how many steps it has taken
---@field base_lrs number[] each group's `initial_lr`
---@field extend fun(self: neap.optim.Scheduler, name: string): neap.optim.Scheduler
---@field rate fun(self: neap.optim.Scheduler, lr: number, base: number, index: integer): number of one group
---@field [string] any
---@overload fun(optimizer: neap.optim.Optimizer, ...): neap.optim.Scheduler
local Scheduler = { __name = "LRScheduler", extend = Optimizer.extend }

---@param expected string
---@param item neap.Kind
---@return neap.Kind kind a list of any length, which is copied
function Scheduler.list_of(expected, item)
  return {
    expected = expected,
    read = function(value)
      if type(value) == "table" then return arguments.list(#value, item).read(value) end
    end,
  }
end

Scheduler.RATES = Scheduler.list_of("a list of numbers", arguments.number)
Scheduler.LAST_EPOCH = { "last_epoch", arguments.integer, -1 }
Scheduler.options = { Scheduler.LAST_EPOCH }
Scheduler.state_kinds = {}

local OPTIMIZER = {
  "optimizer",
  arguments.kind("an optimizer", function(value) return type(value) == "table" and value.param_groups end),
}

---Checks the arguments and stores them as fields.
---@param ... any optimizer, then the class's options
function Scheduler:read_options(...)
  for key, value in pairs(arguments.parser(self.__name, { OPTIMIZER, table.unpack(self.options) })(...)) do
    self[key] = value
  end
  history.only_skipped(self)
  history.before_start(self.optimizer)
end

---An option that holds one value for all the groups, or a list with one for each.
---@param name string
---@return any[]
function Scheduler:per_group(name)
  local value, count = self[name], #self.optimizer.param_groups
  if type(value) == "table" and #value ~= count then
    fail("%s: %s has %d values, but the optimizer has %d groups", self.__name, name, #value, count)
  end
  local list = {}
  for i = 1, count do list[i] = type(value) == "table" and value[i] or value end
  return list
end

---Raises if the options conflict, and sets what follows from them.
function Scheduler:prepare() end -- luacheck: no unused args

---@param ... any optimizer, then the class's options
function Scheduler:init(...)
  self:read_options(...)
  self:prepare()
  self.base_lrs = {}
  for i, group in ipairs(self.optimizer.param_groups) do
    if self.last_epoch ~= -1 and not group.initial_lr then
      fail("%s: last_epoch resumes a schedule, but group %d has no initial_lr", self.__name, i)
    end
    group.initial_lr = group.initial_lr or arguments.read(self.__name, { "lr", arguments.number }, group.lr)
    self.base_lrs[i] = group.initial_lr
  end
  self:move_to(self.last_epoch + 1, true)
  history.after_start(self.optimizer)
end

---Each group's rate at `last_epoch`. Override this, or `rate`, for a schedule of your own.
---@return number[]
function Scheduler:get_lr()
  local groups, rates = self.optimizer.param_groups, {}
  if not self.rate then fail("%s: defines neither get_lr nor rate", self.__name) end
  for i, group in ipairs(groups) do
    if not self.base_lrs[i] then fail("%s: group %d was added after the scheduler was made", self.__name, i) end
    rates[i] = self:rate(group.lr, self.base_lrs[i], i)
  end
  return rates
end

---Sets every group's rate, or on an error none.
---@param epoch integer
---@param is_first? boolean whether the groups hold the rates that the schedule starts from
function Scheduler:move_to(epoch, is_first)
  local previous, groups = self.last_epoch, self.optimizer.param_groups
  local _ <close> = setmetatable({}, { __close = function(_, problem)
    self.last_epoch, self.is_first = problem and previous or epoch, nil
  end })
  self.last_epoch, self.is_first = epoch, is_first
  local formal = { "the rates", arguments.list(#groups, arguments.number) }
  self._last_lr = arguments.read(self.__name, formal, self:get_lr())
  for i, group in ipairs(groups) do group.lr = self._last_lr[i] end
end

---Starts again from the groups' initial rates.
function Scheduler:restart()
  for i, base in ipairs(self.base_lrs) do self.optimizer.param_groups[i].lr = base end
  self:move_to(0, true)
end

---@param method string
function Scheduler:check_self(method)
  if type(self) ~= "table" or not self.optimizer then
    fail("%s: call it with a colon, as in scheduler:%s()", method, method)
  end
end

local parse_step = arguments.parser("step", {})

---Sets the rates for the next epoch. Call it after the optimizer's step. It passes if a scaler skipped that.
function Scheduler:step(...)
  Scheduler.check_self(self, "step")
  parse_step(...)
  if not history.only_skipped(self) then self:move_to(self.last_epoch + 1) end
end

---@return number[] rates those that it last set, one for each group
function Scheduler:get_last_lr()
  Scheduler.check_self(self, "get_last_lr")
  return Scheduler.RATES.read(self._last_lr)
end

local IS_PLAIN = { number = true, string = true, boolean = true }

-- A copy of a plain value or of a list of them, and nil for anything else.
local function plain_copy(value)
  if type(value) ~= "table" then
    if IS_PLAIN[type(value)] then return value end
    return nil
  end
  local copy = {}
  for key, item in pairs(value) do
    if not IS_PLAIN[type(item)] then return nil end
    copy[key] = item
  end
  return copy
end

---Its numbers, strings, booleans and lists of those. The rates in force are in the optimizer's state.
---@return table<string, any>
function Scheduler:state_dict()
  Scheduler.check_self(self, "state_dict")
  local saved = {}
  for key, value in pairs(self) do saved[key] = plain_copy(value) end
  for _, formal in ipairs(self.state_kinds) do saved[formal[1]] = plain_copy(self[formal[1]]) end -- some are inherited
  for i, child in ipairs(self.schedulers or {}) do
    saved._schedulers = saved._schedulers or {}
    saved._schedulers[i] = child:state_dict()
  end
  return saved
end

-- Checks a saved state, and lists the fields that each scheduler is to take from it.
local function read_state(self, saved, changes)
  local caller, rates = "load_state_dict", arguments.list(#self.optimizer.param_groups, arguments.number)
  arguments.read(caller, { "state_dict", arguments.table }, saved)
  if saved._step_count or saved._milestones or saved.min_lrs then -- each of PyTorch's has one of these
    saved = require "neap.optim.pytorch_schedule"(self, saved)
  end
  local formals = { { "last_epoch", arguments.integer }, { "_last_lr", rates }, table.unpack(self.state_kinds) }
  if self.base_lrs then formals[#formals + 1] = { "base_lrs", rates } end
  for _, formal in ipairs(self.options) do
    if plain_copy(self[formal[1]]) ~= nil then formals[#formals + 1] = { formal[1], formal[2] } end
  end
  local fields = {}
  for key, value in pairs(saved) do
    local is_replaceable = self[key] == nil or plain_copy(self[key]) ~= nil
    if is_replaceable and key ~= "schedulers" then fields[key] = plain_copy(value) end
  end
  for _, formal in ipairs(formals) do fields[formal[1]] = arguments.read(caller, formal, saved[formal[1]]) end
  setmetatable(fields, { __index = self }):prepare()
  changes[self] = fields
  if self.schedulers then
    local formal = { "_schedulers", arguments.list(#self.schedulers, arguments.table) }
    for i, state in ipairs(arguments.read(caller, formal, saved._schedulers)) do
      read_state(self.schedulers[i], state, changes)
    end
  end
  return changes
end

---Takes what `state_dict` gave, here or in PyTorch. A bad one changes nothing.
---@param saved table<string, any>
function Scheduler:load_state_dict(saved)
  Scheduler.check_self(self, "load_state_dict")
  for scheduler, fields in pairs(read_state(self, saved, {})) do
    for key, value in pairs(fields) do scheduler[key] = value end
  end
  history.undo_start(self.optimizer, self._last_lr)
end

return Scheduler
