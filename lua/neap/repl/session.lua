-- A console on the terminal: it reads the lines, prints what comes of them, and lets Ctrl-C stop an entry.
local complete = require "neap.repl.complete"
local Console = require "neap.repl.console"
local debugger = require "neap.repl.debugger"
local failure = require "neap.repl.failure"
local listing = require "neap.repl.listing"
local terminal = require "neap.terminal"

-- Shared by all prompts, so that `stdin:12` in an error or the memory report means one line.
local lines = { count = 0, entries = {} }

---@class neap.Session
---@field name string
---@field console neap.Console
---@field has_failed? boolean
---@field has_hinted? boolean at :debug
local Session = {}
Session.__index = Session

---Set by :finish, until the script ends or the ordinary prompt runs its next entry.
Session.skips_breakpoints = false

---What a breakpoint lists. A notebook adds its cells.
Session.entries = lines.entries

local function width() return (terminal.size()) end

---@param name string for the prompt
---@param frames? neap.Frame[]
---@return neap.Session
function Session.new(name, frames)
  local self = setmetatable({ name = name }, Session)
  self.console = Console.new {
    frames = frames, lines = lines, can_quit = true, width = width, entered = terminal.remember,
    output = function(text) io.stdout:write(text, "\n") end,
    failure = function(text)
      self.has_failed = true
      io.stdout:flush()
      io.stderr:write(text, "\n")
      self:hint()
    end,
    call = function(fn, handler)
      Session.skips_breakpoints = false
      local has_succeeded, message, was_pressed = terminal.call(true, fn, handler)
      if was_pressed and terminal.is_interactive() then
        io.stdout:flush()
        io.stderr:write "\n"
      end
      -- With no line, it met an op of the prompt's own, as the result was being printed.
      local is_late = was_pressed and type(message) == "string" and message:find "^[%w_]+: interrupted$"
      return has_succeeded, is_late and "interrupted" or message
    end,
  }
  return self
end

---Mentions :debug once, at an error that has more to it than the entry itself.
function Session:hint()
  local frames = not self.has_hinted and terminal.is_interactive() and failure.kept_for(self.console)
  if not frames or #frames == 1 and listing.typed(self.console, frames[1]) then return end
  self.has_hinted = true
  io.stderr:write "Type :debug to open the failing frame.\n"
end

---Reads one line, or what is pasted, and acts on it.
function Session:step()
  local console = self.console
  local name = console.outer and "debug" or self.name
  local prompt = (console.pending and (" "):rep(#name) .. " %d| " or name .. " %d> "):format(lines.count + 1)
  local text = terminal.read(prompt, function(before_cursor)
    return complete.insertion(before_cursor, width(), console:complete(before_cursor))
  end)
  if text then
    console:feed(text)
  elseif text == false then
    console:cancel()
  elseif console.pending then
    console:flush()
  elseif console.outer then
    debugger.close(console)
    if terminal.is_interactive() then io.stderr:write "\n" end
  else
    console.ending = "end of input"
  end
end

---Runs `prepare`, and then entries until a command or the input ends it.
---@param prepare? function
---@return neap.Ending
function Session:run(prepare)
  local console = self.console
  console.ending = nil
  local has_ended, problem = terminal.call(false, function()
    if prepare then prepare() end
    while not console.ending do self:step() end
  end, tostring)
  failure.release()
  io.stdout:flush()
  if not has_ended then error(problem, 0) end
  if console.ending == "end of input" and terminal.is_interactive() then io.stderr:write "\n" end
  return console.ending
end

return Session
