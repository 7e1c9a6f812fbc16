-- Drawings as SVG. They have their own background, and no style sheet or id that could reach a page around them.
local markup = require "neap.markup"
local support = require "neap.plot.support"
local thinning = require "neap.plot.thinning"
local ticks = require "neap.plot.ticks"

local COLORS = {
  "#1f77b4", "#ff7f0e", "#2ca02c", "#d62728", "#9467bd", "#8c564b", "#e377c2", "#7f7f7f", "#bcbd22", "#17becf",
  "#1a1a6e", "#f2c200",
}
local INK, FAINT, GRID = "#1c2430", "#626d7d", "#e3e6eb"
local PIXELS_PER_INCH, DEFAULT_INCHES = 100, { 7.2, 4 }
local CHARACTER, LINE, EDGE = 7.7, 19, 14 -- pixels; a digit's width is for the widest common font
local FEW_POINTS, MAX_DOTS = 2000, 24000
local CAPTION_WIDTH = 360

local format = markup.format

local svg = {}

---@class neap.Sheet
---@field width number
---@field parts string[]
---@field left number these four are the edges of the area for data
---@field right number
---@field top number
---@field bottom number
---@field below number where the next line under that area goes
---@field x_axis neap.Axis
---@field y_axis neap.Axis
local Sheet = {}
Sheet.__index = Sheet

function Sheet:add(...) self.parts[#self.parts + 1] = format(...) end

function Sheet:text(x, y, anchor, text, attributes)
  self:add('<text x="%.1f" y="%.1f" text-anchor="%s"%s>%s</text>', x, y, anchor, attributes or "", markup.escape(text))
end

local function fitted(text, pixels) return support.cut(text, math.floor(pixels / CHARACTER)) end

local function new_sheet(width, title)
  local sheet = setmetatable({ width = width, parts = {}, left = EDGE, top = title and EDGE + 24 or EDGE }, Sheet)
  if title then
    sheet:text(width / 2, EDGE + 11, "middle", fitted(title, (width - 2 * EDGE) * 0.8), ' font-size="15"')
  end
  return sheet
end

local function along(value, axis, from, to)
  return from + (to - from) * (support.share(value, axis.low, axis.high) + ticks.MARGIN) / (1 + 2 * ticks.MARGIN)
end

function Sheet:x(value) return along(value, self.x_axis, self.left, self.right) end

function Sheet:y(value) return along(value, self.y_axis, self.bottom, self.top) end

local function widest(list)
  local most = 0
  for _, tick in ipairs(list) do most = math.max(most, #tick.label * CHARACTER) end
  return most
end

-- As many as have room for their labels.
function Sheet:x_ticks()
  local count, list, is_crowded = math.floor((self.right - self.left) / 70), {}, true
  while is_crowded do
    list, count, is_crowded = ticks.along(self.x_axis, count), count - 1, false
    for i = 2, count > 1 and #list or 0 do
      is_crowded = is_crowded or self:x(list[i].at) - self:x(list[i - 1].at) < widest(list) + 10
    end
  end
  return list
end

local function with_axes(x_axis, y_axis, options)
  local inches = options.figsize or DEFAULT_INCHES
  local sheet = new_sheet(inches[1] * PIXELS_PER_INCH, options.title)
  sheet.x_axis, sheet.y_axis, sheet.below = x_axis, y_axis, inches[2] * PIXELS_PER_INCH - 6
  sheet.right, sheet.bottom = sheet.width - EDGE, sheet.below - (options.xlabel and 2 or 1) * LINE - 3
  local height = sheet.bottom - sheet.top
  local y_ticks = ticks.along(y_axis, math.floor(height / 40))
  sheet.left = EDGE + (options.ylabel and LINE or 0) + widest(y_ticks) + 6
  for _, tick in ipairs(y_ticks) do
    sheet:add('<path d="M%.1f %.1fH%.1f" stroke="%s"/>', sheet.left, sheet:y(tick.at), sheet.right, GRID)
    sheet:text(sheet.left - 6, sheet:y(tick.at) + 4, "end", tick.label)
  end
  for _, tick in ipairs(sheet:x_ticks()) do
    local x, half = sheet:x(tick.at), #tick.label * CHARACTER / 2
    sheet:add('<path d="M%.1f %.1fV%.1f" stroke="%s"/>', x, sheet.top, sheet.bottom, GRID)
    sheet:text(math.max(half, math.min(x, sheet.width - half)), sheet.bottom + 17, "middle", tick.label)
  end
  sheet:add('<path d="M%.1f %.1fV%.1fH%.1f" fill="none" stroke="%s"/>', sheet.left, sheet.top, sheet.bottom,
    sheet.right, FAINT)
  if options.xlabel then
    sheet:text((sheet.left + sheet.right) / 2, sheet.bottom + 17 + LINE, "middle",
      fitted(options.xlabel, sheet.right - sheet.left))
  end
  if options.ylabel then
    sheet:text(-(sheet.top + sheet.bottom) / 2, EDGE + 8, "middle", fitted(options.ylabel, height),
      ' transform="rotate(-90)"')
  end
  return sheet
end

-- A stroke of no length with round ends is a dot.
function Sheet:stroke(path, color, width, attributes)
  self:add('<path d="%s" fill="none" stroke="%s" stroke-width="%.1f" stroke-linecap="round" '
    .. 'stroke-linejoin="round"%s/>', path, color, width, attributes or "")
end

function Sheet:line(series, color)
  local columns = thinning.places(series.x, self.x_axis, math.floor(2 * (self.right - self.left)))
  local runs, path, dots = thinning.runs(series, columns, #series.x <= FEW_POINTS), {}, {}
  for i, run in ipairs(runs) do
    local x, y = self:x(run.x), self:y(run.first)
    path[#path + 1] = format("%s%.1f %.1f", run.is_joined and "L" or "M", x, y)
    if not run.is_joined and not (runs[i + 1] and runs[i + 1].is_joined) then dots[#dots + 1] = path[#path] .. "h0" end
    local last = run.first
    for _, value in ipairs { run.low, run.high, run.last } do
      path[#path + 1], last = value ~= last and format("V%.1f", self:y(value)) or nil, value
    end
  end
  if #path > 0 then self:stroke(table.concat(path), color, 1.5) end
  if #dots > 0 then self:stroke(table.concat(dots), color, 4) end
end

-- Where dots are too many, one stands for each cell of a grid, and is large enough to cover it.
function Sheet:scatter(figure, series, color)
  local cell, x, y = 0.5, series.x:masked_select(series.is_shown), series.y:masked_select(series.is_shown)
  local size, dots = #x <= FEW_POINTS and 6 or 3, {}
  while #x > MAX_DOTS // #figure.series do
    cell = cell * 1.5
    x, y = thinning.points(figure, series, math.ceil((self.right - self.left) / cell),
      math.ceil((self.bottom - self.top) / cell))
  end
  y = y:tolist()
  for i, value in ipairs(x:tolist()) do dots[i] = format("M%.1f %.1fh0", self:x(value), self:y(y[i])) end
  if #dots > 0 then self:stroke(table.concat(dots), color, math.max(size, 2 * cell), ' stroke-opacity="0.75"') end
end

-- It goes under the axes, where it hides nothing.
function Sheet:legend(figure)
  local x = math.huge
  for i, series in ipairs(figure.series) do
    if series.label then
      local label = fitted(series.label, self.right - self.left - 24)
      local size = 24 + support.width(label) * CHARACTER
      if x + size > self.right then x, self.below = self.left, self.below + LINE end
      local is_line = figure.kind == "line"
      self:stroke(format("M%.1f %.1fh%d", is_line and x or x + 12, self.below - 9, is_line and 18 or 0), COLORS[i],
        is_line and 2.5 or 8)
      self:text(x + 24, self.below - 5, "start", label)
      x = x + size + 14
    end
  end
end

function Sheet:finish(title, notes)
  for _, note in ipairs(notes) do
    self.below = self.below + LINE
    self:text(self.left, self.below - 5, "start", fitted(note, (self.width - self.left) * 1.15),
      format(' fill="%s" font-size="11"', FAINT))
  end
  local width, height = math.ceil(self.width), math.ceil(self.below + 6)
  return format('<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" viewBox="0 0 %d %d" role="img" '
    .. 'font-family="sans-serif" font-size="12" fill="%s">\n%s<rect width="%d" height="%d" fill="#fff"/>\n%s\n</svg>\n',
    width, height, width, height, INK, title and format("<title>%s</title>\n", markup.escape(title)) or "",
    width, height, table.concat(self.parts, "\n"))
end

---@param figure neap.Figure
---@return string
function svg.figure(figure)
  local sheet = with_axes(figure.x, figure.y, figure.options)
  for i, series in ipairs(figure.series) do
    if figure.kind == "line" then sheet:line(series, COLORS[i]) else sheet:scatter(figure, series, COLORS[i]) end
  end
  sheet:legend(figure)
  return sheet:finish(figure.options.title, figure.notes)
end

---@param counts integer[] of equal bins
---@param axis neap.Axis from the first bin's start to the last one's end
---@param options table<string, any>
---@param summary string
---@return string
function svg.histogram(counts, axis, options, summary)
  local sheet = with_axes(axis, { low = 0, high = math.max(table.unpack(counts)), is_whole = true }, options)
  local left, right, floor = sheet:x(axis.low), sheet:x(axis.high), sheet:y(0)
  if left == right then left, right = left - 30, right + 30 end
  local step = (right - left) / #counts
  local gap = step > 4 and 1 or 0
  for bin, count in ipairs(counts) do
    local height = math.max(floor - sheet:y(count), 1.5) -- so that a lone outlier shows
    if count > 0 then
      sheet:add('<rect x="%.2f" y="%.1f" width="%.2f" height="%.1f" fill="%s"/>', left + (bin - 1) * step + gap / 2,
        floor - height, step - gap, height, COLORS[1])
    end
  end
  return sheet:finish(options.title, { summary })
end

local URL_ESCAPES = {}
for byte = 0, 255 do URL_ESCAPES[string.char(byte)] = ("%%%02X"):format(byte) end

---@param png string
---@param width integer
---@param height integer
---@param title? string
---@param summary string
---@return string
function svg.image(png, width, height, title, summary)
  local sheet = new_sheet(math.max(width, CAPTION_WIDTH) + 2 * EDGE, title)
  sheet:add('<image x="%d" y="%d" width="%d" height="%d" style="image-rendering: pixelated" href="data:image/png,%s"/>',
    (sheet.width - width) // 2, sheet.top, width, height, (png:gsub("[^0-9A-Za-z._~-]", URL_ESCAPES)))
  sheet.below = sheet.top + height + 4
  return sheet:finish(title, { summary })
end

return svg
