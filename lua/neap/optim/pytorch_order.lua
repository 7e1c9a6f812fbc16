-- The order in which PyTorch had a group's parameters, if the script is a port of the one that saved them.
-- A list by hand has the same order in both. One from `parameters` has a module's own first in PyTorch, and the
-- members of a dict as they were written, which a Lua table forgets. So a list stands for a set of orders, among
-- which the saved shapes and names must leave one.
local core = require "neap.core"
local saved_names = require "neap.nn.saved_names"

local pytorch_order = {}

local MAX_STEPS = 2000000

---A set of orders. Its items, which are parameters and patterns, come "in_turn" or in "any_order", or it is "one_of"
---them. A parameter that comes again is passed over.
---@class neap.optim.Pattern
---@field kind "in_turn"|"any_order"|"one_of"
---@field [integer] any

-- A listing's modules as nested patterns, with only these parameters.
local function nest(listing, is_member)
  local function new_module(name)
    local children = { kind = listing.unordered[name] and "any_order" or "in_turn" }
    local own = children.kind == "any_order" and children or { kind = "in_turn" }
    return { kind = "in_turn", own, own ~= children and children or nil, own = own, children = children }
  end
  local modules = { [""] = new_module "" }
  for i, name in ipairs(listing.names) do
    local module = modules[""]
    for stop in name:gmatch "()%." do
      local path = name:sub(1, stop - 1)
      if not modules[path] and is_member[listing.tensors[i]] then
        modules[path] = new_module(path)
        table.insert(module.children, modules[path])
      end
      module = modules[path] or module
    end
    if is_member[listing.tensors[i]] then table.insert(module.own, listing.tensors[i]) end
  end
  return modules[""]
end

-- Calls `visit` with each order that `fits` allows, until that returns true. Returns false if there are too many.
local function search(pattern, fits, visit)
  local order, is_placed, steps, is_over = {}, {}, 0, false
  local function extend(pending) -- a linked list of what is still to be placed
    local length, is_open = #order, true
    while pending and is_open do
      local item = pending[1]
      pending, steps = pending[2], steps + 1
      if core.is_tensor(item) then
        is_open = is_placed[item] or fits(item, #order + 1)
        if is_open and not is_placed[item] then order[#order + 1], is_placed[item] = item, true end
      elseif item.kind == "in_turn" or #item < 2 then
        for i = #item, 1, -1 do pending = { item[i], pending } end
      else
        for i = 1, #item do
          if is_over or steps > MAX_STEPS then break end
          local rest = { kind = "any_order" }
          if item.kind == "any_order" then table.remove(table.move(item, 1, #item, 1, rest), i) end
          steps = steps + #rest
          extend { item[i], { rest, pending } }
        end
        is_open = false
      end
    end
    if is_open then is_over = visit(order) end
    for i = #order, length + 1, -1 do is_placed[order[i]], order[i] = nil, nil end
  end
  extend { pattern }
  return is_over or steps <= MAX_STEPS
end

local function always() return true end

local function places_in(list)
  local places = {}
  for i, item in pairs(list) do places[item] = math.min(places[item] or i, i) end
  return places
end

-- Cuts a list into stretches that each follow one listing's order, or none. Also counts each listing's stretches.
local function find_runs(params, origins, which)
  local runs, counts, places, previous = {}, {}, {}, nil
  for _, parameter in ipairs(params) do
    local listing, run = origins[parameter] and origins[parameter][which], runs[#runs]
    if listing then places[listing] = places[listing] or places_in(listing.tensors) end
    if not run or run.listing ~= listing or listing and places[listing][parameter] < places[listing][previous] then
      runs[#runs + 1] = { kind = "in_turn", listing = listing }
      if listing then counts[listing] = (counts[listing] or 0) + 1 end
    end
    table.insert(runs[#runs], parameter)
    previous = parameter
  end
  return runs, counts
end

-- A run may have its listing's order by chance: if the script rearranged that listing, or has handled one of the
-- parameters that PyTorch would list earlier.
local function pattern_of_run(run, origins, is_rearranged)
  if not run.listing or #run == 1 then return run end
  local places, is_doubtful = places_in(table.move(run, 1, #run, 1, {})), false
  local nested = nest(run.listing, places)
  search(nested, always, function(order)
    for i, parameter in ipairs(order) do
      if i < places[parameter] and (is_rearranged or origins[parameter].may_be_by_hand) then is_doubtful = true end
    end
    return true
  end)
  return is_doubtful and { kind = "one_of", nested, run } or nested
end

-- A later listing of a part of the model may hide the one that the list came from, hence the widest too.
local function pattern_of(params, origins)
  local pattern = { kind = "one_of" }
  for i, which in ipairs { "last", "widest" } do
    local runs, counts = find_runs(params, origins, which)
    pattern[i] = { kind = "in_turn" }
    for j, run in ipairs(runs) do pattern[i][j] = pattern_of_run(run, origins, (counts[run.listing] or 0) > 1) end
  end
  return pattern
end

local function unwrapped(name) return (saved_names.plain(name):gsub("^module%.", "")) end

-- By name, the set of the parameters that a listing called so.
local function bearers_of(params, origins, which)
  local bearers, is_seen, is_member = {}, {}, places_in(params)
  for _, parameter in ipairs(params) do
    local listing = origins[parameter] and origins[parameter][which]
    for i, tensor in pairs(listing and not is_seen[listing] and listing.tensors or {}) do
      if is_member[tensor] and origins[tensor] and origins[tensor][which] == listing then
        local name = unwrapped(listing.names[i])
        bearers[name] = bearers[name] or {}
        bearers[name][tensor] = true
      end
    end
    if listing then is_seen[listing] = true end
  end
  return bearers
end

---For each saved name, the set of the parameters that bear it; or nil unless the names are these parameters'.
---@param params any[]
---@param origins table<any, neap.nn.Origin>
---@param names string[]
---@return table<any, true>[]?
function pytorch_order.bearers(params, origins, names)
  for _, which in ipairs(#names == #params and { "last", "widest" } or {}) do
    local by_name, bearers, is_named, count = bearers_of(params, origins, which), {}, {}, 0
    for _, name in ipairs(names) do
      bearers[#bearers + 1] = by_name[unwrapped(name)]
      for parameter in pairs(by_name[unwrapped(name)] or {}) do
        count, is_named[parameter] = count + (is_named[parameter] and 0 or 1), true
      end
    end
    if #bearers == #names and count == #params then return bearers end
  end
end

---The one order that fits, where orders count as one if they agree at the places that matter.
---@param params any[]
---@param origins table<any, neap.nn.Origin>
---@param fits fun(parameter: any, place: integer): boolean
---@param matters fun(place: integer): boolean
---@return any[]? order
---@return boolean is_unknown whether there are several, and not none
function pytorch_order.find(params, origins, fits, matters)
  local found, is_unknown = nil, false
  local is_complete = search(pattern_of(params, origins), fits, function(order)
    found = found or table.move(order, 1, #order, 1, {})
    for i, parameter in ipairs(order) do is_unknown = is_unknown or parameter ~= found[i] and matters(i) end
    return is_unknown
  end)
  is_unknown = is_unknown or not is_complete
  return not is_unknown and found or nil, is_unknown
end

return pytorch_order
