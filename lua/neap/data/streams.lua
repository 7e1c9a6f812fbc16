-- Sets the script's random streams aside, neap's and math.random's, so that a sampler or an item can have its own.
local private = ...
local core = require "neap.core"

local debug, address_of = private.debug, private.workers.address_of

-- Lua cannot save math.random's state, but it is an upvalue, which can be swapped for this library's.
local spare = math
local _, spare_state = debug.getupvalue(spare.random, 1)

---@class neap.Streams
---@field saved table
---@field swapped table<function, any>
local Streams = {}
Streams.__index = Streams

---Starts the streams that belong to a list of integers.
---@param ... integer
function Streams:seed(...) -- luacheck: no self
  local seed, parts = 0, { ... }
  -- SplitMix64, so that neighbouring inputs give unrelated results. It is inline because calls are dear in a worker.
  for i = 1, #parts do
    seed = seed + 0x9E3779B97F4A7C15 + parts[i]
    seed = (seed ~ seed >> 30) * 0xBF58476D1CE4E5B9
    seed = (seed ~ seed >> 27) * 0x94D049BB133111EB
    seed = seed ~ seed >> 31
  end
  core.manual_seed(seed)
  spare.randomseed(seed)
end

function Streams:__close()
  core.set_rng_state(self.saved)
  for fn, state in pairs(self.swapped) do debug.setupvalue(fn, 1, state) end
end

---@return neap.Streams streams for a `<close>` variable, which brings the script's own back
return function()
  local streams = setmetatable({ saved = core.get_rng_state(), swapped = {} }, Streams)
  local scripts = package.loaded.math or rawget(_G, "math")
  for _, name in ipairs(type(scripts) == "table" and { "random", "randomseed" } or {}) do
    local fn = rawget(scripts, name)
    if address_of(fn) == address_of(spare[name]) then
      streams.swapped[fn] = select(2, debug.getupvalue(fn, 1))
      debug.setupvalue(fn, 1, spare_state)
    end
  end
  return streams
end
