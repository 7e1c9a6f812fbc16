-- Line plots.
local braille = require "neap.plot.braille"
local series = require "neap.plot.series"
local support = require "neap.plot.support"
local svg = require "neap.plot.svg"
local thinning = require "neap.plot.thinning"

local parse = series.parser("plot.line", {
  support.VALUES, support.WIDTH, support.HEIGHT, support.COLOR, { "x", support.DATA, optional = true }, support.LABEL,
  support.TITLE, support.XLABEL, support.YLABEL, support.XSCALE, support.YSCALE, support.SVG_PATH, support.FIGSIZE,
  support.XLIM, support.YLIM,
})

---A line plot as text: of a vector, a list, each column of a matrix, or several series by name or in order. Its width
---and height are in characters. With a path, it is also saved as SVG.
---@param ... any values, width, height, color, x, label, title, xlabel, ylabel, xscale, yscale, path, figsize,
---xlim, ylim
---@return string
return function(...)
  local given = parse(...)
  local figure, is_matrix, is_by_position = series.figure("line", given.values, given)
  for _, one in ipairs(is_by_position and {} or figure.series) do thinning.check_line(one) end
  local is_bare = is_matrix and not (given.x or given.label or given.title or given.xlabel or given.ylabel
    or given.xscale or given.yscale)
  return support.deliver("plot.line", braille(figure, is_bare), given.path, function() return svg.figure(figure) end)
end
