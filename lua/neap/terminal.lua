-- The terminal that the prompt talks to. The neap command offers line editing and Ctrl-C (src/cli/console.c); under any
-- other program, these plain forms stand.
local private = ...
local core = require "neap.core"

local console = private.debug.getregistry()["neap.console"] or {}

local terminal = {}

---The console of a host's that is running an entry.
---@type { width: integer }?
terminal.stand_in = nil

---Whether a person types the input.
---@return boolean
function terminal.is_interactive() return core.internal.is_terminal "stdin" end

local function scripts_have(library, name)
  return type(rawget(_G, library)) == "table" and rawget(_G[library], name) ~= nil
end

---Raises unless scripts could read input, run it and end the process themselves, as a prompt does.
---@param caller string
function terminal.claim(caller)
  if terminal.stand_in then core.internal.raise(caller .. ": needs a terminal, and this console has none") end
  if not (scripts_have("io", "stdin") and scripts_have("os", "exit") and rawget(_G, "load")) then
    core.internal.raise(caller .. ": needs Lua's io and os libraries, and load, which this program withholds")
  end
end

---Gives scripts a front end's `print` for good. A loader's workers cannot call that, and use Lua's own.
---@param replacement function
function terminal.replace_print(replacement)
  private.console_print = rawget(_G, "print") and replacement
  rawset(_G, "print", replacement)
end

---From now on, os.execute does not lose a Ctrl-C.
function terminal.watch_subprocesses()
  if scripts_have("os", "execute") and _G.os.execute == console.plain_execute then
    rawset(_G.os, "execute", console.execute)
  end
end

---Lua's own function for one that a console has put in its place, and otherwise the value.
---@param value any
---@return any
function terminal.unwatched(value)
  return rawequal(value, console.execute) and console.plain_execute or private.unwatched(value)
end

---@return integer columns
---@return integer rows
function terminal.size()
  local columns, rows
  if terminal.stand_in then
    columns = terminal.stand_in.width
  elseif console.size then
    columns, rows = console.size()
  end
  return math.max(columns or 80, 20), math.max(rows or 24, 8)
end

---Whether standard output takes colours.
---@return boolean
function terminal.has_color()
  return not terminal.stand_in and core.internal.is_terminal "stdout" and os.getenv "TERM" ~= "dumb"
    and (os.getenv "NO_COLOR" or "") == ""
end

local function is_edited() return console.edit and terminal.is_interactive() and core.internal.is_terminal "stdout" end

---@param prompt string
---@param complete fun(before_cursor: string): string, string? gives the text to insert, and any to show
---@return string|false|nil text several lines if they were pasted; false after Ctrl-C, and nil at the end
function terminal.read(prompt, complete)
  io.stdout:flush()
  if is_edited() then return console.edit(prompt, complete) end
  if terminal.is_interactive() then io.stderr:write(prompt) end
  local line, _, code = io.stdin:read "l"
  local EINTR = 4
  if code == EINTR then return false end
  return line
end

---Adds to the history.
---@param entry string
function terminal.remember(entry)
  if is_edited() then console.remember(entry) end
end

---Like xpcall with no arguments or results. Meanwhile Ctrl-C raises an error in `fn`, or else does nothing.
---After an error, a third result says whether it was pressed.
---@type fun(is_interruptible: boolean, fn: function, handler: function): boolean, any, boolean?
terminal.call = console.call or function(_, fn, handler) return xpcall(fn, handler) end

return terminal
