-- Loading a module's state whose names are not quite its own.
local neap = require "neap"
local check = require "spec.support.check"

local nn = neap.nn

local function new_model() return nn.Sequential(nn.Linear(2, 2), nn.ReLU(), nn.Linear(2, 2)) end

local function renamed(model, ...)
  local state = {}
  for name, tensor in pairs(model:state_dict()) do state[name:gsub(...)] = tensor end
  return state
end

local function loads(model, source, state)
  assert.same({ {}, {} }, { model:load_state_dict(state) })
  for i, parameter in ipairs(source:parameters()) do assert.is_true(model:parameters()[i]:equal(parameter)) end
end

describe("load_state_dict", function()
  it("takes a tied weight under any one of its names", function()
    local function new_tied()
      local model = new_model()
      model[3].weight = model[1].weight
      return model
    end
    local source = new_tied()
    for _, left_out in ipairs { "0.weight", "2.weight" } do
      local state = source:state_dict()
      state[left_out] = nil
      loads(new_tied(), source, state)
      check.raises(function() new_model():load_state_dict(state) end, ("'%s' is missing"):format(left_out))
      state["0.weight"], state["2.weight"] = nil, nil
      assert.same({ "0.weight", "2.weight" }, (new_tied():load_state_dict(state, false)))
    end
  end)

  it("sees through the wrappers of torch.compile and DistributedDataParallel", function()
    local source, wrapper = new_model(), nn.Module()
    for _, prefix in ipairs { "module.", "_orig_mod.", "_orig_mod.module.", "module._orig_mod." } do
      loads(new_model(), source, renamed(source, "^", prefix))
    end
    loads(new_model(), source, renamed(source, "^2", "2._orig_mod"))
    wrapper.module = new_model()
    loads(wrapper, source, source:state_dict())
    check.raises(function() new_model():load_state_dict(renamed(source, "^2", "module.2")) end, "is unexpected")
  end)

  it("takes the names of PyTorch's parametrizations", function()
    for norm, parts in pairs {
      weight_norm = { g = "original0", v = "original1" },
      spectral_norm = { orig = "original", u = "0._u", v = "0._v" },
    } do
      local source = nn.utils[norm](nn.Linear(2, 2))
      local state = renamed(source, "weight_(.*)", function(part) return "parametrizations.weight." .. parts[part] end)
      loads(nn.utils[norm](nn.Linear(2, 2)), source, state)
      check.raises(function() nn.Linear(2, 2):load_state_dict(state) end, "a parametrization that the module lacks")
    end
  end)

  it("names another prefix, or a whole checkpoint, as the cause", function()
    local model = new_model()
    check.raises(function() model:load_state_dict(renamed(model, "^", "net.")) end, "state's names start with 'net.'")
    check.raises(function() model:load_state_dict(model[1]:state_dict()) end, "module's names start with '0.'")
    check.raises(function() model:load_state_dict { epoch = 1, model = model:state_dict() } end, "its field 'model'")
    local both = { ema = model:state_dict(), model = model:state_dict() }
    check.raises(function() model:load_state_dict(both) end, "its field 'ema' or 'model'")
  end)
end)
