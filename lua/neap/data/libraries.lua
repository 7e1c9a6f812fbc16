-- Keeps a worker to the parts of Lua's standard library that its parent has. A function counts only if it is
-- Lua's own, so a host's guarded replacement is never swapped for the original.
local private = ...
local LIBRARIES = require("neap.data.names").LIBRARIES
local terminal = require "neap.terminal"

local address_of = private.workers.address_of
local loaded, globals = package.loaded, _G

local libraries = {}

local function outline(library)
  if type(library) ~= "table" then return false end
  local kept = {}
  for key, value in next, library do
    if type(key) == "string" then kept[key] = address_of(terminal.unwatched(value)) or type(value) end
  end
  return kept
end

---What this state has, as plain tables.
---@return table
function libraries.survey()
  local package = loaded.package or rawget(globals, "package") or {}
  local survey = { base = outline(globals), path = package.path, cpath = package.cpath, searchers = {} }
  for _, name in ipairs(LIBRARIES) do
    survey[name] = { loaded = outline(loaded[name]), global = outline(rawget(globals, name)) }
    survey[name].is_one = loaded[name] == rawget(globals, name)
  end
  for _, searcher in ipairs(package.searchers or {}) do survey.searchers[address_of(searcher)] = true end
  return survey
end

-- Lua's own functions by address, since a script may know one by another name too.
local originals = {}

local function note_originals(library)
  for _, value in next, library do originals[address_of(value)] = address_of(value) and value or nil end
end

local function keep_only(library, kept)
  for key, value in next, library do
    if not kept or kept[key] ~= (address_of(value) or type(value)) then library[key] = nil end
  end
  for key, address in next, kept or {} do
    if rawget(library, key) == nil then library[key] = originals[address] end
  end
  return kept and library or nil
end

local function duplicate(library)
  local twin = {}
  for key, value in next, library do twin[key] = value end
  return twin
end

---Removes from this state what the surveyed one lacks.
---@param survey table
function libraries.restrict(survey)
  local package, os = loaded.package, loaded.os
  local searchers = { package.searchers[1] }
  for i = 2, #package.searchers do
    if survey.searchers[address_of(package.searchers[i])] then searchers[#searchers + 1] = package.searchers[i] end
  end
  package.path, package.cpath, package.searchers = survey.path, survey.cpath, searchers
  note_originals(globals)
  for _, name in next, LIBRARIES do note_originals(loaded[name]) end
  originals[address_of(os.exit)] = function() error("a worker cannot call os.exit", 2) end
  os.exit = nil
  keep_only(globals, survey.base)
  for _, name in next, LIBRARIES do
    local library, parents = loaded[name], survey[name]
    local global = parents.is_one and library or duplicate(library)
    globals[name], loaded[name] = keep_only(global, parents.global), keep_only(library, parents.loaded)
  end
end

return libraries
