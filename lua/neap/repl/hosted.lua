-- A console for a host, which gives it lines and gets text back. While an entry runs, it stands for the terminal.
local private = ...
local arguments = require "neap.arguments"
local Console = require "neap.repl.console"
local terminal = require "neap.terminal"

---@class neap.HostedConsole
local Hosted = { __name = "neap.Console", __metatable = "neap.Console" }
Hosted.__index = Hosted

---@class neap.HostedParts
---@field console? neap.Console until it closes
---@field given table the options
---@field print function
---@field displaced_print? function the one that the environment has between entries
---@field hosts_print? function the state's, if the environment is another table
---@field is_handing_on? boolean the host's `print` option is running
---@field has_own_print? boolean an entry has set one
---@field lines? string[] of the reply, while an entry runs

-- Out of the object, which a host may hand to the sandbox that it is for.
---@type table<neap.HostedConsole, neap.HostedParts>
local parts_of = setmetatable({}, { __mode = "k" })

---@return neap.HostedParts parts
---@return neap.Console console
local function open_parts(self, method, text)
  local parts = parts_of[self]
  if not parts then arguments.fail("console:%s: needs a console (call methods with a colon)", method) end
  if not parts.console then arguments.fail("console:%s: the console is closed", method) end
  if type(text) ~= "string" then arguments.fail("console:%s: needs a string, not %s", method, arguments.show(text)) end
  return parts, assert(parts.console)
end

-- Sets a raw field until the result is closed, unless an entry sets it again.
local function borrow(holder, key, value)
  local old = rawget(holder, key)
  local guard = setmetatable({}, { __close = function()
    if rawequal(rawget(holder, key), value) then rawset(holder, key, old) end
  end })
  rawset(holder, key, value)
  return guard
end

---Takes a line, or pasted lines, and runs each entry that is then whole.
---@param line string
---@return neap.ConsoleStatus status
---@return string text whole lines, or ""
function Hosted:evaluate(line)
  local parts, console = open_parts(self, "evaluate", line)
  if parts.lines then arguments.fail "console:evaluate: the console is still running an entry" end
  local lines, environment = {}, console.scope.environment
  local _ <close> = borrow(parts, "lines", lines)
  local _ <close> = borrow(terminal, "stand_in", parts.given)
  local lends_print = not parts.has_own_print
  local found = console.scope:global "print"
  if lends_print and not rawequal(found, parts.print) then parts.displaced_print = found end
  parts.hosts_print = not rawequal(environment, _G) and rawget(_G, "print") or nil
  local _ <close> = borrow(private, "console_print", parts.displaced_print and parts.print)
  local _ <close> = lends_print and borrow(environment, "print", parts.print)
  local _ <close> = not rawequal(environment, _G) and borrow(_G, "print", parts.print) -- for the host's functions
  -- If an entry could yield, the rest of the program would run with those borrowed.
  local status = private.call_without_yields(console.feed, console, line)
  parts.has_own_print = not rawequal(rawget(environment, "print"), parts.print) and rawget(environment, "print") ~= nil
  return status, table.concat(lines)
end

---Drops the entry that wants more lines.
function Hosted:cancel() select(2, open_parts(self, "cancel", "")):cancel() end

---@param before_cursor string
---@return string[] choices sorted; each replaces the text from `start` on
---@return integer start
function Hosted:complete(before_cursor)
  local _, console = open_parts(self, "complete", before_cursor)
  local choices, start = console:complete(before_cursor)
  return choices, start
end

---Frees its locals.
function Hosted:close()
  local parts = parts_of[self]
  if not parts then arguments.fail "console:close: needs a console (call methods with a colon)" end
  parts.console = nil
end

Hosted.__close = Hosted.close

local parse = arguments.parser("console", {
  { "name", arguments.string, "console" }, { "environment", arguments.table, optional = true },
  { "width", arguments.positive, 80 }, { "print", arguments.callback, optional = true },
})

---@param options? { name?: string, environment?: table, width?: integer, print?: fun(line: string) }
---@return neap.HostedConsole
return function(options)
  local given = parse(options or {})
  ---@type neap.HostedParts
  local parts
  local function add(text) table.insert(assert(parts.lines), text .. "\n") end
  local function print(...)
    -- A function may have kept this one since an earlier entry, and the host's may print what it is handed.
    if not parts.lines or parts.is_handing_on then
      local outer = parts.is_handing_on and parts.hosts_print or parts.displaced_print
      if outer then outer(...) end
      return
    end
    local texts = table.pack(...)
    for i = 1, texts.n do texts[i] = tostring(texts[i]) end
    local line = table.concat(texts, "\t")
    if not (given.print and parts.console) then return add(line) end
    local _ <close> = borrow(parts, "is_handing_on", true)
    given.print(line .. "\n")
  end
  parts = { given = given, print = print, console = Console.new {
    name = given.name, environment = given.environment, output = add, failure = add,
    width = function() return (terminal.size()) end,
  } }
  local self = setmetatable({}, Hosted)
  parts_of[self] = parts
  return self
end
