-- The arrays of a .npz file that neap cannot read. They must neither cost it the others nor vanish in silence.
local arguments = require "neap.arguments"

local SHOWN = 8

local function escape(byte) return ("\\x%02X"):format(byte:byte()) end

---Warns of each, and makes reading its name an error, as it is in NumPy.
---@param arrays table<string, any> in which each of those is { problem = why }
---@param path string
---@return table<string, any> arrays
return function(arrays, path)
  local causes, lines = {}, {}
  for name, array in pairs(arrays) do
    if type(array) == "table" and array.problem then
      arrays[name], causes[name] = nil, array.problem
      lines[#lines + 1] = ("'%s': %s"):format(name:sub(1, 200), array.problem)
    end
  end
  if #lines == 0 then return arrays end
  table.sort(lines)
  local listed = table.concat(lines, "; ", 1, math.min(#lines, SHOWN))
  if #lines > SHOWN then listed = ("%s; and %d more"):format(listed, #lines - SHOWN) end
  io.stderr:write("neap: warning: ", (("%s loads without %s"):format(path, listed):gsub("[^ -~]", escape)), ".\n")
  return setmetatable(arrays, {
    __index = function(_, name)
      if causes[name] then arguments.fail("load: cannot read %s: '%s': %s", path, name, causes[name]) end
    end,
  })
end
