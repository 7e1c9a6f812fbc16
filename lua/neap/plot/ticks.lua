-- Round values along an axis, and their labels.
local markup = require "neap.markup"

local ticks = { MARGIN = 0.04 } -- the share of its range that an axis has to spare at each end

---@alias neap.Tick { at: number, label: string }

local function exponent_of(value) return math.floor(math.log(value, 10) + 1e-9) end

local function tidy(label) return (label:gsub("e%+?(%-?)0*(%d)", "e%1%2")) end

---The least of 1, 2 or 5 times a power of ten that is at least `least`.
---@param least number
---@return number
function ticks.round_step(least)
  local power = 10 ^ math.floor(math.log(least, 10))
  return power * (least <= power and 1 or least <= 2 * power and 2 or least <= 5 * power and 5 or 10)
end

---The ends of an axis, with enough digits to tell them apart.
---@param axis neap.Axis
---@return string low
---@return string high
function ticks.ends(axis)
  local function label(at, digits)
    local value = axis.is_log and math.min(10 ^ at, 0x1.fffffffffffffp1023) or at
    local is_whole = math.abs(value) < 1e7 and math.abs(value - math.floor(value + 0.5)) <= 1e-14 * math.abs(value)
    return tidy(markup.format(is_whole and digits < 15 and "%.0f" or "%." .. digits .. "g", value + 0.0))
  end
  local digits = 4
  while digits < 17 and axis.low < axis.high and label(axis.low, digits) == label(axis.high, digits) do
    digits = digits + 1
  end
  return label(axis.low, digits), label(axis.high, digits)
end

local function linear(low, high, count, is_whole)
  local half, list = high / 2 - low / 2, {}
  local step = math.max(ticks.round_step(half / count * 2), is_whole and 1 or 0)
  local largest = math.max(math.abs(low), math.abs(high))
  if not (step > largest * 1e-15 and step > 1e-307 and step < math.huge) then return list end
  local unit, spare = exponent_of(step), 2 * ticks.MARGIN * half
  local format = (largest >= 1e7 or unit < -5) and ("%%.%de"):format(math.max(0, exponent_of(largest) - unit))
    or ("%%.%df"):format(math.max(0, -unit))
  for multiple = math.ceil(low / step - spare / step), math.floor(high / step + spare / step) do
    local at = multiple * step
    if math.abs(at) < math.huge then
      list[#list + 1] = { at = at, label = at == 0 and "0" or tidy(markup.format(format, at)) }
    end
  end
  return list
end

local function logarithmic(low, high, count)
  local span, list = high - low, {}
  if span < 1 then
    for _, tick in ipairs(linear(10 ^ low, 10 ^ high, count)) do
      local at = math.log(tick.at, 10)
      local is_inside = at >= low - ticks.MARGIN * span and at <= high + ticks.MARGIN * span
      list[#list + 1] = is_inside and { at = at, label = tick.label } or nil
    end
    return list
  end
  local stride = span <= count and 1 or math.floor(ticks.round_step(span / count))
  local is_plain = low > -4 and high < 6
  for exponent = (math.floor(low) // stride - 1) * stride, high + stride, stride do
    for _, digit in ipairs((span < 2 or 3 * span <= count) and { 1, 2, 5 } or { 1 }) do
      local at = exponent + math.log(digit, 10)
      if at >= low - ticks.MARGIN * span and at <= high + ticks.MARGIN * span then
        local label = is_plain and markup.format("%.7g", digit * 10 ^ exponent) or ("%de%d"):format(digit, exponent)
        list[#list + 1] = { at = at, label = label }
      end
    end
  end
  return list
end

---About `count` ticks at most. An axis that is too short for round ones has its ends.
---@param axis neap.Axis
---@param count integer
---@return neap.Tick[]
function ticks.along(axis, count)
  local low, high = ticks.ends(axis)
  if axis.high / 2 - axis.low / 2 == 0 then return { { at = axis.low, label = low } } end
  count = math.max(count, 2)
  local list = axis.is_log and logarithmic(axis.low, axis.high, count)
    or linear(axis.low, axis.high, count, axis.is_whole)
  return #list > 1 and list or { { at = axis.low, label = low }, { at = axis.high, label = high } }
end

return ticks
