-- What exported files hold. scripts/check_onnx.py checks what they compute.
local neap = require "neap"
local check = require "spec.support.check"
local files = require "spec.support.files"
local onnx = require "spec.support.onnx"
local nn, F = neap.nn, neap.nn.functional

local function dynamic(...) return { input_names = { "x" }, dynamic_axes = { x = { ... } } } end

describe("an ONNX file", function()
  setup(files.open_folder)
  teardown(files.remove_folder)

  for _, device in ipairs(check.devices) do
    it("has the layers as operators, and the weights by name, from " .. device, function()
      local model = nn.Sequential(nn.Linear(3, 2), nn.BatchNorm1d(2), nn.ReLU(), nn.Dropout()):to(device)
      local file = onnx.export(model, neap.ones(1, 3, { device = device }), dynamic "batch")
      assert.are.same({ "Gemm BatchNormalization Relu", "x[batch,3]", "output[batch,2]", 20 },
        { file.ops, file.inputs, file.outputs, file.opset })
      local name = model:named_parameters()()
      assert.are.equal(files.pack("f", check.flatten(model:state_dict()[name])), file.weights[name])
    end)
  end

  it("uses the operators that its opset has", function()
    local model = nn.Sequential(nn.Conv2d(2, 2, 1), nn.MaxPool2d(2), nn.GroupNorm(1, 2), nn.GELU(), nn.RMSNorm(2))
    assert.are.equal("Conv MaxPool GroupNormalization Gelu RMSNormalization",
      onnx.export(model, neap.ones(1, 2, 4, 4), { opset_version = 23 }).ops)
    local old = onnx.export(model, neap.ones(1, 2, 4, 4), { opset_version = 18 })
    assert.are.equal(18, old.opset)
    assert.is_nil(old.ops:find "Gelu" or old.ops:find "GroupN" or old.ops:find "RMS")
  end)

  it("has one operator for a recurrent layer of any length", function()
    local file = onnx.export(nn.LSTM(3, 4), neap.ones(5, 2, 3), dynamic("time", "batch"))
    assert.are.equal(1, select(2, file.ops:gsub("LSTM", "")))
    assert.are.equal("output_1[time,batch,4] output_2[1,batch,4] output_3[1,batch,4]", file.outputs)
  end)

  it("holds a tied weight once, and no unused one", function()
    local Tied = nn.Module:extend "Tied"
    function Tied:init()
      self.first, self.second, self.spare = nn.Linear(2, 2, false), nn.Linear(2, 2, false), nn.Linear(2, 2)
      self.second.weight = self.first.weight
    end
    function Tied:forward(x) return self.second(self.first(x)) end
    local weights = onnx.export(Tied(), neap.ones(1, 2)).weights
    assert.are.same({ "first.weight" }, { next(weights), next(weights, (next(weights))) })
  end)

  it("names the tensors in tables by their keys, and fixes the other arguments", function()
    local file = onnx.export(function(batch, times) return { sum = batch.a + batch.b * times, same = batch.a } end,
      { { a = neap.ones(2), b = neap.ones(1) }, 3 }, { dynamic_axes = { a = { "n" } } })
    assert.are.same({ "Mul Add Identity", "a[n] b[1]", "same[n] sum[n]" }, { file.ops, file.inputs, file.outputs })
  end)

  it("leaves out what no output needs, and holds as a constant what no input decides", function()
    local file = onnx.export(function(x)
      local _ = x:lgamma()
      return x * neap.tensor { 3.0 }:lgamma()
    end, neap.ones(2))
    assert.are.equal("Mul", file.ops)
    assert.are.equal(("f"):pack(math.log(2)), file.weights[file.nodes[1].input[2]])
  end)

  it("sees a write through a view from the other views", function()
    local file = onnx.export(function(x)
      local y = x:exp()
      local earlier = y:view(2, 2)
      y:narrow(1, 2, 2):sin_()
      return earlier
    end, neap.ones(4))
    assert.are.equal("Exp Slice Sin Slice Slice Concat Reshape", file.ops)
  end)

  it("computes a gradient with operators", function()
    local file = onnx.export(function(x) return neap.autograd.grad(x:requires_grad_():sin():sum(), x) end,
      neap.ones(2, 3), dynamic "n")
    assert.are.equal("output[n,3]", file.outputs)
    assert.is_truthy(file.ops:find "Cos Mul$")
  end)

  it("takes a layer apart if a gradient goes through it", function()
    local function slope(x) return neap.autograd.grad(F.layer_norm(x:requires_grad_(), 3):exp():sum(), x) end
    local file = onnx.export(slope, neap.randn(2, 3), dynamic "n")
    assert.are.equal("output[n,3]", file.outputs)
    assert.is_nil(file.ops:find "LayerNormalization")
  end)

  it("computes the numbers that follow a dynamic axis", function()
    assert.are.equal("Shape Cast Squeeze Div",
      onnx.export(function(x) return x / #x end, neap.ones(1), dynamic "n").ops)
    local file = onnx.export(function(x) return x:view(-1) * math.sqrt(x:numel()) end, neap.ones(2, 2),
      dynamic("a", "b"))
    assert.are.equal("output[output_1]", file.outputs)
    assert.is_truthy(file.ops:find "Shape Shape Mul Cast Pow")
  end)

  it("finds where a range stops being clamped", function()
    assert.is_truthy(onnx.export(function(x) return x[{ { 1, 100 } }] end, neap.ones(4), dynamic "n").ops:find "Min")
  end)

  it("finds a rule that shows only far from the example's size", function()
    local function scaled(x) return x * math.min(#x, 1000) end
    assert.is_truthy(onnx.export(scaled, neap.ones(4), dynamic "n").ops:find "Min")
  end)

  it("keeps linspace and windows right for one point", function()
    local function ramp(x) return neap.linspace(0, 1, #x) end
    assert.is_truthy(onnx.export(ramp, neap.ones(4), dynamic "n").ops:find "Max")
    local function window(x) return neap.hann_window(#x) end
    assert.is_truthy(onnx.export(window, neap.ones(4), dynamic "n").ops:find "Where")
  end)

  it("sorts by keys in which infinity lies below NaN", function()
    local file = onnx.export(function(x) return x:sort() end, neap.ones(4))
    local has_key = false
    for _, bytes in pairs(file.weights) do has_key = has_key or bytes == ("<d"):pack(0x1.fffffffffffffp1023) end
    assert.is_true(has_key)
  end)

  it("does not take two views for one where they happen to meet", function()
    local file = onnx.export(function(x) return x:narrow(1, 4, 1) - x:narrow(1, -1, 1) end, neap.ones(4), dynamic "n")
    assert.are.equal(2, select(2, file.ops:gsub("Slice", "")))
  end)

  it("has none of anomaly mode's checks", function()
    local _ <close> = neap.autograd.set_detect_anomaly(true)
    assert.are.equal("Sin", onnx.export(neap.sin, neap.ones(2)).ops)
  end)

  it("draws its own random numbers, and sees through a compiled function", function()
    local noisy = neap.compile(function(x) return x + neap.randn_like(x) end)
    for _ = 1, 4 do noisy(neap.ones(2)) end
    assert.are.equal("Expand RandomNormalLike Add", onnx.export(noisy, neap.ones(2)).ops)
  end)
end)
