-- Module:clone. It makes an empty copy of everything that the module reaches, and then fills them all, so
-- ties and cycles come out as they were, at any depth.
local arguments = require "neap.arguments"
local core = require "neap.core"
local loaded = require "neap.loaded"
local native = require "neap.nn.native"

local BLANK = { init = function() end }

---A module's user values, or a table's keys and values.
---@param container any
---@param visit fun(key: any, value: any)
local function for_each_entry(container, visit)
  if native.is_module(container) then
    local values = table.pack(native.contents(container))
    for slot = 1, values.n do visit(slot, values[slot]) end
  else
    for key, value in next, container do visit(key, value) end
  end
end

local function copy_tensor(tensor)
  local data, wants_grad = tensor:detach():clone(), tensor.is_leaf and tensor.requires_grad
  if core.internal.is_parameter(tensor) then return core.internal.make_parameter(data, wants_grad) end
  return data:requires_grad_(wants_grad)
end

local function is_class(value) return rawget(value, "__name") ~= nil or rawget(value, "__index") ~= nil end

---@return table<any, any> copies by original
---@return any[] containers the modules and tables among the originals
---@return function[] functions those that the containers hold
local function make_blanks(root)
  local copies, containers, functions, is_library = {}, {}, {}, loaded()
  local function consider(value)
    if value == nil or copies[value] or is_library[value] then return end
    if core.is_tensor(value) then
      copies[value] = copy_tensor(value)
    elseif native.is_module(value) then
      copies[value], containers[#containers + 1] = native.construct(BLANK), value
    elseif type(value) == "table" and not is_class(value) then
      copies[value], containers[#containers + 1] = debug.setmetatable({}, debug.getmetatable(value)), value
    elseif type(value) == "function" then
      functions[#functions + 1] = value
    end
  end
  consider(root)
  for _, container in ipairs(containers) do
    for_each_entry(container, function(key, value)
      consider(key)
      consider(value)
    end)
  end
  return copies, containers, functions
end

local function upvalues(fn)
  local index = 0
  return function()
    index = index + 1
    local name, value = debug.getupvalue(fn, index)
    return name and index, value
  end
end

-- A closure is Lua's bound method: one that mentions a part of the original, even through another closure, is
-- copied to mention the copy's. Its other variables stay shared.
local function copy_closures(functions, copies)
  local users, is_seen, bound = {}, {}, {}
  for _, fn in ipairs(functions) do
    if not is_seen[fn] and debug.getinfo(fn, "S").what ~= "C" then
      is_seen[fn] = true
      for _, value in upvalues(fn) do
        if copies[value] then
          bound[#bound + 1] = fn
        elseif type(value) == "function" then
          users[value], functions[#functions + 1] = users[value] or {}, value
          table.insert(users[value], fn)
        end
      end
    end
  end
  local originals, variables = {}, {}
  for _, fn in ipairs(bound) do
    if not copies[fn] then
      copies[fn], originals[#originals + 1] = assert(load(string.dump(fn), "=clone", "b")), fn
      for _, user in ipairs(users[fn] or {}) do bound[#bound + 1] = user end
    end
  end
  for _, fn in ipairs(originals) do
    for index, value in upvalues(fn) do
      local source, source_index = fn, index
      if copies[value] then
        local id, copy = debug.upvalueid(fn, index), copies[value]
        variables[id] = variables[id] or function() return copy end
        source, source_index = variables[id], 1
      end
      debug.upvaluejoin(copies[fn], index, source, source_index)
    end
  end
end

local parse = arguments.parser("clone", {})

---A deep copy, with memory of its own, and without gradients or history. Classes are shared.
---@param module neap.nn.Module
---@return neap.nn.Module
return function(module, ...)
  parse(...)
  local copies, containers, functions = make_blanks(module)
  copy_closures(functions, copies)
  for _, container in ipairs(containers) do
    local copy = copies[container]
    for_each_entry(container, function(key, value)
      if type(copy) == "table" then
        rawset(copy, copies[key] or key, copies[value] or value)
      else
        debug.setuservalue(copy, copies[value] or value, key)
      end
    end)
  end
  return copies[module]
end
