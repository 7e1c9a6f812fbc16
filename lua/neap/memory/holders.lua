-- Finds the shortest path from the script's variables to each tensor handle, breadth first, and weighs the
-- tables and strings on the way. It follows what the collector follows, and runs none of the script's code.
local private = ...
local loaded = require "neap.loaded"
local markup = require "neap.markup"
local debug = private.debug

local MAX_STEPS = 10 -- a longer path loses its middle
local MAX_FRAMES = 500 -- and a tenth as many of the outermost: finding one takes time that grows with its depth
local MAX_KEY_BYTES = 40
local MANY_KEYS = 8 -- a table with more is a collection, whose items count as one holder

-- Lua 5.4's sizes. A table's list and its other fields each have room for a power of two.
local TABLE_BYTES, ITEM_BYTES, FIELD_BYTES, STRING_BYTES = 56, 16, 24, 25
local MAX_SHARED_STRING = 40 -- equal strings up to this length are one object
local LONG_STRING = 1 << 20 -- one of these has a path of its own

local holders = {}

---The locals of each open prompt: by name, a function that reads one.
---@type table<table<string, function>, true>
holders.prompts = setmetatable({}, { __mode = "k" })

---The frames of errors, which a console keeps for :debug.
---@type table<neap.Frame[], true>
holders.failed_frames = setmetatable({}, { __mode = "k" })

---@return table guard restarts the collector when closed
function holders.pause_collector()
  local was_running = collectgarbage "isrunning"
  if was_running then collectgarbage "stop" end
  return setmetatable({}, { __close = function() return was_running and collectgarbage "restart" end })
end

---One link of a path. Paths that differ only in their indices share a `group`.
---@class neap.Link
---@field parent? neap.Link
---@field key any a table's key, when there are no words
---@field words? string
---@field is_item? boolean
---@field is_grad? boolean it leads to a tensor's .grad
---@field bytes? integer of the table or string that it leads to
---@field group? table
---@field depth? integer
---@field head? neap.Link where the start of a long path ends

---@class neap.Tracer
---@field handles userdata[] in the order found
---@field links table<any, neap.Link>
---@field queue any[]
---@field next integer
---@field weighed neap.Link[] those with bytes, each after its parent
---@field strings table<string|lightuserdata, true> those that have been weighed
---@field module_hooks { hooks: table, link: neap.Link }[]
---@field later table[] values that count only if nothing better holds them
local Tracer = {}
Tracer.__index = Tracer

local CONTAINERS = { table = true, ["function"] = true, userdata = true, thread = true }
local ROOT, GLOBALS = { depth = 0 }, { depth = 0 }

---@param value string
---@return integer bytes 0 if it has been seen before
function Tracer:new_string_bytes(value)
  local identity = #value > MAX_SHARED_STRING and private.address_of(value) or value
  if self.strings[identity] then return 0 end
  self.strings[identity] = true
  return STRING_BYTES + #value
end

---@param link neap.Link
---@param bytes integer
function Tracer:weigh(link, bytes)
  if not link.parent then return end
  if not link.bytes then self.weighed[#self.weighed + 1] = link end
  link.bytes = (link.bytes or 0) + bytes
end

---@param value any
---@param link neap.Link
function Tracer:add(value, link)
  if type(value) == "string" then return self:weigh(link, self:new_string_bytes(value)) end
  if not CONTAINERS[type(value)] or self.links[value] then return end
  self.links[value] = link
  local list = private.tensor_of(value) and self.handles or self.queue
  list[#list + 1] = value
end

function Tracer:add_later(value, link)
  if CONTAINERS[type(value)] then self.later[#self.later + 1] = { value, link } end
end

local function is_library(source) return source:sub(1, #private.library_chunk) == private.library_chunk end

local function room_for(count) return count > 0 and 1 << math.ceil(math.log(count, 2)) or 0 end

function Tracer:expand_table(container, link)
  local metatable = debug.getmetatable(container)
  local mode = metatable and rawget(metatable, "__mode")
  mode = type(mode) == "string" and mode or ""
  local count = 0
  for _ in next, container do
    count = count + 1
    if count > MANY_KEYS then break end
  end
  local follows_keys, follows_values, links = not mode:find "k", not mode:find "v", self.links
  local items, fields, string_bytes = 0, 0, 0
  self:weigh(link, TABLE_BYTES)
  for key, value in next, container do
    local key_type, value_type = type(key), type(value)
    if key_type == "number" and key == items + 1 then items = items + 1 else fields = fields + 1 end
    if value_type == "string" and #value < LONG_STRING then
      string_bytes = string_bytes + self:new_string_bytes(value)
    elseif value_type == "string" or follows_values and CONTAINERS[value_type] and not links[value] then
      local is_item = key_type ~= "string" or (count > MANY_KEYS and link ~= GLOBALS and not metatable)
      self:add(value, { parent = link, key = key, is_item = is_item })
    end
    if key_type == "string" then
      string_bytes = string_bytes + self:new_string_bytes(key)
    elseif follows_keys and CONTAINERS[key_type] then
      self:add_later(key, { parent = link, words = "a key" })
    end
  end
  self:weigh(link, string_bytes + ITEM_BYTES * room_for(items) + FIELD_BYTES * room_for(fields))
  self:add_later(metatable, { parent = link, words = "its metatable" })
end

function Tracer:expand_function(fn, link)
  local source = debug.getinfo(fn, "S").source
  self:weigh(link, 0) -- so that its upvalues add up
  for index = 1, math.maxinteger do
    local name, value = debug.getupvalue(fn, index)
    if not name then break end
    if rawequal(value, _ENV) then value = nil end
    -- The library's globals and wrappers are no part of the script's story.
    local is_silent = is_library(source) or name == ""
    self:add(value, is_silent and link or { parent = link, words = ("upvalue '%s'"):format(name) })
  end
end

function Tracer:expand_userdata(userdata, link)
  for index = 1, math.maxinteger do
    local value, exists = debug.getuservalue(userdata, index)
    if not exists then break end
    local metatable = type(value) == "table" and debug.getmetatable(value)
    if metatable and rawequal(rawget(metatable, "__name"), "neap.ModuleHooks") then
      self.module_hooks[#self.module_hooks + 1] = { hooks = value, link = link }
    end
    -- The first has a module's fields.
    if index == 1 then self:add(value, link) else self:add_later(value, link) end
  end
  self:add_later(debug.getmetatable(userdata), { parent = link, words = "its metatable" })
end

function Tracer:expand_frame(thread, level, frame, link)
  local is_script = frame.what ~= "C" and not is_library(frame.source)
  for _, step in ipairs { 1, -1 } do
    for index = step, step * math.maxinteger, step do
      local name, value = debug.getlocal(thread, thread == coroutine.running() and level + 1 or level, index)
      if not name then break end
      if is_script and (step < 0 or name:sub(1, 1) ~= "(") then
        self:add(value, { parent = link, words = step < 0 and "'...'" or ("local '%s'"):format(name) })
      else
        local words = is_script and ("a temporary at %s:%d"):format(frame.short_src, frame.currentline)
        self:add_later(value, { parent = link, words = words or "a call in progress" })
      end
    end
  end
  if is_script then
    self:add(frame.func, link)
  else
    self:add_later(frame.func, { parent = link, words = "a call in progress" })
  end
end

---@param thread thread
---@return integer frames as its caller counts them
function holders.depth_of(thread)
  local low, high = 0, 1 << 20
  while low < high do
    local middle = (low + high) // 2
    if debug.getinfo(thread, middle, "") then low = middle + 1 else high = middle end
  end
  return thread == coroutine.running() and low - 1 or low
end

function Tracer:expand_thread(thread, link)
  local status, depth = coroutine.status(thread), holders.depth_of(thread)
  if status == "suspended" or status == "dead" then
    link = { parent = link, words = ("a %s coroutine"):format(status) }
  end
  self:add(private.body_of(thread), link)
  -- Outer frames come first, so that memory is named after a lasting variable and not after an argument.
  local level = depth - 1
  while level >= 0 do
    local frame = debug.getinfo(thread, level, "Slf")
    local is_own = frame.source:find(private.library_chunk .. "neap/memory/", 1, true)
      or (status == "running" and level == 0)
    if not is_own then self:expand_frame(thread, level, frame, link) end
    level = level == depth - MAX_FRAMES // 10 and math.min(level - 1, MAX_FRAMES) or level - 1
  end
end

local EXPAND = {
  table = Tracer.expand_table,
  ["function"] = Tracer.expand_function,
  userdata = Tracer.expand_userdata,
  thread = Tracer.expand_thread,
}

---Follows everything that has been added.
function Tracer:run()
  while self.next <= #self.queue do
    local value = self.queue[self.next]
    self.next = self.next + 1
    EXPAND[type(value)](self, value, self.links[value])
  end
end

---Adds the values that were put off, and says whether there were any.
---@return boolean
function Tracer:add_the_rest()
  local later = self.later
  self.later = {}
  for _, entry in ipairs(later) do self:add(entry[1], entry[2]) end
  return #later > 0
end

local function new_tracer()
  local self = setmetatable({
    handles = {}, links = {}, queue = {}, next = 1, later = {}, weighed = {}, strings = {}, module_hooks = {},
  }, Tracer)
  ROOT.group, GLOBALS.group = { pattern = "" }, { pattern = "" }
  -- Closures count where a graph holds them.
  self.links[private.closure_table()], self.links[private] = ROOT, ROOT
  return self
end

---@param words string
---@return neap.Link link a path of one step, for a holder that is no variable
function holders.root_link(words) return { parent = ROOT, words = words } end

---Starts from one value, and does not go on through the globals or a library.
---@param value any
---@return neap.Tracer
function holders.tracer_from(value)
  local self = new_tracer()
  for library in pairs(loaded()) do self.links[library] = ROOT end
  self:add(value, ROOT)
  return self
end

function Tracer:add_failed_frame(frame)
  local link = { parent = ROOT, words = ("the error at %s, kept for :debug"):format(frame.title) }
  for name, place in pairs(frame.places) do
    self:add_later(place.value, { parent = link, words = ("local '%s'"):format(name) })
  end
  for _, value in pairs(frame.extras) do self:add_later(value, { parent = link, words = "'...'" }) end
  self:add_later(frame.info.func, link)
end

---@return neap.Tracer
function holders.tracer()
  local registry, self = debug.getregistry(), new_tracer()
  for cells in pairs(holders.prompts) do
    for name, read in pairs(cells) do self:add(read(), { parent = ROOT, words = ("local '%s'"):format(name) }) end
  end
  self:add(coroutine.running(), ROOT)
  self:add(registry[1], ROOT)
  self:add(registry[2], GLOBALS)
  for frames in pairs(holders.failed_frames) do
    for _, frame in ipairs(frames) do self:add_failed_frame(frame) end
    self.links[frames] = ROOT
  end
  self:add_later(registry, { parent = ROOT, words = "the host's registry" })
  return self
end

local function is_name(key) return type(key) == "string" and #key <= MAX_KEY_BYTES and key:find "^[%a_][%w_]*$" end

local function step_text(link)
  local key = link.key
  if link.words then return link.parent == ROOT and link.words or " > " .. link.words end
  if is_name(key) then return (link.parent == GLOBALS and "global '%s'" or ".%s"):format(key) end
  if type(key) == "string" then
    key = ("%q"):format(markup.printable(key, MAX_KEY_BYTES)):gsub("\\\n", "\\n")
  elseif CONTAINERS[type(key)] then
    key = "a " .. (private.tensor_of(key) and "tensor" or type(key))
  end
  return (link.parent == GLOBALS and "_G[%s]" or "[%s]"):format(key)
end

local function last_steps(link, count)
  return count == 0 and "" or last_steps(link.parent, count - 1) .. step_text(link)
end

---@param link neap.Link one that has been grouped
---@return string path such as `local 'trainer'.log.samples[50]`
function holders.path(link)
  if link.depth <= MAX_STEPS then return last_steps(link, link.depth) end
  return last_steps(link.head, MAX_STEPS // 2) .. " ... " .. last_steps(link, MAX_STEPS // 2)
end

---The same table for all paths that differ only in their indices, in how often a step repeats, or past their
---first few steps.
---@param link neap.Link
---@return { pattern: string }
function holders.group(link)
  local pending = {}
  while not link.group do pending[#pending + 1], link = link, assert(link.parent) end
  local group = link.group --[[@as table]]
  for i = #pending, 1, -1 do
    local step, depth = pending[i], group.depth or 0
    if depth < MAX_STEPS then
      local name = step.is_item and "[*]" or step_text(step)
      if name ~= group.name or step.is_item then
        group[name] = group[name] or { depth = depth + 1, name = name, pattern = group.pattern .. name }
        group = group[name]
      end
    end
    step.group, step.depth = group, step.parent.depth + 1
    step.head = step.depth == MAX_STEPS // 2 and step or step.parent.head
  end
  return group
end

return holders
