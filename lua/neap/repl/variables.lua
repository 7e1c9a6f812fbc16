-- The table that :vars prints.
local private = ...
local holders = require "neap.memory.holders"
local is_module = require("neap.nn.native").is_module
local loaded = require "neap.loaded"
local show = require "neap.repl.show"
local text = require "neap.memory.text"

local STANDARD = {}
for name in ([[_ENV _G _KEEP_LOCAL _VERSION arg assert collectgarbage dofile error getmetatable ipairs load loadfile
  next pairs pcall print rawequal rawget rawlen rawset require select setmetatable tonumber tostring type warn
  xpcall]]):gmatch "%S+" do STANDARD[name] = true end

-- Each storage counts once, and in full even if a view shows only part of it.
local function tensor_bytes(value)
  local tracer, seen, total = holders.tracer_from(value), {}, 0
  tracer:run()
  for _, handle in ipairs(tracer.handles) do
    local tensor = private.tensor_of(handle)
    while tensor do
      local storage, _, _, grad = private.tensor_parts(tensor)
      if not seen[storage] then seen[storage], total = true, total + private.storage_parts(storage) end
      tensor = grad
    end
  end
  return total
end

local function summary(value)
  if is_module(value) then
    local count = 0
    for _, parameter in ipairs(value:parameters()) do count = count + parameter:numel() end
    return ("%s, %s"):format(value.__name, text.counted(count, "parameter"))
  end
  if type(value) ~= "table" or getmetatable(value) then return show.brief(value) end
  local count = 0
  for _ in next, value do count = count + 1 end
  return "table, " .. text.counted(count, "item")
end

---The script's variables, with the most tensor memory first. Libraries are left out.
---@param scope neap.Scope
---@return string
return function(scope)
  local _ <close> = holders.pause_collector()
  local is_library, rows, widest = loaded(), {}, 0
  for name, kind in pairs(scope:variables()) do
    local value = scope:get(name)
    if kind ~= "ready" and not (kind ~= "local" and STANDARD[name]) and not is_library[value] then
      rows[#rows + 1] = { name = name, kind = kind, bytes = tensor_bytes(value), summary = summary(value) }
      widest = math.max(widest, #name)
    end
  end
  table.sort(rows, function(a, b) return a.bytes > b.bytes or a.bytes == b.bytes and a.name < b.name end)
  local lines = {}
  for i, row in ipairs(rows) do
    lines[i] = ("%-7s %s%s %9s  %s"):format(row.kind, row.name, (" "):rep(widest - #row.name),
      row.bytes > 0 and text.bytes(row.bytes) or "", row.summary)
  end
  return #lines > 0 and table.concat(lines, "\n") or "no variables"
end
