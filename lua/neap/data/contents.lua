-- A worker's side of the dataset's snapshot (src/binding/workers/snapshot.h): it keeps the worker from coming to hold a
-- copy of every record that it has read.
local private = ...
local core = require "neap.core"
local LIBRARIES = require("neap.data.names").LIBRARIES

local debug, address_of = private.debug, private.workers.address_of
local loaded = package.loaded

local contents = {}

local WEAK_VALUES = { __mode = "v" }

---How many of its first arguments each of Lua's own C functions reads raw, by its address. Any other C function
---might read anything that its arguments hold.
---@return table<integer, integer>
function contents.raw_arguments()
  local counts = {}
  local function note(count, functions)
    for _, fn in next, functions do
      if address_of(fn) then counts[address_of(fn)] = count end
    end
  end
  for _, name in ipairs(LIBRARIES) do note(0, loaded[name]) end
  note(0, loaded._G)
  note(0, { (ipairs {}), coroutine.wrap(print), core.is_tensor, private.tensor_of, address_of, private.workers.reply })
  note(1, { next, pairs, rawget, rawset, rawlen, getmetatable, debug.getmetatable })
  note(2, { setmetatable, debug.setmetatable })
  return counts
end

---A script's hook would replace the one that fills large tables for C functions, so they are all filled first.
---@param snapshot table
function contents.guard_hook(snapshot)
  local sethook = debug.sethook
  for _, library in next, { loaded.debug, rawget(loaded._G, "debug") } do
    library.sethook = library.sethook and function(...)
      snapshot.fill_all()
      return sethook(...)
    end
  end
end

local function drop_unused(snapshot)
  local spare = setmetatable({}, WEAK_VALUES)
  snapshot.set_aside(spare)
  collectgarbage()
  for number, object in next, spare do
    if object then snapshot.made[number] = object end
  end
end

---Returns a function to call between batches. Once the heap has doubled, it drops the objects that are unchanged
---and that nothing holds, so no script can tell when they are made again.
---@param snapshot table
---@return function
function contents.trimmer(snapshot)
  local kept = collectgarbage "count"
  return function()
    if not snapshot.has_large_tables or collectgarbage "count" < 2 * kept then return end
    drop_unused(snapshot)
    collectgarbage() -- the list of them too, or each round would allow more than the last
    kept = collectgarbage "count"
  end
end

return contents
