-- Turns the state of a PyTorch scheduler into one of neap's.
local arguments = require "neap.arguments"
local schedulers = require "neap.optim.lr_scheduler"

local CALLER = "load_state_dict"
local MAX_MILESTONES = 1 << 20

local BOOKKEEPING = { "_step_count", "_get_lr_called_within_step", "_is_initial", "verbose" }

local function fail(format, ...) arguments.fail("%s: %s", CALLER, format:format(...)) end

-- Removes a field, and returns it.
local function take(state, name, kind)
  local value = arguments.read(CALLER, { name, kind }, state[name])
  state[name] = nil
  return value
end

local function is_close(a, b) return math.abs(a - b) <= 1e-6 * math.max(math.abs(a), math.abs(b)) end

---By class, what changes a copy of the state in place.
---@type table<string, fun(scheduler: neap.optim.Scheduler, state: table)>
local convert = {}

function convert.MultiStepLR(_, state)
  local milestones = {}
  for epoch, count in pairs(take(state, "milestones", arguments.table)) do -- a Counter
    count = arguments.read(CALLER, { "a milestone's count", arguments.count }, count)
    if #milestones + count > MAX_MILESTONES then fail("the state has over %d milestones", MAX_MILESTONES) end
    for _ = 1, count do table.insert(milestones, arguments.read(CALLER, { "a milestone", arguments.count }, epoch)) end
  end
  table.sort(milestones)
  state.milestones = milestones
end

function convert.CosineAnnealingWarmRestarts(_, state)
  state.fraction = arguments.read(CALLER, { "T_cur", arguments.number }, state.T_cur) % 1
end

function convert.LambdaLR(_, state)
  for _, attributes in pairs(take(state, "lr_lambdas", arguments.table)) do
    if type(attributes) == "table" and next(attributes) ~= nil then
      fail "lr_lambdas holds the attributes of a Python object; give them to your function, and set lr_lambdas to {}"
    end
  end
end

convert.MultiplicativeLR = convert.LambdaLR

-- PyTorch keeps the rates and momenta of the cycle in the optimizer's groups, and neap in the scheduler.
function convert.OneCycleLR(scheduler, state)
  local phases = take(state, "_schedule_phases", arguments.list_of(arguments.table))
  local rise = arguments.read(CALLER, { "end_step", arguments.number }, phases[1] and phases[1].end_step)
  local total = arguments.read(CALLER, { "total_steps", arguments.positive }, state.total_steps)
  local share = (rise + 1) / total
  state.pct_start = is_close(share, scheduler.pct_start) and scheduler.pct_start or share
  state.three_phase = #phases > 2
  state.anneal_strategy, state.use_beta1 = take(state, "_anneal_func_type", arguments.string), nil
  for _, name in ipairs { "max_lr", "base_momentum", "max_momentum", "div_factor", "final_div_factor", "epochs",
                          "steps_per_epoch" } do
    state[name] = scheduler[name]
  end
  local groups = scheduler.optimizer.param_groups
  local bases = arguments.read(CALLER, { "base_lrs", arguments.list(#groups, arguments.number) }, state.base_lrs)
  for i, group in ipairs(groups) do
    local peak = scheduler:per_group "max_lr"[i]
    for name, value in pairs {
      initial_lr = peak / scheduler.div_factor, min_lr = peak / scheduler.div_factor / scheduler.final_div_factor,
      max_lr = peak, base_momentum = scheduler:per_group "base_momentum"[i],
      max_momentum = scheduler:per_group "max_momentum"[i],
    } do
      local saved = name == "initial_lr" and bases[i] or group[name]
      if type(saved) == "number" and not is_close(saved, value) then
        fail("PyTorch's cycle had a %s of %g in group %d, and this one has %g; make it with the same arguments", name,
          saved, i, value)
      end
    end
  end
end

function convert.ReduceLROnPlateau(_, state)
  state.min_lr, state.default_min_lr, state.mode_worse = take(state, "min_lrs", arguments.table), nil, nil
end

function convert.SequentialLR(scheduler, state)
  state.milestones, state.base_lrs = take(state, "_milestones", arguments.table), scheduler.base_lrs
end

---@param scheduler neap.optim.Scheduler
---@param saved table<string, any>
---@return table<string, any>
return function(scheduler, saved)
  local state, class = {}, getmetatable(scheduler)
  for key, value in pairs(saved) do state[key] = value end
  for _, key in ipairs(BOOKKEEPING) do state[key] = nil end
  local standard = class
  while schedulers[standard.__name] ~= standard do standard = getmetatable(standard).__index end
  if convert[standard.__name] then convert[standard.__name](scheduler, state) end
  for key in pairs(standard == class and state or {}) do
    if scheduler[key] == nil and key ~= "_schedulers" then
      fail("the state is not that of PyTorch's %s, which has no %s", scheduler.__name, arguments.show(key))
    end
  end
  return state
end
