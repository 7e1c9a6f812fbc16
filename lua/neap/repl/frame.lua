-- A function that has stopped at a breakpoint or failed, or that called one which has. While it lasts, its variables
-- are read and written in place.
local private = ...
local depth_of = require("neap.memory.holders").depth_of

local debug = private.debug

local MAX_LEVELS, MAX_RESUMERS = 2000, 256 -- finding a frame takes time that grows with its depth

---@class neap.Place
---@field kind "local"|"upvalue"
---@field index integer
---@field func? function whose upvalue it is
---@field thread? thread of a local, until the script has gone on
---@field height? integer of a local's frame
---@field value any a local's last, once the script has gone on

---@class neap.Frame
---@field thread? thread until the script has gone on
---@field height integer from the bottom of the stack, which stays the same while the prompt's own calls come and go
---@field info debuginfo
---@field title string
---@field places table<string, neap.Place>
---@field environment table stands for these variables, and then the globals
---@field default_globals? table for a function that uses none
---@field extras table its `...`, packed
local Frame = {}
Frame.__index = Frame

Frame.MAX_FRAMES = 200

---Whether a frame is neither C nor the library's own Lua.
---@param info debuginfo
---@return boolean
function Frame.is_scripts(info)
  return info.what ~= "C" and info.source:sub(1, #private.library_chunk) ~= private.library_chunk
end

-- A frame's line, and its function's name if the script's own code called it by one.
local function title_of(info, caller)
  local name = caller and Frame.is_scripts(caller) and info.name
  return ("%s:%d%s"):format(info.short_src, info.currentline, name and (" in '%s'"):format(name) or "")
end

---@param name any
---@return boolean
function Frame:has(name) return self.places[name] ~= nil end

---@param name string
---@return any
function Frame:get(name)
  local place = self.places[name]
  if place.func then return (select(2, debug.getupvalue(place.func, place.index))) end
  if not place.thread then return place.value end
  return (select(2, debug.getlocal(place.thread, depth_of(place.thread) - place.height, place.index)))
end

---@param name string
---@param value any
function Frame:set(name, value)
  local place = self.places[name]
  if place.func then
    debug.setupvalue(place.func, place.index, value)
  elseif not place.thread then
    place.value = value
  else
    debug.setlocal(place.thread, depth_of(place.thread) - place.height, place.index, value)
  end
end

---@return table
function Frame:globals()
  local own = self:has "_ENV" and self:get "_ENV"
  return type(own) == "table" and own or self.default_globals or _G
end

---@return any ... the function's `...`
function Frame:varargs() return table.unpack(self.extras, 1, self.extras.n) end

---The script is about to go on. Functions that were made at the prompt keep the locals' last values.
function Frame:leave()
  for name, place in pairs(self.places) do
    if place.thread then place.value, place.thread = self:get(name), nil end
  end
  self.thread = nil
end

local function add_environment(frame)
  frame.environment = setmetatable({}, {
    __index = function(_, name)
      if frame:has(name) then return frame:get(name) end
      return frame:globals()[name]
    end,
    __newindex = function(_, name, value)
      if frame:has(name) then frame:set(name, value) else frame:globals()[name] = value end
    end,
  })
  return frame
end

local function encloses(outer, inner)
  local is_around = outer.linedefined <= inner.linedefined and outer.lastlinedefined >= inner.lastlinedefined
  return outer.source == inner.source and outer.func ~= inner.func and (outer.what == "main" or is_around)
end

---A function has upvalues only for the variables that it uses. This finds those of the functions around it in their
---frames.
---@param frames neap.Frame[] innermost first
---@return neap.Frame[]
function Frame.join(frames)
  for level, frame in ipairs(frames) do
    for outer = level + 1, #frames do
      for name, place in pairs(encloses(frames[outer].info, frame.info) and frames[outer].places or {}) do
        frame.places[name] = frame.places[name] or place
      end
    end
  end
  return frames
end

local function read_frame(thread, level, height, is_over)
  level = thread == coroutine.running() and level + 1 or level
  local info, places, extras = debug.getinfo(thread, level, "Slfun"), {}, { n = 0 }
  local lasting = not is_over and thread or nil
  for index = 1, info.nups do
    places[debug.getupvalue(info.func, index)] = { kind = "upvalue", index = index, func = info.func }
  end
  for index = 1, math.maxinteger do
    local name, value = debug.getlocal(thread, level, index)
    if not name then break end
    if name:sub(1, 1) ~= "(" then
      places[name] = { kind = "local", index = index, thread = lasting, height = height }
      if is_over then places[name].value = value end
    end
  end
  for index = 1, math.maxinteger do
    local name, value = debug.getlocal(thread, level, -index)
    if not name then break end
    extras[index], extras.n = value, index
  end
  local title = title_of(info, debug.getinfo(thread, level + 1, "S"))
  local frame = { thread = lasting, height = height, info = info, places = places, extras = extras, title = title }
  return add_environment(setmetatable(frame, Frame))
end

-- The running coroutine and those that wait for it, outermost first. A host's own resumes cannot be followed.
local function waiting_threads()
  local running, threads = coroutine.running(), { debug.getregistry()[1] }
  while threads[#threads] ~= running do
    local resumed = #threads < MAX_RESUMERS and private.resumed_by(threads[#threads])
    if not resumed then return { running } end
    threads[#threads + 1] = resumed
  end
  return threads
end

---@class neap.StackOptions
---@field thread? thread a coroutine that has just failed, which comes first
---@field above? function the frames end at a call of this
---@field is_over? boolean they are about to end, so their locals are copied

---The script's frames, innermost first.
---@param options neap.StackOptions
---@return neap.Frame[]
function Frame.stack(options)
  local threads, frames = waiting_threads(), {}
  threads[#threads + 1] = options.thread
  for place = #threads, 1, -1 do
    local thread = threads[place]
    local depth = depth_of(thread)
    for level = 0, math.min(depth - 1, MAX_LEVELS) do
      local info = debug.getinfo(thread, level, "Sf")
      if info.func == options.above or #frames == Frame.MAX_FRAMES then return frames end
      frames[#frames + 1] = Frame.is_scripts(info) and read_frame(thread, level, depth - level, options.is_over) or nil
    end
  end
  return frames
end

return Frame
