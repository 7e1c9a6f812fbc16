-- Errors in compiled functions.
local neap = require "neap"
local calls = require "spec.support.compiled_calls"
local check = require "spec.support.check"
local compiled = require "spec.support.compiled"
local nn, F, optim = neap.nn, neap.nn.functional, neap.optim

local twins, replayed = compiled.twins, compiled.replayed
local warm, line_of, mentions, trainer, labels = calls.warm, calls.line_of, calls.mentions, calls.trainer, calls.labels

before_each(function() compiled.queue_always(true) end)

describe("an error in a compiled function", function()
  it("names its line", function()
    local function loss(x, y)
      return F.cross_entropy(x, y)
    end
    local step = warm(neap.compile(loss), neap.ones(5, 3), labels())
    replayed(step, 1)
    mentions(select(2, pcall(step, neap.ones(5, 3), labels(true))), line_of(loss, 1) .. ": cross_entropy: ")
  end)

  it("leaves weights, gradients, buffers and counts as the plain run does", function()
    replayed(twins(function(compile)
      local net, opt, descend = trainer()
      local step = compile(function(x, y, later)
        descend(F.cross_entropy(net(x), y))
        return descend(F.cross_entropy(net(x), later))
      end)
      return function(round)
        return { pcall(step, neap.randn(5, 4), labels(round % 7 == 1), labels(round % 9 == 0)) },
          compiled.state(net, opt)
      end, step
    end, 20), 10)
  end)

  it("from an optimizer reaches a pcall inside the function, and one that has ended is no obstacle", function()
    for _, is_inside in ipairs { true, false } do
      local step = twins(function(compile)
        local weight = neap.ones(2):requires_grad_()
        local opt = optim.SGD({ weight }, 0.1)
        local step = compile(function()
          opt:zero_grad()
          assert(pcall(weight.backward, weight:square():sum()))
          if is_inside then return (pcall(opt.step, opt)) end
          opt:step()
        end)
        return function(round)
          opt.param_groups[1].weight_decay = round == 7 and "much" or 0
          local succeeded, stepped = pcall(step)
          assert.equal(round ~= 7, succeeded and stepped ~= false)
          return succeeded, weight
        end, step
      end, 9)
      if is_inside then mentions(step:report(), "inside a pcall") else replayed(step, 2) end
    end
  end)

  it("takes back the writes before a check that fails", function()
    replayed(twins(function(compile)
      local net, opt, descend = trainer(nn.Sigmoid())
      local step = compile(function(x, gain) return descend(F.binary_cross_entropy(net(x) * gain, neap.ones(5, 3))) end)
      return function(round)
        local succeeded, outcome = pcall(step, neap.randn(5, 4), neap.full({}, round % 6 == 0 and 9.0 or 1.0))
        assert.equal(round % 6 ~= 0, succeeded)
        return outcome, compiled.state(net, opt)
      end, step
    end, 14), 7)
  end)

  it("comes at its own line from an index that a check after the optimizer's step depends on", function()
    replayed(twins(function(compile)
      local opt, total = optim.SGD({ neap.ones(2):requires_grad_() }, 0.1), neap.zeros(2)
      local classes, values = neap.tensor { 2, 1, 3 }, neap.randn(3)
      local step = compile(function(index)
        total:add_(1)
        local chosen = classes[index]
        local noise = neap.rand(2)
        opt:step()
        return values[chosen] + noise
      end)
      return function(round)
        local succeeded, outcome = pcall(step, neap.tensor { 1, round == 6 and 9 or 2 })
        assert.same({ round ~= 6, round }, { succeeded, total[1]:item() })
        return outcome
      end, step
    end, 8), 4)
  end)

  it("from the optimizer stops a replay where it stops the script", function()
    replayed(twins(function(compile)
      local net, opt, descend = trainer()
      local step = compile(function(x) return descend(net(x):sum()) + neap.rand {} end)
      return function(round)
        opt.param_groups[1].lr = round == 7 and "fast" or 0.1
        local succeeded, outcome = pcall(step, neap.randn(5, 4))
        assert.equal(round ~= 7, succeeded)
        return outcome, compiled.state(net)
      end, step
    end, 9), 5)
  end)

  it("can be caught inside", function()
    replayed(twins(function(compile)
      local total = neap.zeros(3)
      local step = compile(function(x, y)
        total:add_(1)
        local fits, message = pcall(neap.matmul, x, x)
        local succeeded, loss = pcall(F.cross_entropy, x, y)
        return fits, message, succeeded and loss or total:sum()
      end)
      return function(round) return total, step(neap.randn(5, 3), labels(round % 5 == 0)) end, step
    end, 12), 5)
  end)

  it("may be any value, and comes after the work before it", function()
    local x, fault, kept = neap.zeros(2), {}, nil
    local step = neap.compile(function()
      kept = x:add_(1) * 2
      error(fault)
    end)
    for round = 1, 4 do
      assert.equal(fault, select(2, pcall(step)))
      check.values({ 2 * round, 2 * round }, kept)
    end
  end)

  it("for lack of memory names the line, skips later writes, and can be outlived", function()
    local total, kept = neap.zeros {}, {}
    local function body(x, keeps)
      local wide = x:expand(1 << 20):sin():cumsum(1)
      local other = wide:cumsum(1):cumsum(1) + wide
      total:add_(other[1] * 0 + 1)
      if keeps then kept[1] = other end
    end
    finally(function() neap.memory.set_limit(nil, "cpu") end)
    for _, keeps in ipairs { false, true } do
      local step = warm(neap.compile(body), neap.ones(1), keeps)
      kept[1] = nil
      total:zero_()
      neap.memory.collect()
      neap.memory.set_limit(neap.memory.stats().live_bytes + (10 << 20), "cpu")
      mentions(select(2, pcall(step, neap.ones(1), keeps)), line_of(body, 2) .. ": ", "out of memory")
      check.values(0, total)
      if keeps then check.raises(function() return (kept[1]:sum()) end, "has no values") end
      neap.memory.set_limit(nil, "cpu")
      step(neap.ones(1), keeps)
      check.values(1, total)
    end
  end)

  it("comes from a second backward pass through a result", function()
    replayed(twins(function(compile)
      local net, _, descend = trainer()
      local step = compile(function(x) return descend(net(x):square():sum()) end)
      return function()
        local loss = step(neap.randn(5, 4))
        local message = select(2, pcall(loss.backward, loss))
        return loss, assert(message:match "this graph was already freed by the backward pass at .*")
      end, step
    end, 6), 2)
  end)
end)
