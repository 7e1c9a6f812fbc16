-- Datasets made of tensors, of other datasets, or of a generator.
local private = ...
local arguments = require "neap.arguments"
local core = require "neap.core"
local support = require "neap.data.support"

local datasets = {}

local TensorDataset = support.class("TensorDataset", { { "tensors", arguments.list_of(arguments.tensor) } })

function TensorDataset:init()
  if #self.tensors == 0 then arguments.fail "TensorDataset: needs at least one tensor" end
  for i, tensor in ipairs(self.tensors) do
    if tensor:dim() == 0 or #tensor ~= #self.tensors[1] then
      arguments.fail("TensorDataset: the tensors must have one first size, but tensor %d is %s and the first is %s",
        i, tensor.shape, self.tensors[1].shape)
    end
  end
end

function TensorDataset:size() return #self.tensors[1] end

local function from_each(tensors, read, position)
  local parts = {}
  for i, tensor in ipairs(tensors) do parts[i] = read(tensor, 1, position) end
  return table.unpack(parts)
end

function TensorDataset:get(index)
  return from_each(self.tensors, core.select, support.check_index("TensorDataset", index, self:size()))
end

-- The loader's way to a whole batch. It declines if `get` has been replaced.
function TensorDataset:gatherer()
  if self.get ~= TensorDataset.get then return nil end
  return function(indices) return from_each(self.tensors, core.index_select, indices) end
end

-- Its arguments are the tensors themselves.
local make_from_list = getmetatable(TensorDataset).__call
getmetatable(TensorDataset).__call = function(class, ...) return make_from_list(class, { ... }, {}) end

local Subset = support.class("Subset", { { "dataset", support.dataset }, { "indices", support.indices } })

function Subset:init() support.check_indices("Subset", self.indices, support.size_of("Subset", self.dataset)) end

function Subset:size() return #self.indices end

function Subset:get(index)
  return self.dataset:get(self.indices[support.check_index("Subset", index, self:size())]:item())
end

function Subset:gatherer()
  local gather = self.get == Subset.get and self.dataset.gatherer and self.dataset:gatherer()
  return gather and function(indices) return gather(self.indices:index_select(1, indices)) end
end

local ConcatDataset = support.class("ConcatDataset", { { "datasets", arguments.list_of(support.dataset) } })

function ConcatDataset:init()
  self.cumulative_sizes = {}
  for i, dataset in ipairs(self.datasets) do
    local size = support.size_of("ConcatDataset", dataset)
    if size > math.maxinteger - self:size() then
      arguments.fail("ConcatDataset: the sizes of datasets 1 to %d add up to more than an integer holds", i)
    end
    self.cumulative_sizes[i] = self:size() + size
  end
end

function ConcatDataset:size() return self.cumulative_sizes[#self.cumulative_sizes] or 0 end

function ConcatDataset:get(index)
  index = support.check_index("ConcatDataset", index, self:size())
  local ends, low, high = self.cumulative_sizes, 1, #self.datasets
  while low < high do
    local middle = (low + high) // 2
    if ends[middle] < index then low = middle + 1 else high = middle end
  end
  return self.datasets[low]:get(index - (ends[low - 1] or 0))
end

local IterableDataset = support.class("IterableDataset", {
  { "generate", support.callable }, { "num_shards", arguments.positive, 1 }, { "repeatable", arguments.boolean, false },
})

-- The coroutine is closed with the loop, and so are the generator's files.
function IterableDataset:iter(shard, epoch)
  local thread = coroutine.create(function() self.generate(shard or 1, epoch or 1) end)
  local function pass_on(ok, first, ...)
    if not ok then
      private.note_failure(first, thread)
      local problem = type(first) == "string" and private.debug.traceback(thread, first) or first
      coroutine.close(thread)
      error(problem, 0)
    elseif first == nil and coroutine.status(thread) ~= "dead" then
      error("an item's first value is nil, which would end the shard", 0)
    end
    return first, ...
  end
  local closer = setmetatable({}, { __close = function() assert(coroutine.close(thread)) end })
  return function() return pass_on(coroutine.resume(thread)) end, nil, nil, closer
end

local MAX_SPLIT = 1 << 44 -- the order is a tensor

local parse_split = arguments.parser("random_split", {
  { "dataset", support.dataset }, { "lengths", arguments.list_of(arguments.non_negative) },
  { "seed", arguments.either(arguments.integer, arguments.generator), optional = true }, support.GENERATOR,
})

-- Integers would wrap round, so a sum past their range is infinite.
local function sum(numbers)
  local total = 0
  for _, number in ipairs(numbers) do total = number > math.maxinteger - total and math.huge or total + number end
  return total
end

-- Fractions round down, and what is left goes to the parts in turn.
local function counts_for(lengths, size)
  if math.abs(sum(lengths) - 1) > 1e-9 then return arguments.list_of(arguments.count).read(lengths) end
  local counts = {}
  for i, fraction in ipairs(lengths) do counts[i] = math.floor(size * fraction) end
  for extra = 0, size - sum(counts) - 1 do counts[extra % #counts + 1] = counts[extra % #counts + 1] + 1 end
  return counts
end

---A list of Subsets that share a dataset out at random. Lengths are counts, or fractions that add up to 1.
---@param ... any dataset, lengths, seed, generator
---@return table[]
function datasets.random_split(...)
  local given = parse_split(...)
  local size = support.size_of("random_split", given.dataset)
  if size > MAX_SPLIT then arguments.fail("random_split: %d items are past the limit of 2^44", size) end
  local counts = counts_for(given.lengths, size)
  if not counts or sum(counts) ~= size then
    arguments.fail("random_split: lengths must be counts that add up to %d, or fractions that add up to 1; got %s",
      size, arguments.show(given.lengths))
  end
  if given.seed and given.generator then arguments.fail "random_split: seed leaves no room for generator" end
  -- PyTorch has the generator third.
  if arguments.generator.read(given.seed) then given.generator, given.seed = given.seed, nil end
  local streams <close> = given.seed and require "neap.data.streams"()
  if streams then streams:seed(given.seed) end
  local order, parts, first = core.randperm(size, { generator = given.generator }), {}, 1
  for i, count in ipairs(counts --[[@as integer[] ]]) do
    parts[i], first = Subset(given.dataset, order[{ { first, first + count - 1 } }]:clone()), first + count
  end
  return parts
end

datasets.TensorDataset, datasets.Subset, datasets.ConcatDataset = TensorDataset, Subset, ConcatDataset
datasets.IterableDataset = IterableDataset

return datasets
