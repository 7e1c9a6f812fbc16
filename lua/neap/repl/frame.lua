-- A function that has stopped at a breakpoint, or waits for one that has. Its variables are read and written in place.
local private = ...
local depth_of = require("neap.memory.holders").depth_of

local debug = private.debug

---@class neap.Place
---@field kind "local"|"upvalue"
---@field index integer
---@field func? function for an upvalue
---@field height? integer of a local's frame
---@field value any a local's last, once the script has gone on

---@class neap.Frame
---@field thread thread
---@field height integer from the bottom of the stack, which stays the same while the prompt's own calls come and go
---@field info debuginfo
---@field title string
---@field places table<string, neap.Place>
---@field environment table stands for these variables, and then the globals
---@field is_over? boolean
local Frame = {}
Frame.__index = Frame

---Whether a frame is neither C nor the library's own Lua.
---@param info debuginfo
---@return boolean
function Frame.is_scripts(info)
  return info.what ~= "C" and info.source:sub(1, #private.library_chunk) ~= private.library_chunk
end

---A frame's line, and its function's name if the script's own code called it by one.
---@param level integer as the caller counts
---@return string
function Frame.title_at(level)
  local info, caller = debug.getinfo(level + 1, "Sln"), debug.getinfo(level + 2, "S")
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
  if place.kind == "upvalue" then return (select(2, debug.getupvalue(place.func, place.index))) end
  if self.is_over then return place.value end
  return (select(2, debug.getlocal(self.thread, depth_of(self.thread) - place.height, place.index)))
end

---@param name string
---@param value any
function Frame:set(name, value)
  local place = self.places[name]
  if place.kind == "upvalue" then
    debug.setupvalue(place.func, place.index, value)
  elseif self.is_over then
    place.value = value
  else
    debug.setlocal(self.thread, depth_of(self.thread) - place.height, place.index, value)
  end
end

---@return table
function Frame:globals()
  local own = self:has "_ENV" and self:get "_ENV"
  return type(own) == "table" and own or _G
end

---@return any ... the function's `...`
function Frame:varargs()
  local values, count, level = {}, 0, depth_of(self.thread) - self.height
  while true do
    local name, value = debug.getlocal(self.thread, level, -count - 1)
    if not name then return table.unpack(values, 1, count) end
    count = count + 1
    values[count] = value
  end
end

---The script is about to go on. Functions that were made at the prompt keep the locals' last values.
function Frame:leave()
  for name, place in pairs(self.places) do place.value = self:get(name) end
  self.is_over = true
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

-- A function has upvalues only for the variables that it uses. Those of the functions around it are found in their
-- frames.
local function add_enclosing_variables(frames)
  for level, frame in ipairs(frames) do
    for outer = level + 1, #frames do
      for name, place in pairs(encloses(frames[outer].info, frame.info) and frames[outer].places or {}) do
        frame.places[name] = frame.places[name] or place
      end
    end
  end
  return frames
end

---The script's frames in the running coroutine, innermost first.
---@param limit integer
---@return neap.Frame[]
function Frame.stack(limit)
  local thread, frames = coroutine.running(), {}
  local depth = depth_of(thread)
  for level = 1, depth - 1 do
    local info = debug.getinfo(level, "Slfu")
    if Frame.is_scripts(info) then
      local places, height = {}, depth - level
      for index = 1, info.nups do
        places[debug.getupvalue(info.func, index)] = { kind = "upvalue", index = index, func = info.func }
      end
      for index = 1, math.maxinteger do
        local name = debug.getlocal(level, index)
        if not name then break end
        places[name] = name:sub(1, 1) ~= "(" and { kind = "local", index = index, height = height } or nil
      end
      local frame = { thread = thread, height = height, info = info, places = places, title = Frame.title_at(level) }
      frames[#frames + 1] = add_environment(setmetatable(frame, Frame))
      if #frames == limit then break end
    end
  end
  return add_enclosing_variables(frames)
end

---Where it stands, with the lines around if its file can be read.
---@return string
function Frame:describe()
  local path, line = self.info.source:match "^@(.*)", self.info.currentline
  local may_open, opened = pcall(io.open, path) -- a host may withhold files
  local file <close> = may_open and opened or nil
  local lines = { self.title }
  for number = 1, line + 2 do
    local text = file and file:read "l"
    if not text then break end
    if number >= line - 2 then
      lines[#lines + 1] = ("%s%4d  %s"):format(number == line and "->" or "  ", number, (text:gsub("%c", " ")))
    end
  end
  return table.concat(lines, "\n")
end

return Frame
