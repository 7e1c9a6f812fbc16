-- Finds how a number follows the dynamic axes, from its value in each of several runs. A formula has two free
-- constants at most, and needs three different values, so that some runs only confirm it.
local nodes = require "neap.onnx.nodes"

---@class neap.onnx.Term
---@field series number[] its value in each run
---@field build fun(): any makes the nodes that compute it, as a vector of one element
---@field key? string its series, as text

local LEAST_DISTINCT, MAX_DIVISOR, MAX_OFFSET_DIVISOR = 3, 1024, 4

local function map(series, fn)
  local results = {}
  for run, item in ipairs(series) do results[run] = fn(item, run) end
  return results
end

local function term(series, build)
  local built
  return { series = series, build = function()
    built = built or build()
    return built
  end }
end

local function are_close(a, b)
  if a == b or a ~= a and b ~= b then return true end
  return (math.type(a) == "float" or math.type(b) == "float") and math.abs(a - b) <= 1e-11 * math.abs(a)
    and math.abs(a) < math.huge
end

local fitting = {}

function fitting.is_constant(series)
  for _, item in ipairs(series) do
    if not are_close(item, series[1]) then return false end
  end
  return true
end

-- The runs with the least and the most, if there are enough values between.
local function ends_of(series)
  local low, high, seen, distinct = 1, 1, {}, 0
  for run, item in ipairs(series) do
    if not seen[item] then seen[item], distinct = true, distinct + 1 end
    low, high = item < series[low] and run or low, item > series[high] and run or high
  end
  if distinct >= LEAST_DISTINCT then return low, high end
end

local function gcd(a, b) return b == 0 and math.abs(a) or gcd(b, a % b) end

-- wanted = (times * x + plus) / over, exactly.
local function whole_line(x, wanted)
  local xs = x.series
  local low, high = ends_of(xs)
  if not low then return nil end
  local times, over = wanted[high] - wanted[low], xs[high] - xs[low]
  local common = gcd(times, over)
  times, over = times // common, over // common
  local plus = wanted[low] * over - times * xs[low]
  for run, item in ipairs(wanted) do
    if item * over ~= times * xs[run] + plus then return nil end
  end
  return term(wanted, function()
    local value = x.build()
    if times ~= 1 then value = value * times end
    if plus ~= 0 then value = value + plus end
    return over ~= 1 and value / over or value
  end)
end

local function as_real(x) return nodes.cast(x.build(), "float64") end

-- Without this, rounding would keep 1 / (n - 1) finite at 1.
local function snapped(number)
  local whole = (number + 0.5) // 1
  return are_close(number, whole) and whole or number
end

-- wanted ^ power = times * x + plus
local function real_line(x, wanted, power)
  local xs, sign = x.series, wanted[1] < 0 and -1 or 1
  local low, high = ends_of(xs)
  if not low then return nil end
  local times = snapped((wanted[high] ^ power - wanted[low] ^ power) / (xs[high] - xs[low]))
  local plus = snapped(wanted[low] ^ power - times * xs[low])
  for run, item in ipairs(wanted) do
    local line = times * xs[run] + plus
    local is_near_zero = item == 0 and math.abs(line) < 1e-11 * math.abs(times)
    if not is_near_zero and not are_close(item, power % 2 == 0 and sign * line ^ (1 / power) or line ^ power) then
      return nil
    end
    if line ~= line then return nil end
  end
  return term(wanted, function()
    local line = as_real(x) * times + plus
    return power == 1 and line or line ^ (1 / power) * (power % 2 == 0 and sign or 1)
  end)
end

local function product(a, b)
  return term(map(a.series, function(item, run) return item * b.series[run] end),
    function() return a.build() * b.build() end)
end

-- The terms, and their products of up to `degree` factors.
local function products(terms, degree)
  local all, first = {}, 1
  for i, item in ipairs(terms) do all[i] = { term = item, last = i } end
  for _ = 2, degree do
    local count = #all
    for place = first, count do
      for i = all[place].last, #terms do all[#all + 1] = { term = product(all[place].term, terms[i]), last = i } end
    end
    first = count + 1
  end
  return map(all, function(entry) return entry.term end)
end

local function first_fit(terms, fit, ...)
  for _, x in ipairs(terms) do
    local found = fit(x, ...)
    if found then return found end
  end
end

local function sum_of_two(other, wanted, terms)
  for _, times in ipairs { 1, -1, 2, -2 } do
    local rest = first_fit(terms, whole_line,
      map(wanted, function(item, run) return item - times * other.series[run] end))
    if rest then return term(wanted, function() return rest.build() + other.build() * times end) end
  end
end

-- Only if the runs leave no doubt about the divisor and the rounding.
local function quotient(x, wanted)
  local found
  for over = 2, math.min(MAX_DIVISOR, math.max(table.unpack(x.series))) do
    for plus = 0, over - 1, over <= MAX_OFFSET_DIVISOR and 1 or over - 1 do
      local fit = whole_line(term(map(x.series, function(item) return (item + plus) // over end),
        function() return (x.build() + plus) / over end), wanted)
      if fit and found then return nil end
      found = fit or found
    end
  end
  return found
end

local function bounded(x, wanted)
  for _, bound in ipairs(nodes.extended(wanted, table.unpack(x.series))) do
    for _, op in ipairs { "Min", "Max" } do
      local fit = whole_line(term(map(x.series, function(item) return math[op:lower()](item, bound) end),
        function() return nodes.binary(op, x.build(), bound) end), wanted)
      if fit then return fit end
    end
  end
end

local function power_of_line(x, wanted)
  return real_line(x, wanted, 1) or real_line(x, wanted, -1) or real_line(x, wanted, 2) or real_line(x, wanted, -2)
end

local function ratio(top, wanted, terms)
  local rest = first_fit(terms, power_of_line, map(wanted, function(item, run) return item / top.series[run] end))
  return rest and term(wanted, function() return as_real(top) * rest.build() end)
end

local Fitter = {}
Fitter.__index = Fitter

local MAX_MULTIPLIED = 12 -- of the latest sizes

---@param axes neap.onnx.Term[]
function fitting.new(axes)
  return setmetatable({ axes = axes, of_axes = products(axes, 4), sizes = {}, by_axes = {} }, Fitter)
end

fitting.term = term

local function key_of(series)
  return table.concat(map(series, function(item) return ("%.17g"):format(item) end), " ")
end

local function by_axes(self, wanted, key)
  if self.by_axes[key] == nil then self.by_axes[key] = first_fit(self.of_axes, whole_line, wanted) or false end
  return self.by_axes[key]
end

---Offers the size of a tensor for later formulas. That of a convolution's result, say, is exact where a guess is not.
---@param size neap.onnx.Term
function Fitter:offer(size)
  if fitting.is_constant(size.series) then return end
  size.key = key_of(size.series)
  size.build = (by_axes(self, size.series, size.key) or size).build
  for i = #self.sizes, 1, -1 do
    if self.sizes[i].key == size.key then table.remove(self.sizes, i) end
  end
  table.insert(self.sizes, 1, size)
end

local function as_integers(series)
  local whole = {}
  for run, item in ipairs(series) do
    whole[run] = math.tointeger(item)
    if not whole[run] then return nil end
  end
  return whole
end

---Whether it is constant, or a line in a product of the axes.
function Fitter:is_simple(series)
  local whole = as_integers(series)
  return fitting.is_constant(series) or whole and by_axes(self, whole, key_of(whole))
end

---@param series number[]
---@return neap.onnx.Term?
function Fitter:fit(series)
  local whole = as_integers(series)
  local found = whole and (by_axes(self, whole, key_of(whole)) or first_fit(self.sizes, whole_line, whole))
  if found then return found end
  local singles = nodes.extended(self.axes, table.unpack(self.sizes, 1, math.min(#self.sizes, MAX_MULTIPLIED)))
  local terms = products(singles, 3)
  table.move(self.of_axes, 1, #self.of_axes, #terms + 1, terms)
  local simple = products(singles, 2)
  return whole and (first_fit(terms, whole_line, whole) or first_fit(singles, sum_of_two, whole, simple)
      or first_fit(singles, quotient, whole) or first_fit(singles, bounded, whole))
    or first_fit(terms, power_of_line, series) or first_fit(simple, ratio, series, simple)
end

return fitting
