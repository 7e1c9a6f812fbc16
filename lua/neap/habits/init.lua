-- Under the neap command, refuses what runs in Lua but means something else to someone who comes from Python.
-- The engine reports a call that could be such a habit, and the script's source says whether it is one.
local private = ...
local scan = require "neap.habits.scan"

local habits = {}

local LONGEST_SOURCE, MAX_FRAMES, MAX_SOURCES = 1 << 20, 8, 256

local scanned, scanned_count = {}, 0

local function text_of(source)
  if source:sub(1, 1) ~= "@" then return source end
  local file <close> = private.is_plain_file(source:sub(2)) and io.open(source:sub(2)) or nil
  return file and file:read(LONGEST_SOURCE) or ""
end

---The suspicions about the line that called the engine, which are none if that was neap's own Lua, or C.
---@return table<string, true>
local function suspicions()
  local caller
  for level = 3, MAX_FRAMES do
    caller = private.debug.getinfo(level, "Sl")
    if not caller or caller.what ~= "C" and not caller.source:find "^=%[neap%] neap/habits/" then break end
  end
  if not caller or caller.source:find "^=%[neap%] " then return {} end
  local source = private.habit_sources[caller.source] or caller.source
  if not scanned[source] then
    if scanned_count == MAX_SOURCES then scanned, scanned_count = {}, 0 end
    scanned[source], scanned_count = scan(text_of(source)), scanned_count + 1
  end
  return scanned[source][caller.currentline] or {}
end

---Judges a call that gave a mask, or several results.
---@param name string
---@param result_count integer
---@return string|boolean verdict an error's message, or else whether the line holds another such suspicion
function habits.judge_call(name, result_count)
  local found = suspicions()
  if result_count == 1 and found["tests " .. name] then
    return "a tensor is always true in Lua, whatever it holds; write :item() after it, as in 'if x:any():item() then'"
  end
  if result_count > 1 and found["spills " .. name] then
    return ("all %d results go into the list that it ends; write (x:%s(...)) in parentheses, for the first alone")
      :format(result_count, name)
  end
  for suspicion in next, found do
    if suspicion:find "^tests " or suspicion:find "^spills " then return true end
  end
  return false
end

---Raises for a name that a namespace lacks, unless the line asks whether it exists, which may guard a use.
---@param namespaces table<string, table> by prefix
---@param prefix string
---@param name any
function habits.judge_name(namespaces, prefix, name)
  if type(name) ~= "string" then return end
  local found = suspicions()
  if found["probes " .. name] or not found["uses " .. prefix:sub(-1) .. name] then return end
  local message = require "neap.habits.nearest" (name, prefix, namespaces)
  require("neap.core").internal.raise(message)
end

return habits
