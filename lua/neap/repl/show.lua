-- Values as the prompt prints them.
local private = ...
local core = require "neap.core"
local is_module = require("neap.nn.native").is_module
local printing = require "neap.printing"
local syntax = require "neap.repl.syntax"

local MAX_DEPTH, MAX_ITEMS, EDGE_ITEMS, MAX_VALUES, MAX_STRING_BYTES, MAX_INLINE_ELEMENTS = 6, 100, 10, 2000, 200, 6

local show = {}

-- Bytes that would command the terminal, or are no text, become escapes.
local function is_text(text)
  return utf8.len(text) and not text:find "[\0-\8\11-\31\127]" and not text:find "\xC2[\x80-\x9F]"
end

local function quoted(text)
  local rest_of_character = text:sub(MAX_STRING_BYTES + 1, MAX_STRING_BYTES + 3):match "^[\128-\191]*"
  local head = text:sub(1, MAX_STRING_BYTES) .. rest_of_character
  local literal = ("%q"):format(head):gsub("\\\n", "\\n")
  if not is_text(literal) then
    literal = literal:gsub("[\128-\255]", function(byte) return ("\\x%02X"):format(byte:byte()) end)
  end
  return #head < #text and ("%s... (%d bytes)"):format(literal, #text) or literal
end

local function metafield(value, key)
  local metatable = private.debug.getmetatable(value)
  return metatable and rawget(metatable, key)
end

---Whether a value is a tensor that has not been freed.
---@param value any
---@return boolean
function show.is_live_tensor(value) return core.is_tensor(value) and pcall(value.dim, value) end

---One line, of bounded length, which runs none of the script's code.
---@param value any
---@return string
function show.brief(value)
  if type(value) == "string" then return quoted(value) end
  if show.is_live_tensor(value) then
    if value:numel() <= MAX_INLINE_ELEMENTS and value:dim() <= 1 then return printing(value) end
    return ("tensor [%s %s%s]"):format(value.dtype, value.shape, value.device ~= "cpu" and ", " .. value.device or "")
  end
  if is_module(value) then return value.__name .. "(...)" end
  if type(value) == "function" then return "function" end
  if core.is_tensor(value) or type(value) ~= "table" and type(value) ~= "userdata" then return tostring(value) end
  local name = metafield(value, "__name")
  return type(name) == "string" and name .. "(...)" or type(value) == "table" and "{...}" or "userdata"
end

local KEY_RANKS = { number = 1, string = 2, boolean = 3 }

local function comes_before(a, b)
  local rank, other = KEY_RANKS[type(a)] or 4, KEY_RANKS[type(b)] or 4
  if rank ~= other then return rank < other end
  if rank <= 2 then return a < b end
  return rank == 3 and b and not a
end

local function indented(text) return (text:gsub("\n", "\n  ")) end

-- On one line if that fits. Otherwise a list's short items fill lines, and anything else has its own.
local function laid_out(items, is_list, width)
  local line = "{ " .. table.concat(items, ", ") .. " }"
  local is_flat = not line:find "\n"
  if is_flat and #line <= width then return line end
  local lines = {}
  for i, item in ipairs(items) do
    local joins = is_list and is_flat and i > 1 and #lines[#lines] + #item + 2 < width
    lines[#lines + (joins and 0 or 1)] = (joins and lines[#lines] .. " " or "  ") .. indented(item) .. ","
  end
  return "{\n" .. table.concat(lines, "\n") .. "\n}"
end

local function nested(value, width, depth, walk)
  walk.count = walk.count + 1
  local has_own_form = metafield(value, "__tostring")
  if has_own_form and not core.is_tensor(value) and type(value) ~= "string" then
    local text = tostring(value)
    return text:find "\n" and show.brief(value) or text
  end
  if type(value) ~= "table" then return show.brief(value) end
  if walk.is_open[value] then return "<cycle>" end
  if next(value) == nil then return "{}" end
  if depth > MAX_DEPTH or walk.count > MAX_VALUES then return "{...}" end

  local length, keys, items = 0, {}, {}
  while rawget(value, length + 1) ~= nil do length = length + 1 end
  for key in next, value do
    if not (math.type(key) == "integer" and key >= 1 and key <= length) then keys[#keys + 1] = key end
  end
  table.sort(keys, comes_before)
  local function add_all(count, add)
    local is_long = count > MAX_ITEMS
    for i = 1, is_long and EDGE_ITEMS or count do add(i) end
    if not is_long then return end
    items[#items + 1] = ("... %d more"):format(count - 2 * EDGE_ITEMS)
    for i = count - EDGE_ITEMS + 1, count do add(i) end
  end
  walk.is_open[value] = true
  add_all(length, function(i) items[#items + 1] = nested(rawget(value, i), width - 3, depth + 1, walk) end)
  add_all(#keys, function(i)
    local label = (syntax.is_name(keys[i]) and keys[i] or "[" .. show.brief(keys[i]) .. "]") .. " = "
    items[#items + 1] = label .. nested(rawget(value, keys[i]), width - 3 - #label, depth + 1, walk)
  end)
  walk.is_open[value] = nil
  return laid_out(items, #keys == 0, math.max(width, 20))
end

---@param value any
---@param width integer
---@return string
local function in_full(value, width)
  -- Colours may pass, since drawings have them.
  if type(value) == "string" then return is_text((value:gsub("\27%[[%d;]*m", ""))) and value or quoted(value) end
  if show.is_live_tensor(value) then return printing(value, width) end
  local is_class = type(value) == "table" and type(rawget(value, "__name")) == "string" and metafield(value, "__call")
  if is_class or type(value) == "function" then return require "neap.help"(value) end
  if type(value) ~= "table" or metafield(value, "__tostring") then return tostring(value) end
  return nested(value, width - 1, 1, { count = 0, is_open = {} })
end

---An entry's results: side by side if each takes one line.
---@param width integer
---@param ... any
---@return string
function show.values(width, ...)
  local texts, has_lines = table.pack(...), false
  for i = 1, texts.n do
    texts[i] = in_full(texts[i], width)
    has_lines = has_lines or texts[i]:find "\n" ~= nil
  end
  return table.concat(texts, has_lines and "\n" or "\t")
end

return show
