local command = require "spec.support.command"
local Terminal = require "spec.support.terminal"

local CTRL_C, CTRL_D, UP = "\3", "\4", "\27[A"

local function open(arguments, environment)
  local terminal = Terminal.open(arguments, environment)
  return terminal, terminal:prompt()
end

local function leave(terminal) assert.are.equal(0, (terminal:type(CTRL_D):status())) end

-- The code prints "running" once it is under way. The word is split so that the echo of the typing does not have it.
local RUNNING = 'print("run" .. "ning")'
local function interrupt(terminal, code)
  terminal:type(code .. "\r"):wait "running\n"
  return terminal:type(CTRL_C):prompt()
end

describe("the prompt on a terminal", function()
  it("evaluates, continues an entry, edits UTF-8 and outlives an error", function()
    local terminal <close>, greeting = open({}, "LC_ALL=C")
    assert.matches("^neap %d.*\nneap 1> $", greeting)
    assert.matches("\n     2| $", (terminal:type "local x = neap.ones(2,\r":prompt()))
    assert.are.equal("", terminal:enter "3)")
    assert.are.equal("2x3", terminal:enter "x.shape")
    assert.are.equal("stdin:4: matmul: cannot multiply 2x3 by 2x3 (3 ~= 2)", terminal:enter "x:matmul(x)")
    assert.are.equal("2\tC", terminal:enter '#"éñ\127", os.setlocale()')
    assert.are.equal("21", terminal:enter "1\0012")
    for line in terminal:enter "neap.randn(2, 40)":gmatch "[^\n]+" do assert.is_true(#line <= 80, line) end
    leave(terminal)
  end)

  it("completes with Tab, and lists the choices", function()
    local terminal <close> = open()
    terminal:enter "local model = nn.Sequential(nn.Linear(2, 3))"
    assert.are.equal("6", terminal:enter "mod\t[1].wei\t:nume\t()")
    local listing = terminal:type "F.conv_t\t\t":wait "neap 3> F.conv_transpose"
    assert.matches("conv_transpose1d +conv_transpose2d +conv_transpose3d\n", listing)
    assert.matches("^F.conv_transpose2d%(input, weight", (terminal:enter "2d"))
    assert.are.equal("spec/support/terminal.lua", terminal:enter '"spe\tsupp\ttermin\t"')
    assert.are.equal("nil", terminal:enter "nn.Linear(2, 3, { bi\tfalse }).bias")
    leave(terminal)
  end)

  it("takes pasted code whole, and runs it at Enter", function()
    local terminal <close> = open()
    terminal:type '\27[200~local total = neap.ones(3)\r\t:sum()\r\nlocal s = [[a\tb\r\nc]]\r'
    terminal:type 'print(total:item() * 14)\27[201~'
    assert.is_nil(terminal:wait "14%)":find "42")
    assert.matches("\n42.0\nneap 6> $", (terminal:type "\r":prompt()))
    assert.are.equal("true", terminal:enter 's == "a\\tb\\nc"')
    local output = terminal:type '\27[200~6 * 7\r6 * 8\rerror("x")\r6 * 9\27[201~\r':prompt()
    assert.matches("\n42\n48\nstdin:9: x\nneap 10> $", output)
    leave(terminal)
  end)

  it("saves the history at once, with an entry of several lines as one", function()
    local path = os.tmpname()
    finally(function() os.remove(path) end)
    os.remove(path)
    local first <close> = open({}, "NEAP_HISTORY=" .. path)
    local second <close> = open({}, "NEAP_HISTORY=" .. path)
    first:enter "6 *"
    first:enter '#"é.... "'
    second:enter "100 + 11"
    assert.are.equal("111", second:enter(UP))
    assert.are.equal(137, (first:type 'os.execute "kill -9 $PPID"\r':status()))
    leave(second)
    local third <close> = open({}, "NEAP_HISTORY=" .. path)
    assert.matches("\n42\n", (third:type(UP:rep(3) .. "\r"):wait "\nneap 3> "))
    assert.matches("\n111\n", (third:type "\018100 +\r":wait "\nneap 4> "))
    leave(third)
    assert.are.equal("600\n", io.popen("stat -c %a " .. path):read "a")
  end)

  it("leaves alone a file that is not a history", function()
    local path = command.write "print 'my script'\n"
    finally(function() os.remove(path) end)
    local terminal <close>, greeting = open({}, "NEAP_HISTORY=" .. path)
    assert.matches("the history is not saved in " .. path, greeting, 1, true)
    terminal:enter "1"
    leave(terminal)
    assert.are.equal("print 'my script'\n", io.open(path):read "a")
  end)

  it("drops the entry that is being typed at Ctrl-C", function()
    local terminal <close> = open()
    terminal:enter "if true then"
    assert.matches("%^C\nneap 2> $", (terminal:type("x = 1 end" .. CTRL_C):prompt()))
    assert.are.equal("nil", terminal:enter "x")
    leave(terminal)
  end)

  it("stops any loop at Ctrl-C, with the variables intact and the guards closed", function()
    local terminal <close> = open()
    local output = interrupt(terminal, "local n = 1; " .. RUNNING .. " while true do n = 2 end")
    assert.matches("\nstdin:1: interrupted\n", output)
    assert.are.equal("true", terminal:enter "n == 1 or n == 2")
    terminal:enter "local x = neap.ones(3)"
    for _, loop in ipairs {
      "local _ <close> = neap.no_grad() %s while true do x = x * 1 end",
      "%s while true do pcall(function() while true do end end) end",
      "%s for _ in neap.progress(1e12) do end",
      "coroutine.wrap(function() %s while true do end end)()",
      "setmetatable({}, { __tostring = function() %s while true do end end })",
    } do
      assert.matches("interrupted", interrupt(terminal, loop:format(RUNNING)))
    end
    assert.are.equal("3.0\ttrue", terminal:enter "x:sum():item(), neap.is_grad_enabled()")
    leave(terminal)
  end)

  it("stops a loop of subprocesses at Ctrl-C, and leaves os.execute as it was", function()
    local terminal <close> = open()
    for _, call in ipairs { "os.execute(%s)", "io.popen(%s, 'w'):close()", "coroutine.wrap(os.execute)(%s)" } do
      local loop = "while true do " .. call:format "'echo run\"\"ning; exec sleep 1000'" .. " end"
      assert.matches("interrupted", interrupt(terminal, loop))
    end
    assert.are.equal("nil\texit\t3", terminal:enter "os.execute 'exit 3'")
    assert.are.equal("true\ttrue", terminal:enter "os.execute(), (os.execute 'true')")
    terminal:enter "local set = { size = function() return 1 end, get = function() return os.execute() and 7 end }"
    terminal:enter "local loader = neap.data.DataLoader(set, { num_workers = 1 })"
    assert.are.equal("7", terminal:enter "for x in loader:iter() do print(x:item()) end")
    leave(terminal)
  end)

  it("stops a backward pass at Ctrl-C, and keeps none of its memory", function()
    local terminal <close> = open()
    terminal:enter "local w = neap.ones(1000, { requires_grad = true })"
    terminal:enter "local function live() return neap.memory.stats().live_bytes end"
    local before = terminal:enter "live()"
    -- The hook waits for a line, which comes after the signal, so the pass is stopped between two of its steps.
    terminal:enter("local function pause() " .. RUNNING .. " io.read() end")
    terminal:type "do local y = w:exp():exp() y:register_hook(pause) y:sum():backward() end\r":wait "running\n"
    terminal:type(CTRL_C .. "\r"):wait "backward: [^\n]*interrupted"
    terminal:type '"set" .. "tled"\r':wait "settled\nneap %d+> "
    assert.are.equal("nil\t" .. before, terminal:enter "w.grad, live()")
    assert.are.equal("1000.0", terminal:enter "w:sum():backward() return w.grad:sum():item()")
    leave(terminal)
  end)

  it("opens with a script's locals when Ctrl-C stops it under -i", function()
    local path = command.write("local steps = ... " .. RUNNING .. "\nwhile true do end")
    finally(function() os.remove(path) end)
    local terminal <close> = Terminal.open { "-i", path, "12" }
    terminal:wait "running\n"
    assert.matches(path .. ":%d: interrupted", (terminal:type(CTRL_C):prompt()))
    assert.are.equal("12", terminal:enter "steps")
    leave(terminal)
  end)

  it("edits and stops at a breakpoint, and then gives Ctrl-C and the hooks back", function()
    local path = command.write('local counter = 1\nrequire("neap").breakpoint()\nprint(counter, debug.gethook()) '
      .. RUNNING .. " while true do end")
    finally(function() os.remove(path) end)
    local terminal <close>, greeting = open { path }
    assert.matches("^breakpoint at " .. path .. ":2\n.*%->   2  require.*\ndebug 1> $", greeting)
    terminal:enter "coun\t = 5"
    assert.matches("interrupted", interrupt(terminal, RUNNING .. " while true do end"))
    assert.matches("\n5\tnil\n", (terminal:type(CTRL_D):wait "running\n"))
    assert.are.equal(130, (terminal:type(CTRL_C):status()))
  end)

  it("acknowledges Ctrl-C, loses none at an entry's end, and spares the next entry", function()
    local terminal <close> = open()
    -- A finalizer runs with no hooks, inside the call that collects, so that call lasts until a line comes.
    terminal:enter("local function arm() setmetatable({}, { __gc = function() " .. RUNNING
      .. " repeat until io.read() end }) end")
    terminal:enter 'collectgarbage "stop"'
    for _, code in ipairs { "collectgarbage()", "neap.memory.collect()", "neap.memory.collect() after = true" } do
      terminal:type("arm() " .. code .. "\r"):wait "running\n"
      terminal:type(CTRL_C):wait "stopping after the current op "
      terminal:type(CTRL_C):wait "still busy"
      assert.matches("interrupted\n", (terminal:type "\r":prompt()))
      assert.are.equal("2.0\tnil", terminal:enter "neap.ones(2):sum():item(), after")
    end
    leave(terminal)
  end)

  it("opens the frame that Ctrl-C stopped, and takes Ctrl-C after a step and during one", function()
    local path = command.write("local function spin(limit)\n" .. RUNNING .. " while limit do end\nend\n"
      .. 'require("neap").breakpoint()\nlocal first = 1\nspin(7)\n')
    finally(function() os.remove(path) end)
    local terminal <close> = open { "-i", path }
    assert.matches("%->   5  local first = 1$", (terminal:enter "n"))
    assert.matches("interrupted", interrupt(terminal, RUNNING .. " while true do end"))
    terminal:enter "n"
    assert.matches(":2: interrupted\n.*Type :debug.*\nneap %d+> $", interrupt(terminal, ""))
    assert.matches("\ndebug %d+> $", (terminal:type ":debug\r":prompt()))
    assert.are.equal("7", terminal:enter "limit")
    assert.matches("\nneap %d+> $", (terminal:type(CTRL_D):prompt()))
    assert.are.equal("1", terminal:enter "first")
    leave(terminal)
  end)

  it("draws images in colour", function()
    local terminal <close> = open({}, "COLORTERM=truecolor")
    local _, raw = terminal:enter ":image neap.tensor { { { 1 } }, { { 0 } }, { { 0.5 } } }, 2, 1"
    assert.matches(("\27[38;2;255;0;128;48;2;255;0;128m▀"):rep(2) .. "\27[0m", raw, 1, true)
    leave(terminal)
  end)
end)
