-- Makes batches, in a worker or in the script's own state.
local private = ...
local core = require "neap.core"
local default_collate = require "neap.data.collate"
local open_lane = require "neap.data.lane"
local set_streams_aside = require "neap.data.streams"
local support = require "neap.data.support"

---One batch's work: items by their indices, the next items of a stream's lane, or items that are given.
---@class neap.Job
---@field seed integer
---@field epoch integer
---@field indices? any a tensor
---@field repeats? table<integer, integer> for a place in the batch, how often the epoch has had that index before
---@field shards? integer[] the lane's first shard, its last and its step
---@field count? integer
---@field skips? boolean whether the items are only to be passed over
---@field items? any[][]
---@field number? integer which tells these given items from the epoch's others

---@class neap.Source
---@field dataset any
---@field collate_fn? function

---@class neap.Fetcher
---@field fetch fun(job: neap.Job): table?, any a packed list of results, or nil and an error. A lane that has run
---out gives its `first` shard and the `rest` of its items instead.
---@field close function ends the lanes
---@field draws boolean whether `fetch` needs a job's `repeats`

local ITEM_STREAM, BATCH_STREAM = 1, 2

---@param source neap.Source
---@return neap.Fetcher
return function(source)
  local dataset, collate, lanes = source.dataset, source.collate_fn or default_collate, {}
  local function close()
    for _, lane in next, lanes do lane:close() end
    lanes = {}
  end
  local gather = not source.collate_fn and not support.is_stream(dataset) and dataset.gatherer and dataset:gatherer()
  if gather then
    return { fetch = function(job) return table.pack(gather(job.indices)) end, close = close, draws = false }
  end

  local current -- the index or the lane in hand, or nil while collating

  local function read_indices(job, streams)
    local items, indices = {}, job.indices:tolist()
    for place, index in ipairs(indices) do
      current = index
      streams:seed(job.seed, job.epoch, ITEM_STREAM, index, job.repeats[place] or 0)
      items[place] = { dataset:get(index) }
      if next(items[place]) == nil then error("get returned nothing", 0) end
    end
    return items, indices[1] or 0, job.repeats[1] or 0
  end

  local function read_lane(job, streams)
    local first, items = job.shards[1], {}
    lanes[first] = lanes[first] or open_lane(dataset, job.epoch, table.unpack(job.shards))
    current = lanes[first]
    local function seed(shard, place) streams:seed(job.seed, job.epoch, ITEM_STREAM, shard, place) end
    for place = 1, job.count do
      items[place] = current:next(seed)
      if not items[place] then break end
    end
    return items, current.shard, current.place
  end

  local function make_batch(job)
    local streams <close> = set_streams_aside()
    local _ <close> = core.is_autocast_enabled() and core.autocast(false) -- as in a worker
    local items, major, minor = job.items, 0, job.number
    if not items then items, major, minor = (job.indices and read_indices or read_lane)(job, streams) end
    current = nil
    if job.shards and #items < job.count then return { first = job.shards[1], rest = items } end
    if job.skips then return {} end
    streams:seed(job.seed, job.epoch, BATCH_STREAM, major, minor)
    local results = table.pack(collate(items))
    if results[1] == nil then error("the batch's first value is nil, which would end the loop", 0) end
    return results
  end

  local function describe(job)
    if type(current) == "table" then
      return ("item %d of shard %d"):format(math.max(current.place, 1), current.shard)
    end
    if current then return "item " .. current end
    if not job.indices then return "collating the stream's items" end
    return "collating items " .. table.concat(job.indices[{ { 1, 16 } }]:tolist(), ", ")
      .. (#job.indices > 16 and ", ..." or "")
  end

  local function fetch(job)
    local ok, result = xpcall(make_batch, function(problem)
      private.note_failure(problem)
      if type(problem) ~= "string" then return problem end
      return private.debug.traceback(("%s failed: %s"):format(describe(job), problem), 2)
    end, job)
    if ok then return result end
    return nil, result
  end

  return { fetch = fetch, close = close, draws = true }
end
