-- What export refuses, and what it leaves as it was.
local neap = require "neap"
local check = require "spec.support.check"
local files = require "spec.support.files"
local onnx = require "spec.support.onnx"
local nn, F = neap.nn, neap.nn.functional

local DYNAMIC = { input_names = { "x" }, dynamic_axes = { x = { "n" } } }

describe("onnx.export", function()
  setup(files.open_folder)
  teardown(files.remove_folder)

  -- The error must be at a line of `fn`, and the old file must be all that there is.
  local function refuses(what, text, fn, options)
    it("refuses " .. what, function()
      files.write("model.onnx", "old")
      local before = files.listing()
      local ok, message = pcall(neap.onnx.export, fn, neap.rand(4, 4), onnx.path(), options)
      local where, line = debug.getinfo(fn, "S"), tonumber(tostring(message):match "refusals_spec%.lua:(%d+): ")
      assert.is_true(not ok and line >= where.linedefined and line <= where.lastlinedefined, message)
      assert.is_truthy(message:find(text, 1, true), message)
      assert.are.same({ "old", before }, { files.read(onnx.path()), files.listing() })
    end)
  end

  refuses("a branch on a value", "would be frozen", function(x) return x:sum():item() > 0 and x or -x end)
  refuses("a comparison", "would be frozen", function(x) return x:sum() > 0 and x or -x end)
  refuses("a read that the script catches", "would be frozen", function(x)
    return x, nil, not pcall(x.tolist, x) and x
  end)
  refuses("a size from values", "takes a size or a step", function(x) return x[x:gt(0.5)] end)
  refuses("an op with no counterpart", "lgamma: has no counterpart", function(x) return x:lgamma() + 1 end)
  refuses("dropout in training", "random numbers", function(x) return x + F.dropout(neap.ones(4)) end)
  refuses("backward", "autograd.grad", function(x) return x:requires_grad_():sum():backward() end)
  refuses("vmap", "vmap", function(x) return (neap.vmap(neap.sin)(x)) end)
  refuses("an export inside it", "inside another export", function(x) neap.onnx.export(neap.sin, x, onnx.path()) end)
  refuses("a fixed size on a dynamic axis", "tried n = ", function(x) return (x:view(4, 4)) end, DYNAMIC)
  refuses("a number with no rule", "by no rule", function(x) return x * math.sin(#x) end, DYNAMIC)
  refuses("a branch on a size", "would be frozen", function(x) return #x > 6 and x:sin() or x:cos() end, DYNAMIC)
  refuses("a branch at size 1", "at n = 1 ", function(x) return #x == 1 and x:sin() or x:cos() end, DYNAMIC)
  refuses("another number at size 1", "n = 1", function(x)
    return x:view(#x, 4):sum(1) * (#x == 1 and 2 or 3)
  end, DYNAMIC)
  refuses("another tensor at size 1", "n = 1", function(x)
    local sin, cos = x:sin(), x:cos()
    return (#x == 1 and sin or cos) * 2
  end, DYNAMIC)
  refuses("an op that loops over a dynamic axis", "logcumsumexp", function(x) return (x:logcumsumexp(1)) end, DYNAMIC)
  refuses("a Lua list that follows a size", "constant", function(x) return x * neap.tensor { #x } end, DYNAMIC)
  refuses("a loop over a dynamic axis", "would be frozen", function(x)
    local sum = x[1]
    for i = 2, #x do sum = sum + x[i] end
    return sum
  end, DYNAMIC)

  local counts = neap.zeros(4)
  refuses("a write to state", "no state", function(x) return x + counts:add_(1) end)

  local previous, calls, generator = nil, 0, neap.Generator()
  refuses("a tensor that is kept between calls", "an earlier call", function(x)
    local change = x - (previous or x)
    previous = x
    return change
  end)
  refuses("a number that is kept between calls", "from call to call", function(x)
    calls = calls + 1
    return x * calls
  end)
  refuses("a draw from a generator", "a generator", function(x) return x + neap.rand(4, { generator = generator }) end)
  refuses("a draw from a seed", "a seed", function(x)
    neap.manual_seed(1)
    return x + neap.randn_like(x)
  end)
  refuses("pieces whose number grows only at large sizes", "would be frozen", function(x)
    return (x:split(100)[2] or x):sum(1)
  end, DYNAMIC)

  it("puts back the fields that a module's calls assign", function()
    local Cached = nn.Module:extend "Cached"
    function Cached:init()
      self.past = {}
      self:register_buffer("calls", neap.zeros(1))
    end
    function Cached:forward(x, remembers)
      self.calls, self.positions = self.calls + 1, self.positions or neap.arange(2)
      if remembers then table.insert(self.past, x) end
      return neap.cat(remembers and self.past or { x }) + self.positions
    end
    local model = Cached()
    assert.is_truthy(onnx.export(model, neap.ones(1, 2)).ops:find "Add$")
    assert.error_matches(function() onnx.export(model, { neap.ones(1, 2), true }) end, "an earlier call")
    assert.are.same({ {}, 0 }, { model.past, model:state_dict().calls:item(), model.positions })
  end)

  it("accepts a branch that lies outside axis_limits, and finds one inside them", function()
    local function fn(x) return (#x == 1 or #x > 500) and x:sin() or x:cos() end
    local function within(limits) return { dynamic_axes = { input = { "n" } }, axis_limits = { n = limits } } end
    assert.are.equal("Cos", onnx.export(fn, neap.ones(3), within { 2, 500 }).ops)
    assert.has_error(function() onnx.export(fn, neap.ones(3), within { 2, 501 }) end)
  end)

  it("names what is wrong with its arguments", function()
    local x, path = neap.ones(2, 2), onnx.path()
    for text, options in pairs {
      ["from 18 to 23"] = { opset_version = 11 },
      ["2 names, for 1 tensors"] = { input_names = { "a", "b" } },
      ["given twice"] = { input_names = { "a" }, output_names = { "a" } },
      ["the inputs are named input"] = { dynamic_axes = { y = { "n" } } },
      ["by position"] = { dynamic_axes = { input = { 1 } } },
      ["count from 1"] = { dynamic_axes = { input = { [0] = "n" } } },
      ["is always 2"] = { dynamic_axes = { output = { "n" } } },
      ["no dynamic axis"] = { axis_limits = { n = { 1, 2 } } },
      ["around the example's size"] = { dynamic_axes = { input = { "n" } }, axis_limits = { n = { 3 } } },
    } do
      check.raises(function() neap.onnx.export(neap.sin, x, path, options) end, text)
    end
    check.raises(function() neap.onnx.export(3, x, path) end, "a module or a function")
    check.raises(function() neap.onnx.export(neap.sin, { 1 }, path) end, "must have a tensor")
    check.raises(function() neap.onnx.export(function() return 1 end, x, path) end, "must be tensors")
    check.raises(function() neap.onnx.export(function() end, x, path) end, "returns no tensor")
    check.raises(function() neap.onnx.export(neap.sin, x, files.path "model.onnx/x.onnx") end, "cannot write")
    check.raises(function() neap.onnx.export(neap.sin, neap.ones(2, 3), path,
      { dynamic_axes = { input = { "n", "n" } } }) end,
      "axes with one name are equal")
  end)

  it("leaves the model, the inputs and the random stream as they were", function()
    local model = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Dropout())
    model[3]:eval()
    local x = neap.ones(2, 4)
    neap.manual_seed(3)
    local expected = neap.rand(1):item()
    neap.manual_seed(3)
    neap.onnx.export(model, x, onnx.path(), DYNAMIC)
    neap.onnx.export(function(y) return y:add_(neap.rand(1)) end, x, onnx.path())
    assert.is_false((pcall(neap.onnx.export, function(y) return model(y) end, x, onnx.path())))
    assert.are.same({ true, true, false }, { model.training, model[2].training, model[3].training })
    assert.are.same({ 0, 8, expected }, { model[2].num_batches_tracked:item(), x:sum():item(), neap.rand(1):item() })
    check.values({ 0, 0, 0, 0 }, model[2].running_mean)
    assert.is_nil(model[1].weight.grad)
  end)

  it("goes on after an error that the function catches", function()
    assert.are.equal("Sin", onnx.export(function(x)
      assert(not pcall(F.linear, x, neap.ones(3, 3)))
      return x:sin()
    end, neap.ones(4, 2), DYNAMIC).ops)
  end)

  it("leaks nothing, whether or not it succeeds", function()
    local model = nn.Sequential(nn.Linear(4, 4), nn.LayerNorm(4))
    model(neap.ones(2, 4)) -- parameters keep the nodes that their first use makes
    check.leaves_nothing(function()
      neap.onnx.export(model, neap.ones(2, 4), onnx.path(), DYNAMIC)
      assert.is_false((pcall(neap.onnx.export, function(x) return model(x):sum():item() end, neap.ones(2, 4),
        onnx.path())))
      assert.is_false((pcall(neap.onnx.export, model, neap.ones(2, 4), files.path "model.onnx/x.onnx")))
    end)
  end)
end)
