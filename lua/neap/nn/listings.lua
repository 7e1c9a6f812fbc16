-- Remembers how modules listed their parameters. A state from PyTorch knows parameters only by their places in a
-- list, and what that list was depends on where the script's came from; see lua/neap/optim/pytorch_order.lua.
local private = ...
local native = require "neap.nn.native"
local tree = require "neap.nn.tree"

local listings = {}

---One call of `parameters`. The lists have an entry for each name of a tied parameter, and keep nothing alive.
---@class neap.nn.Listing
---@field names string[]
---@field tensors table<integer, any>
---@field owners table<integer, neap.nn.Module>
---@field unordered table<string, true> the names of the tables whose keys were sorted, for want of an order

---@class neap.nn.Origin
---@field last neap.nn.Listing
---@field widest neap.nn.Listing
---@field may_be_by_hand boolean whether the script has also reached the parameter without listing all around it

local WEAK_VALUES, WEAK_KEYS = { __mode = "v" }, { __mode = "k" }

-- By parameter; and the listings by the lists that they gave.
local last, widest, is_picked, of_list = private.new_notes(), private.new_notes(), private.new_notes(),
  private.new_notes()

---A module's parameters and their names.
---@param root neap.nn.Module
---@param options neap.nn.WalkOptions
---@return any[] parameters
---@return string[] names
function listings.collect(root, options)
  local all_names, tensors, owners = {}, setmetatable({}, WEAK_VALUES), setmetatable({}, WEAK_VALUES)
  local listing = { names = all_names, tensors = tensors, owners = owners, unordered = {} }
  local parameters, names, count = {}, {}, 0
  local function add(name, tensor, owner)
    count = count + 1
    all_names[count], tensors[count], owners[count] = name, tensor, owner
  end
  options.visit_again, options.unordered = add, listing.unordered
  tree.walk(root, options, function(name, value, role, _, owner)
    if role ~= "parameter" then return end
    parameters[#parameters + 1], names[#names + 1] = value, name
    add(name, value, owner)
  end)
  for _, parameter in ipairs(parameters) do
    last[parameter], is_picked[parameter] = listing, is_picked[parameter] or not options.recurse or nil
    if not widest[parameter] or #widest[parameter].names <= count then widest[parameter] = listing end
  end
  of_list[parameters] = listing
  return parameters, names
end

---@param parameter any one that the script has asked for by name
function listings.note_pick(parameter) is_picked[parameter] = true end

---Where the parameters of a list came from, as far as is known now. Those that were never listed have no origin.
---@param list any[]
---@return table<any, neap.nn.Origin>
function listings.origins(list)
  local origins, is_seen, was_read, whole = setmetatable({}, WEAK_KEYS), {}, {}, of_list[list]
  local is_in_whole = {}
  for _, tensor in pairs(whole and whole.tensors or {}) do is_in_whole[tensor] = true end
  for _, parameter in ipairs(list) do
    local listing = last[parameter]
    if is_in_whole[parameter] then
      origins[parameter] = { last = whole, widest = whole, may_be_by_hand = false }
    elseif listing then
      for i, tensor in pairs(is_seen[listing] and {} or listing.tensors) do
        was_read[tensor] = was_read[tensor] or not listing.owners[i] or native.was_read(listing.owners[i])
      end
      is_seen[listing] = true
      origins[parameter] = {
        last = listing, widest = widest[parameter], may_be_by_hand = is_picked[parameter] or was_read[parameter],
      }
    end
  end
  return origins
end

return listings
