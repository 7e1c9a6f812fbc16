-- Limited-memory BFGS. It treats all the parameters as one vector, and keeps its state under the first.
local private = ...
local arguments = require "neap.arguments"
local core = require "neap.core"
local history = require "neap.optim.history"
local line_search = require "neap.optim.line_search"
local matching = require "neap.optim.matching"
local Optimizer = require "neap.optim.optimizer"
local states = require "neap.optim.states"

local fail = arguments.fail

local LBFGS = Optimizer:extend "LBFGS"

LBFGS.options = {
  { "lr", arguments.non_negative, 1 },
  { "max_iter", arguments.count, 20 },
  { "max_eval", arguments.count, optional = true },
  { "tolerance_grad", arguments.number, 1e-7 },
  { "tolerance_change", arguments.number, 1e-9 },
  { "history_size", arguments.positive, 100 },
  { "line_search_fn", arguments.one_of "strong_wolfe", optional = true },
}

-- old_stps are the last moves, old_dirs the changes of gradient that they made, and ro 1 / their products.
LBFGS.state_kinds = {
  { "func_evals", arguments.count }, { "n_iter", arguments.count }, { "H_diag", arguments.number },
  { "old_dirs", arguments.table }, { "old_stps", arguments.table }, { "ro", arguments.table },
  { "d", arguments.tensor, optional = true }, { "t", arguments.number, optional = true },
  { "prev_flat_grad", arguments.tensor, optional = true }, { "master", arguments.tensor, optional = true },
}

function LBFGS:check_group(group)
  group.max_eval = group.max_eval or group.max_iter * 5 // 4
end

function LBFGS:add_param_group(group)
  if #self.param_groups > 0 then fail("%s: takes only one parameter group", self.__name) end
  Optimizer.add_param_group(self, group)
  if #self.param_groups[1].params == 0 then fail("%s: needs at least one parameter", self.__name) end
  for _, parameter in ipairs(self.param_groups[1].params) do
    if parameter:is_complex() then fail("%s: takes real parameters; keep their parts as pairs", self.__name) end
  end
end

function LBFGS:check_state(state, _, caller)
  local length = 0
  for _, parameter in ipairs(self.param_groups[1].params) do length = length + parameter:numel() end
  local vector = arguments.kind(("a vector of %d numbers"):format(length), function(value)
    return core.is_tensor(value) and value:dim() == 1 and #value == length
  end)
  local formals = {
    { "ro", arguments.list(#state.ro, arguments.number) },
    { "old_dirs", arguments.list(#state.ro, vector) }, { "old_stps", arguments.list(#state.ro, vector) },
    { "master", vector, optional = true },
  }
  if state.n_iter > 0 then
    table.move({ { "d", vector }, { "prev_flat_grad", vector }, { "t", arguments.number } }, 1, 3, 5, formals)
  end
  for _, formal in ipairs(formals) do arguments.read(caller, formal, state[formal[1]]) end
end

local function dtype_of(params)
  for _, parameter in ipairs(params) do
    if states.wide_dtype(parameter) == "float64" then return "float64" end
  end
  return "float32"
end

function LBFGS:fit_state(state)
  local params = self.param_groups[1].params
  local device, dtype = params[1].device, dtype_of(params)
  for _, holder in ipairs { state, state.old_dirs, state.old_stps } do
    for key, value in pairs(holder) do
      if core.is_tensor(value) then holder[key] = value:to(device, dtype) end
    end
  end
end

-- Joins what `read` gives for each parameter and the place where that starts.
local function join(params, read)
  local pieces, dtype, first = {}, dtype_of(params), 1
  for i, parameter in ipairs(params) do
    pieces[i], first = read(parameter, first):flatten():to(dtype), first + parameter:numel()
  end
  return core.cat(pieces)
end

local function gradient_of(parameter) return parameter.grad or core.zeros_like(parameter) end

local function part_of(vector, parameter, first)
  return vector:narrow(1, first, parameter:numel()):view_as(parameter)
end

---Makes PyTorch's state, whose vectors join the parameters in another order, into this one's. Lists are replaced.
---@param state table<string, any>
---@param order any[]
function LBFGS:rejoin_state(state, order)
  local starts, length = {}, 0
  for _, parameter in ipairs(order) do starts[parameter], length = length + 1, length + parameter:numel() end
  local function rejoin(vector)
    if not core.is_tensor(vector) or vector:dim() ~= 1 or #vector ~= length then return vector end -- refused later
    return join(self.param_groups[1].params, function(parameter)
      return part_of(vector, parameter, starts[parameter])
    end)
  end
  local function read(name, kind)
    return arguments.read("load_state_dict", { name, arguments.list_of(kind), {} }, state[name])
  end
  state.d, state.prev_flat_grad = rejoin(state.d), rejoin(state.prev_flat_grad)
  state.ro, state.H_diag, state.al = read("ro", arguments.number), state.H_diag or 1, nil
  for _, name in ipairs { "old_dirs", "old_stps" } do
    state[name] = read(name, arguments.tensor)
    for i, vector in ipairs(state[name]) do state[name][i] = rejoin(vector) end
  end
end

-- 16-bit parameters are the rounding of the state's master, except where the script has written to them.
local function position_of(params, state)
  return join(params, function(parameter, first)
    if not state.master or parameter:element_size() > 2 then return parameter:detach() end
    local master = part_of(state.master, parameter, first)
    return core.where(master:to(parameter.dtype):eq(parameter), master, parameter)
  end)
end

local function write_each(params, state, vector)
  local first = 1
  for _, parameter in ipairs(params) do
    parameter:copy_(part_of(vector, parameter, first))
    first = first + parameter:numel()
  end
  state.master = private.any_narrow(params) and vector or nil
end

-- An interrupt must leave neither half of a move nor a trial point.
local function write(params, state, vector) private.uninterrupted(core.no_grad, write_each, params, state, vector) end

local function largest(vector) return #vector > 0 and vector:abs():amax():item() or 0 end

local function remember_move(state, grad, history_size)
  local change, move = grad - state.prev_flat_grad, state.d * state.t
  local curvature = change:dot(move):item()
  if curvature > 1e-10 then
    for key, newest in pairs { old_dirs = change, old_stps = move, ro = 1 / curvature } do
      table.insert(state[key], newest)
      while #state[key] > history_size do table.remove(state[key], 1) end
    end
    state.H_diag = curvature / change:dot(change):item()
  end
end

-- Minus the gradient, times the inverse Hessian that the history implies. The products stay tensors, so that
-- the loops never wait for a GPU.
local function find_direction(state, grad)
  local changes, moves, ro = state.old_dirs, state.old_stps, state.ro
  local direction, shares = grad:neg(), {}
  for i = #ro, 1, -1 do
    shares[i] = moves[i]:dot(direction)
    direction:addcmul_(changes[i], shares[i], -ro[i])
  end
  direction:mul_(state.H_diag)
  for i = 1, #ro do direction:addcmul_(moves[i], shares[i] - changes[i]:dot(direction), ro[i]) end
  return direction
end

-- Leaves the parameters at the best trial; or, if the closure raises, where they were.
local function search(params, state, evaluate, start, direction, step, budget)
  local origin = position_of(params, state)
  local destination = origin
  local _ <close> = setmetatable({}, { __close = function() write(params, state, destination) end })
  local best = line_search(function(distance)
    write(params, state, origin:add(direction, distance))
    local loss, grad = evaluate()
    return { step = distance, loss = loss, grad = grad, slope = grad:dot(direction):item() }
  end, start, step, largest(direction), budget)
  if best ~= start then destination = origin:add(direction, best.step) end
  return best.loss, best.grad, best.step
end

local parse_step = arguments.parser("step", { { "closure", arguments.callback } })

---Takes up to `max_iter` iterations.
---@param ... any closure: clears the gradients, computes the loss and its gradients, and returns the loss
---@return any loss what the closure first returned
function LBFGS:step(...)
  local group = Optimizer.groups_of(self, "step")[1]
  local closure, params = parse_step(...).closure, group.params
  local state = self.state[params[1]]
    or { func_evals = 0, n_iter = 0, old_dirs = {}, old_stps = {}, ro = {}, H_diag = 1 }
  self.state[params[1]] = state
  local _ <close> = core.no_grad()
  matching.confirm(self)
  self:fit_state(state)
  history.note_step(self)

  local budget, first_result = group.max_eval, nil
  local function evaluate()
    local result = core.enable_grad(closure)
    local loss = core.is_tensor(result) and result:numel() == 1 and result:item() or result
    if type(loss) ~= "number" then
      fail("%s: the closure must return the loss, one number; got %s", self.__name, arguments.show(result))
    end
    first_result, budget, state.func_evals = first_result or result, budget - 1, state.func_evals + 1
    return loss, join(params, gradient_of)
  end

  local loss, grad = evaluate()
  if largest(grad) <= group.tolerance_grad then return first_result end
  for iteration = 1, group.max_iter do
    local step = group.lr
    if state.n_iter == 0 then
      step = step * math.min(1, 1 / grad:abs():sum():item())
    else
      remember_move(state, grad, group.history_size)
    end
    local direction, previous_loss = find_direction(state, grad), loss
    state.n_iter, state.d, state.t, state.prev_flat_grad = state.n_iter + 1, direction, step, grad
    state.prev_loss = loss
    local slope = grad:dot(direction):item()
    if slope > -group.tolerance_change then break end

    if group.line_search_fn then
      local start = { step = 0, loss = loss, grad = grad, slope = slope }
      loss, grad, state.t = search(params, state, evaluate, start, direction, step, budget)
    else
      write(params, state, position_of(params, state):add_(direction, step))
      if iteration < group.max_iter then loss, grad = evaluate() end
    end
    if budget <= 0 or largest(grad) <= group.tolerance_grad
      or largest(direction) * state.t <= group.tolerance_change
      or math.abs(loss - previous_loss) < group.tolerance_change then
      break
    end
  end
  return first_result
end

return LBFGS
