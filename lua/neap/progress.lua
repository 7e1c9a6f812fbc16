-- neap.progress: a counting loop that shows how far it has come, on stderr.
local private = ...
local arguments = require "neap.arguments"
local core = require "neap.core"
local rich = require "neap.rich"

local BAR_WIDTH = 24
local REDRAW_SECONDS = 0.1
local LOG_SECONDS = 10 -- between lines where stderr is a file or a pipe

---@class neap.Progress
---@field note? string shown after the bar; set it in the loop
---@field label? string
---@field total integer
---@field done integer
---@field started number
---@field next_draw number
---@field on_terminal boolean
---@field front_end? function draws it instead
---@field drawn? integer `done` when it was last shown
local Progress = {}
Progress.__index = Progress

local function format_duration(seconds)
  seconds = math.floor(math.min(seconds, 1e9))
  if seconds < 3600 then return ("%d:%02d"):format(seconds // 60, seconds % 60) end
  return ("%d:%02d:%02d"):format(seconds // 3600, seconds // 60 % 60, seconds % 60)
end

-- Control characters would break the line, or command the terminal.
local function plain(text)
  return (tostring(text):gsub("[\0-\31\127]", " "):gsub("\xC2[\x80-\x9F]", " "))
end

---@param now number
---@param is_over? boolean
function Progress:draw(now, is_over)
  local share, elapsed = self.total > 0 and self.done / self.total or 1, now - self.started
  local parts = { self.label and plain(self.label) }
  parts[#parts + 1] = ("%3d%%"):format(math.floor(100 * share))
  if self.on_terminal then
    local filled = math.floor(BAR_WIDTH * share)
    parts[#parts + 1] = "[" .. ("#"):rep(filled) .. ("-"):rep(BAR_WIDTH - filled) .. "]"
  end
  parts[#parts + 1] = ("%d/%d %s"):format(self.done, self.total, format_duration(elapsed))
  if share > 0 and share < 1 then
    parts[#parts + 1] = ("(%s left)"):format(format_duration(elapsed / share - elapsed))
  end
  parts[#parts + 1] = self.note and plain(self.note) or nil
  local line = table.concat(parts, " ")
  if self.front_end then
    self.front_end(self, line, share, is_over or false)
  else
    -- Wrapping is off while the line is written, or a narrow window would scroll at each redraw.
    io.stderr:write(self.on_terminal and "\r\27[K\27[?7l" .. line .. "\27[?7h" or line .. "\n")
  end
  self.drawn = self.done
  self.next_draw = now + ((self.on_terminal or self.front_end) and REDRAW_SECONDS or LOG_SECONDS)
end

---Runs however the loop ends: at its last pass, by `break`, or by an error.
function Progress:__close()
  if self.on_terminal then
    self:draw(core.clock())
    io.stderr:write "\n"
  elseif self.front_end or self.drawn and self.drawn ~= self.done then
    self:draw(core.clock(), true)
  end
end

local function advance(bar, done)
  bar.done = done
  if done >= bar.total then return nil end
  local now = core.clock()
  if now >= bar.next_draw then bar:draw(now) end
  return done + 1, bar
end

local parse = arguments.parser("progress", {
  { "total", arguments.count }, { "label", arguments.string, optional = true },
})

---Counts from 1 to `total`, as in `for i, bar in neap.progress(100, "epoch 1") do`. A terminal gets a bar;
---a file gets a line every ten seconds, and nothing from a shorter loop. Of several ranks, only rank 0 shows it.
---@param ... any total, label
---@return fun(bar: neap.Progress, done: integer): integer?, neap.Progress
---@return neap.Progress
---@return integer
---@return neap.Progress
return function(...)
  local given, now = parse(...), core.clock()
  local rank = private.dist.joined_rank()
  local is_silent = rank ~= nil and rank > 0
  local on_terminal = not is_silent and os.getenv "TERM" ~= "dumb"
    and (core.internal.is_terminal "stderr" or rank == 0 and private.dist.launcher_has_terminal())
  local front_end = not is_silent and rich.draw_bar or nil
  local bar = setmetatable({
    label = given.label, total = given.total, done = 0, started = now, on_terminal = on_terminal,
    front_end = front_end,
    next_draw = is_silent and math.huge or (on_terminal or front_end) and now or now + LOG_SECONDS,
  }, Progress)
  return advance, bar, 0, bar
end
