local command = require "spec.support.command"
local neap = require "neap"
local complete = require "neap.repl.complete"
local Scope = require "neap.repl.scope"
local show = require "neap.repl.show"

local function piped(input, arguments, prelude)
  local path = command.write(input)
  -- command.run gives the shell an empty input, and the shell gives neap this one.
  local result = command.run(arguments or {}, ("%s sh -c 'exec \"$0\" \"$@\" <%s'"):format(prelude or "", path))
  os.remove(path)
  return result
end

local function output_of(input, arguments)
  local result = piped(input, arguments)
  assert.are.same({ 0, "" }, { result.status, result.errors })
  return result.output
end

local function with_script(source, input, options, prelude)
  local path = command.write(source)
  local result = piped(input, options and { options, path, "first" } or { path }, prelude)
  os.remove(path)
  result.errors = result.errors:gsub(path, "script")
  return result
end

describe("the prompt, with piped input", function()
  it("prints expressions and no prompts, with the library ready but not global", function()
    assert.are.equal("2\tnil\n{1.0, 0.0} [float32 2]\nReLU()\ntrue\tnil\n3\n6\n", output_of(
      "\xEF\xBB\xBF1 + 1, nil\r\nF.relu(neap.tensor { 1.0, -1 })\n\n-- a comment\nnn.ReLU()\nneap.ones(2);\n"
      .. "optim.SGD ~= nil, _G.neap\n1 +\n2\nlocal s = [[a\n\nend]]\nreturn #s"))
  end)

  it("reports each error at its line, goes on, and exits with 1", function()
    local result = piped [[
      local function f(x)
        return x:view(7), 1
      end
      f(neap.ones(2)), 2
      x = = 1
      1 + * 2
      "open
      error { code = 3 }
      error(setmetatable({}, { __tostring = error }))
      :nothing
      :time
      local function deep() return 1 + deep() end deep()
      "alive"
      if true then]]
    assert.are.same({ 1, "alive\n" }, { result.status, result.output })
    assert.matches("^stdin:2: view: [^\n]*\n  at stdin:2 in 'f'\n  at stdin:4\nstdin:5: unexpected symbol near '='\n"
      .. "stdin:6: unexpected symbol near '%*'\nstdin:7: unfinished string[^\n]*\n{ code = 3 }\n"
      .. "an error that cannot be shown\nthere is no command :nothing;[^\n]*\nusage: :time CODE\n"
      .. "stdin:12: stack overflow\n.*  %.%.%.\nstdin:14: 'end' expected", result.errors)
  end)

  it("outlives the loss of Lua's own globals", function()
    assert.are.equal("{ 1 }\n12\n",
      output_of 'table, type, io, load, pairs = {}\n{ 1 }\ntable = require "table"\ntable.concat { 1, 2 }')
  end)

  it("holds nothing after an error, a result or a shadowed local", function()
    local result = piped [[
      local function fail(x) error(x) end
      fail(neap.ones(1000, { requires_grad = true }):exp())
      neap.memory.stats().live_bytes, neap.memory.stats().nodes
      neap.ones(1000);
      local x = neap.ones(1000)
      x:sum()
      local x = 1
      neap.memory.collect() return neap.memory.stats().live_bytes]]
    assert.are.equal("0\t0\n1000.0 [float32 scalar]\n0\n", result.output)
  end)

  it("reads a long entry, whatever its strings and comments hold", function()
    local rows = ('  { "}", [[end\n)]], 1 }, -- }\n'):rep(300)
    assert.are.equal("300\n", output_of("local rows = {\n" .. rows .. "}\n#rows"))
  end)

  it("lists variables by size, and names the prompt's lines and locals in the memory report", function()
    local output = output_of [[
      local big = neap.zeros(512, 512)
      model = nn.Linear(16, 16)
      local views, count, freed = { big[1], big[2] }, 3, neap.ones(2)
      freed:free()
      :vars
      :mem]]
    assert.matches("^local +big +1.0 MB +tensor %[float32 512x512%]\nlocal +views +1.0 MB +table, 2 items\n"
      .. "global +model +1.1 KB +Linear, 272 parameters\nlocal +count +3\nlocal +freed +tensor %(freed at stdin:4%)\n"
      .. "live memory", output)
    assert.matches("stdin:1: 1.0 MB in 1 tensor\n +held by local 'big'", output)
  end)

  it("times, draws and explains", function()
    local output = output_of ":time local n = 0\n:t (n +\n1)\n:bench n = n + 1\nn > 3\n:hist { 1, 1 }, 1, 20\n"
    assert.matches("^time: [%d.]+ %a+\n1\ntime: .-\nmedian .-, best .-, over %d+ runs\ntrue\n.-2 values", output)
    assert.are.equal(table.concat({ neap.help "sum", neap.help "x:view", neap.help(neap.nn.Tanh), "" }, "\n"),
      output_of "local sum, x, layer = 1, neap.ones(1), nn.Tanh()\n?sum\n? x:view\n:help layer")
    assert.matches(":vars +list the variables", output_of "?")
    assert.are.equal("1\n", output_of "local exit = 1\nexit\nquit\n2")
  end)

  it("keeps the locals of -e and of a script under -i, even one that fails", function()
    assert.are.equal("3\n", output_of("a + b", { "-e", "local a = 1", "-i", "-e", "local b = a + 1" }))
    local result = with_script("#!/usr/bin/env neap\nlocal word, nn = ..., neap\nerror 'stop'\nlocal late = 1",
      "word, nn, late, arg[1]", "-i")
    assert.are.same({ status = 1, output = "first\tnil\tnil\tfirst\n", errors = "script:3: stop\n" }, result)
    result = piped("1", { "-i", "no/such.lua" })
    assert.are.same({ 1, "" }, { result.status, result.output })
    assert.matches("cannot open no/such.lua", result.errors)
    assert.are.equal(2, piped("1", { "-i", "--memory-report", "unwritten.html" }).status)
  end)

  it("loads none of this for a script", function()
    local result = command.run { "-e", [[assert(not debug.getregistry()["neap.modules"]["neap.terminal"])
      assert(not io.open "/proc/self/maps":read "a":find "libedit")]] }
    assert.are.equal("", result.errors)
  end)
end)

describe("the prompt's locals", function()
  local function last_result(...)
    local scope, results = Scope.new(), nil
    for _, code in ipairs { ... } do results = { pcall(assert(scope:compile(code, "=entry"))) } end
    return table.unpack(results, 2)
  end

  it("are shared with functions, and shadowed, as in a file", function()
    assert.are.same({ 12, "new" }, { last_result("local n = 0 local function add() n = n + 1 return n end", "add()",
      "n = n + 10", "local n = 'new'", "return add(), n") })
    assert.are.equal(3, last_result("local n = 1", "local n = n + 2", "return n"))
    assert.is_nil(last_result("local n = 1", "return _G.n"))
  end)

  it("last in every form of declaration", function()
    for _, code in ipairs {
      "local a <const>, b <const> = 1, 2", "local a, b; a, b = 1, 2", "local a = 1 local b = 2 return a",
      "local a, b = 1, 2 error 'later'", "local a = 1 --[[ local b = 3 ]] local b = #'\\'\\\\' -- local a",
      "local a = ({ 1 })[1] and (function() local b = 5 return 1 end)() local b = select(2, 1, 2) ::done::",
      "local a = #[==[]]==] local b = 0x1p+1 // 1 | 0 do local a = 7 end", "local a = 1 .. '' local b = -\n-2 a = #a",
      "local function a() end local b = 2 repeat local b = 3 until b a = 1", "local b = tonumber '2' local a = 1;",
    } do
      assert.are.same({ 1, 2 }, { last_result(code, "return a, b") }, code)
    end
  end)

  it("may be more than a function can have", function()
    local entries = {}
    for i = 1, 300 do entries[i] = ("local v%d = %d"):format(i, i) end
    entries[#entries + 1] = "return v1 + v300"
    assert.are.equal(301, last_result(table.unpack(entries)))
  end)
end)

describe("a value at the prompt", function()
  it("is a table in order, with tensors and modules in brief", function()
    local value = { 1, "a\n", b = { neap.ones(2), neap.ones(3, 3), neap.nn.Tanh() }, ["end"] = {}, [2.5] = print }
    value.self = value
    assert.are.equal([[
{
  1,
  "a\n",
  [2.5] = function,
  b = { {1.0, 1.0} [float32 2], tensor [float32 3x3], Tanh() },
  ["end"] = {},
  self = <cycle>,
}]], show.values(80, value))
  end)

  it("is bounded, however long, deep or shared", function()
    assert.matches("8, 9, %.%.%. 9980 more, 9990, ", show.values(200, neap.arange(10000):tolist()))
    local shared = { 1 }
    for level = 1, 50 do
      local wider = {}
      for i = 1, 50 do wider[i] = shared end
      shared = wider
      assert.is_true(level % 10 > 0 or #show.values(80, shared) < 50000)
    end
    assert.matches('"%.%.%. %(100000 bytes%)', show.values(80, { ("x"):rep(100000) }))
  end)

  it("cannot command the terminal", function()
    assert.are.equal('é\t"\\27[2J"\t"\\xFF"\t"\\xC2\\x9B"', show.values(80, "é", "\27[2J", "\255", "\u{9B}"))
  end)
end)

describe("completion", function()
  local scope = Scope.new()
  scope:compile([[local x, net = neap.ones(2), nn.Sequential(nn.Linear(1, 1))
    local opt, word = optim.SGD(net:parameters()), "text"
    local data = { items = { { label = 1 } }, ["a b"] = { deep = 1 } }
    local lazy = setmetatable({}, { __index = function() CALLED = true end })]], "=setup")()
  local function offer(text) return complete.insertion(text, 80, complete.choices(scope, text, { memory = true })) end

  it("finishes variables, fields, methods, members, keywords, commands and help", function()
    for text, rest in pairs {
      ["f(1, wo"] = "rd", ["neap.linalg.slo"] = "gdet", ["y = x:unsq"] = "ueeze", ["x.requ"] = "ires_grad",
      ["x.T:nume"] = "l", ["net[1].in_"] = "features", ["net:state"] = "_dict", ["opt:zero"] = "_grad",
      ["t[data.items[1].la"] = "bel", ['data["a b"].d'] = "eep", ["word:upp"] = "er", ["'a'..wo"] = "rd",
      ["neap.data.DataL"] = "oader", ["neap.utils.tensorboard.Su"] = "mmaryWriter",
      ["func"] = "tion", [":m"] = "emory", [":time wo"] = "rd", ["?cross_e"] = "ntropy", ["  "] = "  ",
    } do
      assert.are.equal(rest, (offer(text)), text)
    end
    assert.are.same({ "", "amax     amin     aminmax" }, { offer "x:am" })
  end)

  it("offers nothing that would need a call, or is not there", function()
    for _, text in ipairs { "x:sum().sh", "f().x.sh", "lazy.a.b", "missing.a", "x.unsq", "x:shap", "x[9].sh", "1." } do
      assert.are.same({ "" }, { offer(text) }, text)
    end
    assert.is_nil(_G.CALLED)
  end)
end)

describe("neap.breakpoint", function()
  local SCRIPT = [[
local neap = require "neap"
local scale, unused = 2, "outer"
local function step(x, ...)
  local y = x * scale
  neap.breakpoint()
  return y + scale
end
for i = 1, 2 do print(step(i, "extra")) end]]

  it("reads and sets the frame's variables, and those around it", function()
    local result = with_script(SCRIPT, [[
      x, y, scale, unused, ...
      y, scale = 100, 10
      function later() return y end
      local y = "mine"
      :where
      :up
      i, x
      :down
      :c
      y, later()
      :continue]])
    assert.matches("^1\t2\t2\touter\textra\n%-> .-:5 in 'step'\n   .-:8\n.*\n1\tnil\n.*\n110\n20\t100\n30\n$",
      result.output)
    assert.matches("^breakpoint at script:5 in 'step'\n.*\n%->   5    neap.breakpoint%(%)\n", result.errors)
  end)

  it("can be passed, turned off, or left", function()
    for _, input in ipairs { "", ":finish\n1" } do
      local result = with_script(SCRIPT, input)
      local _, stops = result.errors:gsub("breakpoint at", "")
      assert.are.same({ 0, "4\n6\n", 1 }, { result.status, result.output, stops })
    end
    assert.are.same({ status = 0, output = "4\n6\n", errors = "" }, with_script(SCRIPT, "1", nil, "NEAP_BREAKPOINT=0"))
    local result = with_script(SCRIPT, ":quit")
    assert.are.same({ 1, "" }, { result.status, result.output })
  end)

  it("works in a coroutine and a backward hook, and keeps nothing", function()
    local result = with_script([[
      local neap = require "neap"
      coroutine.wrap(function(word) local _ <close> = neap.no_grad() neap.breakpoint() end)("inside")
      do
        local x = neap.ones(2, { requires_grad = true })
        x:register_hook(function(grad) neap.breakpoint() return grad end)
        ;(x * 3):sum():backward()
        print(x.grad:sum():item())
      end
      neap.memory.collect()
      print(neap.memory.stats().live_bytes)]], [[
      coroutine.wrap(function() return word end)(), neap.is_grad_enabled()
      coroutine.yield()
      :c
      local kept = grad * 2
      grad = kept]])
    assert.are.equal("inside\tfalse\n12.0\n0\n", result.output)
  end)

  it("needs none of the command's help, and refuses where a host withholds io", function()
    local result = with_script('debug.getregistry()["neap.console"] = nil\n' .. SCRIPT, "error 'no'\ny = 0")
    assert.are.equal("2\n6\n", result.output)
    result = with_script('local neap = require "neap" io = nil neap.breakpoint()', "")
    assert.matches("script:1: breakpoint: needs", result.errors)
  end)
end)
