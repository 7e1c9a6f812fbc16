-- Profiles as people read them.
local markup = require "neap.markup"
local memory_text = require "neap.memory.text"
local rich = require "neap.rich"

local text = {}

---A script's own text, fit for a table's cell and for JSON.
---@param raw string
---@return string
function text.one_line(raw) return markup.one_line(raw, 200) end

---@param row neap.ProfileRow
---@return string
function text.op_name(row)
  local pass = row.order == 0 and "" or row.order == 1 and " backward" or (" backward %d"):format(row.order)
  return text.one_line(row.op) .. pass
end

local function milliseconds(seconds) return markup.format("%.2f", 1e3 * seconds) end

local function rate(item)
  return (item.flops or 0) > 0 and markup.format("%.1f", item.flops / item.seconds / 1e9) or ""
end

---@param rows neap.ProfileRow[]
---@param first integer
---@return table
local function sum_from(rows, first)
  local sum = { calls = 0, seconds = 0, backward_seconds = 0, bytes = 0 }
  for i = first, #rows do
    for field, amount in pairs(sum) do sum[field] = amount + rows[i][field] end
  end
  return sum
end

---Names come last, where their length spoils no column.
---@param profile neap.Profile
---@param rows neap.ProfileRow[]
---@param limit integer
---@param noun "op"|"line"
---@return string[][]
local function cells_of(profile, rows, limit, noun)
  local cells = {}
  local function add_cells(time, share, backward, ...)
    cells[#cells + 1] = noun == "line" and { time, share, backward, ... } or { time, share, ... }
  end
  local function add(item, name)
    add_cells(milliseconds(item.seconds),
      markup.format("%.1f%%", 100 * item.seconds / math.max(profile.seconds, 1e-9)),
      (item.backward_seconds or 0) > 0 and milliseconds(item.backward_seconds) or "", item.calls or "",
      item.bytes > 0 and memory_text.bytes(item.bytes) or "", rate(item), name)
  end
  add_cells("ms", "share", "backward ms", "calls", "made", "GFLOP/s", noun)
  for i = 1, math.min(#rows, limit) do
    add(rows[i], noun == "op" and text.op_name(rows[i]) or text.one_line(rows[i].site))
  end
  if #rows > limit then add(sum_from(rows, limit + 1), ("(%d more)"):format(#rows - limit)) end
  add(profile.collector, "(collector)")
  add(profile.outside, "(outside ops)")
  return cells
end

local function as_text(cells, format)
  local lines = {}
  for i, row in ipairs(cells) do lines[i] = format:format(table.unpack(row)) end
  return table.concat(lines, "\n")
end

local function as_html(cells)
  for _, row in ipairs(cells) do row[#row] = markup.escape(row[#row]) end
  return markup.table(("r"):rep(#cells[1] - 1), cells)
end

---@param profile neap.Profile
---@param limit integer
---@return string
function text.report(profile, limit)
  local title = ("Profile: %s ms, %s made"):format(milliseconds(profile.seconds), memory_text.bytes(profile.bytes))
  if profile.flops > 0 then
    title = markup.format("%s, %.4g GFLOP at %s GFLOP/s", title, profile.flops / 1e9, rate(profile))
  end
  local ops, lines = cells_of(profile, profile.ops, limit, "op"), cells_of(profile, profile.lines, limit, "line")
  local parts = { title, as_text(ops, "%11s %6s %9s %10s %8s  %s"), as_text(lines, "%11s %6s %12s %9s %10s %8s  %s") }
  if profile.dropped_events > 0 then
    parts[#parts + 1] = ("The tables cover the whole run. A trace leaves out its first %s."):format(
      memory_text.counted(profile.dropped_events, "event"))
  end
  local report = table.concat(parts, "\n\n")
  if not rich.is_heard() then return report end
  return rich.offer(report, {
    ["text/html"] = markup.fragment { ("<div><b>%s</b></div>"):format(title), as_html(ops), as_html(lines), parts[4] },
  })
end

return text
