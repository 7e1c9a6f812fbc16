-- The commands that work on frames: those of a breakpoint, or those of the last error.
local private = ...
local core = require "neap.core"
local failure = require "neap.repl.failure"
local Frame = require "neap.repl.frame"
local listing = require "neap.repl.listing"
local Scope = require "neap.repl.scope"
local show = require "neap.repl.show"

local NEAR_LINES, LISTED_LINES = 2, 11
local NO_FRAME = "no line of a script"

local debugger = {}

---@param console neap.Console
---@param frames neap.Frame[]?
---@param level? integer
function debugger.use(console, frames, level)
  console.frames, console.level, console.next_listed = frames, level or 1, nil
  console.scope.frame = frames and frames[console.level]
end

---Where the frame in use stands, with the lines around if they can be found.
---@param console neap.Console
---@param near? integer lines on each side
---@return string
function debugger.describe(console, near)
  local frame = console.scope.frame
  if not frame then return NO_FRAME end
  local line = frame.info.currentline
  near = near or NEAR_LINES
  return table.concat({ frame.title, table.unpack(listing.lines(console, frame, line - near, line + near)) }, "\n")
end

---Whether code with these globals could look into any frame by itself.
---@param globals table
---@return boolean
function debugger.is_trusted(globals)
  local is_read, getlocal = pcall(function() return globals.debug.getlocal end)
  return is_read and rawequal(getlocal, private.debug.getlocal)
end

-- In a sandbox, the frames of the host's own functions would give away what those can reach.
local function visible_frames(console, frames)
  local visible = {}
  for _, frame in ipairs(frames) do
    local has_other_globals = frame:has "_ENV" and not rawequal(frame:get "_ENV", console.scope.environment)
    local is_own = listing.typed(console, frame) and not has_other_globals
    visible[#visible + 1] = (console.is_trusted or is_own) and frame or nil
  end
  return visible
end

local function freed_variables(frame)
  local names = {}
  for name in pairs(frame.places) do
    local value = frame:get(name)
    names[#names + 1] = core.is_tensor(value) and not show.is_live_tensor(value) and name or nil
  end
  table.sort(names)
  return names[1] and "\nalready freed, by <close> or free: " .. table.concat(names, ", ") or ""
end

local function open(console)
  local kept, outer = failure.kept_for(console), console.scope
  if not kept then
    error("there is no error to debug: its frames last until the next entry that runs code, or a lack of memory", 0)
  end
  local frames = Frame.join(visible_frames(console, kept))
  if not frames[1] then error("the error has no frame that was typed at this console", 0) end
  for _, frame in ipairs(frames) do outer:lend_to(frame) end
  console.outer = { scope = outer, frames = console.frames, level = console.level }
  console.scope = Scope.new(outer.environment)
  debugger.use(console, frames)
  return debugger.describe(console) .. freed_variables(frames[1])
end

---Leaves :debug.
---@param console neap.Console
function debugger.close(console)
  local outer = console.outer
  if not outer then return end
  console.scope, console.outer = outer.scope, nil
  debugger.use(console, outer.frames, outer.level)
end

local function move(step)
  return function(console)
    if not console.frames[console.level + step] then
      return step > 0 and "this is the outermost frame" or "this is the innermost frame"
    end
    debugger.use(console, console.frames, console.level + step)
    return debugger.describe(console) .. freed_variables(console.scope.frame)
  end
end

-- A runaway recursion takes one line.
local function where(console)
  local frames, lines, level = console.frames, {}, 1
  while frames[level] do
    local last = level
    while level ~= console.level and last + 1 ~= console.level and frames[last + 1]
      and frames[last + 1].title == frames[level].title do
      last = last + 1
    end
    lines[#lines + 1] = (level == console.level and "-> " or "   ") .. frames[level].title
      .. (last > level and (" (%d times)"):format(last - level + 1) or "")
    level = last + 1
  end
  lines[#lines + 1] = #frames >= Frame.MAX_FRAMES and "   ..." or nil
  return lines[1] and table.concat(lines, "\n") or NO_FRAME
end

local function list(console)
  local frame = console.scope.frame
  if not frame then return NO_FRAME end
  local is_continued = console.last_command and console.last_command[1] == "list" and console.next_listed
  local first = is_continued or math.max(1, frame.info.currentline - LISTED_LINES // 2)
  local lines = listing.lines(console, frame, first, first + LISTED_LINES - 1)
  console.next_listed = first + LISTED_LINES
  return lines[1] and table.concat(lines, "\n") or is_continued and "there are no more lines"
    or "the source of " .. frame.info.short_src .. " cannot be read"
end

local function ending(how)
  return function(console) console.ending = how end
end

local function has_frames(console) return console.frames ~= nil end
local function is_stopped(console) return console.frames and not console.outer end
local function is_after_error(console) return console.outer ~= nil end
local function is_outside(console) return not console.outer end

---@type neap.Command[]
debugger.COMMANDS = {
  { "where", "list the calls that led here", applies = has_frames, run = where },
  { "up", "use the caller's variables", applies = has_frames, run = move(1) },
  { "down", "go back down", applies = has_frames, run = move(-1) },
  { "list", "show the source around here, and then what follows", applies = has_frames, repeats = true, run = list },
  { "step", "run to the next line, going into calls", applies = is_stopped, repeats = true, run = ending "step" },
  { "next", "run to the next line, past calls", applies = is_stopped, repeats = true, run = ending "next" },
  { "return", "run until this function returns", applies = is_stopped, repeats = true, run = ending "return" },
  { "continue", "let the script go on, as Ctrl-D does", applies = is_stopped, run = ending "continue" },
  { "finish", "let it go on, past any more breakpoints", applies = is_stopped, run = ending "finish" },
  { "debug", "open the frame of the last error", applies = is_outside, run = open },
  { "continue", "leave the error's frames, as Ctrl-D does", applies = is_after_error, run = debugger.close },
  { "quit", "the same", applies = is_after_error, run = debugger.close },
}

return debugger
