-- Scatter plots.
local braille = require "neap.plot.braille"
local series = require "neap.plot.series"
local support = require "neap.plot.support"
local svg = require "neap.plot.svg"

local parse = series.parser("plot.scatter", {
  { "x", support.DATA }, { "y", support.DATA, optional = true }, support.WIDTH, support.HEIGHT, support.COLOR,
  { "c", support.DATA, optional = true }, support.LABEL, support.TITLE, support.XLABEL, support.YLABEL, support.XSCALE,
  support.YSCALE, support.SVG_PATH, support.FIGSIZE, support.XLIM, support.YLIM,
})

---A scatter plot as text: of x and y, of an Nx2 matrix, or of several series by name or in order. `c` gives each
---point a class. With a path, it is also saved as SVG.
---@param ... any x, y, width, height, color, c, label, title, xlabel, ylabel, xscale, yscale, path, figsize, xlim, ylim
---@return string
return function(...)
  local given = parse(...)
  local values = given.y
  if not values then values, given.x = given.x, nil end
  local figure = series.figure("scatter", values, given)
  return support.deliver("plot.scatter", braille(figure, false), given.path, function() return svg.figure(figure) end)
end
