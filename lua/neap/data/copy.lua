-- Copies a graph of Lua values to another state, as a flat list for src/binding/workers/message.h: the root, and then
-- steps of four places each, which fill in the tables and functions. On the way to a worker, tables and tensors go in
-- a snapshot instead (src/binding/workers/snapshot.h), and the list has only what that leaves outside.
local private = ...
local core = require "neap.core"
local look_up = require("neap.data.names").look_up

local debug, address_of = private.debug, private.workers.address_of
local loaded, globals = package.loaded, _G

local copy = {}

local NAME, METATABLE, FIELD, UPVALUE, JOIN, MISSING, STORED, OUTSIDE = 1, 2, 3, 4, 5, 6, 7, 8
local GLOBAL, MODULE = "the global %s", "the module %s"
local LARGE_MODULE = 256
local IS_PLAIN = { boolean = true, number = true, string = true }

local function obstacle_in(value)
  if not core.is_tensor(value) then
    if address_of(value) then return "a C function that is in no module" end
    local kind = type(value)
    if kind == "table" or kind == "function" then return nil end
    return kind == "thread" and "a coroutine" or require("neap.arguments").show(value)
  end
  if not private.tensor_of(value) then return "a tensor that was freed" end
  if value.device ~= "cpu" then return "a tensor on " .. value.device end
  return value.requires_grad and "a tensor that requires a gradient" or nil
end

---@class neap.Packer
---@field [string] any
local Packer = {}
Packer.__index = Packer

function Packer:add(step, a, b, c)
  local list, count = self.list, #self.list
  list[count + 1], list[count + 2], list[count + 3], list[count + 4] = step, a, b, c
end

-- The link of the snapshot's object with that number.
function Packer:link_of(number)
  local value, holder = self.snapshot:object(number)
  if holder == 0 then return self.links[value] end
  for key, field in next, (self.snapshot:object(holder)) do
    if rawequal(field, value) then return { holder, nil, key } end
    if rawequal(key, value) then return { holder, "'s key" } end
  end
  return { holder, "'s metatable" }
end

-- A link is the holder's link, a format and a key; or a number in the snapshot. It becomes text only for an error.
function Packer:path_of(link)
  local parts = {}
  while link do
    if type(link) == "number" then link = self:link_of(link) end
    local format, key = link[2], link[3]
    if not format then format = type(key) == "string" and key:find "^[%a_][%w_]*$" and ".%s" or "[%s]" end
    parts[#parts + 1], link = format:format(format == "[%s]" and require("neap.arguments").show(key) or key), link[1]
  end
  for i = 1, #parts // 2 do parts[i], parts[#parts + 1 - i] = parts[#parts + 1 - i], parts[i] end
  return (table.concat(parts):gsub("^%.", ""))
end

-- Returns what stands for the value in the list.
function Packer:admit(value, holder, format, key, number)
  if IS_PLAIN[type(value)] then return value end
  if value == globals and self.globals then self:want_all(globals) end
  if self.stand_ins[value] then return self.stand_ins[value] end
  local name, link = self.names.of[value], number or { holder, format, key }
  local obstacle = not name and obstacle_in(value)
  if obstacle then
    error { obstacle = ("%s is %s, which cannot cross threads"):format(self:path_of(link), obstacle) }
  end
  local is_stored = self.snapshot and not (number or self.kept_out[value]) and type(value) ~= "function"
  self.stand_ins[value] = (name or is_stored) and {} or value
  self.admitted[#self.admitted + 1], self.links[value] = value, link
  if name then self:add(NAME, self.stand_ins[value], name, false) end
  return self.stand_ins[value]
end

-- A wanted field is taken last and on its own, so one that cannot be copied is an error only if it is read.
function Packer:want(holder, key, format)
  if self.snapshot then self.wanted[#self.wanted + 1] = { holder, key, format } end
end

function Packer:want_all(holder)
  local keys = {}
  for key in next, holder do keys[#keys + 1] = type(key) == "string" and key or nil end
  table.sort(keys) -- an order that lasts while neap loads its parts
  for _, key in ipairs(keys) do self:want(holder, key, holder == globals and GLOBAL or MODULE) end
end

local function field_format(name) return name:gsub("%%", "%%%%"):gsub("\0", ".") .. "%s" end

-- One that is written in C is loaded again, and then given the script's fields.
function Packer:visit_module(module, link)
  local aliases, is_native = self.names.modules[module], self.names.is_native[module]
  for _, alias in ipairs(aliases) do self:add(FIELD, self:admit(loaded), alias, self.stand_ins[module]) end
  if type(module) ~= "table" then return not is_native and self:visit_function(module, link) end
  local stand_in, metatable = self.stand_ins[module], not is_native and debug.getmetatable(module)
  if metatable then self:add(METATABLE, module, self:admit(metatable, link, "'s metatable"), false) end
  for key, field in next, module do
    if type(key) == "string" and not IS_PLAIN[type(field)] and not key:find "^__" then
      self:want(module, key, field_format(aliases[1] .. "."))
    else
      self:add(FIELD, stand_in, self:admit(key, link, "'s key"), self:admit(field, link, nil, key))
    end
  end
end

function Packer:visit_table(value, link)
  local metatable = debug.getmetatable(value)
  if metatable then self:add(METATABLE, value, self:admit(metatable, link, "'s metatable"), false) end
  for key, field in next, value do
    self:add(FIELD, value, self:admit(key, link, "'s key"), self:admit(field, link, nil, key))
  end
end

function Packer:store(value)
  local number, outside = self.snapshot:add(value)
  self:add(STORED, self.stand_ins[value], number, false)
  for _, other in ipairs(outside) do
    local object = self.snapshot:object(other) -- the value itself if it is a revoked tensor, which the message refuses
    self:add(OUTSIDE, other, other == number and value or self:admit(object, nil, nil, nil, other), false)
  end
end

-- A function takes only the globals whose names are among its constants, which a dump tags with 4 and a length.
function Packer:admit_environment(fn, environment)
  self.environments[environment] = self.environments[environment] or {}
  for length, text in (self.snapshot and string.dump(fn, true) or ""):gmatch "\4([\x82-\xa9])([%a_][%w_]*)" do
    self:want(environment, text:sub(1, length:byte() - 0x81), GLOBAL)
  end
  return self.environments[environment]
end

function Packer:visit_function(fn, link)
  for index = 1, debug.getinfo(fn, "u").nups do
    local name, value = debug.getupvalue(fn, index)
    local id = debug.upvalueid(fn, index)
    local first = self.upvalues[id]
    if name == "_ENV" and type(value) == "table" and not rawequal(value, _ENV) then
      self:add(UPVALUE, fn, index, self:admit_environment(fn, value))
    elseif first and first[1] ~= fn and self.stand_ins[first[1]] then
      self:add(JOIN, fn, index << 8 | first[2], first[1])
    else
      self.upvalues[id] = { fn, index }
      if value ~= nil then self:add(UPVALUE, fn, index, self:admit(value, link, "'s upvalue %s", name)) end
    end
  end
end

function Packer:visit_admitted()
  while self.visited < #self.admitted do
    self.visited = self.visited + 1
    local value = self.admitted[self.visited]
    local visit = type(value) == "table" and self.visit_table or type(value) == "function" and self.visit_function
    if not rawequal(self.stand_ins[value], value) then visit = not self.names.of[value] and self.store end
    if self.kept_out[value] and self.names.modules[value] and (visit or self.names.is_native[value]) then
      visit = self.visit_module
    end
    if visit then visit(self, value, self.links[value]) end
    local finds_modules = rawequal(value, rawget(globals, "require")) or rawequal(value, loaded.package)
    if finds_modules then self:want_all(loaded) end -- any may be asked for
  end
end

-- Returns the obstacle, if there is one. Any other error, such as an interruption, goes on its way.
function Packer:attempt(fn)
  local ok, problem = pcall(function()
    fn()
    self:visit_admitted()
  end)
  if ok then return nil end
  return type(problem) == "table" and problem.obstacle or error(problem, 0)
end

function Packer:take(holder, key, format)
  local is_readable, value = pcall(function() return holder[key] end) -- a strict environment raises
  if not is_readable or value == nil or holder == loaded and not self.names.modules[value] then return end
  local stand_in = format == GLOBAL and self.environments[holder] or self:admit(holder)
  local listed, admitted, wanted = #self.list, #self.admitted, #self.wanted
  local stored = self.snapshot:count()
  local obstacle = self:attempt(function() self:add(FIELD, stand_in, key, self:admit(value, nil, format, key)) end)
  if not obstacle then return end
  for i = #self.list, listed + 1, -1 do self.list[i] = nil end
  for i = #self.wanted, wanted + 1, -1 do self.wanted[i] = nil end
  for i = #self.admitted, admitted + 1, -1 do self.stand_ins[table.remove(self.admitted, i)] = nil end
  self.visited = admitted
  self.snapshot:forget(stored)
  self:add(MISSING, stand_in, key, obstacle)
end

function Packer:take_wanted()
  for _, change in ipairs(self.names.changes) do
    self:want(change[1], change[2], field_format(self.names.of[change[1]]))
  end
  local taken = { [globals] = {} }
  for _, wanted in ipairs(self.wanted) do -- which grows meanwhile
    local holder, key, format = table.unpack(wanted)
    taken[holder] = taken[holder] or {}
    if not taken[holder][key] then self:take(holder, key, format) end
    taken[holder][key] = true
  end
  for key in next, globals do
    if type(key) == "string" and not taken[globals][key] then
      self:add(MISSING, self.globals, key, ("the global %s was not copied, since no function names it"):format(key))
    end
  end
end

-- Such as a list of records, or a vocabulary: a large module with no field that could be left behind.
local function is_data(module)
  local entries = 0
  for key, field in next, type(module) == "table" and module or {} do
    if type(key) == "string" and not IS_PLAIN[type(field)] then return false end
    entries = entries + 1
  end
  return entries >= LARGE_MODULE
end

---The tables and other values that a snapshot must leave to `pack`, as a set.
---@param names neap.Names
---@return table
function copy.kept_out(names)
  local set = { [globals] = true }
  for value in next, names.modules do set[value] = not is_data(value) or nil end
  for value in next, names.of do set[value] = true end
  return set
end

---@param root table
---@param names neap.Names
---@param snapshot? any with one, functions bring the globals and modules that they use, and libraries their changes
---@param kept_out? table what the snapshot was made with
---@return any[]? list
---@return string? obstacle the path to a value that cannot be copied, and why
function copy.pack(root, names, snapshot, kept_out)
  local packer = setmetatable({
    list = { root }, names = names, snapshot = snapshot, stand_ins = {}, admitted = {}, visited = 0,
    kept_out = kept_out or {}, links = {}, upvalues = {}, wanted = {},
  }, Packer)
  packer.globals = packer:admit(globals)
  packer.environments = { [globals] = packer.globals }
  local obstacle = packer:attempt(function() packer.list[1] = packer:admit(root, nil, "") end)
  if obstacle then return nil, obstacle end
  if snapshot then packer:take_wanted() end
  return packer.list
end

local function mark_missing(holder, obstacles)
  local metatable = {}
  for key, value in next, debug.getmetatable(holder) or {} do metatable[key] = key ~= "__gc" and value or nil end
  local inherited = metatable.__index
  function metatable.__index(self, key)
    if obstacles[key] then error(obstacles[key], 2) end
    if type(inherited) == "function" then return inherited(self, key) end
    return inherited and inherited[key]
  end
  debug.setmetatable(holder, metatable)
end

-- Its __gc is away meanwhile, so that a copy never runs the original's.
local function set_metatable(value, metatable)
  local finalizer = rawget(metatable, "__gc")
  rawset(metatable, "__gc", nil)
  debug.setmetatable(value, metatable)
  rawset(metatable, "__gc", finalizer)
end

---@param list any[]
---@param first? integer where the packed value starts
---@param last? integer
---@param snapshot? table the reader of the one that it was packed with
---@return table root
function copy.unpack(list, first, last, snapshot)
  first, last = first or 1, last or #list
  local named, missing = {}, {}
  for i = first + 1, last, 4 do
    if list[i] == NAME then named[list[i + 1]] = look_up(list[i + 2]) end
    if list[i] == OUTSIDE and snapshot then snapshot.made[list[i + 1]] = named[list[i + 2]] or list[i + 2] end
  end
  for i = first + 1, last, 4 do
    if list[i] == STORED and snapshot then named[list[i + 1]] = snapshot.get(list[i + 2]) end
  end
  for i = first + 1, last, 4 do
    if list[i] == METATABLE then set_metatable(list[i + 1], named[list[i + 2]] or list[i + 2]) end
  end
  for i = first + 1, last, 4 do
    local step, a, b, c = list[i], list[i + 1], list[i + 2], list[i + 3]
    if step == FIELD then
      rawset(named[a] or a, named[b] or b, named[c] or c)
    elseif step == UPVALUE then
      debug.setupvalue(a, b, named[c] or c)
    elseif step == JOIN then
      debug.upvaluejoin(a, b >> 8, c, b & 255)
    elseif step == MISSING then
      local holder = named[a] or a
      missing[holder] = missing[holder] or {}
      missing[holder][b] = c
      if holder ~= globals then rawset(holder, b, nil) end -- what is there is not what the script has
    end
  end
  for holder, obstacles in next, missing do mark_missing(holder, obstacles) end
  return named[list[first]] or list[first]
end

return copy
