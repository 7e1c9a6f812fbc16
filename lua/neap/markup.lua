-- Numbers and a script's own text, made fit for a terminal, HTML or SVG.
local markup = {}

---Like string.format, with a decimal point whatever the locale.
---@param format string
---@param ... any
---@return string
function markup.format(format, ...)
  local values, used = { ... }, 0
  return (format:gsub("%%[-+ 0-9.]*[a-z%%]", function(conversion)
    if conversion == "%%" then return "%" end
    used = used + 1
    local text = conversion:format(values[used])
    return conversion:find "[efg]$" and text:gsub("[^0-9a-z+ -]+", ".") or text
  end))
end

-- What commands a terminal, reorders the text after it, or is no character to XML.
local function is_unprintable(code)
  return code < 0xA0 or code >= 0x2028 and code <= 0x202E or code >= 0x2066 and code <= 0x2069
    or code == 0xFFFE or code == 0xFFFF
end

---Valid UTF-8 of bounded length, with no control character but newlines and tabs.
---@param raw string
---@param max_bytes integer
---@return string
function markup.printable(raw, max_bytes)
  local length = max_bytes
  while length > max_bytes - 3 and raw:find("^[\128-\191]", length + 1) do length = length - 1 end
  local clipped = raw:sub(1, length):gsub("[\0-\8\11-\31\127]", "?")
  clipped = clipped:gsub("[\128-\255][\128-\191]*", function(bytes)
    return (not utf8.len(bytes) or is_unprintable(utf8.codepoint(bytes))) and "?"
  end)
  return #raw > max_bytes and clipped .. "..." or clipped
end

---@param raw string
---@param max_bytes integer
---@return string
function markup.one_line(raw, max_bytes) return (markup.printable(raw, max_bytes):gsub("[\t\n]", " ")) end

local ENTITIES = { ["&"] = "&amp;", ["<"] = "&lt;", [">"] = "&gt;", ['"'] = "&quot;" }

---As the text of an element or an attribute.
---@param raw string
---@param max_bytes? integer
---@return string
function markup.escape(raw, max_bytes) return (markup.printable(raw, max_bytes or 600):gsub('[&<>"]', ENTITIES)) end

local CELL = '<%s style="padding: 3px 10px; vertical-align: top; text-align: %s; %s">%s</%s>'

---An HTML table for another's page, whose colours it takes. It has no style sheet, which could reach beyond it.
---@param alignments string "l" or "r" for each column
---@param rows string[][] of HTML; the first has the headings
---@return string
function markup.table(alignments, rows)
  local lines = {}
  for place, row in ipairs(rows) do
    local tag, cells = place == 1 and "th" or "td", {}
    for i, cell in ipairs(row) do
      local side = alignments:sub(i, i) == "r" and "right; white-space: nowrap" or "left"
      cells[i] = CELL:format(tag, side, "border-bottom: 1px solid rgba(128, 128, 128, 0.3)", cell, tag)
    end
    lines[place] = "<tr>" .. table.concat(cells) .. "</tr>"
  end
  return ('<table style="border-collapse: collapse; table-layout: auto; margin: 6px 0">\n%s\n</table>'):format(
    table.concat(lines, "\n"))
end

---Blocks of HTML as one, in which a notebook does not take dollar signs for mathematics.
---@param blocks string[]
---@return string
function markup.fragment(blocks)
  return ('<div class="tex2jax_ignore mathjax_ignore">\n%s\n</div>'):format(table.concat(blocks, "\n"))
end

return markup
