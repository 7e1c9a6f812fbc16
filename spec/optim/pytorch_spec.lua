-- The states of PyTorch's optimizers and schedulers, as neap.load gives them. scripts/check_resume.py has real ones.
local neap = require "neap"
local check = require "spec.support.check"
local nn, optim, schedulers = neap.nn, neap.optim, neap.optim.lr_scheduler

local Block = nn.Module:extend "Block"

function Block:init(size)
  self.fc = nn.Linear(2, 2, false)
  self.mix = nn.Parameter(neap.ones(size or 2, 2))
end

-- Each parameter's moments are its place in PyTorch's optimizer, counted from 1.
local function adam_state(...)
  local saved, number = { state = {}, param_groups = {} }, 0
  for i, params in ipairs { ... } do
    saved.param_groups[i] = {
      lr = neap.tensor(0.5), betas = { 0.8, 0.9 }, eps = 1e-8, weight_decay = 0, amsgrad = false, maximize = false,
      capturable = false, differentiable = false, foreach = true, initial_lr = 1, params = {},
    }
    for place, parameter in ipairs(params) do
      local moment = neap.full_like(parameter, number + 1)
      saved.state[number] = { step = neap.tensor(3.0), exp_avg = moment, exp_avg_sq = moment }
      saved.param_groups[i].params[place], number = number, number + 1
    end
  end
  return saved
end

local function expect_order(optimizer, order)
  for place, parameter in ipairs(order) do check.values(place, optimizer.state[parameter].exp_avg:mean()) end
end

local function loads(optimizer, order)
  optimizer:load_state_dict(adam_state(order))
  expect_order(optimizer, order)
end

local function needs_order(optimizer, order)
  check.raises(function() optimizer:load_state_dict(adam_state(order)) end, "cannot tell", "in PyTorch's order")
  assert.same({}, optimizer.state)
  optimizer:load_state_dict(adam_state(order), order)
  expect_order(optimizer, order)
end

local function copy_of(list) return table.move(list, 1, #list, 1, {}) end

describe("the order of PyTorch's optimizer", function()
  it("has a module's own parameters first, and a tied one at its first name there", function()
    local model = nn.Sequential(Block(), Block())
    model.tied = model[2].fc.weight
    loads(optim.Adam(model:parameters()), { model.tied, model[1].mix, model[1].fc.weight, model[2].mix })
  end)

  it("is found for filtered groups, and for joined lists", function()
    local model, groups = nn.Sequential(Block(), Block()), { { params = {} }, { params = {} } }
    for name, parameter in model:named_parameters() do table.insert(groups[name:find "^1" or 2].params, parameter) end
    local optimizer = optim.Adam(groups)
    optimizer:load_state_dict(adam_state({ model[2].mix, model[2].fc.weight }, { model[1].mix, model[1].fc.weight }))
    expect_order(optimizer, { model[2].mix, model[2].fc.weight, model[1].mix, model[1].fc.weight })
    local first, second, loose = Block(), Block(), nn.Parameter(neap.ones(2, 2))
    local list = table.move(second:parameters(), 1, 2, 4, table.move(first:parameters(), 1, 2, 2, { loose }))
    loads(optim.Adam(list), { loose, first.mix, first.fc.weight, second.mix, second.fc.weight })
  end)

  it("is that of a list by hand", function()
    local model = Block()
    loads(optim.Adam { model.fc.weight, model.mix }, { model.fc.weight, model.mix })
    model:parameters()
    loads(optim.Adam { model.mix, model.fc.weight }, { model.mix, model.fc.weight })
  end)

  it("is left to the shapes, or else to the script, where a list may be filtered or by hand", function()
    local model, equal, picked = Block(3), Block(), Block()
    model:parameters()
    for _, order in ipairs { { model.fc.weight, model.mix }, { model.mix, model.fc.weight } } do
      loads(optim.Adam { model.fc.weight, model.mix }, order)
    end
    local list = { equal.fc.weight, equal.mix }
    equal:zero_grad()
    needs_order(optim.Adam(list), list)
    list = { picked:get_parameter "fc.weight", picked:get_parameter "mix" }
    needs_order(optim.Adam(list), list)
  end)

  it("is not misled by a later listing of a part, or by a rearranged one", function()
    local model = Block()
    local list = copy_of(model:parameters())
    model.fc:parameters()
    needs_order(optim.Adam(list), { model.mix, model.fc.weight })
    list = nn.Sequential(Block(), Block()):parameters()
    list = { list[3], list[4], list[1], list[2] }
    needs_order(optim.Adam(list), list)
  end)

  it("is unknown among a dict's members, unless their shapes or a list of pairs tell", function()
    for _, hold in ipairs { nn.ModuleDict, function(members) return members end } do
      for size, expect in pairs { [2] = needs_order, [3] = loads } do
        local model, a, b = nn.Module(), Block(), Block(size)
        model.heads = hold { b = b, a = a }
        expect(optim.Adam(model:parameters()), { b.mix, b.fc.weight, a.mix, a.fc.weight })
      end
    end
    local model = nn.ModuleDict { { "b", nn.Linear(2, 2, false) }, { "a", nn.Linear(2, 2, false) } }
    loads(optim.Adam(model:parameters()), { model.b.weight, model.a.weight })
  end)

  it("is unknown among fields that one statement sets, and known among those of a loop", function()
    local layers, own, looped = nn.Module(), nn.Module(), nn.Module()
    layers.a, layers.b = nn.Linear(2, 2, false), nn.Linear(2, 2, false)
    needs_order(optim.Adam(layers:parameters()), { layers.a.weight, layers.b.weight })
    own.a, own.b = nn.Parameter(neap.ones(2)), nn.Parameter(neap.ones(2))
    needs_order(optim.Adam(own:parameters()), { own.a, own.b })
    for _, name in ipairs { "b", "a" } do looped[name] = nn.Linear(2, 2, false) end
    loads(optim.Adam(looped:parameters()), { looped.b.weight, looped.a.weight })
  end)

  it("follows saved names, which show a change of groups", function()
    local model = nn.ModuleDict { a = nn.Linear(2, 2, false), b = nn.Linear(2, 2, false) }
    local optimizer, saved = optim.Adam(model:parameters()), adam_state { model.b.weight, model.a.weight }
    saved.param_groups[1].param_names = { "_orig_mod.module.b.weight", "_orig_mod.module.a.weight" }
    optimizer:load_state_dict(saved)
    expect_order(optimizer, { model.b.weight, model.a.weight })
    optimizer = optim.Adam { { params = { model.a.weight } }, { params = { model.b.weight } } }
    saved = adam_state({ model.b.weight }, { model.a.weight })
    saved.param_groups[1].param_names, saved.param_groups[2].param_names = { "b.weight" }, { "a.weight" }
    check.raises(function() optimizer:load_state_dict(saved) end, '"b.weight" of group 2 was saved in group 1')
  end)

  it("rearranges the vectors of L-BFGS", function()
    local model = Block(1)
    local optimizer, vector = optim.LBFGS(model:parameters()), neap.arange(6.0)
    local group = {
      lr = 1, max_iter = 2, max_eval = 2, tolerance_grad = 0, tolerance_change = 0, history_size = 3, params = { 0, 1 },
    }
    optimizer:load_state_dict { param_groups = { group }, state = { [0] = {
      func_evals = 2, n_iter = 2, d = vector, prev_flat_grad = vector, old_dirs = { vector }, old_stps = { vector },
      ro = { neap.tensor(2.0) }, H_diag = neap.tensor(3.0), t = 1, al = { neap.tensor(1.0), false, false },
    } } }
    local state = optimizer.state[model.fc.weight]
    for _, found in ipairs { state.d, state.prev_flat_grad, state.old_dirs[1], state.old_stps[1] } do
      check.values({ 2, 3, 4, 5, 0, 1 }, found)
    end
    assert.same({ { 2 }, 3 }, { state.ro, state.H_diag })
  end)
end)

describe("the state of PyTorch's optimizer", function()
  for _, device in ipairs(check.devices) do
    it("steps 16-bit parameters on " .. device .. ", and those without a state start afresh", function()
      local model = Block():to(device, "bfloat16")
      local optimizer, saved = optim.Adam(model:parameters()), adam_state { model.mix, model.fc.weight }
      saved.state[1] = nil
      optimizer:load_state_dict(saved)
      for _, parameter in ipairs(model:parameters()) do parameter.grad = neap.ones_like(parameter) end
      optimizer:step()
      local state, group = optimizer.state[model.mix], optimizer.param_groups[1]
      assert.same({ 4, 1, "float32" }, { state.step, optimizer.state[model.fc.weight].step, state.exp_avg.dtype })
      assert.same({ 0.5, 1 }, { group.lr, group.initial_lr, group.foreach, group.capturable })
      check.values(1 - 0.5 * math.sqrt(1 - 0.9 ^ 4) / (1 - 0.8 ^ 4), state.master:mean(), 1e-6)
    end)
  end

  it("is refused by another optimizer or model, and so is a bad order", function()
    local model = Block()
    local saved = adam_state(model:parameters())
    check.raises(function() optim.SGD(model:parameters()):load_state_dict(saved) end, "not that of PyTorch's SGD")
    check.raises(function() optim.Adam(Block(3):parameters()):load_state_dict(saved) end, "shapes", "group 1")
    local optimizer = optim.Adam(model:parameters())
    check.raises(function() optimizer:load_state_dict(saved, { model.mix, model.mix }) end, "the order lacks 1")
    check.raises(function() optimizer:load_state_dict(optimizer:state_dict(), {}) end, "only a state from PyTorch")
  end)
end)

describe("the state of PyTorch's scheduler", function()
  local function make(name, ...) return schedulers[name](optim.SGD({ neap.ones(1) }, 1, 0.9), ...) end

  local function state_with(fields)
    fields.last_epoch, fields._step_count, fields.base_lrs, fields._last_lr = 2, 3, { 1 }, { 1 }
    fields._is_initial, fields._get_lr_called_within_step = false, false
    return fields
  end

  it("has its milestones counted, and saves again as neap's", function()
    local first, second = make("MultiStepLR", { 9 }), make("MultiStepLR", { 9 })
    first:load_state_dict(state_with { milestones = { [3] = 2 }, gamma = 0.5 })
    second:load_state_dict(first:state_dict())
    second:step()
    assert.same({ 0.25 }, second:get_last_lr())
  end)

  it("keeps the fraction of an epoch", function()
    local scheduler = make("CosineAnnealingWarmRestarts", 7)
    scheduler:load_state_dict(state_with { T_0 = 7, T_i = 7, T_mult = 1, eta_min = 0, T_cur = 2.5 })
    scheduler:step()
    assert.near(0.5, scheduler:get_last_lr()[1], 1e-12)
  end)

  it("is refused whole where a part would be lost", function()
    for cause, case in pairs {
      ['has no "step_size"'] = { make("ExponentialLR", 0.9), { step_size = 3, gamma = 0.1 } },
      ["a Python object"] = { make("LambdaLR", function() return 1 end), { lr_lambdas = { { warmup = 5 } } } },
      ["initial_lr of 1"] = { make("OneCycleLR", 1, 10), {
        total_steps = 10, _schedule_phases = { { end_step = 2 }, { end_step = 9 } }, _anneal_func_type = "cos",
      } },
    } do
      check.raises(function() case[1]:load_state_dict(state_with(case[2])) end, cause)
      assert.equal(0, case[1].last_epoch)
    end
  end)
end)
