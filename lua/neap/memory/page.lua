-- The memory report as one HTML page, with no script and nothing to fetch.
local chart = require "neap.memory.chart"
local markup = require "neap.markup"
local sources = require "neap.memory.sources"
local text = require "neap.memory.text"

local MAX_ROWS, MAX_FAILURE_BYTES = 20, 6000
local html = markup.escape

local HEAD = [[
<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<style>
:root { color-scheme: light dark; --page: #f5f6f8; --card: #fff; --ink: #1c2430; --faint: #626d7d;
  --rule: #e3e6eb; --bad: #b3261e; --hint: #8a5a00 }
@media (prefers-color-scheme: dark) {
  :root { --page: #12161c; --card: #1b212a; --ink: #e4e8ee; --faint: #97a2b2; --rule: #2e3743;
    --bad: #ff8a80; --hint: #f0c060 }
}
body { max-width: 1040px; margin: 0 auto; padding: 24px; background: var(--page); color: var(--ink);
  font: 14px/1.5 Inter, system-ui, sans-serif }
h1 { margin: 0 0 14px; font-size: 22px; overflow-wrap: anywhere }
h1 span, h2 span, dt, th, p, small { color: var(--faint); font-weight: 400 }
h2 { margin: 0 0 6px; font-size: 15px }
h2 span { margin-left: 8px; font-size: 13px }
section, dl div { background: var(--card); border: 1px solid var(--rule); border-radius: 10px }
section { margin: 12px 0; padding: 14px 18px; overflow-x: auto }
dl { display: grid; grid-template-columns: repeat(auto-fit, minmax(150px, 1fr)); gap: 12px; margin: 0 }
dl div { padding: 10px 18px }
dd { margin: 0; font-size: 22px; font-weight: 600 }
code, pre { font: 12.5px/1.5 ui-monospace, "DejaVu Sans Mono", monospace; overflow-wrap: anywhere }
pre { margin: 0; white-space: pre-wrap }
.failed { border-color: var(--bad) }
.failed h2 { color: var(--bad) }
svg { display: block; min-width: 600px }
svg text { fill: var(--faint); font-size: 12px }
svg path { fill: var(--colour) }
.grid { stroke: var(--rule) }
.peak { stroke: var(--ink); stroke-dasharray: 3 3 }
ul { display: flex; flex-wrap: wrap; gap: 2px 18px; margin: 8px 0 0; padding: 0; list-style: none }
i { display: inline-block; width: 10px; height: 10px; margin-right: 6px; border-radius: 3px;
  background: var(--colour) }
table { width: 100%; border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: 5px 16px 5px 0; text-align: left; vertical-align: baseline }
td { border-top: 1px solid var(--rule) }
td:first-child { width: 36%; min-width: 200px }
samp { font: 12.5px/1.5 ui-monospace, "DejaVu Sans Mono", monospace; color: var(--faint) }
td samp { display: block; margin-left: 16px; overflow-wrap: anywhere }
.lines { display: grid; grid-template-columns: repeat(auto-fill, minmax(420px, 1fr)) }
.lines li { overflow: hidden; white-space: nowrap; text-overflow: ellipsis }
small { white-space: nowrap }
.number { width: 1%; text-align: right; white-space: nowrap }
em { display: block; color: var(--hint); font-size: 13px; font-style: normal }
.c0 { --colour: #aab2bf } .c1 { --colour: #3b74d9 } .c2 { --colour: #f29a38 } .c3 { --colour: #2fae94 }
.c4 { --colour: #e0607e } .c5 { --colour: #8a6bd1 } .c6 { --colour: #e3c93f } .c7 { --colour: #62bde8 }
.c8 { --colour: #9c7050 }
</style>]]

local function code(raw) return ("<code>%s</code>"):format(html(raw)) end

local function hint(remedy) return ("<em>%s</em>"):format(remedy) end

local function labelled(site, colour, source)
  return ('<i class="c%d"></i>%s'):format(colour, code(site))
    .. (source and " <samp>" .. html(source) .. "</samp>" or "")
end

local function table_row(line, amounts, holders)
  return ('<tr><td>%s<td class="number">%s<td class="number">%d<td class="number">%d<td>%s'):format(
    line, text.bytes(amounts.bytes), amounts.storages, amounts.nodes, holders)
end

---@param snapshot neap.Snapshot
---@param colours table<string, integer>
---@param source_of fun(site: string): string?
---@return string
local function holder_table(snapshot, colours, source_of)
  if #snapshot.rows == 0 then return "<p>No tensor or graph node was alive.</p>" end
  local parts = {
    '<table><tr><th>Made at<th class="number">Size<th class="number">Tensors<th class="number">Nodes<th>Held by',
  }
  for i = 1, math.min(#snapshot.rows, MAX_ROWS) do
    local row = snapshot.rows[i]
    parts[i + 1] = table_row(labelled(row.site, colours[row.site] or 0, source_of(row.site)), row,
      text.holders_as_html(row, code, hint))
  end
  if #snapshot.rows > MAX_ROWS then
    local label = text.counted(#snapshot.rows - MAX_ROWS, "other line")
    parts[#parts + 1] = table_row(label, text.sum(snapshot.rows, MAX_ROWS + 1), "")
  end
  return table.concat(parts, "\n") .. "</table>"
end

local function legend(sites, source_of)
  local items = {}
  for colour, site in ipairs(sites) do items[colour] = "<li>" .. labelled(site, colour, source_of(site)) end
  return ('<ul class="lines">%s<li>%s</ul>'):format(table.concat(items), labelled("other lines", 0))
end

---@param run { title: string, failure?: string, timeline: neap.Timeline, last: neap.Snapshot }
---@return string
return function(run)
  local timeline, last, parts = run.timeline, run.last, { HEAD }
  local peak, sites, colours = assert(timeline.peak), chart.main_sites(timeline), {}
  for colour, site in ipairs(sites) do colours[site] = colour end
  local source_of = sources.reader()
  local function add(format, ...) parts[#parts + 1] = format:format(...) end
  local function section(heading, note, body)
    add("<section><h2>%s<span> %s</span></h2>\n%s</section>", heading, note, body)
  end

  add("<title>Memory of %s</title>\n<h1><span>Memory of</span> %s</h1><dl>", html(run.title), html(run.title))
  for _, figure in ipairs {
    { "Peak, with garbage", text.bytes(timeline.peak_bytes) },
    { "Held at the end", text.bytes(last.live_bytes) },
    { "Graph nodes at the end", last.nodes },
    { "Run time", chart.duration(timeline:seconds()) },
  } do
    add("<div><dt>%s<dd>%s</div>", figure[1], figure[2])
  end
  add "</dl>"
  if run.failure then
    add('<section class="failed"><h2>The script did not finish</h2><pre>%s</pre></section>',
      html(run.failure, MAX_FAILURE_BYTES))
  end
  section("Tensor memory", "by the line that made it",
    chart.draw(timeline, "bytes", sites, 250) .. legend(sites, source_of))
  section("Graph nodes", "by the line that made them", chart.draw(timeline, "nodes", sites, 140))
  section("Holders at the peak", ("%s, after %s"):format(text.amount(text.sum(peak.snapshot.rows)),
    chart.duration(peak.time)), holder_table(peak.snapshot, colours, source_of))
  section("Holders at the end", text.amount(text.sum(last.rows)), holder_table(last, colours, source_of))
  for _, note in ipairs(text.notes(last)) do
    local items = {}
    for i, line in ipairs(note.lines) do items[i] = ("<div><code>%s</code></div>"):format(html(line)) end
    section(html((note.title:gsub("^%l", string.upper))), "at the end", table.concat(items))
  end
  local caches = {}
  for i, cache in ipairs(last.caches) do caches[i] = "<li>" .. html(text.cache(cache)) end
  section("Caches", "at the end", ("<ul>%s</ul>"):format(table.concat(caches)))
  return table.concat(parts, "\n") .. "\n</html>\n"
end
