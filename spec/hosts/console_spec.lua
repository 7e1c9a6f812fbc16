-- Consoles from Lua. spec/c/host_console_test.c has the public interface, and what the two share.
local check = require "spec.support.check"
local Console = require "neap.repl.console"
local open = require "neap.console"

describe("a host's console", function()
  it("hands on printed lines at once, and leaves the globals as they were", function()
    local printed, standard = {}, print
    local console <close> = open { print = function(line) printed[#printed + 1] = line end }
    assert.are.same({ "more", "" }, { console:evaluate "for i = 1, 2 do" })
    assert.are.same({ "failed", "console:2: stop\n" }, { console:evaluate "print(i, nil) end error 'stop'" })
    assert.are.same({ "1\tnil\n", "2\tnil\n" }, printed)
    assert.are.equal(standard, print)
  end)

  it("keeps a print that an entry sets, and a copy prints elsewhere between entries", function()
    local elsewhere
    local environment = { print = function(text) elsewhere = text end }
    local console <close> = open { environment = environment }
    console:evaluate "local old = print; function print(text) old('> ' .. text) end"
    assert.are.same({ "done", "> a\n" }, { console:evaluate "print 'a'" })
    assert.are.same({ "done", "> b\n" }, { console:evaluate "print 'b'" })
    environment.print "c"
    assert.are.equal("> c", elsewhere)
  end)

  it("lets the host print the lines that it is handed", function()
    local printed, standard = {}, print
    rawset(_G, "print", function(text) printed[#printed + 1] = text end)
    finally(function() rawset(_G, "print", standard) end)
    for _, environment in ipairs { _G, {} } do
      local console <close> = open { environment = environment, print = function(line) _G.print("> " .. line) end }
      assert.are.same({ "done", "" }, { console:evaluate "print(1) print(2)" })
    end
    assert.are.same({ "> 1\n", "> 2\n", "> 1\n", "> 2\n" }, printed)
  end)

  it("leaves the host a print that works after entries have swapped it out and back", function()
    local elsewhere
    local environment = { print = function(text) elsewhere = text end }
    local console <close> = open { environment = environment }
    console:evaluate "local old = print; print = function() end"
    console:evaluate "print = old"
    assert.are.same({ "done", "a\n" }, { console:evaluate "print 'a'" })
    environment.print "b"
    assert.are.equal("b", elsewhere)
  end)

  it("draws at its own width", function()
    local console <close> = open { width = 40 }
    for line in select(2, console:evaluate ":plot { 1, 2 }"):gmatch "[^\n]+" do
      assert.is_true(utf8.len(line) <= 40)
    end
  end)

  it("works on a strict environment, and from a coroutine, which an entry cannot suspend", function()
    local strict = setmetatable({ yield = coroutine.yield }, { __index = error, __newindex = error })
    local console <close> = open { environment = strict }
    assert.are.same({ "done", "2\n" }, { console:evaluate "local a = 1\na + 1" })
    assert.are.same({ { "yield" }, 1 }, { console:complete "yi" })
    assert.are.equal("failed", coroutine.wrap(console.evaluate)(console, "yield 'suspended'"))
  end)

  it("refuses misuse", function()
    local environment = {}
    local console = open { environment = environment }
    environment.console = console
    assert.matches("still running an entry", select(2, console:evaluate "console:evaluate '1'"))
    check.raises(function() console:evaluate(1) end, "needs a string")
    check.raises(function() console.evaluate "1" end, "with a colon")
    check.raises(function() open { enviroment = {} } end, "unknown argument")
    console:close()
    check.raises(function() console:complete "" end, "is closed")
  end)
end)

describe("a cell", function()
  local function run(cell)
    local texts = {}
    local function add(text) texts[#texts + 1] = text end
    local console = Console.new { output = add, failure = add }
    return { console:state_of(cell), console:run(cell), table.concat(texts, "|") }
  end

  it("shows its last expression, unless that continues a statement", function()
    for cell, shown in pairs {
      ["local a = 1\na + 1 -- two\n"] = "2", ["local a = 'x'\na:rep(\n2)"] = "xx", ["local a = 1\n- 1"] = "",
      ["local f = type\n(1)"] = "", ["local a = 1\ntype(a);"] = "",
      ["1\n2"] = "1|2", ["local a = [[\n1]]\na"] = "1", [""] = "",
    } do
      assert.are.same({ "complete", "done", shown }, run(cell), cell)
    end
  end)

  it("runs nothing if it is wrong or unfinished", function()
    assert.are.same({ "invalid", "failed", "stdin:2: unexpected symbol near '='" }, run "error 'ran'\na = = 1")
    assert.are.same({ "incomplete", "failed" }, { table.unpack(run "error 'ran'\nif true then", 1, 2) })
  end)
end)
