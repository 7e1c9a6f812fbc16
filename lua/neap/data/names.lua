-- Names what another state has too, and so need not be copied: neap, Lua's libraries, and modules written in C.
-- A name is a module's and then its fields', each ending in a zero byte.
local private = ...

local debug, address_of = private.debug, private.workers.address_of
local loaded = package.loaded
local scripts_require = rawget(_G, "require") -- a worker has it until it learns what its parent lacks

local names = {}

local MAX_DEPTH = 3
local UNLISTED = { _G = _G, ["<loaded>"] = loaded, ["<standard>"] = _ENV, ["<strings>"] = debug.getmetatable "" }

names.LIBRARIES = { "coroutine", "debug", "io", "math", "os", "package", "string", "table", "utf8" }

---@class neap.Names
---@field of table<any, string>
---@field modules table<any, string[]> each module that is not neap's or Lua's, and what it is required as
---@field is_native table<any, boolean> those among them that hold C functions of their own
---@field changes any[][] holder and key of whatever a script may have put in neap's or Lua's tables

local function is_neaps(fn) return address_of(fn) or debug.getinfo(fn, "S").source:find "^=%[neap%]" end

local function name_own(found, level)
  for depth = 1, MAX_DEPTH do
    local below = {}
    for _, holder in ipairs(level) do
      local is_public = depth == 1 or found.of[holder]:find "^neap%.data"
      for key, value in next, type(holder) == "table" and holder or {} do
        local kind = type(value)
        if kind == "function" and not is_neaps(value) or holder == private.modules.neap and kind ~= "function"
          and kind ~= "table" and kind ~= "userdata" then
          found.changes[#found.changes + 1] = is_public and type(key) == "string" and { holder, key } or nil
        elseif (kind == "table" or kind == "function") and type(key) == "string" and not found.of[value]
          and not found.modules[value] then
          found.of[value], below[#below + 1] = found.of[holder] .. key .. "\0", value
        end
      end
    end
    level = below
  end
end

-- Returns whether there were any C functions to name.
local function name_natives(found, holder, name, takes_userdata)
  local has_any = false
  for key, value in next, type(holder) == "table" and holder or {} do
    if type(key) == "string" and not found.of[value] and (address_of(value) or takes_userdata(value)) then
      found.of[value], has_any = name .. key .. "\0", has_any or address_of(value) ~= false
    end
  end
  return has_any
end

local function is_userdata(value) return type(value) == "userdata" end

local function nothing() return false end

-- Such as a JSON library's null. A file or a tensor is the script's, and a fresh module would have another.
local function is_constant(value)
  if not is_userdata(value) or private.tensor_of(value) then return false end
  local kind = tostring((debug.getmetatable(value) or {}).__name)
  return kind ~= "FILE*" and not kind:find "^neap%."
end

local function name_standard(found, name, library)
  found.of[library] = name .. "\0"
  name_natives(found, library, found.of[library], name == "io" and is_userdata or nothing)
  for key, value in next, name == "package" and {} or library do
    local is_in_place = found.of[value] == ("%s\0%s\0"):format(name, key)
    found.changes[#found.changes + 1] = type(key) == "string" and not is_in_place and { library, key } or nil
  end
end

-- What the library's closures hold of its own globals, and the script lacks.
local function name_spares(found)
  name_natives(found, _ENV, found.of[_ENV], nothing)
  if private.console_print then found.of[private.console_print] = "<standard>\0print\0" end -- it cannot cross
  for _, name in ipairs { "coroutine", "math", "string", "table", "utf8" } do
    found.of[_ENV[name]] = ("<standard>\0%s\0"):format(name)
    name_natives(found, _ENV[name], found.of[_ENV[name]], nothing)
  end
end

---@return neap.Names
function names.find()
  local found, own, is_standard = { of = {}, modules = {}, is_native = {}, changes = {} }, {}, { _G = true }
  for _, name in ipairs(names.LIBRARIES) do is_standard[name] = true end
  found.of[_G], found.of[loaded], found.of[_ENV] = "_G\0", "<loaded>\0", "<standard>\0"
  for name, module in next, private.modules do
    if type(module) ~= "boolean" then found.of[module], own[#own + 1] = name .. "\0", module end
  end
  for name, module in next, loaded do
    if is_standard[name] then
      found.of[module] = name .. "\0"
    elseif type(name) == "string" and not name:find "^neap%f[.\0]" and not name:find "^<" then
      found.modules[module] = found.modules[module] or {}
      table.insert(found.modules[module], name)
    end
  end
  -- So that the names do not change as modules load, which would make a dataset seem to have changed.
  table.sort(own, function(a, b) return found.of[a] < found.of[b] end)
  name_own(found, own)
  for _, name in ipairs(names.LIBRARIES) do
    if type(loaded[name]) == "table" then name_standard(found, name, loaded[name]) end
  end
  if UNLISTED["<strings>"] then name_standard(found, "<strings>", UNLISTED["<strings>"]) end
  name_natives(found, _G, "_G\0", nothing)
  name_spares(found)
  for module, aliases in next, found.modules do
    local name = aliases[1] .. "\0"
    local is_opaque = address_of(module) or is_constant(module)
    if not found.of[module] and (is_opaque or name_natives(found, module, name, nothing)) then
      found.of[module], found.is_native[module] = name, true
      name_natives(found, module, name, is_constant)
    end
  end
  return found
end

---The names for a worker's replies, in which a copied module stands for the script's own.
---@return neap.Names
function names.find_for_replies()
  local found = names.find()
  for module, aliases in next, found.modules do
    local kind = type(module)
    if kind == "table" or kind == "function" then found.of[module] = found.of[module] or aliases[1] .. "\0" end
  end
  return found
end

---@param name string
---@return any
function names.look_up(name)
  local module = name:match "^[^\0]*"
  local value = UNLISTED[module] or module:find "^neap%f[.\0]" and require(module) or rawget(loaded, module)
    or scripts_require and scripts_require(module)
  for key in name:match "\0(.*)":gmatch "([^\0]*)\0" do
    -- Indexing the string library from here would find the functions that it has lost.
    value = type(value) == "table" and (rawget(value, key) or module ~= "string" and value[key]) or nil
  end
  if value == nil then error(("%s is not available"):format(name:sub(1, -2):gsub("\0", "."):gsub("^_G%.", "")), 0) end
  return value
end

return names
