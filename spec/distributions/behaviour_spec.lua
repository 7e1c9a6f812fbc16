local neap = require "neap"
local check = require "spec.support.check"
local command = require "spec.support.command"
local compiled = require "spec.support.compiled"

local D, tensor = neap.distributions, neap.tensor

describe("a distribution", function()
  before_each(function() neap.manual_seed(1) end)

  it("does not round a position to its parameters' 16 bits", function()
    local choice = D.Categorical { logits = neap.arange(1, 601):eq(515):bfloat16() * 50 }
    assert.are.equal(0, choice:log_prob(515):item())
    assert.are.same({ -50, 0, -50 }, choice:log_prob(tensor({ 514, 515, 516 }, "int32")):tolist())
    assert.are.equal(0, D.Independent(choice:expand { 2 }, 1):log_prob(tensor({ 515, 515 }, "int16")):item())
    check.raises(function() choice:log_prob(515.5) end, "whole number")
  end)

  it("refuses invalid parameters, at the script's line", function()
    check.raises(function() D.Normal(0, tensor { 1, -1 }) end, "Normal's scale must be above 0")
    check.raises(function() D.Normal(0 / 0, 1) end, "Normal's loc", "NaN")
    check.raises(function() D.Normal("0", 1) end, "loc must be a tensor or a number")
    check.raises(function() D.Normal(neap.zeros(2), neap.ones(3)) end, "cannot broadcast 2 with 3")
    check.raises(function() D.Uniform(2, 1) end, "low must be below its high")
    check.raises(function() D.Bernoulli(0.5, 0.5) end, "exactly one of probs, logits")
    check.raises(function() D.Categorical(0.5) end, "at least 1 dimension")
    check.raises(function() D.Categorical(tensor { -1, -2 }) end, "Categorical's probs")
    check.raises(function() D.Categorical { logits = neap.full({ 2 }, -math.huge) } end, "a finite one")
    check.raises(function() D.MultivariateNormal(neap.zeros(2), neap.ones(2, 3)) end, "square")
    check.raises(function() D.MultivariateNormal(neap.zeros(2), neap.eye(3)) end, "2x2")
    check.raises(function() D.MultivariateNormal(neap.zeros(2), neap.ones(2, 2):triu()) end, "symmetric")
    check.raises(function() D.MultivariateNormal(neap.zeros(2), -neap.eye(2)) end, "definite")
    check.raises(function() D.Independent(D.Normal(0, 1), 1) end, "cannot take 1")
    check.raises(function() D.MixtureSameFamily(D.Categorical(neap.ones(2)), D.Normal(0, 1)) end, "categories, 2")
    check.raises(function() D.TransformedDistribution(D.Normal(0, 1), D.AffineTransform(0, 1, 1)) end, "event_dim 1")
  end)

  it("refuses values outside its support, and what it lacks", function()
    local choice, normal = D.Categorical(neap.ones(3)), D.Normal(neap.zeros(2), 1)
    check.raises(function() choice:log_prob(0) end, "from 1 to 3 (categories count from 1)")
    check.raises(function() D.Poisson(2):log_prob(0.5) end, "Poisson's value must be a whole number")
    check.raises(function() D.LogNormal(0, 1):log_prob(-1) end, "LogNormal's value must be above 0")
    check.raises(function() D.Independent(normal, 1):log_prob(neap.zeros(3)) end, "event_shape, 2")
    check.raises(function() normal:log_prob(neap.zeros(3)) end, "cannot broadcast 3 with 2")
    check.raises(function() normal:expand { 3 } end, "cannot broadcast")
    check.raises(function() normal.sample() end, "with a colon")
    check.raises(function() choice:rsample() end, "Categorical has no rsample")
    check.raises(function() D.Poisson(2):entropy() end, "Poisson has no entropy")
    check.raises(function() D.kl_divergence(normal, choice) end, "no rule from Normal to Categorical")
  end)

  it("can go without its checks", function()
    check.values(-math.huge, D.Uniform(0, 1, { validate_args = false }):log_prob(2))
    D.Distribution.set_default_validate_args(false)
    local unchecked = D.HalfNormal(1)
    D.Distribution.set_default_validate_args(true)
    check.values(-math.huge, unchecked:log_prob(-1))
  end)

  it("never draws a masked category, which has a gradient of 0", function()
    local logits = tensor({ 0, -math.huge, 0 }, { requires_grad = true })
    local choice = D.Categorical { logits = logits }
    assert.is_true(choice:sample { 500 }:ne(2):all():item() and choice:expand { 500 }:sample():ne(2):all():item())
    local loss = choice:entropy() + choice:log_prob(1) + D.kl_divergence(choice, choice)
    loss:backward()
    check.values({ 0.5, 0, -0.5 }, logits.grad, 1e-6)
  end)

  it("draws one category at a time with the right chances", function()
    local weights = tensor { 1, 0, 3 }
    for _, choice in ipairs { D.Categorical(weights), D.Categorical { logits = weights:log() } } do
      check.values(0.75, choice:expand { 10000 }:sample():eq(3):float():mean(), 0.02)
    end
  end)

  it("keeps its samples inside the support in narrow dtypes", function()
    local x = D.Beta(1e-3, 1e-3):sample { 2000 }
    assert.is_true((x - 0.5):abs():lt(0.4):sum():item() < 20) -- two underflows would give a half
    for _, dtype in ipairs { "float32", "float16", "bfloat16" } do
      local small = neap.full({ 2 }, 0.05, { dtype = dtype })
      for _, d in ipairs {
        D.Uniform(small, 1), D.Gamma(small, 1), D.Beta(small, small), D.Dirichlet(small), D.Gumbel(0, small),
      } do
        local samples = d:rsample { 500 }
        assert.are.equal(dtype, samples.dtype)
        assert.is_true(d:log_prob(samples):isfinite():all():item(), tostring(d))
      end
    end
  end)

  it("works under vmap, with its checks", function()
    local function log_prob(scale, x) return D.Normal(0, scale):log_prob(x) + D.Categorical(scale):log_prob(2) end
    local scale, x = neap.rand(4, 3) + 1, neap.randn(4, 3)
    check.values(log_prob(scale[2], x[2]):tolist(), neap.vmap(log_prob)(scale, x)[2], 1e-6)
    scale[{ 3, 1 }] = -1
    assert.matches("scale must be above 0", select(2, pcall(neap.vmap(log_prob), scale, x)))
    local samples = neap.vmap(function(rate) return D.Gamma(rate, 1):rsample() + D.Poisson(rate):sample() end,
      { randomness = "different" })(neap.full({ 4000 }, 3.0))
    check.values(6, samples:mean(), 0.03)
  end)

  it("is replayed when compiled, with its checks", function()
    local function loss_of(scale)
      scale = scale:detach():requires_grad_()
      local choice, normal = D.Categorical { logits = scale }, D.Normal(0, scale)
      local squashed = D.TransformedDistribution(normal, D.TanhTransform { cache_size = 1 })
      local loss = choice:log_prob(choice:sample()):sum() + squashed:log_prob(squashed:rsample()):sum()
        + D.kl_divergence(normal, D.Normal(0, 1)):sum() + D.Beta(scale, 2):rsample():sum()
      return neap.autograd.grad(loss, scale)[1]
    end
    local step = neap.compile(loss_of)
    for seed = 1, 6 do
      local scale = neap.rand(4, 3) + 0.5
      neap.manual_seed(seed)
      local expected = compiled.facts(loss_of(scale))
      neap.manual_seed(seed)
      assert.are.same(expected, compiled.facts(step(scale)))
    end
    assert.is_true(step:stats().replays > 0, step:report())
    assert.matches("scale must be above 0", select(2, pcall(step, -neap.ones(4, 3))))
  end)

  it("can be a script's own, with a divergence of its own", function()
    local Point = D.Distribution:extend "Point"
    function Point:init(at)
      D.Distribution.init(self, at.shape)
      self.at, self.has_rsample = at, true
    end
    function Point:rsample() return self.at * 1 end
    function Point:get_mean() return self.at end
    D.register_kl(Point, D.Gamma)(function(p, q) return -q:log_prob(p.mean) end)
    local point = Point(tensor({ 2.0 }, { requires_grad = true }))
    assert.is_false(point:sample().requires_grad)
    check.values({ 1 + math.log(2) }, D.kl_divergence(point, D.Chi2(2)), 1e-6)
  end)

  it("holds no graph once it is gone", function()
    check.leaves_nothing(function()
      local squash = D.TanhTransform { cache_size = 1 }
      local d = D.TransformedDistribution(D.Normal(neap.randn(3):requires_grad_(), 1), { squash.inv.inv })
      d:log_prob(d:rsample())
    end)
  end)

  it("loads only when it is used", function()
    local code = 'assert(not debug.getregistry()["neap.modules"]["neap.distributions.distribution"]); '
      .. 'print(neap.distributions.Normal(0, 1))'
    assert.matches("^Normal%(batch_shape: scalar", command.run({ "-e", code }).output)
  end)

  for i = 2, #check.devices do
    it("checks on #cuda without waiting, and draws as on the CPU", function()
      local expected = D.Normal(neap.zeros(3), 2):sample():tolist()
      neap.manual_seed(1)
      local loc = neap.zeros(3, { device = check.devices[i] })
      check.values(expected, D.Normal(loc, 2):sample(), 1e-5)
      D.Normal(loc, -1)
      assert.matches("invalid parameter", select(2, pcall(neap.cuda.synchronize)))
    end)
  end
end)

describe("a transform", function()
  it("undoes itself, and exactly with a cache", function()
    local x = tensor { 0.5, 30 }
    for _, squash in ipairs {
      D.TanhTransform(1), D.ComposeTransform({ D.TanhTransform() }, 1), D.TanhTransform():with_cache(),
    } do
      assert.are.equal(x, squash.inv(squash(x)))
      assert.is_true(rawequal(squash, squash.inv.inv))
    end
    check.values({ 0.5, math.huge }, D.TanhTransform().inv(x:tanh()), 1e-6)
  end)

  it("has the logarithm of its slope", function()
    local parts = { D.SoftplusTransform(), D.PowerTransform(-2), D.AffineTransform(1, -3), D.SigmoidTransform() }
    local whole, x = D.ComposeTransform(parts), tensor({ -0.2, 1.5 }, "float64"):requires_grad_()
    local y = whole(x)
    local expected = neap.autograd.grad(y:sum(), x)[1]:log()
    check.values(expected:tolist(), whole:log_abs_det_jacobian(x, y), 1e-12)
    check.values((-expected):tolist(), whole.inv:log_abs_det_jacobian(y, x), 1e-12)
    assert.are.equal(1, whole.sign)
  end)
end)
