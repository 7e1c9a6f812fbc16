-- What the drawings share: their arguments, the range of their values, their labels, and where they go.
local private = ...
local arguments = require "neap.arguments"
local core = require "neap.core"
local markup = require "neap.markup"
local rich = require "neap.rich"

local support = {}

local MAX_CELLS, MAX_LABEL_BYTES = 1000, 400

support.DATA = arguments.either(arguments.tensor, arguments.kind("a list", function(value)
  return type(value) == "table"
end))
support.VALUES = { "values", support.DATA }

support.CELLS = arguments.integers(("an integer from 1 to %d"):format(MAX_CELLS), function(value)
  return value >= 1 and value <= MAX_CELLS
end)
support.WIDTH = { "width", support.CELLS, optional = true }
support.HEIGHT = { "height", support.CELLS, optional = true }
support.COLOR = { "color", arguments.boolean, optional = true }

---@type neap.Kind
support.TEXT = {
  expected = "a string",
  read = function(value) return type(value) == "string" and markup.one_line(value, MAX_LABEL_BYTES) or nil end,
}
support.TITLE = { "title", support.TEXT, optional = true }
support.XLABEL = { "xlabel", support.TEXT, optional = true }
support.YLABEL = { "ylabel", support.TEXT, optional = true }
support.LABEL = { "label", optional = true, {
  expected = "a string, or a list of strings",
  read = function(value)
    return arguments.list_of(arguments.string).read(type(value) == "string" and { value } or value)
  end,
} }
support.XSCALE = { "xscale", arguments.one_of("linear", "log"), optional = true }
support.YSCALE = { "yscale", support.XSCALE[2], optional = true }
local PAIR = arguments.list(2, arguments.kind("a number", function(value) return type(value) == "number" end))
support.XLIM = { "xlim", optional = true, arguments.kind("two numbers, the lesser first", function(value)
  return PAIR.read(value) ~= nil and value[1] < value[2]
end) }
support.YLIM = { "ylim", support.XLIM[2], optional = true }
support.FIGSIZE = { "figsize", optional = true, arguments.list(2, arguments.numbers("from 2 to 30 inches", function(x)
  return x >= 2 and x <= 30
end)) }

---@param path any
---@return string? ending in lower case
function support.ending(path) return arguments.path.read(path) and path:lower():match "%.(%a+)$" end

support.SVG_PATH = { "path", optional = true, arguments.kind("a path that ends in .svg", function(path)
  return support.ending(path) == "svg"
end) }

---Refuses a list of which some would be left out.
---@param caller string
---@param values table
function support.check_list(caller, values)
  local length, count = #values, 0
  for key in pairs(values) do count = count + (math.type(key) == "integer" and 1 or 0) end
  if count > length or count > 0 and count < length then
    arguments.fail("%s: a list has gaps; fill them with 0/0, or give its positions as x", caller)
  end
end

---A CPU tensor without history, from one or from a list of numbers or tensors.
---@param caller string
---@param values any
---@return any
function support.numbers(caller, values)
  if not core.is_tensor(values) then
    support.check_list(caller, values)
    if #values == 0 and next(values) ~= nil then
      arguments.fail("%s: needs a tensor or a list, got a table with %s", caller, arguments.show((next(values))))
    end
    local are_tensors = #values > 0
    for _, value in ipairs(values) do are_tensors = are_tensors and core.is_tensor(value) end
    values = are_tensors and core.stack(values) or core.tensor(values, { dtype = "float64", device = "cpu" })
  end
  if values:is_complex() then arguments.fail("%s: cannot draw complex values; take their abs, real or imag", caller) end
  return values:detach():to "cpu"
end

---Likewise, and not empty.
---@param caller string
---@param values any
---@return any
function support.tensor(caller, values)
  values = support.numbers(caller, values)
  if values:numel() == 0 then arguments.fail("%s: there are no values to draw", caller) end
  return values
end

---@param caller string
---@param x any
---@return any finite its finite values, in a row
---@return number low
---@return number high
---@return string note about the others, or ""
function support.finite(caller, x)
  local mask = x:isfinite()
  local count = mask:sum():item()
  if count == 0 then arguments.fail("%s: every value is NaN or infinite", caller) end
  local finite = count < x:numel() and x:masked_select(mask) or x:flatten()
  if not finite:is_floating_point() then finite = finite:to "float64" end
  local note = count < x:numel() and (", %d NaN or infinite"):format(x:numel() - count) or ""
  return finite, finite:amin():item(), finite:amax():item(), note
end

---Where a value lies between two others, from 0 to 1. Halves are used, since a difference can overflow.
---@param value any a number or a tensor
---@param low number
---@param high number
---@return any
function support.share(value, low, high)
  local span = high / 2 - low / 2
  return span > 0 and (value / 2 - low / 2) / span or value * 0 + 0.5
end

---Labels for evenly spaced values, of one width, with enough digits to tell them apart.
---@param low number
---@param high number
---@param steps integer
---@return string[] labels from `low` to `high`, one more than `steps`
function support.labels(low, high, steps)
  local labels, widest, step = {}, 0, (high / 2 - low / 2) / steps * 2
  local largest = math.max(math.abs(low), math.abs(high))
  local unit = math.floor(math.log(step > 0 and step < math.huge and step or largest > 0 and largest or 1, 10)) - 1
  local digits = math.floor(math.log(largest > 0 and largest or 1, 10)) - unit
  local format = (largest >= 1e7 or unit < -7) and ("%%.%de"):format(math.max(1, math.min(digits, 16)))
    or ("%%.%df"):format(math.max(0, -unit))
  for i = 0, steps do
    labels[i + 1] = markup.format(format, low * (1 - i / steps) + high * (i / steps)):gsub("^%-([0.]+)$", "%1")
    widest = math.max(widest, #labels[i + 1])
  end
  for i, label in ipairs(labels) do labels[i] = (" "):rep(widest - #label) .. label end
  return labels
end

local function width_of(code)
  local is_wide = code >= 0x1100 and code <= 0x115F or code >= 0x2E80 and code <= 0xD7A3
    or code >= 0xF900 and code <= 0xFAFF or code >= 0xFF00 and code <= 0xFF60 or code >= 0x1F300
  return is_wide and 2 or code >= 0x300 and code <= 0x36F and 0 or 1
end

---About how many columns a label takes.
---@param text string
---@return integer
function support.width(text)
  local width = 0
  for _, code in utf8.codes(text) do width = width + width_of(code) end
  return width
end

---@param text string
---@param width integer
---@return string
function support.cut(text, width)
  if support.width(text) <= width then return text end
  for place, code in utf8.codes(text) do
    width = width - width_of(code)
    if width < 1 then return text:sub(1, place - 1) .. "…" end
  end
  return text
end

---@param text string
---@param width integer
---@return string
function support.centred(text, width)
  text = support.cut(text, width)
  return (" "):rep((width - support.width(text)) // 2) .. text
end

---Saves a drawing's SVG and offers it to a front end, and makes it only for those.
---@param caller string
---@param text string
---@param path? string
---@param make_svg fun(): string
---@return string text
function support.deliver(caller, text, path, make_svg)
  if not path and not rich.is_heard() then return text end
  local svg = make_svg()
  if path then private.replace_file(caller, path, svg) end
  return rich.offer(text, { ["image/svg+xml"] = svg })
end

return support
