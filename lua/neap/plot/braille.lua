-- Figures as text, in Braille, whose characters have two columns of four dots.
local support = require "neap.plot.support"
local terminal = require "neap.terminal"
local thinning = require "neap.plot.thinning"
local ticks = require "neap.plot.ticks"

local BRAILLE = 0x2800
local DOTS = { { 0x01, 0x02, 0x04, 0x40 }, { 0x08, 0x10, 0x20, 0x80 } }
local COLORS = { 34, 33, 32, 31, 35, 36 }
local MARKS = { "o", "x", "+", "*", "#", "@", "%", "&", "=", "v", "s", "z" }
local MARK_SPACING = 6 -- characters along a line, at least
local FEW_POINTS = 1000

---@class neap.Canvas
---@field width integer in characters
---@field height integer
---@field axis neap.Axis the vertical one
---@field dots table<integer, integer> by cell
---@field owners table<integer, integer> the last series to draw in each cell
---@field marks table<integer, integer> the series whose mark a cell shows in place of its dots
local Canvas = {}
Canvas.__index = Canvas

local function dot_row(value, axis, height)
  return math.floor((1 - support.share(value, axis.low, axis.high)) * (4 * height - 1) + 0.5)
end

function Canvas:row_of(value) return dot_row(value, self.axis, self.height) end

---@return integer cell of the last dot
function Canvas:stroke(owner, x, from, to)
  local cell = 0
  for y = math.min(from, to), math.max(from, to) do
    cell = y // 4 * self.width + x // 2
    self.dots[cell], self.owners[cell] = (self.dots[cell] or 0) | DOTS[x % 2 + 1][y % 4 + 1], owner
  end
  return cell
end

---@param owner integer
---@param runs neap.Run[]
---@return table<integer, integer> cells one that the line crosses in each column of characters
function Canvas:line(owner, runs)
  local cells, last_x, last_y = {}, 0, 0
  for _, run in ipairs(runs) do
    local x, y = run.column, last_y
    local distance, rise = math.abs(x - last_x), self:row_of(run.first) - last_y
    if run.is_joined and distance == 0 then self:stroke(owner, x, y, y + rise) end
    for step = 1, run.is_joined and distance or 0 do
      local column, next_y = last_x + (x > last_x and step or -step), math.floor(last_y + rise / distance * step + 0.5)
      cells[column // 2] = self:stroke(owner, column, y + (next_y > y and 1 or next_y < y and -1 or 0), next_y)
      y = next_y
    end
    self:stroke(owner, x, self:row_of(run.low), self:row_of(run.high))
    last_x, last_y = x, self:row_of(run.last)
    cells[x // 2] = last_y // 4 * self.width + x // 2
  end
  return cells
end

---Each line's marks start at another column, so lines that coincide all show.
function Canvas:mark_line(owner, count, cells)
  local spacing, due = math.max(MARK_SPACING, count), nil
  for column = 0, self.width - 1 do
    local cell = cells[column]
    if cell and not due then
      local first = column + (owner - 1) * spacing // count
      due = cells[first] and first or column
    end
    if cell and not self.marks[cell] and (column >= due or not cells[column - 1] and not cells[column + 1]) then
      self.marks[cell], due = owner, column + spacing
    end
  end
end

function Canvas:scatter(figure, owner, is_marked)
  local x, y = thinning.points(figure, figure.series[owner], 2 * self.width, 4 * self.height)
  local columns = thinning.places(x, figure.x, 2 * self.width):tolist()
  for i, value in ipairs(y:tolist()) do
    local row = self:row_of(value)
    self.marks[self:stroke(owner, columns[i], row, row)] = is_marked and owner or nil
  end
end

-- Positions share the columns of dots equally, where there are more of them than columns.
local function columns_of(figure, series, count)
  if not figure.x.is_whole or figure.x.is_log or figure.is_cut then
    return thinning.places(series.x, figure.x, count), #series.x <= FEW_POINTS
  end
  local positions, length = series.x:to "int64", math.floor(figure.x.high)
  if length > count then return (positions * count - 1) // length, false end
  local steps = math.max(length - 1, 1)
  return ((positions - 1) * (2 * (count - 1)) + steps) // (2 * steps), true
end

-- By row, from 1.
local function y_labels(axis, height)
  local labels, low, high = {}, ticks.ends(axis)
  if not axis.is_log then
    local steps = support.labels(axis.low, axis.high, math.max(height - 1, 1))
    low, high = steps[1], steps[#steps]
  elseif axis.low < axis.high then
    for _, tick in ipairs(ticks.along(axis, height // 2)) do
      local row = dot_row(tick.at, axis, height) // 4 + 1
      labels[row] = row > 1 and row < height and tick.label or nil
    end
  end
  if axis.low == axis.high then return { [height // 2 + 1] = height == 1 and high or low } end
  labels[height] = low
  labels[1] = high
  return labels
end

local function painted(text, owner) return ("\27[%dm%s\27[0m"):format(COLORS[(owner - 1) % #COLORS + 1], text) end

local function legend_lines(figure, width, is_marked, paint)
  local lines, used = {}, math.huge
  for owner, series in ipairs(figure.series) do
    if series.label then
      local key = is_marked and MARKS[owner] or figure.kind == "line" and "─" or "•"
      local label = support.cut(series.label, math.max(width - 2, 8))
      local entry, size = paint(key, owner) .. " " .. label, 2 + support.width(label)
      if used + 3 + size > width then
        lines[#lines + 1], used = entry, size
      else
        lines[#lines], used = lines[#lines] .. "   " .. entry, used + 3 + size
      end
    end
  end
  return lines
end

---@param figure neap.Figure
---@param is_bare boolean the series are a matrix's columns, with only their colours to tell them apart
---@return string
return function(figure, is_bare)
  local options, count, columns, rows = figure.options, #figure.series, terminal.size()
  local height = math.tointeger(options.height) or math.min(12, rows - 4)
  local labels, indent = y_labels(figure.y, height), 0
  for _, label in pairs(labels) do indent = math.max(indent, #label) end
  local width = math.max(1, (math.tointeger(options.width) or math.min(columns - 1, 100)) - indent - 2)
  local has_color = count > 1 and (options.color == nil and terminal.has_color() or options.color)
  local is_marked = count > 1 and not is_bare and (not has_color or count > #COLORS)
  local function paint(text, owner) return has_color and painted(text, owner) or text end

  local canvas = setmetatable({ width = width, height = height, axis = figure.y, dots = {}, owners = {}, marks = {} },
    Canvas)
  for owner, series in ipairs(figure.series) do
    if figure.kind == "scatter" then
      canvas:scatter(figure, owner, is_marked)
    else
      local cells = canvas:line(owner, thinning.runs(series, columns_of(figure, series, 2 * width)))
      if is_marked then canvas:mark_line(owner, count, cells) end
    end
  end

  local lines, margin = {}, (" "):rep(indent + 2)
  local function add(text) lines[#lines + 1] = text end
  add(options.title and margin .. support.centred(options.title, width))
  add(options.ylabel and support.cut(options.ylabel, indent + 2 + width))
  for row = 1, height do
    local parts, label = {}, labels[row]
    for place = 1, width do
      local cell = (row - 1) * width + place - 1
      local mark, dots = canvas.marks[cell], canvas.dots[cell]
      parts[place] = mark and paint(MARKS[mark], mark)
        or dots and paint(utf8.char(BRAILLE | dots), canvas.owners[cell]) or " "
    end
    add((" "):rep(indent - #(label or "")) .. (label and label .. " ┤" or " │") .. table.concat(parts):gsub(" +$", ""))
  end
  add(margin:sub(2) .. "└" .. ("─"):rep(width))
  local first, last = ticks.ends(figure.x)
  local is_by_position = figure.x.is_whole and not figure.x.is_log
  if is_by_position then last = ("%d"):format(figure.x.high) end
  if figure.x.low < figure.x.high then
    add(margin .. first .. (" "):rep(math.max(1, width - #first - #last)) .. last)
  else
    add(margin .. (is_by_position and figure.kind == "line" and first or support.centred(first, width)))
  end
  add(options.xlabel and margin .. support.centred(options.xlabel, width))

  local notes = {}
  if is_bare and has_color then
    for owner = 1, count do notes[owner] = painted(owner, owner) end
    notes = { "columns " .. table.concat(notes, " ") }
  end
  for _, line in ipairs(is_bare and {} or legend_lines(figure, width, is_marked, paint)) do add(margin .. line) end
  notes[#notes + 1] = figure.x.is_log and "log x" or nil
  notes[#notes + 1] = figure.y.is_log and "log y" or nil
  table.move(figure.notes, 1, #figure.notes, #notes + 1, notes)
  add(#notes > 0 and margin .. table.concat(notes, ", ") or nil)
  return table.concat(lines, "\n")
end
