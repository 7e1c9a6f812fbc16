-- neap --memory-report.
local check = require "spec.support.check"
local command = require "spec.support.command"

local page_path

before_each(function() page_path = os.tmpname() end)
after_each(function() os.remove(page_path) end)

local function read(path)
  local file <close> = assert(io.open(path))
  return file:read "a"
end

local function run(code)
  local result = command.run { "--memory-report", page_path, "-e", code }
  return read(page_path), result
end

local function section(page, heading) return assert(page:match("<h2>" .. heading .. "(.-)</section>")) end

local function assert_says(text, ...)
  for _, part in ipairs { ... } do assert.matches(part, text, 1, true) end
end

for _, device in ipairs(check.devices) do
  describe("the memory page on #" .. device:match("%a+"), function()
    it("charts bytes and nodes by line, and names the holders at the peak and at the end", function()
      local page, result = run(([[
        local on = { device = %q }
        do local spike <close> = neap.empty(1 << 22, on); neap.empty(1, on) end
        local total = neap.ones(1, on):requires_grad_()
        for _ = 1, 500 do total = total + 1 end
        do local a, b, c, d, e, spike = 1, 2, 3, 4, 5, neap.empty(1 << 20, on) end]]):format(device))
      assert.are.same({ status = 0, output = "", errors = "" }, result)
      assert_says(section(page, "Tensor memory"), "<title>(command line):2</title>", " MB</text>")
      assert_says(section(page, "Graph nodes"), "<title>(command line):4</title>", ">600</text>")
      assert_says(section(page, "Holders at the peak"), "(command line):2", "16.0 MB", "local 'spike'")
      assert_says(section(page, "Holders at the end"), "a graph through local 'total'", ":detach()")
      assert.not_matches("MB", section(page, "Holders at the end"))
      for _, outside in ipairs { "://", "<script", "src=", "href=", "url%(", "did not finish", "nan" } do
        assert.not_matches(outside, page)
      end
    end)
  end)
end

describe("the memory page", function()
  local KEEP = "local kept = neap.ones(9) "

  it("is written however the script ends, which keeps its status", function()
    for _, case in ipairs {
      { "error 'went wrong'", 1, "went wrong" },
      { "local _ <close> = neap.no_grad(); error {}", 1, "table: " },
      { "neap.memory.set_limit(100); neap.ones(1000)", 1, "out of memory" },
      { "os.exit(7)", 7, "exited with status 7" },
      { "os.exit(false, true)", 1, "exited with status 1" },
      { "coroutine.wrap(os.exit)()", 0 },
      { "local x = neap.ones(1):requires_grad_(); x:register_hook(function() os.exit(3) end); x:backward()", 3 },
      { "io, os, require = nil", 0 },
      { "io.popen 'kill -TERM $PPID'; while true do os.clock() end", 128 + 15, "terminated" },
    } do
      local page, result = run(KEEP .. case[1])
      assert.are.equal(case[2], result.status, case[1])
      assert_says(section(page, "Holders at the end"), "local 'kept'")
      assert.are.equal(case[2] ~= 0, page:find "did not finish" ~= nil)
      assert_says(page, case[3])
    end
  end)

  it("is written after a syntax error or a stack overflow, and without any tensor", function()
    assert_says(run "local = 1", "near '='", "No tensor or graph node was alive")
    assert_says(run(KEEP .. "local function f() return 1 + f() end f()"), "stack overflow", "</html>")
  end)

  it("leaves the script its arguments", function()
    local script = command.write "print(arg[0], ...)"
    finally(function() os.remove(script) end)
    local result = command.run { "--memory-report", page_path, script, "--memory-report", "-e" }
    assert.are.equal(script .. "\t--memory-report\t-e\n", result.output)
    assert_says(read(page_path), "<title>Memory of " .. script)
  end)

  it("refuses a bad path before the script starts, and never overwrites a script", function()
    local script = command.write "print 'ran'"
    finally(function() os.remove(script) end)
    for _, path in ipairs { page_path .. "/below/a/file.html", ".", "", script, page_path .. ".lua" } do
      local result = command.run { "--memory-report", path, script }
      assert.are.same({ 2, "" }, { result.status, result.output })
      assert_says(result.errors, "cannot write the memory report " .. path)
    end
    assert.are.equal(2, command.run { "--memory-report", script }.status)
    assert.are.equal(2, command.run { "--memory-report" }.status)
    assert.are.equal("print 'ran'", read(script))
  end)

  it("fails the run if the page cannot be written at the end", function()
    for code, status in pairs { [""] = 1, ["os.exit(0)"] = 1, ["os.exit(5)"] = 5 } do
      local spoil = ("os.remove(%q); os.execute('mkdir ' .. %q) "):format(page_path, command.quote(page_path))
      local result = command.run { "--memory-report", page_path, "-e", spoil .. code }
      os.remove(page_path)
      assert.are.equal(status, result.status)
      assert_says(result.errors, "cannot write the memory report")
    end
  end)

  it("keeps paths, keys and messages as text", function()
    local page = run [[
      local hostile = '<b a="&">%s\0\255'
      local kept = { [hostile] = load("return (...).ones(9), 1", "=<u>&")(neap) }
      error(hostile .. ("é"):rep(1e6))]]
    assert_says(page, "&lt;u&gt;&amp;:1", "[&quot;&lt;b a=\\&quot;&amp;\\&quot;&gt;%s??&quot;]",
      ": &lt;b a=&quot;&amp;&quot;&gt;%s")
    assert.not_matches("<[bu][ >]", page)
    assert.is_truthy(utf8.len(page))
    assert.is_true(#page < 100000)
  end)

  it("shows each line's text, as it was when the script started", function()
    local script = command.write("\xEF\xBB\xBFlocal neap = require 'neap'\r\n\tlocal a = neap.ones(9) -- <b>\r\n"
      .. "local b = neap.ones(9) -- " .. ("é"):rep(500)
      .. "\r\nio.open(arg[0], 'w'):write(('edited\\n'):rep(9)):close()")
    finally(function() os.remove(script) end)
    command.run { "--memory-report", page_path, script }
    local page = read(page_path)
    assert_says(section(page, "Holders at the end"), "<samp>local a = neap.ones(9) -- &lt;b&gt;</samp>", "é...</samp>")
    assert.not_matches("edited", page)
  end)

  it("shows the text of modules and strings, unless it is in doubt", function()
    local paths = {}
    for i, name in ipairs { "same", "edited", "gone" } do paths[i] = command.write("return (...).ones(9), " .. name) end
    finally(function() for _, path in ipairs(paths) do os.remove(path) end end)
    local page = run(([[
      local paths, kept = { %q, %q, %q }, {}
      for i, path in ipairs(paths) do kept[i] = loadfile(path)(neap) end
      kept[4] = load "-- one\r\n\nreturn (...).ones(9), text"(neap)
      kept[5] = load("return (...).ones(9), 1", "a name")(neap)
      for i = 6, 7 do kept[i] = load("-- alike\nreturn (...).ones(9), " .. i)(neap) end
      kept[8] = neap.ones(9)
      os.execute "sleep 0.02"; io.open(paths[2], "w"):write "other":close(); os.remove(paths[3])
    ]]):format(table.unpack(paths)))
    local texts = {}
    for text in section(page, "Holders at the end"):gmatch "<samp>(.-)</samp>" do texts[#texts + 1] = text end
    table.sort(texts)
    assert.are.same({ "kept[8] = neap.ones(9)", "return (...).ones(9), same", "return (...).ones(9), text" }, texts)
  end)

  it("stays small after many steps and many lines", function()
    local page = run [[
      local kept = {}
      for i = 1, 3000 do kept[i] = load("return (...).ones(9), 1", "=line" .. i)(neap) end
      for _ = 1, 100000 do neap.empty(9) end]]
    assert_says(section(page, "Holders at the end"), "2980 other lines")
    assert.is_true(#page < 120000, #page .. " bytes")
  end)
end)
