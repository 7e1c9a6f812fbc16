-- The modules that have loaded, the script's and the library's, at which a walk through a script's values stops.
local private = ...

---@return table<any, boolean> is_table by module
return function()
  local modules = {}
  for _, list in ipairs { package.loaded, private.modules } do
    for _, module in next, list do modules[module] = type(module) == "table" end
  end
  return modules
end
