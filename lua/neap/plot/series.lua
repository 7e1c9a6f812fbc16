-- Reads the forms in which a script may give series, and keeps the points that the axes can show.
local arguments = require "neap.arguments"
local core = require "neap.core"
local limits = require "neap.plot.limits"
local markup = require "neap.markup"
local support = require "neap.plot.support"

local MAX_SERIES = 12

---@class neap.Series
---@field label? string
---@field x any float64 on the CPU; in a figure, in the units of its axis
---@field y any likewise
---@field is_shown any in a figure, which points the axes can show

---@class neap.Axis
---@field low number a logarithm on a log axis
---@field high number
---@field is_log? boolean
---@field is_whole? boolean it counts, so its ticks are integers

---@class neap.Figure
---@field kind "line"|"scatter"
---@field options table<string, any>
---@field series neap.Series[]
---@field x neap.Axis
---@field y neap.Axis
---@field is_cut? boolean by xlim or ylim, so that its x values may not be positions
---@field notes string[] about what is left out

local series = {}

local function names_in(values)
  local names = {}
  for key in pairs(values) do names[#names + 1] = type(key) == "string" and key or nil end
  table.sort(names)
  return names
end

local function is_record(value) return type(value) == "table" and value.y ~= nil end

local function has_items(value) return type(value) == "table" or core.is_tensor(value) and value:dim() > 0 end

---A parser for which a first table may hold both series and options, as in `{ train = losses, title = "Loss" }`.
---@param caller string
---@param formals neap.Formal[] the first takes the series
---@return fun(...): table<string, any>
function series.parser(caller, formals)
  local parse, is_option, first = arguments.parser(caller, formals), {}, formals[1][1]
  for _, formal in ipairs(formals) do is_option[formal[1]] = true end
  local function holds_only_series(value)
    local names = type(value) == "table" and names_in(value) or {}
    for _, name in ipairs(names) do
      if is_option[name] or not has_items(value[name]) then return false end
    end
    return #names > 0
  end
  return function(values, ...)
    if is_option.y and select("#", ...) == 1 and holds_only_series(...) then return parse(values, ..., {}) end
    if type(values) ~= "table" or getmetatable(values) or #names_in(values) == 0 then return parse(values, ...) end
    local given, data, rest = {}, {}, table.pack(...)
    local last = rest[rest.n]
    if type(last) == "table" and #last == 0 then
      for key, value in pairs(last) do given[key] = value end
      rest.n = rest.n - 1
    end
    for key, value in pairs(values) do
      if type(key) == "string" and (is_option[key] or not has_items(value) or values.values ~= nil) then
        if given[key] ~= nil then arguments.fail("%s: argument '%s' is given twice", caller, key) end
        given[key] = value
      else
        data[key] = value
      end
    end
    if next(data) ~= nil then
      local place = given[first] == nil and first or "y"
      if given[place] ~= nil then arguments.fail("%s: argument '%s' is given twice", caller, place) end
      given[place] = setmetatable(data, {}) -- with a metatable, it is not taken for options
    end
    rest[rest.n + 1] = given
    return parse(nil, table.unpack(rest, 1, rest.n + 1))
  end
end

local function numbers(caller, what, values)
  if not has_items(values) and not core.is_tensor(values) then
    arguments.fail("%s: %s must be a tensor or a list, got %s", caller, what, arguments.show(values))
  end
  return support.numbers(caller, values):to "float64"
end

local function vector(caller, what, values)
  local x = numbers(caller, what, values)
  if x:numel() > 0 and x:squeeze():dim() > 1 then
    arguments.fail("%s: %s must be a vector; got %s", caller, what, x.shape)
  end
  return x:flatten()
end

-- One series, from its values, a record, or rows of x and y.
local function one_series(caller, value, label, takes_pairs)
  local what = label and "the series " .. arguments.show(label) or "a series"
  if is_record(value) then
    for key in pairs(value) do
      if key ~= "x" and key ~= "y" and key ~= "label" then
        arguments.fail("%s: %s has the field '%s' (it takes x, y, label)", caller, what, tostring(key))
      end
    end
    return {
      label = arguments.read(caller, { "label", support.TEXT, optional = true }, value.label) or label,
      x = value.x ~= nil and vector(caller, "x of " .. what, value.x) or nil, y = vector(caller, what, value.y),
    }
  end
  local values = numbers(caller, what, value)
  if takes_pairs and values:dim() == 2 and values:size(2) == 2 then
    return { label = label, x = values:select(2, 1), y = values:select(2, 2) }
  end
  return { label = label, y = vector(caller, what, values) }
end

local function size_of(item) return core.is_tensor(item) and item:numel() or type(item) == "table" and #item or 1 end

-- A list of short vectors of one length is a matrix, unless the labels or the x values fit only the other reading.
local function is_list_of_series(values, options)
  if not has_items(values[1]) then return false end
  local size = size_of(values[1])
  for _, item in ipairs(values) do
    if is_record(item) or size_of(item) ~= size then return true end
  end
  if size == 1 or #values == 1 then return false end
  local labels, x = options.label, options.x
  return size > MAX_SERIES or size == 0 or labels and #labels == #values and #labels ~= size
    or x and size_of(x) == size and size ~= #values
end

local function columns_of(caller, values)
  local matrix, list = numbers(caller, "values", values):squeeze(), {}
  if matrix:numel() == 0 then return list end
  if matrix:dim() < 2 then matrix = matrix:reshape(-1, 1) end
  if matrix:dim() > 2 or matrix:size(2) > MAX_SERIES then
    arguments.fail("%s: needs a vector, or a matrix of at most %d columns; got %s", caller, MAX_SERIES, matrix.shape)
  end
  for column = 1, matrix:size(2) do list[column] = { y = matrix:select(2, column) } end
  return list
end

local function check_count(caller, count, what)
  if count > MAX_SERIES then arguments.fail("%s: draws at most %d %s, got %d", caller, MAX_SERIES, what, count) end
end

local function list_in(caller, values, options, takes_pairs)
  local is_table = type(values) == "table"
  local names, list = is_table and names_in(values) or {}, {}
  if #names > 0 and #values > 0 and has_items(values[names[1]]) then
    arguments.fail("%s: give series either by name or in order; got a list and '%s'", caller, names[1])
  elseif #names > 0 and #values == 0 then
    check_count(caller, #names, "series")
    for i, name in ipairs(names) do
      list[i] = one_series(caller, values[name], (name ~= "y" or #names > 1) and name or nil, takes_pairs)
    end
  elseif is_table and (is_list_of_series(values, options) or takes_pairs and has_items(values[1])
      and size_of(values[1]) > 0 and has_items(values[1][1])) then
    support.check_list(caller, values)
    check_count(caller, #values, "series")
    for i, item in ipairs(values) do list[i] = one_series(caller, item, nil, takes_pairs) end
  elseif takes_pairs then
    list[1] = one_series(caller, values, nil, true)
  else
    return columns_of(caller, values), true
  end
  return list, false
end

-- A series for each distinct value of `classes`.
local function split(caller, list, classes)
  classes = vector(caller, "c", classes)
  if #list > 1 or #classes ~= #list[1].y then
    arguments.fail("%s: c needs one series, and a class for each of its %d points", caller, #list[1].y)
  end
  if not classes:isfinite():all():item() then arguments.fail("%s: c has a NaN or an infinity", caller) end
  local distinct, parts = classes:unique(), {}
  check_count(caller, #distinct, "classes in c")
  for i, class in ipairs(distinct:tolist()) do
    local mask = classes:eq(class)
    parts[i] = { label = markup.format("%.9g", class), x = list[1].x:masked_select(mask),
      y = list[1].y:masked_select(mask) }
  end
  return parts
end

local function add_x(caller, list, shared)
  local is_by_position = not shared
  shared = shared and vector(caller, "x", shared)
  for i, one in ipairs(list) do
    is_by_position = is_by_position and not one.x
    one.x = one.x or #one.y > 0 and shared or core.arange(#one.y, { dtype = "float64", device = "cpu" }) + 1
    if #one.x ~= #one.y then
      arguments.fail("%s: x has %d values, and the series %s has %d; a series can have its own, as "
        .. "{ x = ..., y = ... }", caller, #one.x, arguments.show(one.label or i), #one.y)
    end
  end
  return is_by_position
end

local function add_labels(caller, list, labels)
  if labels and #labels ~= #list then
    arguments.fail("%s: label has %d names for %d series", caller, #labels, #list)
  end
  for i, one in ipairs(list) do
    local label = labels and labels[i] or one.label or #list > 1 and tostring(i) or nil
    one.label = label and support.TEXT.read(label)
  end
end

local function widen(axis, values)
  if #values == 0 then return end
  axis.low, axis.high = math.min(axis.low, values:amin():item()), math.max(axis.high, values:amax():item())
end

-- Returns how many points lie beyond the bounds.
local function cut(figure, one, bounds)
  local points = { x = one.x, y = one.y, is_shown = one.is_shown }
  local before = one.is_shown:sum():item()
  for _, bound in ipairs(bounds) do
    points.is_shown = limits.within(points, bound)
    if figure.kind == "line" then limits.cut_line(one, bound) else one.is_shown = points.is_shown end
  end
  return before - points.is_shown:sum():item()
end

-- Takes logarithms, finds the ranges, and counts what cannot be shown.
local function fit(caller, figure)
  local total, finite, shown, beyond, bounds = 0, 0, 0, 0, limits.bounds(caller, figure)
  for _, one in ipairs(figure.series) do
    total, finite = total + #one.y, finite + one.x:isfinite():logical_and(one.y:isfinite()):sum():item()
    one.x, one.y = figure.x.is_log and one.x:log10() or one.x, figure.y.is_log and one.y:log10() or one.y
    local has_x = one.x:isfinite()
    one.is_shown = has_x:logical_and(one.y:isfinite())
    shown = shown + one.is_shown:sum():item()
    figure.notes[#figure.notes + 1] = #one.y == 0 and ("%s has no values"):format(one.label) or nil
    -- A line's axis goes on where its values have become NaN.
    local line_x = figure.kind == "line" and one.x:masked_select(has_x)
    beyond = beyond + cut(figure, one, bounds)
    widen(figure.x, line_x or one.x:masked_select(one.is_shown))
    widen(figure.y, one.y:masked_select(one.is_shown))
  end
  if finite == 0 then arguments.fail("%s: every value is NaN or infinite", caller) end
  if shown == 0 then arguments.fail("%s: a log axis needs positive values, and no point has them", caller) end
  if figure.y.low > figure.y.high then arguments.fail("%s: nothing lies within xlim and ylim", caller) end
  for _, bound in ipairs(bounds) do
    local axis = figure[bound.axis]
    axis[bound.side], figure.is_cut = bound.at, true
    axis.is_whole = axis.is_whole and math.tointeger(bound.at) ~= nil
  end
  figure.notes[#figure.notes + 1] = beyond > 0 and ("%d beyond the limits"):format(beyond) or nil
  figure.notes[#figure.notes + 1] = finite < total and ("%d NaN or infinite"):format(total - finite) or nil
  figure.notes[#figure.notes + 1] = shown < finite and ("%d not positive, so off the log axis"):format(finite - shown)
    or nil
end

---@param kind "line"|"scatter"
---@param values any
---@param options table<string, any>
---@return neap.Figure figure
---@return boolean is_matrix whether the series are the columns of one
---@return boolean is_by_position whether none has x values
function series.figure(kind, values, options)
  local caller, count = "plot." .. kind, 0
  local list, is_matrix = list_in(caller, values, options, kind == "scatter" and not options.x)
  for _, one in ipairs(list) do count = count + #one.y end
  if count == 0 then arguments.fail("%s: there are no values to draw", caller) end
  local is_by_position = add_x(caller, list, options.x)
  if options.c then list = split(caller, list, options.c) end
  add_labels(caller, list, options.label)
  local figure = {
    kind = kind, options = options, series = list, notes = {},
    x = { low = math.huge, high = -math.huge, is_log = options.xscale == "log", is_whole = is_by_position },
    y = { low = math.huge, high = -math.huge, is_log = options.yscale == "log" },
  }
  fit(caller, figure)
  return figure, is_matrix, is_by_position
end

return series
