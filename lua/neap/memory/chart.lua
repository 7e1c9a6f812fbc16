-- A timeline as stacked areas in SVG.
local markup = require "neap.markup"
local round_step = require("neap.plot.ticks").round_step
local text = require "neap.memory.text"

local WIDTH, LEFT, RIGHT, TOP, BOTTOM = 1000, 70, 14, 24, 26
local COLOURS = 8 -- the page's style sheet has one class for each

local chart = {}

---The lines that get a colour: those with the largest share of either chart.
---@param timeline neap.Timeline
---@return string[]
function chart.main_sites(timeline)
  local scores, sites = {}, {}
  for field, importance in pairs { bytes = 1, nodes = 0.25 } do
    local highest = 1
    for _, slice in pairs(timeline.slices) do highest = math.max(highest, slice[field].total) end
    for _, slice in pairs(timeline.slices) do
      for site, amount in pairs(slice[field].by_site) do
        sites[#sites + 1] = not scores[site] and site or nil
        scores[site] = math.max(scores[site] or 0, importance * amount / highest)
      end
    end
  end
  table.sort(sites, function(a, b) return scores[a] > scores[b] or scores[a] == scores[b] and a < b end)
  return table.move(sites, 1, COLOURS, 1, {})
end

---@param seconds number
---@return string
function chart.duration(seconds)
  if seconds > 0 and seconds < 1 then return markup.format("%.3g ms", 1000 * seconds) end
  return markup.format(seconds < 100 and "%.3g s" or "%.0f s", seconds)
end

---The slices in order. A sample holds until the next, since only ops change memory.
local function columns_of(timeline, field)
  local columns, highest = {}, 1
  for place, slice in pairs(timeline.slices) do
    columns[#columns + 1] = { time = place * timeline.slice_seconds, stack = slice[field], height = 0 }
    highest = math.max(highest, slice[field].total)
  end
  table.sort(columns, function(a, b) return a.time < b.time end)
  return columns, highest
end

---@param timeline neap.Timeline
---@param field "bytes"|"nodes"
---@param sites string[] from main_sites
---@param height integer
---@return string
function chart.draw(timeline, field, sites, height)
  local columns, highest = columns_of(timeline, field)
  local unit = field == "bytes" and 1024 ^ math.floor(math.log(highest, 1024)) or 1
  local step = math.max(1, unit * round_step(highest / unit / (height // 45)))
  local top, seconds = step * math.ceil(highest / step), columns[#columns].time + timeline.slice_seconds
  local function x(time) return LEFT + (WIDTH - LEFT - RIGHT) * time / seconds end
  local function y(amount) return TOP + (height - TOP - BOTTOM) * (1 - amount / top) end
  local parts = {}
  local function add(...) parts[#parts + 1] = markup.format(...) end

  add('<svg viewBox="0 0 %d %d" role="img" aria-label="%s over time, stacked by line">', WIDTH, height, field)
  for amount = 0, top + step / 2, step do
    local label = field == "bytes" and text.bytes(amount):gsub("%.0 ", " ") or ("%.0f"):format(amount)
    add('<path class="grid" d="M%d %.1fH%d"/>', LEFT, y(amount), WIDTH - RIGHT)
    add('<text x="%d" y="%.1f" text-anchor="end">%s</text>', LEFT - 8, y(amount) + 4, label)
  end
  for time = 0, 0.98 * seconds, round_step(seconds / 9) do
    add('<text x="%.1f" y="%d" text-anchor="middle">%s</text>', x(time), height - 6, chart.duration(time))
  end

  -- Each area reaches down to the axis, and is painted before those under it.
  local areas = {}
  for place = 1, #sites + 1 do
    local site, steps = sites[place], {}
    for i, column in ipairs(columns) do
      column.height = site and column.height + (column.stack.by_site[site] or 0) or column.stack.total
      steps[i] = markup.format("V%.1fH%.1f", y(column.height), x(columns[i + 1] and columns[i + 1].time or seconds))
    end
    table.insert(areas, 1, markup.format('<path class="c%d" d="M%.1f %.1f%sV%.1fZ"><title>%s</title></path>',
      site and place or 0, x(columns[1].time), y(0), table.concat(steps), y(0),
      site and markup.escape(site) or "other lines"))
  end
  add("%s", table.concat(areas, "\n"))

  local peak_x = x(timeline.peak.time)
  add('<path class="peak" d="M%.1f %dV%.1f"/>', peak_x, TOP - 6, y(0))
  add('<text x="%.1f" y="%d" text-anchor="middle">peak</text></svg>', math.min(peak_x, WIDTH - 18), TOP - 11)
  return table.concat(parts, "\n")
end

return chart
