-- What Tab offers. It follows names, fields and numbered items, and never calls a function, so it changes nothing.
local private = ...
local core = require "neap.core"
local keywords = require "neap.repl.keywords"
local modules = require "neap.nn.native"
local paths = require "neap.repl.paths"
local show = require "neap.repl.show"
local syntax = require "neap.repl.syntax"

local MAX_ANCESTORS, MAX_LISTED = 50, 400

local complete = {}

-- Some of the library's namespaces load their members only when they are listed.
local function listed(namespace)
  local members = {}
  for key, value in pairs(namespace) do members[key] = value end
  return members
end

-- The tables in which a value's members are looked up, in order.
local function tables_of(value)
  if core.is_tensor(value) then return show.is_live_tensor(value) and { core.internal.methods } or {} end
  local loaded
  for name, library in pairs(private.modules) do
    if type(value) == "table" and rawequal(library, value) and name:find "^neap%." then loaded = listed(value) end
  end
  local tables = { loaded }
  if modules.is_module(value) then tables[1], value = modules.contents(value) end
  for _ = 1, MAX_ANCESTORS do
    tables[#tables + 1] = type(value) == "table" and value or nil
    local metatable = private.debug.getmetatable(value)
    value = metatable and rawget(metatable, "__index")
    if type(value) ~= "table" then break end
  end
  return tables
end

local function member(value, key)
  if core.is_tensor(value) or modules.is_module(value) and math.type(key) then
    local exists, found = pcall(function() return value[key] end)
    return exists and found or nil
  end
  for _, members in ipairs(tables_of(value)) do
    if rawget(members, key) ~= nil then return rawget(members, key) end
  end
end

---The value of a path such as `model.layers[2].weight`, or nil.
---@param scope neap.Scope
---@param path string
---@return any
function complete.resolve(scope, path)
  local name, place = path:match "^([%a_][%w_]*)()"
  local value = name and scope:get(name)
  while value ~= nil and place <= #path do
    local key, after = path:match("^[.:]([%w_]+)()", place)
    if not key then
      key, after = path:match("^%[(%-?%d+)%]()", place)
      key = key and tonumber(key)
    end
    if not key then key, after = select(2, path:match("^%[([\"'])(.-)%1%]()", place)) end
    if not key then return nil end
    value, place = member(value, key), after
  end
  return value
end

-- A tensor's methods follow a colon and its fields a dot. Elsewhere a dot may be followed by anything.
local function members_of(value, separator)
  local names, is_tensor = {}, core.is_tensor(value)
  for _, members in ipairs(tables_of(value)) do
    for key, item in next, members do
      local is_function = type(item) == "function"
      names[key] = separator == ":" and is_function or separator == "." and not (is_tensor and is_function) or nil
    end
  end
  return names
end

-- The path that ends the text. It is empty where one hangs on something else, such as a call.
local function last_path(text)
  local reversed, place = text:reverse(), 1
  while true do
    local after = reversed:match("^%][^%[%]]*%[()", place) or reversed:match("^[%w_]+()", place)
    if not after then return "" end
    place = after
    if reversed:find("^[.:]", place) and not reversed:find("^%.%.", place) then
      place = place + 1
    elseif reversed:sub(place - 1, place - 1) ~= "[" then
      return text:sub(#text - place + 2)
    end
  end
end

local function candidates(scope, head, commands)
  if head:find "^%s*:$" then return commands end
  local separator = not head:find "%.%.$" and head:match "[.:]$"
  if separator then return members_of(complete.resolve(scope, last_path(head:sub(1, -2))), separator) end
  local names = scope:variables()
  if not head:find "^%s*%?%s*$" then
    for keyword in pairs(syntax.KEYWORDS) do names[keyword] = "local" end
    return names
  end
  for _, section in ipairs((require "neap.catalogue")) do
    for _, entry in ipairs(section) do names[entry.name:match "[%w_]+$"] = "global" end
  end
  return names
end

-- Where the string starts that the text leaves open.
local function open_string(text)
  local token, first, last = syntax.next_token(text, 1)
  while token do token, first, last = syntax.next_token(text, last + 1) end
  return text:find("^[\"'[]", first) and first or nil
end

local function keyword_choices(scope, head, prefix)
  local before, place, keys = keywords.call_at(head)
  local method, choices = before and before:match ":([%w_]+)$", {}
  if not before then return choices end
  -- A method of a call's result is taken to be a tensor's.
  local path = last_path(before)
  local fn = path == "" and method and core.internal.methods[method] or complete.resolve(scope, path)
  for _, name in ipairs(keywords.of(fn, place, method ~= nil, keys)) do
    choices[#choices + 1] = name:sub(1, #prefix) == prefix and name .. " = " or nil
  end
  return choices
end

local function in_columns(names, width)
  if #names > MAX_LISTED then return ("%d names; type more of one"):format(#names) end
  local widest, lines = 0, {}
  for _, name in ipairs(names) do widest = math.max(widest, utf8.len(name) + 2) end
  local rows = math.ceil(#names / math.max(1, width // widest))
  for i, name in ipairs(names) do
    local row = (i - 1) % rows + 1
    lines[row] = (lines[row] or "") .. name .. (names[i + rows] and (" "):rep(widest - utf8.len(name)) or "")
  end
  return table.concat(lines, "\n")
end

---@param scope neap.Scope
---@param text string what lies before the cursor
---@param commands table<string, any>
---@return string[] choices sorted; each replaces the text from `start` on
---@return integer start
---@return boolean? is_argument they are paths or a call's keywords, and not mere names
function complete.choices(scope, text, commands)
  local quote = open_string(text)
  if quote then
    if not scope.has_neap then return {}, #text + 1 end
    local files, start = paths.choices(text, quote)
    table.sort(files)
    return files, start, true
  end
  local prefix = text:reverse():match "^[%w_]*":reverse()
  local head = text:sub(1, #text - #prefix)
  if head:find "[\128-\255]$" then return {}, #text + 1 end -- no name goes on from there
  local names = keyword_choices(scope, head, prefix)
  if names[1] then
    table.sort(names)
    return names, #head + 1, true
  end
  local is_member = head:find "[^.][.:]$"
  for name in pairs(candidates(scope, head, commands)) do
    local is_word = syntax.is_name(name) or not is_member and syntax.KEYWORDS[name]
    if is_word and name:sub(1, #prefix) == prefix and (prefix ~= "" or name:sub(1, 1) ~= "_") then
      names[#names + 1] = name
    end
  end
  table.sort(names)
  return names, #head + 1
end

---What Tab does with the choices.
---@param text string what lies before the cursor
---@param width integer
---@param names string[]
---@param start integer
---@param is_argument? boolean
---@return string insertion what all the choices start with, past what has been typed
---@return string? choices if there are several, and nothing to insert
function complete.insertion(text, width, names, start, is_argument)
  if not is_argument and not text:find "[%w_.:?]$" then return "  " end
  if #names == 0 then return "" end
  local typed = #text - start + 1
  local first, shared = names[1], #names[1]
  for _, name in ipairs(names) do
    while name:sub(1, shared) ~= first:sub(1, shared) do shared = shared - 1 end
  end
  while shared > typed and first:find("^[\128-\191]", shared + 1) do shared = shared - 1 end -- half a character
  return first:sub(typed + 1, shared), #names > 1 and shared == typed and in_columns(names, width) or nil
end

return complete
