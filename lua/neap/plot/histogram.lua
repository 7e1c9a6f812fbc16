-- Histograms, with a row for each bin.
local arguments = require "neap.arguments"
local markup = require "neap.markup"
local support = require "neap.plot.support"
local svg = require "neap.plot.svg"
local terminal = require "neap.terminal"

local EIGHTHS = { [0] = "", "▏", "▎", "▍", "▌", "▋", "▊", "▉" }
local DEFAULT_BINS = 16

local parse = arguments.parser("plot.histogram", {
  support.VALUES, { "bins", support.CELLS, optional = true }, support.WIDTH, support.TITLE, support.XLABEL,
  support.YLABEL, support.SVG_PATH, support.FIGSIZE,
})

---A histogram of all the values as text, with their mean and deviation. A few distinct integers get a bin each.
---With a path, it is also saved as SVG.
---@param ... any values, bins, width, title, xlabel, ylabel, path, figsize
---@return string
return function(...)
  local given = parse(...)
  local x = support.tensor("plot.histogram", given.values)
  local finite, low, high, note = support.finite("plot.histogram", x)
  finite = finite:to "float64"
  local is_by_integer = not given.bins and high - low < 2 * DEFAULT_BINS and math.abs(low) < 1e7
    and finite:equal(finite:round())
  local bins = math.floor(low == high and 1 or is_by_integer and high - low + 1 or given.bins or DEFAULT_BINS)
  local counts = support.share(finite, low, high):histc(bins, 0, 1):to "int64"
  local most, edges = counts:amax():item(), support.labels(low, high, bins)

  local lines, count_format = {}, "  %" .. #tostring(most) .. "d "
  local integer_format = is_by_integer and "%" .. math.max(#("%d"):format(low), #("%d"):format(high)) .. "d"
  local width = math.tointeger(given.width) or math.min(terminal.size() - 1, 100)
  local headings = { given.xlabel }
  headings[#headings + 1] = given.ylabel
  lines[1] = given.title and support.centred(given.title, width)
  lines[#lines + 1] = headings[1] and support.cut(table.concat(headings, ", "), width)
  counts = counts:tolist()
  for bin, count in ipairs(counts) do
    local label = integer_format and integer_format:format(low + bin - 1) or edges[bin] .. " to " .. edges[bin + 1]
    label = label .. count_format:format(count)
    -- Rounded up, so that a lone outlier shows.
    local eighths = math.ceil(8 * math.max(1, width - #label - 1) * count / most)
    lines[#lines + 1] = label .. "│" .. ("█"):rep(eighths // 8) .. EIGHTHS[eighths % 8]
  end
  local summary = markup.format("%d values, mean %.4g, std %.4g%s", x:numel(), finite:mean():item(),
    #finite > 1 and finite:std():item() or 0, note)
  lines[#lines + 1] = summary
  return support.deliver("plot.histogram", table.concat(lines, "\n"), given.path, function()
    local spare = is_by_integer and low < high and 0.5 or 0
    return svg.histogram(counts, { low = low - spare, high = high + spare, is_whole = is_by_integer }, given, summary)
  end)
end
