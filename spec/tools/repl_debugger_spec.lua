local command = require "spec.support.command"
local neap = require "neap"
local complete = require "neap.repl.complete"
local Console = require "neap.repl.console"

-- Returns a function that types lines and gives back what the last one showed, and the console.
local function open(environment)
  local shown
  local function note(text) shown[#shown + 1] = text end
  local console = Console.new { output = note, failure = note, environment = environment }
  return function(...)
    for _, line in ipairs { ... } do
      shown = {}
      console:feed(line)
    end
    return table.concat(shown, "\n")
  end, console
end

local function live_bytes()
  neap.memory.collect()
  return neap.memory.stats().live_bytes
end

describe(":debug", function()
  it("opens the failing frame, moves between frames, and sets the prompt's locals", function()
    local enter = open()
    assert.matches("no error to debug", enter ":debug")
    enter("local kept", "local function f(x, ...) local y, t <close> = x * 2, x + 1 return y:view(7), 1 end")
    enter "local rate = 1 f(neap.ones(2), 'extra')"
    assert.matches("^stdin:3 in 'f'\n%->   3  local function f.*\nalready freed.*: t$", enter(":vars", ":debug"))
    assert.are.equal("tensor (freed)", enter "t")
    assert.matches("was freed by <close>", enter "t + 1")
    assert.are.equal("4.0\textra", enter "y:sum():item(), ...")
    assert.are.equal("   stdin:3 in 'f'\n-> stdin:4", enter("kept = y", "error 'a slip'", "u", "rate = 2", "w"))
    assert.matches("no command :step", enter ":step")
    assert.are.equal("2", enter("q", ":debug", "y.shape"))
    assert.are.equal("4.0\t2\tnil", enter(":continue", "kept:sum():item(), rate, y"))
    assert.matches("no error to debug", enter ":debug")
  end)

  it("finds the frame of an error that was raised again on its way", function()
    local enter = open()
    enter "local x = neap.ones(2, { requires_grad = true })"
    enter "local function fail() local inner = 42 error 'no' end"
    for _, code in ipairs {
      "local y = x:exp() y:register_hook(fail) y:sum():backward()",
      "local net = nn.Tanh() net:register_forward_hook(fail) net(x)",
      "neap.func.vmap(neap.func.grad(fail))(x)", "neap.func.jvp(fail, { x }, { x })", "neap.compile(fail)(x)",
      "coroutine.wrap(function() coroutine.wrap(fail)() end)()", "assert(coroutine.resume(coroutine.create(fail)))",
      "for _ in neap.data.DataLoader(setmetatable({ size = function() return 2 end, get = fail }, {})):iter() do end",
      "for _ in neap.data.DataLoader(neap.data.IterableDataset(fail)):iter() do end",
    } do
      assert.matches("stdin:2: no", enter(code))
      assert.are.equal("42", enter(":debug", "inner"), code)
      enter ":continue"
    end
  end)

  it("does not take an error that was caught for a later one", function()
    local enter = open()
    enter "local function fail(n) error('no ' .. #{ n }) end"
    enter "pcall(coroutine.wrap(function() fail(1) end)) fail(2)"
    assert.are.equal("2", enter(":debug", "n"))
    enter(":c", "pcall(coroutine.wrap(fail), 1) coroutine.wrap(fail)(3)")
    assert.are.equal("3", enter(":debug", "n"))
  end)

  it("leaves coroutines as they were", function()
    open()
    local closed
    local wrapped = coroutine.wrap(function(...)
      local _ <close> = setmetatable({}, { __close = function(_, problem) closed = problem error({ 7 }) end })
      error(coroutine.yield(...), 0)
    end)
    assert.are.same({ 1, nil, 3 }, { wrapped(1, nil, 3) })
    assert.are.same({ false, { 7 } }, { pcall(wrapped, "first") })
    assert.are.same({ "first", false, "cannot resume dead coroutine" }, { closed, pcall(wrapped) })

    local wrap = coroutine.wrap
    local dataset = setmetatable({ size = function() return 1 end, get = function()
      return wrap(function() return select(2, coroutine.resume(coroutine.create(math.abs), -5)) end)()
    end }, {})
    local total = 0
    for batch in neap.data.DataLoader(dataset, { num_workers = 1 }):iter() do total = total + batch:item() end
    assert.are.equal(5, total)
  end)

  it("outlives both kinds of stack overflow", function()
    local enter = open()
    enter "local function deep(n) return 1 + deep(n + 1) end deep(1)"
    assert.are.equal("true", enter(":debug", "n > 1000"))
    assert.matches("%(199 times%)\n   %.%.%.$", enter ":where")
    enter(":c", "local function nest(n) return (('a'):gsub('.', function() return nest(n + 1) end)) end nest(1)")
    assert.are.equal("true", enter(":debug", "n > 50"))
  end)

  it("is named as a holder, and gives the memory back at the next entry or at need", function()
    local enter, before = open(), live_bytes()
    enter "local function fail() local big = neap.zeros(1 << 18) error 'no' end"
    assert.matches("1.0 MB in 1 tensor\n +held by the error at stdin:1 in 'fail', kept for :debug > local 'big'",
      enter("fail() do end", ":memory"))
    enter "1"
    assert.are.equal(before, live_bytes())
    assert.are.equal("true", enter(("pcall(coroutine.wrap(fail)) neap.memory.collect() "
      .. "return neap.memory.stats().live_bytes == %d"):format(before)))

    finally(function() neap.memory.set_limit(nil) end)
    neap.memory.set_limit(before + (3 << 19))
    enter "fail()"
    assert.are.equal(before + (1 << 20), live_bytes())
    neap.zeros(1 << 18) -- as a host would, between entries
    assert.matches("no error to debug", enter ":debug")
  end)

  it("shows the lines of an earlier cell, where each has a name", function()
    local enter, console = open {}
    enter ":vars"
    for number, cell in ipairs { "local function f(x)\n  return x.y.z\nend", "f {}" } do
      console.options.name, console.lines.count = "cell " .. number, 0
      console:run(cell)
    end
    assert.matches("^cell 1:2\n.*%->   2    return x.y.z\n", enter ":debug")
  end)

  it("shows a sandbox only its own frames, and its own globals", function()
    local secret = "secret"
    local enter = open { api = function() error(#secret) end }
    enter "local function own(f) local mine = 1 f() end own(api)"
    assert.are.equal("1\tnil\tnil", enter(":debug", "mine, secret, io"))
    assert.is_nil(enter ":where":find "spec")
    assert.matches("no error to debug", open() ":debug")
  end)
end)

describe("stepping", function()
  local SCRIPT = [[
local neap = require "neap"
local function double(x)
  local y = x * 2
  return y, "ok"
end
local generate = coroutine.wrap(function()
  coroutine.yield(1)
  double(1)
end)
local compiled = neap.compile(function(x)
  return x:exp() + 1
end)
local w = neap.ones(1, { requires_grad = true })
w:register_hook(function(grad)
  return grad
end)
neap.breakpoint()
local sum = double(1) + double(2)
generate()
generate()
pcall(function()
  error "caught"
end)
compiled(w):sum():backward()
print(sum, debug.gethook())]]

  -- Returns the lines at which it stopped after the breakpoint, and the result.
  local function stops(input, prelude)
    local script, keys = command.write((prelude or "") .. SCRIPT), command.write((input:gsub(",", "\n")))
    local result = command.run({ script }, ("sh -c 'exec \"$0\" \"$@\" <%s'"):format(keys))
    os.remove(script)
    os.remove(keys)
    local lines = {}
    for line in result.errors:gmatch "\n%-> *(%d+)" do lines[#lines + 1] = line end
    return table.concat(lines, " ", 2), result
  end

  it("goes into the script's calls, coroutines, hooks and compiled functions, and not into the library", function()
    local lines, result = stops(":step" .. (","):rep(30))
    assert.are.equal("18 3 4 3 4 19 7 20 8 3 4 9 21 23 21 22 24 11 15 25", lines)
    assert.are.equal(0, result.status)
  end)

  it("goes past them, past a yield and past an error, and gives the hook back", function()
    local lines, result = stops "n,s,n,n,s,n,n,n,n,n,s,next,n,c"
    assert.are.same({ "18 3 4 19 7 8 9 21 23 21 22 24 25", "6\tnil\n" }, { lines, result.output })
  end)

  it("runs to a return, where the locals and the results show", function()
    local lines, result = stops "n,s,x = 10,r,y,r,c"
    assert.are.equal("18 3 4 25", lines)
    assert.matches('\nreturns 20, "ok"\n.*\nreturns nothing\n', result.errors)
    assert.matches("^20\n24\t", result.output)
  end)

  it("lists the source, prefers a variable to a short name, and passes events to a script's own hook", function()
    local _, result = stops("l,,w,n,n,n,c", "debug.sethook(function(_, line) SEEN = (SEEN or 0) | 1 << line end, 'l') "
      .. "local _ <close> = setmetatable({}, { __close = function() print(SEEN >> 18 & 3) end }) ")
    assert.matches("^    12  .*%->  17  .*\n    25  [^\n]*\n{1.0} .*\n6\tfunction: %w+\tl\t0\n3\n$", result.output)
  end)
end)

describe("completion of arguments", function()
  local enter, console = open()
  local function offer(text) return complete.insertion(text, 80, console:complete(text)) end

  it("finishes a call's keywords, and leaves a list's items to the variables", function()
    enter "local x, devious = neap.ones(2), 1"
    enter "local opt = optim.SGD { neap.ones(1, { requires_grad = true }) }"
    for text, rest in pairs {
      ["nn.Linear(2, 3, { bi"] = "as = ", ["x:sum({ ke"] = "epdim = ", ["x:exp():sum { dim = 1, k"] = "eepdim = ",
      ["optim.Adam(f(1, 2), { betas = { 0.9, 0.9 }, wei"] = "ght_decay = ", ["opt:zero_grad { "] = "set_to_none = ",
      ["neap.zeros(2, { dtype = 'int32', d"] = "evice = ", ["neap.stack({ devi"] = "ous",
      ["neap.zeros(2, { device = devi"] = "ous", ["print({ devi"] = "ous", ["t = { devi"] = "ous",
    } do
      assert.are.equal(rest, (offer(text)), text)
    end
    enter "F.conv2d(x, x, {"
    assert.are.equal("ding = ", (offer "  pad"))
    console:cancel()
  end)

  it("finishes paths, escaped as their string needs", function()
    local folder = os.tmpname()
    finally(function() os.execute("rm -r " .. folder) end)
    assert(os.remove(folder) and os.execute(("mkdir -p '%s/my \"data\"'"):format(folder)))
    for _, name in ipairs { "it's.npy", 'my "data"/a b.csv', "é", "è", "\27[2J", ".hidden" } do
      assert(io.open(folder .. "/" .. name, "w")):close()
    end
    for text, rest in pairs {
      ['load "%s/m'] = 'y \\"data\\"/', ['f("x", "%s/my \\"data\\"/a '] = "b.csv", ["'%s/i"] = "t\\'s.npy",
      ["[[%s/m"] = 'y "data"/', ['"%s/.h'] = "idden", ['"%s/none/'] = "", ['"%s/\\'] = "027[2J",
    } do
      assert.are.equal(rest, (offer(text:format(folder))), text)
    end
    assert.are.same({ "\\027[2J", "it's.npy", 'my \\"data\\"/', "è", "é" }, (console:complete('"' .. folder .. "/")))
    assert.are.equal("", (complete.insertion('"', 80, { "è", "é" }, 2, true)))
  end)
end)
