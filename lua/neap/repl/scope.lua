-- The variables of a prompt. Its locals are real ones: a closure keeps each alive, and later code is joined to the same
-- upvalue, so they shadow, and are shared with functions, just as in a file.
local private = ...
local holders = require "neap.memory.holders"
local neap = require "neap"
local syntax = require "neap.repl.syntax"

local debug = private.debug

local KEEP, MAX_ANCESTORS = "_KEEP_LOCAL", 50

---@class neap.Scope
---@field cells table<string, function> by name, a closure whose first upvalue is the variable
---@field ready table<string, function> the same, for the names that stand where no variable does
---@field environment table
---@field has_neap boolean whether that leads to the library; if not, nothing of the console's may
---@field frame? neap.Frame at a breakpoint
local Scope = {}
Scope.__index = Scope

local function cell_of(value) return function() return value end end

-- A sandbox may have a `require` of its own, which gives only some modules.
local function is_shared_require(fn)
  return fn ~= nil and rawequal(fn, rawget(_G, "require")) and private.workers.address_of(fn) ~= false
end

-- A sandbox often inherits its globals. Only tables are followed, so that none of its code runs.
local function tables_behind(globals)
  local tables = {}
  while type(globals) == "table" and #tables < MAX_ANCESTORS do
    local metatable = debug.getmetatable(globals)
    tables[#tables + 1], globals = globals, metatable and rawget(metatable, "__index")
  end
  return tables
end

---@param environment? table stands for the globals
---@return neap.Scope
function Scope.new(environment)
  local self = setmetatable({ cells = {}, ready = {}, environment = environment or _G }, Scope)
  self.has_neap = rawequal(self:global "neap", neap) or is_shared_require(self:global "require")
  if self.has_neap then
    self.ready = { neap = cell_of(neap), nn = cell_of(neap.nn), F = cell_of(neap.nn.functional) }
    self.ready.optim = cell_of(neap.optim)
  end
  holders.prompts[self.cells] = true
  return self
end

---@return table
function Scope:globals() return self.frame and self.frame:globals() or self.environment end

---@param name string
---@return any
function Scope:global(name)
  for _, globals in ipairs(tables_behind(self:globals())) do
    if rawget(globals, name) ~= nil then return rawget(globals, name) end
  end
end

---@param name string
---@return function? cell
function Scope:find(name)
  if self.cells[name] then return self.cells[name] end
  local is_taken = self:global(name) ~= nil or self.frame and self.frame:has(name)
  return not is_taken and self.ready[name] or nil
end

---Reads a variable, and runs none of the script's code.
---@param name string
---@return any
function Scope:get(name)
  local cell = self:find(name)
  if cell then return cell() end
  if self.frame and self.frame:has(name) then return self.frame:get(name) end
  return (self:global(name))
end

---@return table<string, "local"|"upvalue"|"global"|"ready"> kinds by name
function Scope:variables()
  local kinds = {}
  for name in pairs(self.ready) do kinds[name] = "ready" end
  for _, globals in ipairs(tables_behind(self:globals())) do
    for name in next, globals do kinds[name] = syntax.is_name(name) and "global" or nil end
  end
  for name, place in pairs(self.frame and self.frame.places or {}) do kinds[name] = place.kind end
  for name in pairs(self.cells) do kinds[name] = "local" end
  return kinds
end

---Lets a failed frame see this prompt's locals, where it has no variable of the name.
---@param frame neap.Frame
function Scope:lend_to(frame)
  frame.default_globals = self.frame and self.frame.environment or self.environment
  local is_outermost = frame:has(KEEP) and frame.places[KEEP].func == frame.info.func
  for name, cell in pairs(self.cells) do
    local place = frame.places[name]
    if not place and rawget(frame:globals(), name) == nil then
      frame.places[name] = { kind = "upvalue", func = cell, index = 1 }
    elseif place and not place.func and is_outermost and rawequal(place.value, cell()) then
      place.func, place.index = cell, 1 -- an outermost local of the entry or the script, which lives on here
    end
  end
end

-- Adds a call after each outermost `local`, on the same line, so that a later error or Ctrl-C does not lose it.
local function keeping_locals(code, declarations)
  local parts, done = {}, 0
  for _, declaration in ipairs(declarations) do
    parts[#parts + 1] = code:sub(done + 1, declaration.last)
    for _, name in ipairs(declaration.names) do
      parts[#parts + 1] = (" ;%s(%q, function() return %s end);"):format(KEEP, name, name)
    end
    done = declaration.last
  end
  return table.concat(parts) .. code:sub(done + 1)
end

---Compiles code that sees these variables, and adds its own outermost locals to them.
---@param code string
---@param chunk_name string
---@param options? { first_line?: integer, is_script?: boolean } a script sees only the globals
---@return function? chunk
---@return string? problem
function Scope:compile(code, chunk_name, options)
  options = options or {}
  local skipped_lines = ("\n"):rep((options.first_line or 1) - 1)
  if not load(code, chunk_name, "t") then return load(skipped_lines .. code, chunk_name, "t") end
  if private.habit_sources and chunk_name:sub(1, 1) == "=" then
    private.habit_sources[chunk_name] = skipped_lines .. code
  end
  local names, declarations = syntax.read(code)
  local outer, cells = { KEEP }, {}
  for name in pairs(options.is_script and {} or names) do
    cells[name] = self:find(name)
    outer[#outer + 1] = cells[name] and name
  end
  cells[KEEP] = cell_of(function(name, cell)
    -- Code can name this function, and must not get at the upvalues of a host's or the library's.
    if debug.getinfo(cell, "S").source ~= chunk_name then error(KEEP .. " is for the prompt's own use", 2) end
    -- The compiler folds a <const> number or string away, and leaves no upvalue.
    self.cells[name] = debug.getupvalue(cell, 1) and cell or cell_of(cell())
  end)
  local source = ("%slocal %s; return function(...) %s\nend"):format(skipped_lines, table.concat(outer, ", "),
    keeping_locals(code, declarations))
  local make, limit = load(source, chunk_name, "t", self.frame and self.frame.environment or self.environment)
  if not make then return nil, limit end
  local chunk = make()
  for index = 1, debug.getinfo(chunk, "u").nups do
    local cell = cells[debug.getupvalue(chunk, index)]
    if cell then debug.upvaluejoin(chunk, index, cell, 1) end
  end
  return chunk
end

return Scope
