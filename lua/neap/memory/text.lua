-- Snapshots as people read them.
local arguments = require "neap.arguments"
local fragment = require "neap.memory.fragment"
local markup = require "neap.markup"
local rich = require "neap.rich"

local OBJECT_BYTES = 400 -- about what a node or a small tensor takes on the host
local MAX_ROWS, MAX_HOLDERS, MAX_ITEMS = 30, 3, 10

local text = { HOOK_REMEDY = "register it once, or call :remove() on what registering returns" }

---@param bytes number
---@return string
function text.bytes(bytes)
  local unit = 1
  while math.abs(bytes) >= 1024 and unit < 5 do bytes, unit = bytes / 1024, unit + 1 end
  return markup.format("%." .. (unit > 1 and 1 or 0) .. "f %s", bytes, ({ "B", "KB", "MB", "GB", "TB" })[unit])
end

---What a row or a holder costs, with its objects on the host counted in.
---@param item { bytes: integer, storages: integer, nodes: integer }
---@return integer
function text.weight(item) return item.bytes + OBJECT_BYTES * (item.storages + item.nodes) end

---@return boolean
function text.larger_first(a, b)
  if text.weight(a) ~= text.weight(b) then return text.weight(a) > text.weight(b) end
  return (a.site or a.via .. a.path) < (b.site or b.via .. b.path)
end

---@param field string
---@return fun(a: table, b: table): boolean order for things with a path and that amount
function text.more_first(field)
  return function(a, b)
    if a[field] ~= b[field] then return a[field] > b[field] end
    return (a.site or "") .. a.path < (b.site or "") .. b.path
  end
end

---@param count integer
---@param noun string
---@return string
function text.counted(count, noun)
  return ("%d %s%s"):format(count, noun, math.abs(count) == 1 and "" or "s")
end

local counted = text.counted

---@param rows neap.Row[]
---@param first? integer
---@return { bytes: integer, storages: integer, nodes: integer }
function text.sum(rows, first)
  local sum = { bytes = 0, storages = 0, nodes = 0 }
  for i = first or 1, #rows do
    for field, amount in pairs(sum) do sum[field] = amount + rows[i][field] end
  end
  return sum
end

---@param cache table one of a snapshot's
---@return string
function text.cache(cache)
  local sizes = { cache.bytes and text.bytes(cache.bytes) }
  sizes[#sizes + 1] = cache.entries and ("%d of at most %d"):format(cache.entries, cache.max_entries)
  return ("%s %s: %s"):format(cache.device, cache.name, table.concat(sizes, ", in "))
end

---@param item { bytes: integer, storages: integer, nodes: integer }
---@return string
function text.amount(item)
  local parts = {}
  if item.storages ~= 0 or item.bytes ~= 0 then
    parts[1] = ("%s in %s"):format(text.bytes(item.bytes), counted(item.storages, "tensor"))
  end
  parts[#parts + 1] = item.nodes ~= 0 and counted(item.nodes, "graph node") or nil
  return #parts > 0 and table.concat(parts, " and ") or "nothing"
end

local function pins_more_than_it_shows(holder)
  return holder.via ~= "graph" and holder.bytes >= 4096 and holder.visible_bytes * 2 <= holder.bytes
end

local function and_the_like(path, count)
  return count > 1 and ("%s and %d more like it"):format(path, count - 1) or path
end

---@param holder neap.Holder
---@return string
function text.holder(holder)
  local path = and_the_like(holder.path .. (holder.via == "grad" and ".grad" or ""), holder.count)
  if holder.via == "graph" then return "a graph through " .. path end
  if not pins_more_than_it_shows(holder) then return path end
  local visible, pinned = text.bytes(holder.visible_bytes), text.bytes(holder.bytes)
  return ("%s, as views: %s visible, %s pinned"):format(path, visible, pinned)
end

---@param holder neap.Holder
---@return string? remedy nil where the memory is simply what the variable holds
function text.remedy(holder)
  if text.weight(holder --[[@as table]]) <= 0 then return nil end
  if holder.via == "graph" and holder.is_grad then
    return "create_graph gave it that history; set .grad to nil after use, or take it from autograd.grad"
  end
  if holder.via == "graph" then return "if it needs no gradient, try :item() or :detach(), or use no_grad" end
  if pins_more_than_it_shows(holder) then return "try :clone() on what is kept" end
  return nil
end

---@param row neap.Row
---@param code fun(raw: string): string marks a holder up
---@param hint fun(html: string): string and a remedy
---@return string
function text.holders_as_html(row, code, hint)
  local parts = {}
  for i = 1, math.min(#row.holders, MAX_HOLDERS) do
    local holder = row.holders[i]
    local remedy = text.remedy(holder)
    parts[i] = ("<div>%s%s%s</div>"):format(code(text.holder(holder)),
      #row.holders > 1 and (" <small>%s</small>"):format(text.amount(holder)) or "", remedy and hint(remedy) or "")
  end
  if #row.holders > MAX_HOLDERS then
    parts[#parts + 1] = ("<small>and %s</small>"):format(counted(#row.holders - MAX_HOLDERS, "other holder"))
  end
  return table.concat(parts)
end

---@param rows neap.Row[]
---@param limit integer
---@param lines string[]
local function add_rows(rows, limit, lines)
  for place = 1, math.min(#rows, limit) do
    local row = rows[place]
    lines[#lines + 1] = ("  %s: %s"):format(row.site, text.amount(row))
    for i = 1, math.min(#row.holders, MAX_HOLDERS) do
      local holder = row.holders[i]
      local remedy, share = text.remedy(holder), #row.holders > 1 and text.amount(holder) .. " " or ""
      lines[#lines + 1] = ("      %sheld by %s"):format(share, text.holder(holder))
        .. (remedy and "; " .. remedy or "")
    end
    if #row.holders > MAX_HOLDERS then
      lines[#lines + 1] = "      and " .. counted(#row.holders - MAX_HOLDERS, "other holder")
    end
  end
  if #rows > limit then
    local rest = text.amount(text.sum(rows, limit + 1))
    lines[#lines + 1] = ("  %s: %s"):format(counted(#rows - limit, "other line"), rest)
  end
end

local function described(items, describe)
  local lines = {}
  for i = 1, math.min(#items, MAX_ITEMS) do
    lines[i] = describe(items[i], and_the_like(items[i].path, items[i].count))
  end
  lines[#lines + 1] = #items > MAX_ITEMS and "and " .. counted(#items - MAX_ITEMS, "other") or nil
  return lines
end

---What a snapshot has to say beside its rows and caches.
---@param snapshot neap.Snapshot
---@return { title: string, lines: string[] }[]
function text.notes(snapshot)
  local notes, besides = {}, {}
  for _, part in ipairs {
    { snapshot.record_bytes, "in the records of tensors and graph nodes" },
    { snapshot.worker_bytes, "in loader workers and their pools" },
  } do
    besides[#besides + 1] = part[1] ~= 0 and ("%s %s"):format(text.bytes(part[1]), part[2]) or nil
  end
  notes[1] = #besides > 0 and { title = "besides tensors' data", lines = besides } or nil
  notes[#notes + 1] = #snapshot.hooks > 0 and {
    title = "hooks that pile up",
    lines = described(snapshot.hooks, function(pile, path)
      return ("%s: %s on %s%s"):format(pile.site, counted(pile.hooks, "hook"), path,
        pile.hooks > 0 and "; " .. text.HOOK_REMEDY or "")
    end),
  } or nil
  notes[#notes + 1] = #snapshot.lua_holders > 0 and {
    title = ("large tables and strings, of %s%s in Lua's heap"):format(
      snapshot.is_difference and "a change of " or "", text.bytes(snapshot.lua_bytes)),
    lines = described(snapshot.lua_holders, function(holder, path)
      return ("about %s held by %s"):format(text.bytes(holder.bytes), path)
    end),
  } or nil
  return notes
end

---@param snapshot neap.Snapshot
---@return string
function text.report(snapshot)
  local total = text.amount(text.sum(snapshot.rows))
  local lines = { (snapshot.is_difference and "change in live memory: " or "live memory: ") .. total }
  add_rows(snapshot.rows, MAX_ROWS, lines)
  for _, note in ipairs(text.notes(snapshot)) do
    lines[#lines + 1] = note.title .. ":\n  " .. table.concat(note.lines, "\n  ")
  end
  lines[#lines + 1] = "caches:"
  for _, cache in ipairs(snapshot.caches) do lines[#lines + 1] = "  " .. text.cache(cache) end
  local report = table.concat(lines, "\n")
  return rich.is_heard() and rich.offer(report, { ["text/html"] = fragment(text, snapshot, lines[1]) }) or report
end

---The top rows, to follow an out-of-memory error.
---@param snapshot neap.Snapshot
---@return string
function text.largest(snapshot)
  local lines = { "\nthe most memory in use is from:" }
  add_rows(snapshot.rows, 5, lines)
  return #snapshot.rows > 0 and table.concat(lines, "\n") or ""
end

local Snapshot = { __name = "neap.Snapshot", __tostring = text.report }

---Sorts the rows and adds up the totals.
---@param snapshot table
---@return neap.Snapshot
function text.finish_snapshot(snapshot)
  table.sort(snapshot.rows, text.larger_first)
  local sum = text.sum(snapshot.rows)
  snapshot.live_bytes, snapshot.storages, snapshot.nodes = sum.bytes, sum.storages, sum.nodes
  return setmetatable(snapshot, Snapshot)
end

---@param name string
---@param value any
---@return neap.Snapshot
function text.check_snapshot(name, value)
  if getmetatable(value) ~= Snapshot then
    arguments.fail("%s: needs a snapshot from neap.memory.snapshot(), got %s", name, arguments.show(value))
  end
  return value
end

return text
