-- What compiled functions return, and which changes send a call back to its script.
local neap = require "neap"
local calls = require "spec.support.compiled_calls"
local check = require "spec.support.check"
local compiled = require "spec.support.compiled"
local autograd, optim = neap.autograd, neap.optim

local twins, replayed, same = compiled.twins, compiled.replayed, compiled.same
local warm, mentions, trainer = calls.warm, calls.mentions, calls.trainer

before_each(function() compiled.queue_always(true) end)

describe("compiled functions", function()
  it("nest and recur", function()
    replayed(twins(function(compile)
      local power
      power = compile(function(x, n) return n == 1 and x or x * power(x, n - 1) end)
      local step = compile(compile(function(x) return power(x, 3) + power(x:sin(), 2) end))
      return function() return step(neap.randn(3)), power(neap.randn(2), 2) end, step
    end, 6), 3)
  end)

  it("return values of every kind", function()
    local Class, outside = { __index = { kind = "point" } }, { neap.ones(2) }
    local function results(x)
      local y = x * 2
      return nil, true, 1, 1.0, -0.0, "a" .. #x, y, y, y[1], x, x:t(), outside, outside[1], x.shape, print,
        { y, nil, y, deep = { { y:sum() } } }, setmetatable({ y }, Class), neap.tensor { 1, 2 }, neap.zeros(0), nil
    end
    local step, x = neap.compile(results), neap.randn(2, 3)
    for _ = 1, 6 do
      local got = table.pack(step(x))
      same(table.pack(results(x)), got)
      assert.is_true(rawequal(got[7], got[8]) and rawequal(got[10], x) and rawequal(got[12], outside))
      assert.same({ x.shape, print, 3, "point" }, { got[14], got[15], #got[16], got[17].kind })
      got[7]:fill_(7)
      got[11]:add_(1)
      got[18]:add_(1)
      check.values({ 7, 7, 7 }, got[9])
      same(x:t(), got[11])
    end
    replayed(step, 3)
  end)

  it("return closures, cycles and graphs that are new at each call", function()
    twins(function(compile)
      local weight = neap.randn(3):requires_grad_()
      local closure = compile(function(x) x = x * 2; return function() return x end end)
      local cycle = compile(function(x) local t = { x + 1 }; t.self = t; return t end)
      local graph = compile(function(x) return (x * weight):sin():sum() end)
      return function()
        graph(neap.randn(3)):backward()
        return closure(neap.randn(3))(), cycle(neap.randn(3)).self.self[1], weight.grad
      end
    end, 6)
  end)

  it("return any number of objects from outside as themselves", function()
    local outside = {}
    for i = 1, 300 do outside[i] = i % 2 == 0 and { i } or neap.ones(1) end
    local step = neap.compile(function() return table.move(outside, 1, #outside, 1, {}) end)
    for _ = 1, 5 do
      local got = step()
      for i = 1, #outside do assert.is_true(rawequal(outside[i], got[i])) end
    end
    replayed(step, 3)
  end)

  it("return views that share their base's history", function()
    local step = neap.compile(function(x)
      local y = x * 2
      return y[1], y, y[2], y:t()
    end)
    for _ = 1, 5 do
      local weight = neap.ones(2):requires_grad_()
      local row, whole, _, turned = step(neap.ones(2, 2))
      row:mul_(weight)
      local total = whole:sum() + turned:sum()
      total:backward()
      check.values({ 4, 4 }, weight.grad)
    end
    replayed(step, 3)
  end)

  it("return a tensor of a freed graph that a later gradient may end at", function()
    local weight = neap.ones(2):requires_grad_()
    local step = neap.compile(function(x)
      local y = x * weight
      y:sum():backward()
      return y
    end)
    for _ = 1, 6 do
      local y = step(neap.full({ 2 }, 3.0))
      check.values({ 6, 6 }, autograd.grad(y:square():sum(), y)[1])
    end
    replayed(step, 2)
  end)

  it("return tensors of a freed graph with the gradients that can still pass between them", function()
    replayed(twins(function(compile)
      local weight, shift, unused = neap.randn(3):requires_grad_(), neap.randn(2):requires_grad_(), neap.ones(1)
      local step = compile(function(x)
        local y = x * weight
        local first, second = y:narrow(1, 2, 2):sum(), y:tanh():mean()
        local total = first + second * 2 + shift:sum()
        weight.grad, shift.grad = nil, nil
        total:backward()
        return { total, first, second, y, weight, shift, unused }
      end)
      unused:requires_grad_()
      return function()
        local tensors, gradients = step(neap.randn(3)), {}
        for from = 1, 4 do
          for to = 1, #tensors do
            local ok, found = pcall(autograd.grad, tensors[from]:sum(), tensors[to], { allow_unused = true })
            gradients[from .. " to " .. to] = ok and found or assert(found:match "already freed")
          end
        end
        check.values({ 1, 1 }, gradients["1 to 6"][1])
        check.values({ 0, 1, 1 }, gradients["2 to 4"][1])
        return gradients
      end, step
    end, 7), 3)
  end)

  it("do not take a length that equals the last result for that result", function()
    twins(function(compile)
      local length = neap.tensor(1)
      local list = setmetatable({ 1, 2, 3 }, { __len = function() return length:item() end })
      local step = compile(function() return table.unpack(list) end)
      return function(round)
        length:fill_(round // 6 + 1)
        return { step() }
      end, step
    end, 14)
  end)

  it("see what an optimizer writes to a tensor that joins its state later", function()
    twins(function(compile)
      local weight, watched = neap.ones(2):requires_grad_(), neap.zeros(2)
      local opt = optim.SGD({ weight }, { lr = 0.1, momentum = 0.5 })
      local step = compile(function()
        opt:zero_grad()
        weight:square():sum():backward()
        opt:step()
        if watched:ne(0):any():item() then return "moved" end
        return "still"
      end)
      return function(round)
        if round == 8 then opt.state[weight].momentum_buffer = watched end
        assert.equal(round >= 8 and "moved" or "still", step())
      end, step
    end, 10)
  end)

  it("return an item only where the script does", function()
    twins(function(compile)
      local total = neap.zeros {}
      local function read() return total:item() end
      local steps = {
        compile(function() return table.concat(setmetatable({}, { __index = read }), "", 1, 1) end),
        compile(function() return ("a"):gsub("a", read) end),
        compile(function()
          local _ <close> = setmetatable({}, { __close = read })
          return "closed"
        end),
      }
      return function()
        total:add_(1)
        return { steps[1]() }, { steps[2]() }, { steps[3]() }
      end
    end, 6)
  end)

  it("return a tensor with its hooks", function()
    local weight = neap.ones(2):requires_grad_()
    local step = neap.compile(function(x)
      local y = x * weight
      y:sum():backward()
      y:register_hook(function(grad) return grad * 5 end)
      return y
    end)
    for _ = 1, 6 do
      local y = step(neap.ones(2))
      check.values({ 10, 10 }, autograd.grad((y * 2):sum(), y)[1])
    end
  end)

  it("follow a branch on a value, and run the script's own effects", function()
    twins(function(compile)
      math.randomseed(1)
      local log = {}
      local steps = {
        compile(function(x) return x:sum():gt(0):item() and x:sin() or x:cos() end),
        compile(function(x) return x[x:gt(0)] end),
        compile(function(x) return x * x:max():item() end),
        compile(function(x) return x * math.random() end),
        compile(function(x) log[#log + 1] = x:sum() end),
        compile(function() neap.manual_seed(#log); return neap.rand(2) end),
      }
      return function()
        local results, x = { log = log }, neap.randn(3)
        for i, step in ipairs(steps) do results[i] = step(x) end
        return results
      end
    end, 20)
  end)

  for name, around in pairs {
    ["set a rate for one step"] = function(opt, update)
      opt.param_groups[1].lr = 0.1
      update()
      opt.param_groups[1].lr = 1e-3
    end,
    ["change an option's list that they hold"] = function(_, update, list)
      list[1] = 0.5
      update()
      list[1] = 0.9
    end,
    ["clear an optimizer's state"] = function(opt, update)
      update()
      for parameter in pairs(opt.state) do opt.state[parameter] = nil end
    end,
    ["reset an optimizer's counts"] = function(opt, update)
      update()
      for _, state in pairs(opt.state) do state.step = 0 end
    end,
  } do
    it(name, function()
      mentions(twins(function(compile)
        local net, opt, descend = trainer()
        local list = opt.param_groups[1].betas
        local step = compile(function(x) around(opt, function() descend(net(x):square():sum()) end, list) end)
        return function() return step(neap.randn(5, 4)), compiled.state(net, opt) end, step
      end, 8):report(), "changes an optimizer's options or state around its step")
    end)
  end

  for name, make in pairs {
    ["a key that gsub passes to a function"] = function()
      local terms = { qz = 1, zq = 2 }
      return function()
        local sum = 0
        string.gsub("qz zq", "%a+", function(key) sum = sum + terms[key] end)
        return sum
      end, function() terms.zq = 5 end
    end,
    ["a key that gsub passes in a ..."] = function()
      local terms = { qz = 1 }
      return function() return string.gsub("$qz", "%$(%a+)", function(...) return terms[...] end) end,
        function() terms.qz = 5 end
    end,
    ["a key that gsub finds through __index"] = function()
      local defaults = { qz = 1 }
      local terms = setmetatable({}, { __index = defaults })
      return function() return string.gsub("$qz", "%$(%a+)", terms) end, function() defaults.qz = 5 end
    end,
    ["the length of a list with metamethods"] = function()
      local list = setmetatable({}, { __index = error, __newindex = rawset })
      return function() return #list end, function() list[1] = true end
    end,
    ["a grad_fn"] = function()
      local y = neap.ones(2):requires_grad_() * 2
      return function() return y.grad_fn end, function() y:mul_(2) end
    end,
  } do
    it("see a change to " .. name, function()
      local read, change = make()
      local step = warm(neap.compile(read))
      replayed(step, 2)
      local before = read()
      change()
      assert.not_equal(before, (read()))
      assert.equal(read(), (step()))
    end)
  end

  it("set a .grad to another view of itself", function()
    local weight = neap.ones(2, 2):requires_grad_()
    local step = neap.compile(function() weight.grad = weight.grad:t() end)
    for _ = 1, 5 do
      weight.grad = neap.tensor { { 1.0, 2 }, { 3, 4 } }
      step()
      check.values({ { 1, 3 }, { 2, 4 } }, weight.grad)
    end
    replayed(step, 2)
  end)

  it("refuse what cannot be called", function()
    check.raises(function() return (neap.compile(3)) end, "compile", "a function or a module")
    check.raises(function() return (neap.compile(neap.ones(2))) end, "compile", "a function or a module")
  end)
end)
