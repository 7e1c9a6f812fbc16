-- Walks what a module owns: the modules, parameters and buffers in its fields, and in plain tables there.
local private = ...
local arguments = require "neap.arguments"
local core = require "neap.core"
local loaded = require "neap.loaded"
local native = require "neap.nn.native"

local is_module, is_parameter = native.is_module, core.internal.is_parameter

local tree = {}

---@alias neap.nn.Role "module"|"parameter"|"buffer"

local function is_plain_table(value)
  return type(value) == "table" and getmetatable(value) == nil
end

local KEY_RANKS = { number = 1, string = 2, boolean = 3 }

local function comes_before(a, b)
  if type(a) ~= type(b) then return KEY_RANKS[type(a)] < KEY_RANKS[type(b)] end
  if type(a) == "boolean" then return b and not a end
  return a < b
end

-- Numbers, strings and booleans, each sorted. Only the keys that can lead to a member, since data can be long. What
-- lies under another key can have no name, and goes to `set_aside`.
local function table_keys(container, set_aside)
  local keys = {}
  for key, value in next, container do
    if type(value) == "table" or type(value) == "userdata" then
      if KEY_RANKS[type(key)] then keys[#keys + 1] = key else set_aside(value) end
    end
  end
  table.sort(keys, comes_before)
  return keys
end

-- Tables that refer to layers without holding them: classes, libraries, weak tables, optimizers and hooks' handles.
local function only_refers(object, is_library)
  if is_library[object] or rawget(object, "__name") or rawget(object, "__index") then return true end
  local metatable = debug.getmetatable(object)
  return metatable and (rawget(metatable, "__mode") or rawget(metatable, "__refers") or rawget(object, "param_groups"))
end

local function contains(holder, module)
  local queue, is_seen = { holder }, { [holder] = true }
  for _, container in ipairs(queue) do
    for _, value in next, is_module(container) and native.contents(container) or container do
      if not is_seen[value] and (is_module(value) or is_plain_table(value)) then
        queue[#queue + 1], is_seen[value] = value, true
      end
    end
  end
  return is_seen[module]
end

-- Raises for a layer or a parameter that only the values set aside lead to, unless it is one that owns the root.
local function check_none_hidden(root, queue, places, is_owned)
  local is_library = loaded()
  for _, value in ipairs(queue) do
    if type(value) == "table" then
      for _, item in next, only_refers(value, is_library) and {} or value do
        if (type(item) == "table" or type(item) == "userdata") and not places[item] and is_owned[item] == nil then
          queue[#queue + 1], places[item] = item, places[value]
        end
      end
    elseif is_owned[value] == nil
      and (is_module(value) and not contains(value, root) or core.is_tensor(value) and is_parameter(value)) then
      arguments.fail("%s: '%s' holds a %s in a table with a metatable, or under a key that cannot be named, where " ..
        "it would be neither trained nor saved; use a module or a plain table, or a function to keep it out",
        root.__name, places[value], is_module(value) and value.__name or "parameter")
    end
  end
end

---@class neap.nn.WalkOptions
---@field recurse boolean whether to enter the modules that are found
---@field every_name? boolean whether something stored in several places is visited at each, or once
---@field visit_again? fun(name: string, parameter: any, owner: neap.nn.Module) gets the names that are passed over
---@field unordered? table<string, true> takes the names of the containers that may not have their written order

---Calls `visit` for each member below `root`, in order, and for a module before what it holds.
---@param root neap.nn.Module
---@param options neap.nn.WalkOptions
---@param visit fun(name: string, value: any, role: neap.nn.Role, persistent: boolean, owner: neap.nn.Module)
function tree.walk(root, options, visit)
  local path, depth, owner = {}, 0, root
  local is_open, is_done = {}, {}
  local visit_count, cycle_count = 0, 0

  local function report(value, role, persistent)
    visit_count = visit_count + 1
    visit(table.concat(path, ".", 1, depth), value, role, persistent, owner)
  end

  local aside, places = {}, {}
  local function set_aside(value)
    if not options.recurse or places[value] then return end
    aside[#aside + 1], places[value] = value, table.concat(path, ".", 1, depth)
  end

  local search
  local function consider(value, buffer_persists)
    if is_open[value] then
      cycle_count = cycle_count + 1
      return
    elseif is_done[value] then
      if options.visit_again and buffer_persists == nil and core.is_tensor(value) and is_parameter(value) then
        options.visit_again(table.concat(path, ".", 1, depth), value, owner)
      end
      return
    end
    local visits_before, cycles_before = visit_count, cycle_count
    if is_module(value) then
      report(value, "module", true)
      if options.recurse then search(value) end
    elseif is_plain_table(value) then
      search(value)
    elseif buffer_persists ~= nil then
      report(value, "buffer", buffer_persists)
    elseif core.is_tensor(value) and is_parameter(value) then
      report(value, "parameter", true)
    else
      if type(value) == "table" then set_aside(value) end
      return
    end
    -- The paths through a cycle, or through shared tables that hold nothing, can be too many to follow.
    is_done[value] = not options.every_name or visit_count == visits_before or cycle_count > cycles_before
  end

  function search(container)
    local outer = owner
    local fields, buffers, keys, is_unordered, _
    if is_module(container) then
      fields, _, keys, buffers = native.contents(container)
      owner, is_unordered = container, fields._is_unordered
    else
      fields, buffers, keys = container, {}, table_keys(container, set_aside)
      is_unordered = #keys > 1 and type(keys[#keys]) == "string"
    end
    if is_unordered and options.unordered then options.unordered[table.concat(path, ".", 1, depth)] = true end
    is_open[container], depth = true, depth + 1
    for _, key in ipairs(keys) do
      -- Names count from 0, so that checkpoints move to and from PyTorch unchanged.
      path[depth] = math.type(key) == "integer" and key - 1 or tostring(key)
      consider(fields[key], buffers[key])
    end
    is_open[container], depth, owner = nil, depth - 1, outer
  end

  search(root)
  is_done[root] = true
  if #aside > 0 then check_none_hidden(root, aside, places, is_done) end
end

---The members that have one role, and their names.
---@param root neap.nn.Module
---@param role neap.nn.Role
---@param options neap.nn.WalkOptions
---@return any[] values
---@return string[] names
function tree.collect(root, role, options)
  local values, names = {}, {}
  tree.walk(root, options, function(name, value, found_role)
    if found_role == role then
      values[#values + 1], names[#names + 1] = value, name
    end
  end)
  return values, names
end

local last_names = private.new_notes()

---Remembers what a listing called some tensors, for an optimizer that is given only the list.
---@param tensors any[]
---@param names string[]
function tree.note_names(tensors, names)
  for i = #tensors, 1, -1 do last_names[tensors[i]] = names[i] end
end

---A tensor's name in the last listing that had it, without the prefix of a DistributedDataParallel.
---@param tensor any
---@return string?
function tree.last_name(tensor) return last_names[tensor] and (last_names[tensor]:gsub("^module%.", "")) end

return tree
