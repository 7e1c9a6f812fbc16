-- Cuts a figure down to its xlim and ylim.
local arguments = require "neap.arguments"
local core = require "neap.core"

local limits = {}

---@class neap.Bound
---@field axis "x"|"y"
---@field side "low"|"high"
---@field at number in the units of the axis

---Those that are finite on their axes.
---@param caller string
---@param figure neap.Figure
---@return neap.Bound[]
function limits.bounds(caller, figure)
  local bounds = {}
  for _, axis in ipairs { "x", "y" } do
    local given, is_log = figure.options[axis .. "lim"], figure[axis].is_log
    if given and is_log and (given[2] <= 0 or given[1] < 0 and given[1] > -math.huge) then
      arguments.fail("%s: %slim must be positive on a log axis", caller, axis)
    end
    for i, side in ipairs(given and { "low", "high" } or {}) do
      local at = is_log and math.log(given[i], 10) or given[i] + 0.0
      bounds[#bounds + 1] = math.abs(at) < math.huge and { axis = axis, side = side, at = at } or nil
    end
  end
  return bounds
end

---Which points are shown, and within a bound.
---@param series neap.Series
---@param bound neap.Bound
---@return any
function limits.within(series, bound)
  local values = series[bound.axis]
  return series.is_shown:logical_and(bound.side == "low" and values:ge(bound.at) or values:le(bound.at))
end

-- The last point is followed by itself.
local function following(values) return core.cat { values:narrow(1, 2, #values - 1), values:narrow(1, #values, 1) } end

local function interleaved(first, second) return core.stack({ first, second }, 2):flatten() end

---Adds a point wherever a line crosses the bound, and keeps one hidden point for each stretch beyond it.
---@param series neap.Series
---@param bound neap.Bound
function limits.cut_line(series, bound)
  if not series.is_shown:any():item() then return end
  local is_inside, across = limits.within(series, bound), series[bound.axis]
  local crosses = series.is_shown:logical_and(following(series.is_shown))
    :logical_and(is_inside:ne(following(is_inside)))
  local share = (bound.at / 2 - across / 2) / (following(across) / 2 - across / 2)
  local is_kept = interleaved(is_inside:logical_or(is_inside:roll(1)), crosses)
  for _, axis in ipairs { "x", "y" } do
    local values = series[axis]
    local crossings = axis == bound.axis and core.full_like(values, bound.at)
      or values * (1 - share) + following(values) * share
    series[axis] = interleaved(values, crossings):masked_select(is_kept)
  end
  series.is_shown = interleaved(is_inside, crosses):masked_select(is_kept)
end

return limits
