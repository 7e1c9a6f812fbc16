-- Reduces a series to what a grid can show, so that a drawing's size does not grow with the data.
local arguments = require "neap.arguments"
local core = require "neap.core"
local support = require "neap.plot.support"

local MAX_TURNS, MAX_WINDING_POINTS = 20, 50000

local thinning = {}

---Consecutive points in one column. With its least and greatest values, no spike is lost.
---@class neap.Run
---@field column integer
---@field x number
---@field first number
---@field low number
---@field high number
---@field last number
---@field is_joined boolean to the run before it

---The nearest of `count` evenly spaced places along an axis, from 0.
---@param values any
---@param axis neap.Axis
---@param count integer
---@return any
function thinning.places(values, axis, count)
  return (support.share(values, axis.low, axis.high):nan_to_num():clamp(0, 1) * (count - 1) + 0.5):to "int64"
end

---A line that keeps crossing the same columns cannot be thinned.
---@param series neap.Series
function thinning.check_line(series)
  if #series.x <= MAX_WINDING_POINTS then return end
  local steps = series.x:masked_select(series.x:isfinite()):diff()
  if #steps:masked_select(steps:ne(0)):gt(0):to "uint8":unique_consecutive() > MAX_TURNS + 1 then
    arguments.fail("plot.line: x turns back more than %d times in a series of over %d points; sort it by x, or use "
      .. "plot.scatter", MAX_TURNS, MAX_WINDING_POINTS)
  end
end

local function steps_of(values) return values:diff(1, 1, values:narrow(1, 1, 1)) end

---@param series neap.Series
---@param columns any the column of each point
---@param keeps_all boolean each point is a run, so that every gap shows
---@return neap.Run[]
function thinning.runs(series, columns, keeps_all)
  local x, y, is_shown, runs = series.x, series.y, series.is_shown, {}
  if not is_shown:any():item() then return runs end
  local numbers = core.ones_like(columns):cumsum(1):masked_select(is_shown)
  x, y, columns = x:masked_select(is_shown), y:masked_select(is_shown), columns:masked_select(is_shown)
  local _, owners, counts = (keeps_all and numbers or columns):unique_consecutive(true, true)
  local is_joined = steps_of(numbers):eq(1)
  if not keeps_all then is_joined = is_joined:logical_or(steps_of(columns):abs():eq(1)) end
  local ends = counts:cumsum(1)
  local starts = ends - counts + 1
  local first = y:index_select(1, starts)
  for field, values in pairs {
    column = columns:index_select(1, starts), x = x:index_select(1, starts), first = first,
    low = first:scatter_reduce(1, owners, y, "amin"), high = first:scatter_reduce(1, owners, y, "amax"),
    last = y:index_select(1, ends), is_joined = is_joined:index_select(1, starts),
  } do
    for i, value in ipairs(values:tolist()) do
      runs[i] = runs[i] or {}
      runs[i][field] = value
    end
  end
  return runs
end

---One point from each cell of a grid that has any.
---@param figure neap.Figure
---@param series neap.Series
---@param width integer
---@param height integer
---@return any x
---@return any y
function thinning.points(figure, series, width, height)
  local x, y = series.x:masked_select(series.is_shown), series.y:masked_select(series.is_shown)
  if #x == 0 then return x, y end
  local cells = thinning.places(y, figure.y, height) * width + thinning.places(x, figure.x, width) + 1
  local chosen = cells:new_zeros(width * height):scatter_reduce_(1, cells, core.ones_like(cells):cumsum(1), "amax")
  chosen = chosen:masked_select(chosen:gt(0))
  return x:index_select(1, chosen), y:index_select(1, chosen)
end

return thinning
