-- The DataLoader: its options, and its place in the data. epoch.lua runs a pass.
local arguments = require "neap.arguments"
local core = require "neap.core"
local samplers = require "neap.data.samplers"
local support = require "neap.data.support"

local MAX_WORKERS, INTERLEAVE, MAX_INTERLEAVE = 256, 16, 1 << 16

local dataset_or_stream = arguments.kind(support.dataset.expected .. ", or with iter", function(value)
  return support.dataset.read(value) or support.is_stream(value)
end)

local DataLoader = support.class("DataLoader", {
  { "dataset", dataset_or_stream },
  { "batch_size", arguments.positive, optional = true },
  { "shuffle", arguments.boolean, false },
  { "sampler", arguments.either(support.sampler, support.indices), optional = true },
  { "batch_sampler", support.sized_with("a batch sampler", "batches"), optional = true },
  { "num_workers", arguments.count, 0 },
  { "collate_fn", support.callable, optional = true },
  { "pin_memory", arguments.boolean, false },
  { "drop_last", arguments.boolean, false },
  { "timeout", arguments.non_negative, 0 },
  { "prefetch_factor", arguments.positive, 2 },
  { "seed", arguments.integer, optional = true },
  { "persistent_workers", arguments.boolean, false },
  { "interleave", arguments.positive, optional = true },
  { "num_replicas", arguments.positive, optional = true },
  { "rank", arguments.count, optional = true },
  support.GENERATOR,
})

local function set_up_stream(self)
  if self.shuffle or self.sampler or self.batch_sampler then
    arguments.fail "DataLoader: a stream has its own order, so it takes no shuffle, sampler or batch_sampler"
  end
  self.batch_size, self.interleave = self.batch_size or 1, self.interleave or INTERLEAVE
  if self.interleave > MAX_INTERLEAVE then
    arguments.fail("DataLoader: interleave must be at most %d, got %d", MAX_INTERLEAVE, self.interleave)
  end
end

local function set_up_samplers(self)
  if self.interleave or self.num_replicas or self.rank then
    arguments.fail("DataLoader: interleave, num_replicas and rank are for streams; a DistributedSampler shares out "
      .. "a dataset with indices")
  elseif self.batch_sampler and (self.batch_size or self.shuffle or self.sampler or self.drop_last) then
    arguments.fail "DataLoader: batch_sampler leaves no room for batch_size, shuffle, sampler or drop_last"
  elseif self.sampler and self.shuffle then
    arguments.fail "DataLoader: sampler leaves no room for shuffle"
  end
  self.may_repeat = (self.sampler or self.batch_sampler) ~= nil
  if not self.batch_sampler then
    self.batch_size = self.batch_size or 1
    self.sampler = self.sampler or samplers[self.shuffle and "RandomSampler" or "SequentialSampler"](self.dataset)
    self.batch_sampler = samplers.BatchSampler(self.sampler, self.batch_size, self.drop_last)
  end
end

function DataLoader:init()
  if self.num_workers > MAX_WORKERS then
    arguments.fail("DataLoader: num_workers must be at most %d, got %d", MAX_WORKERS, self.num_workers)
  end
  if support.is_stream(self.dataset) then set_up_stream(self) else set_up_samplers(self) end
  if self.seed and self.generator then arguments.fail "DataLoader: seed leaves no room for generator" end
  self.seed = self.seed or core.randint(0, 1 << 53, { 1 }, { generator = self.generator }):item()
  self:set_epoch(1)
end

function DataLoader:__len()
  if self.batch_sampler then return support.size_of("DataLoader", self.batch_sampler) end
  if not self.dataset.size or support.ranks_of(self) > 1 then
    arguments.fail "DataLoader: a stream's length is known only if it has size(), and is not shared among ranks"
  end
  local items = support.size_of("DataLoader", self.dataset)
  return self.drop_last and items // self.batch_size or -(-items // self.batch_size)
end

local function check_self(self, method)
  if getmetatable(self) ~= DataLoader then
    arguments.fail("DataLoader: %s needs a loader (call methods with a colon)", method)
  end
end

---Makes the next `iter()` start that epoch. One that `load_state_dict` has just restored keeps its place.
---@param epoch integer
function DataLoader:set_epoch(epoch)
  check_self(self, "set_epoch")
  epoch = arguments.read("DataLoader", { "epoch", arguments.positive }, epoch)
  if epoch ~= self.epoch or self.position.has_started then self.epoch, self.position = epoch, { batches = 0 } end
end

---An iterator over the next epoch's batches, or over the rest of a loaded one.
---@return fun(): ...
---@return nil
---@return nil
---@return table closer which ends the epoch when a `for` loop is left
function DataLoader:iter()
  check_self(self, "iter")
  if self.position.has_started then self:set_epoch(self.epoch + 1) end
  local position = self.position
  local epoch = require "neap.data.epoch"(self, position, function()
    if self.position == position then self:set_epoch(self.epoch + 1) end
  end)
  position.has_started = true
  return function() return epoch:advance() end, nil, nil, epoch
end

DataLoader.__call = function() arguments.fail "DataLoader: loop over it as in `for batch in loader:iter() do`" end

---Ends the workers that `persistent_workers` has kept. A later `iter()` starts others.
function DataLoader:stop_workers()
  check_self(self, "stop_workers")
  require("neap.data.team").dismiss(self)
end

local function layout_of(self)
  if not self.batch_sampler then
    return {
      shards = support.shards_of(self.dataset), batch_size = self.batch_size, interleave = self.interleave,
      ranks = support.ranks_of(self),
    }
  end
  return {
    items = support.size_of("DataLoader", self.dataset), length = #self, batch_size = self.batch_size or 0,
    ranks = getmetatable(self.sampler) == samplers.DistributedSampler and self.sampler.num_replicas or nil,
  }
end

---The seed, the epoch and how many of its batches the loop has been given, as a table for `neap.save`.
---@return table
function DataLoader:state_dict()
  check_self(self, "state_dict")
  local state = layout_of(self)
  state.seed, state.epoch, state.batches = self.seed, self.epoch, self.position.batches
  return state
end

local LOADING = "DataLoader: load_state_dict"

local function check_layout(read, layout, keys)
  for _, key in ipairs(keys) do
    local saved = read(key, arguments.count)
    if saved ~= layout[key] then
      arguments.fail("%s: the state has %s = %d, and this loader has %d", LOADING, key, saved, layout[key])
    end
  end
end

-- A stream is resumed by reading it again, which finds the place only if the same batches come.
local function place_in_stream(self, read)
  local batches = read("batches", arguments.count)
  if batches == 0 then return 0 end
  if self.dataset.repeatable ~= true then
    arguments.fail("%s: the state is at batch %d of an epoch, and the stream is not marked repeatable. Set that if "
      .. "its shards give the same items again, or set the state's batches to 0 to restart the epoch", LOADING, batches)
  end
  check_layout(read, layout_of(self), { "shards", "batch_size", "interleave", "ranks" })
  return batches
end

local function place_in_order(self, read, state)
  local batches, layout = read("batches", arguments.count), layout_of(self)
  local is_regrouped = layout.ranks and state.ranks and read("ranks", arguments.positive) ~= layout.ranks
  if is_regrouped then
    -- It goes on from the last batch boundary that the ranks had passed between them, so no item is skipped.
    -- Floats cannot wrap round, and are exact for any epoch that a tensor can order.
    local items_seen = 1.0 * batches * math.max(read("batch_size", arguments.count), 1) * state.ranks
    batches = batches == read("length", arguments.count) and layout.length
      or math.floor(math.min(items_seen // math.max(layout.batch_size, 1) // layout.ranks, layout.length))
  end
  check_layout(read, layout, is_regrouped and { "items" } or { "items", "batch_size", "length" })
  if batches > layout.length then
    arguments.fail("%s: the state is at batch %d of %d", LOADING, batches, layout.length)
  end
  return batches
end

---Makes the next `iter()` go on from a saved state, with any number of workers, or of ranks unless it is a stream's.
---@param state table
function DataLoader:load_state_dict(state)
  check_self(self, "load_state_dict")
  arguments.read(LOADING, { "state", arguments.table }, state)
  local function read(key, kind) return arguments.read(LOADING, { key, kind }, state[key]) end
  local seed, epoch = read("seed", arguments.integer), read("epoch", arguments.positive)
  if (state.shards == nil) == (self.batch_sampler == nil) then
    arguments.fail("%s: the state is %sa stream's, and this loader's dataset is %sone", LOADING,
      state.shards and "" or "not ", state.shards and "not " or "")
  end
  local batches = (self.batch_sampler and place_in_order or place_in_stream)(self, read, state)
  self.seed, self.epoch, self.position = seed, epoch, { batches = batches }
end

return DataLoader
