-- A snapshot as HTML for a notebook.
local markup = require "neap.markup"
local sources = require "neap.memory.sources"

local MAX_ROWS = 30

local function code(raw)
  local style = "background: none; color: inherit; white-space: pre-wrap; overflow-wrap: anywhere"
  return ('<code style="%s">%s</code>'):format(style, markup.escape(raw))
end

local function faint(html) return ('<div style="opacity: 0.75">%s</div>'):format(html) end

---@param text table neap.memory.text, which calls this
---@param snapshot neap.Snapshot
---@param heading string
---@return string
return function(text, snapshot, heading)
  local rows, source_of = { { "Made at", "Size", "Tensors", "Nodes", "Held by" } }, sources.reader()
  local function add_row(line, amounts, holders)
    rows[#rows + 1] = { line, text.bytes(amounts.bytes), tostring(amounts.storages), tostring(amounts.nodes), holders }
  end
  for i = 1, math.min(#snapshot.rows, MAX_ROWS) do
    local row = snapshot.rows[i]
    local source = source_of(row.site)
    local holders = ('<div style="min-width: 26em">%s</div>'):format(text.holders_as_html(row, code, faint))
    add_row(code(row.site) .. (source and faint(code(source)) or ""), row, holders)
  end
  if #snapshot.rows > MAX_ROWS then
    add_row(text.counted(#snapshot.rows - MAX_ROWS, "other line"), text.sum(snapshot.rows, MAX_ROWS + 1), "")
  end

  local blocks = { ("<div><b>%s</b></div>"):format(heading), #rows > 1 and markup.table("lrrrl", rows) or "" }
  local notes, caches = text.notes(snapshot), {}
  for i, cache in ipairs(snapshot.caches) do caches[i] = text.cache(cache) end
  notes[#notes + 1] = { title = "caches", lines = caches }
  for _, note in ipairs(notes) do
    local lines = {}
    for i, line in ipairs(note.lines) do lines[i] = faint(markup.escape(line)) end
    blocks[#blocks + 1] = ('<div style="margin-top: 6px">%s:<div style="margin-left: 16px">%s</div></div>'):format(
      markup.escape(note.title), table.concat(lines))
  end
  return markup.fragment(blocks)
end
