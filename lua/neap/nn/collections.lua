-- ParameterList, ParameterDict and ModuleDict. Their members are ordinary fields.
local arguments = require "neap.arguments"
local core = require "neap.core"
local Module = require "neap.nn.module"
local native = require "neap.nn.native"

local fail, is_parameter = arguments.fail, core.internal.is_parameter

local MODULE = arguments.kind("a module", native.is_module)
local PARAMETER = {
  expected = "a tensor",
  read = function(value)
    if not core.is_tensor(value) then return nil end
    return is_parameter(value) and value or core.internal.make_parameter(value, true)
  end,
}

local function check_methods(class, ...)
  for _, name in ipairs { ... } do class[name] = native.method(class[name]) end
  return class
end

local ParameterList = Module:extend "ParameterList"

---@param values any
local function append_all(self, values)
  if native.is_module(values) and values:is_a(ParameterList) then values = table.move(values, 1, #values, 1, {}) end
  for _, value in ipairs(arguments.read(self.__name, { "values", arguments.list_of(PARAMETER) }, values)) do
    self[#self + 1] = value
  end
  return self
end

---@param values? any[] tensors, which become parameters if they are not
function ParameterList:init(values, ...)
  if select("#", ...) > 0 then fail "ParameterList: takes one list of parameters" end
  if values ~= nil then append_all(self, values) end
end

---On a list, appends the parameters of another. On the class, makes a subclass.
function ParameterList:extend(other)
  if native.is_module(self) then return append_all(self, other) end
  return Module.extend(self, other)
end

function ParameterList:append(value)
  self[#self + 1] = arguments.read(self.__name, { "value", PARAMETER }, value)
  return self
end

function ParameterList:extra_repr()
  local shapes = {}
  for i, parameter in ipairs(self) do shapes[i] = tostring(parameter.shape) end
  return table.concat(shapes, ", ")
end

-- The { name, member } pairs of a dict, of a list of such pairs, or of a table in the order of its sorted names.
local function read_pairs(self, source)
  local found = {}
  if native.is_module(source) and source.items then
    for name, member in source:items() do found[#found + 1] = { name, member } end
    return found
  end
  local is_list = #arguments.read(self.__name, { "the members", arguments.table }, source) > 0
  for key, value in pairs(source) do
    local pair = is_list and math.type(key) and value or { key, value }
    if is_list ~= (math.type(key) == "integer") or type(pair) ~= "table" or type(pair[1]) ~= "string" then
      fail("%s: expected a table by name, or a list of { name, member } pairs", self.__name)
    end
    found[#found + 1] = { pair[1], pair[2], order = key }
  end
  table.sort(found, function(a, b) return a.order < b.order end)
  return found
end

---@param class_name string
---@param kind neap.Kind what it takes as a member
---@param is_member fun(value: any): boolean
local function define_dict(class_name, kind, is_member)
  local Dict = Module:extend(class_name)

  function Dict:init(members, ...)
    if select("#", ...) > 0 then fail("%s: takes one table", class_name) end
    if members ~= nil then self:update(members) end
  end

  ---Adds or replaces members. A bad one changes nothing.
  function Dict:update(members)
    local found = read_pairs(self, members)
    for _, pair in ipairs(found) do
      local name = pair[1]
      if not name:find "^[^.]+$" or self[name] ~= nil and not is_member(self[name]) then
        fail("%s: the name %s is empty, has a dot or is taken", self.__name, arguments.show(name))
      end
      pair[2] = arguments.read(self.__name, { name, kind }, pair[2])
    end
    for _, pair in ipairs(found) do self[pair[1]] = pair[2] end
    -- PyTorch sorts a ParameterDict's names too, but keeps a ModuleDict's as they were written.
    local was_sorted = #found > 1 and (type(found[1].order) == "string" or members._is_unordered)
    if was_sorted and kind == MODULE then self._is_unordered = true end
  end

  ---@return string[] names in the order of assignment
  function Dict:keys()
    local names = {}
    for name, value in Module.__pairs(self) do names[#names + 1] = is_member(value) and name or nil end
    return names
  end

  ---@return any[]
  function Dict:values()
    local members = self:keys()
    for i, name in ipairs(members) do members[i] = self[name] end
    return members
  end

  ---@return fun(): string?, any
  function Dict:items()
    local names, members, position = self:keys(), self:values(), 0
    return function()
      position = position + 1
      return names[position], members[position]
    end
  end

  ---Removes a member and returns it.
  function Dict:pop(name)
    local member = self[arguments.read("pop", { "key", arguments.string }, name)]
    if not is_member(member) then fail("pop: the %s has no member %s", self.__name, arguments.show(name)) end
    self[name] = nil
    return member
  end

  function Dict:clear()
    for _, name in ipairs(self:keys()) do self[name] = nil end
  end

  function Dict:__len() return #self:keys() end

  function Dict:__pairs() return self:items() end

  return check_methods(Dict, "update", "keys", "values", "items", "pop", "clear")
end

return {
  ParameterList = check_methods(ParameterList, "append"),
  ModuleDict = define_dict("ModuleDict", MODULE, native.is_module),
  ParameterDict = define_dict("ParameterDict", PARAMETER, function(value)
    return core.is_tensor(value) and is_parameter(value)
  end),
}
